"""Runs the first blocks of a GPU kernel with NumPy, to know what a device should compute.

All threads run in step, in double precision. Memory is never allocated: every place holds a
number that follows from its position, and the accesses are recorded. So the cost depends on the
kernel's size, and not on the array's. Clusters and queues, which only CUDA has, are not covered.
"""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusefft.ir import statements as ir
from fusefft.ir.evaluate import evaluate_node
from fusefft.ir.memory import Buffer, ConstantTable, Space
from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Double, Real
from fusefft.ir.scalar import Scalar
from fusefft.model.peak import DOUBLE_KEY, PEAK_SLOTS
from fusefft.render.c_expressions import name_of

Array = np.ndarray[Any, Any]

Rounding = Callable[[Array, Scalar, bool], Array]
"""`rounding(values, precision, may_err)` imitates a device's result for one operation."""

_EXACT_FUNCTIONS = ("fabs", "floor", "ceil", "trunc", "rint", "fmin", "fmax", "copysign")

_ERF = np.vectorize(math.erf, otypes=[float])


def to_storage(values: Array, scalar: Scalar) -> Array:
    """Convert numbers to the type in which `scalar` is stored; bfloat16 becomes its bits."""
    if scalar is not Scalar.BFLOAT16:
        return values.astype(scalar.value)
    bits = values.astype(np.float32).view(np.uint32)
    return np.where(np.isnan(values), 0x7FFF, (bits + 0x8000) >> 16).astype(np.uint16)


def initial_values(name: str, scalar: Scalar, positions: Array) -> Array:
    """Return the noise that a buffer holds at first. Every type stores it exactly."""
    mixed = positions.astype(np.uint64) + np.uint64(zlib.crc32(name.encode()))
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    byte = (mixed >> np.uint64(56)).astype(np.int64)
    return (byte - 127.5) / 128 if scalar.is_float else byte % (2 if scalar is Scalar.BOOL else 8)


def _may_err(node: Real) -> bool:
    if node.op == "call":
        return node.data not in _EXACT_FUNCTIONS
    return node.op in ("add", "sub", "mul", "div")


class Interpreter:
    """One run of a kernel's first `blocks` blocks.

    Args:
        arguments: The kernel's scalar arguments, by name.
        tables: Each table's bytes.
        rounding: Applied to each real result, to imitate a device's rounding errors.

    Attributes:
        loads: For each global buffer's name and type, the positions read.
        stores: Likewise, the positions written with their values, in order.
    """

    def __init__(
        self,
        kernel: ir.Kernel,
        blocks: int,
        arguments: Mapping[str, float],
        tables: Mapping[ConstantTable, Array],
        rounding: Rounding | None = None,
    ) -> None:
        self.loads: defaultdict[tuple[str, Scalar], list[Array]] = defaultdict(list)
        self.stores: defaultdict[tuple[str, Scalar], list[tuple[Array, Array]]] = defaultdict(list)
        self._tables, self._rounding = tables, rounding
        self._block, thread = np.divmod(np.arange(blocks * kernel.threads), kernel.threads)
        self._variables: dict[str, Any] = {**arguments, ir.THREAD: thread, ir.BLOCK: self._block}
        self._tile = np.full((blocks, kernel.shared_bytes // 4 + 1), np.nan)
        self._keys = np.zeros(PEAK_SLOTS, np.uint32)
        self._precision = kernel.precision
        self._values: dict[Expr, Any] = {}
        self._active = np.ones(len(thread), bool)
        with np.errstate(all="ignore"):
            self._run(kernel.body)

    def _run(self, body: Sequence[ir.Statement]) -> None:
        value = self._value
        for statement in body:
            match statement:
                case ir.Evaluate(values):
                    for each in values:
                        value(each)
                case ir.Store(writes):
                    found = [(w.buffer, value(w.position), value(w.value)) for w in writes]
                    for write in found:
                        self._store(*write)
                case ir.If(condition, inner):
                    self._run_where(value(condition), inner)
                case ir.Loop(variable, start, stop, step, inner):
                    counter = value(start)
                    while (self._active & (counter < value(stop))).any():
                        self._variables[name_of(variable)] = counter
                        self._run_where(counter < value(stop), inner)
                        counter = counter + value(step)
                case ir.Declare(declared, initial):
                    self._variables[name_of(declared)] = value(initial)
                case ir.Accumulate(total, term) | ir.AddTo(total, term):
                    before = self._variables[name := name_of(total)]
                    after = np.fmax(before, value(term))
                    if isinstance(statement, ir.AddTo):
                        after = self._rounded(before + value(term), total, True)
                    self._variables[name] = np.where(self._active, after, before)
                case ir.Shuffle(other, own, mask):
                    lanes = np.arange(len(self._active))
                    self._variables[name_of(other)] = value(own)[lanes ^ mask]
                case ir.AtomicMax(buffer, position, size):
                    self._raise_key(buffer, value(position), size)
                case ir.Barrier() | ir.Prefetch():
                    pass
                case _:
                    raise NotImplementedError(statement)

    def _run_where(self, condition: Array, body: Sequence[ir.Statement]) -> None:
        """Run a nested scope. As in the kernel's text, what it evaluates is forgotten after it."""
        outer, known = self._active, len(self._values)
        self._active = outer & condition
        if self._active.any():
            self._run(body)
        self._active = outer
        while len(self._values) > known:
            self._values.popitem()

    def _value(self, root: Expr) -> Array:
        values = self._values
        for node in walk([root], values.__contains__):
            result = evaluate_node(node, [values[arg] for arg in node.args], self._leaf)
            if isinstance(node, Real):
                result = self._rounded(np.asarray(result, np.float64), node, _may_err(node))
            values[node] = result
        return np.broadcast_to(values[root], self._active.shape)

    def _rounded(self, values: Array, node: Real, may_err: bool) -> Array:
        if self._rounding is None:
            return values
        values = np.broadcast_to(values, self._active.shape)
        return self._rounding(values, node.precision or self._precision, may_err)

    def _leaf(self, node: Expr, args: list[Any]) -> Any:
        if node.op == "var":
            return np.asarray(self._variables[name_of(node)])
        if node.op == "call":
            return (_ERF if node.data == "erf" else getattr(np, node.data))(*args)
        buffer, positions = node.data[0], np.where(self._active, args[0], 0)
        if buffer.table is not None:
            entries = self._tables[buffer.table].view(buffer.scalar.value)[positions]
            return entries if buffer.scalar.is_float else entries.astype(np.int64)
        if buffer.space is Space.SHARED:
            return self._tile[self._block, positions]
        self.loads[buffer.name, buffer.scalar].append(positions[self._active])
        return initial_values(buffer.name, buffer.scalar, positions)

    def _store(self, buffer: Buffer, positions: Array, values: Array) -> None:
        positions, values = positions[self._active], values[self._active]
        if buffer.space is Space.SHARED:
            self._tile[self._block[self._active], positions] = values
        else:
            self.stores[buffer.name, buffer.scalar].append((positions, values))

    def _raise_key(self, buffer: Buffer, positions: Array, size: Real) -> None:
        """Record the peak's words as float32, whose bits order in the same way."""
        precision = size.precision or self._precision
        bits = self._value(size).astype(precision.value).view(f"u{precision.size}")
        keys = (bits >> (8 * precision.size - 32)).astype(np.uint32)
        keys |= DOUBLE_KEY * isinstance(size, Double)
        np.maximum.at(self._keys, positions[self._active], keys[self._active])
        everywhere = np.arange(PEAK_SLOTS), self._keys.view(np.float32).astype(np.float64)
        self.stores[buffer.name, Scalar.FLOAT32] = [everywhere]
