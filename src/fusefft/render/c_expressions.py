"""Prints expressions and memory accesses as C, each node once, in the scope that first needs it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import SupportsFloat

import numpy as np

from fusefft.ir.boolean import Bool
from fusefft.ir.integer import HIGHEST, LOWEST, Int
from fusefft.ir.memory import Buffer, Space, Write
from fusefft.ir.node import Expr
from fusefft.ir.real import Double, Real, Single
from fusefft.ir.scalar import Scalar
from fusefft.model.peak import DOUBLE_KEY
from fusefft.render.dialects import Dialect
from fusefft.render.vector_access import VECTOR_TYPES, widest_run

TABLES = "tables"
"""The one argument that holds all of a kernel's tables."""

_INT_LIMIT = 2**31 - 1
_REAL = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"}
_OWN_FUNCTIONS = {
    "div": "divided",
    "sqrt": "square_root",
    "hypot": "hypotenuse",
    "sin": "sine_and_cosine",
    "cos": "sine_and_cosine",
    "convert": "small_float",
}
_BOOL = {
    "and": "{} && {}",
    "or": "{} || {}",
    "not": "!{}",
    "negative": "{} < 0",
    "zero": "{} == 0",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "ilt": "{} < {}",
    "ieq": "{} == {}",
}
_INT = {
    "mul": "{} * {}",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
}
_INT_HELPERS = {"floordiv": "floor_divide", "floormod": "floor_modulo"}


def fits_int32(node: Int) -> bool:
    """Whether 32 bits provably hold the value."""
    return node.low >= -_INT_LIMIT and node.high <= _INT_LIMIT


def type_of(node: Expr) -> str:
    if isinstance(node, Int):
        return "int" if fits_int32(node) else "wide"
    return {Bool: "bool", Real: "real", Single: "float", Double: "double"}[type(node)]


def name_of(variable: Expr) -> str:
    return str(variable.data[0] if isinstance(variable, Int) else variable.data)


class ExpressionPrinter:
    """Collects the lines of a kernel's body.

    Args:
        nodes: All of the kernel's, from which it learns which loads have neighbours.
        table_starts: Where each table begins, in scalars from the start of TABLES.
        fp64: Whether the device has double precision. Without it, float64 is moved as bits.

    Attributes:
        helpers: Those that the lines call.
    """

    def __init__(
        self,
        dialect: Dialect,
        precision: Scalar,
        nodes: Iterable[Expr],
        table_starts: Mapping[Buffer, int],
        fp64: bool,
    ) -> None:
        self.dialect, self.precision, self.table_starts = dialect, precision, table_starts
        self.lines: list[str] = []
        self.helpers: set[str] = set()
        self.double_variables: set[str] = set()
        self._as_bits = set() if fp64 else {Scalar.FLOAT64}
        self._names: dict[object, str] = {}
        self._count, self._depth = 0, 1
        self._loaded: defaultdict[object, set[int]] = defaultdict(set)
        for node in nodes:
            if node.op == "load":
                self._loaded[node.data, node.args[0].base].add(node.args[0].offset)
            elif node.op == "var" and isinstance(node, Double):
                self.double_variables.add(node.data)

    def stored_type(self, scalar: Scalar) -> str:
        return self.dialect.scalar(Scalar.UINT64 if scalar in self._as_bits else scalar)

    def is_single(self, node: Real) -> bool:
        return (node.precision or self.precision) is Scalar.FLOAT32

    def function(self, name: str, node: Real) -> str:
        """Spell one of the C library's functions in the precision of `node`."""
        return name + self.dialect.single_suffix * self.is_single(node)

    def call(self, helper: str, *arguments: object) -> str:
        """Spell a call of one of the dialect's helpers, which the kernel then has to define."""
        self.helpers.add(helper)
        return f"{helper}({', '.join(map(str, arguments))})"

    def key(self, size: Real) -> str:
        """Spell the key of a peak: see model.peak."""
        key = self.call("to_bits" if self.is_single(size) else "top_bits", self.value(size))
        return f"{key} | {DOUBLE_KEY:#x}u" if isinstance(size, Double) else key

    def emit(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextmanager
    def scope(self, head: str) -> Iterator[None]:
        self.emit(f"{head} {{")
        outer, self._depth = dict(self._names), self._depth + 1
        yield
        self._names, self._depth = outer, self._depth - 1
        self.emit("}")

    def value(self, root: Expr) -> str:
        names = self._names
        if root not in names:
            stack = [root]
            while stack:
                node = stack[-1]
                needs = (node.args[0].base,) if node.op == "load" else node.args
                if missing := [arg for arg in needs if arg not in names]:
                    stack += reversed(missing)
                elif stack.pop() not in names:
                    names[node] = self._define(node)
        return names[root]

    def _bind(self, ctype: str, text: str) -> str:
        self._count += 1
        self.emit(f"{ctype} v{self._count} = {text};")
        return f"v{self._count}"

    def _define(self, node: Expr) -> str:
        if node.op == "var":
            is_narrowed = type(node) is Real and node.data in self.double_variables
            return self._bind("real", node.data) if is_narrowed else name_of(node)
        if node.op == "const":
            return self._constant(node)
        if node.op == "load":
            return self._bind(type_of(node), self._load(node))
        args = [self._names[arg] for arg in node.args]
        if (
            own := isinstance(node, Real)
            and self.is_single(node)
            and self._own_function(node, args)
        ):
            text = own
        elif node.op == "select":
            text = "{} ? {} : {}".format(*args)
        elif node.op in ("convert", "truncate", "cast"):
            text = f"({type_of(node)}){args[0]}"
        elif isinstance(node, Int):
            text = self._integer(node, args)
        elif node.op == "round":
            single = args[0] if self.is_single(node.args[0]) else self.call("round_to_odd", args[0])
            text = self.call(f"{node.data}_low", self.call(f"{node.data}_pair", single, 0))
        elif isinstance(node, Real) and node.op == "call":
            text = f"{self.function(node.data, node)}({', '.join(args)})"
        else:
            text = (_BOOL if isinstance(node, Bool) else _REAL)[node.op].format(*args)
        return self._bind(type_of(node), text)

    def _own_function(self, node: Real, args: Sequence[str]) -> str:
        """Spell a node as a call of the dialect's quicker function, if it has one."""
        name, last = node.data if node.op == "call" else node.op, node.args[-1]
        helper = _OWN_FUNCTIONS.get(name, "")
        if helper not in self.dialect.helpers:
            return ""
        if name == "convert" and not (last.op == "load" and last.data[0].scalar.size <= 2):
            return ""
        if name == "div" and last.op == "const" and abs(math.frexp(last.value)[0]) == 0.5:
            return ""
        text = self.call(helper, *args)
        if name not in ("sin", "cos"):
            return text
        if text not in self._names:
            self._names[text] = self._bind("float2", text)
        return f"{self._names[text]}.{'x' if name == 'sin' else 'y'}"

    def _constant(self, node: Expr) -> str:
        if isinstance(node, Bool):
            return "true" if node.data else "false"
        if not isinstance(node, Real):
            return (
                f"({node.data + 1} - 1)"
                if node.data == LOWEST
                else _signed(str(node.data), node.data)
            )
        is_single = self.is_single(node)
        with np.errstate(over="ignore"):
            number = np.float32(node.value) if is_single else np.float64(node.value)
        if not math.isfinite(number):
            bits = f"{np.float32(number).view(np.uint32):#x}u"
            return f"({type_of(node)}){self.call('from_bits', bits)}"
        return _signed(np.format_float_scientific(number, trim="0") + "f" * is_single, number)

    def _integer(self, node: Int, args: Sequence[str]) -> str:
        if node.op == "sum":
            return self._sum(node)
        operands = [node, *node.args]
        ctype = "int" if all(fits_int32(operand) for operand in operands) else self.dialect.long
        if node.op in ("div", "mod"):
            return f"(unsigned {ctype}){args[0]} {'/' if node.op == 'div' else '%'} {node.data}"
        if node.op in ("floordiv", "floormod") and node.args[0].low >= 0 < node.args[1].low:
            return f"(unsigned {ctype}){args[0]} {'/' if node.op == 'floordiv' else '%'} {args[1]}"
        if node.op in ("mul", "shl") and (node.low, node.high) == (LOWEST, HIGHEST):
            return _wrapping(_INT[node.op].format(f"(unsigned {ctype}){args[0]}", args[1]))
        if ctype != "int":
            args = [f"(wide){arg}" for arg in args]
        if node.op in _INT_HELPERS:
            return self.call(_INT_HELPERS[node.op], *args)
        return _INT[node.op].format(*args)

    def _sum(self, node: Int) -> str:
        """Add the small terms in 32 bits, while no partial sum can overflow, and the rest in 64."""
        terms = [(max(-a.low, a.high) * abs(c), self._names[a], c) for a, c in node.terms]
        terms += [(abs(node.offset), "", node.offset)] if node.offset else []
        if sum(size for size, _, _ in terms) > HIGHEST:
            cast = f"(unsigned {self.dialect.long})"
            return _wrapping(" + ".join(_term(name and cast + name, c) for _, name, c in terms))
        small, large, reach = [], [], 0
        for size, name, weight in sorted(terms, key=lambda term: term[0]):
            reach += size
            if reach <= _INT_LIMIT:
                small.append(_term(name, weight))
            else:
                large.append(_term(name and f"(wide){name}", weight))
        if large and small:
            large.append(f"(wide)({' + '.join(small)})")
        return " + ".join(large or small)

    def pointer(self, buffer: Buffer, position: Int, vector: str = "") -> str:
        """Print the address of a scalar, as a pointer to `vector` if that is given."""
        scalar, offset = self.stored_type(buffer.scalar), position.offset
        space, start = self.dialect.global_space, buffer.name
        if buffer.space is Space.SHARED:
            space = self.dialect.shared_space
            start = start if buffer.owner is None else self.call("tile_of", start, buffer.owner)
            start = f"({space}{scalar}*){start}"
        elif buffer.table is not None:
            start, offset = TABLES, offset + self.table_starts[buffer]
            if buffer.scalar is not self.precision:
                start = f"({space}const {scalar}*){start}"
        address = f"({start} + {self.value(position.base)}{f' + {offset}' * bool(offset)})"
        return f"({space}{vector}*){address}" if vector else address

    def _vector_type(self, scalar: Scalar, count: int) -> str:
        if count == 1:
            return ""
        if scalar.is_narrow:
            return "unsigned" if count == 2 else f"uint{count // 2}"
        return f"{VECTOR_TYPES[scalar]}{count}"

    def _widest_run(self, buffer: Buffer, position: Int, offsets: Container[int]) -> range:
        return widest_run(buffer, position, () if buffer.scalar in self._as_bits else offsets)

    def _load(self, node: Expr) -> str:
        buffer, position = node.data[0], node.args[0]
        run = self._widest_run(buffer, position, self._loaded[node.data, position.base])
        key = node.data, position.base, run
        if key not in self._names:
            vector = self._vector_type(buffer.scalar, len(run))
            pointer = self.pointer(buffer, position.base + run.start, vector and f"const {vector}")
            text = self.dialect.loads.get(buffer.cache, "*{}").format(pointer)
            self._names[key] = self._bind(vector or self.stored_type(buffer.scalar), text)
        loaded, place = self._names[key], position.offset - run.start
        if buffer.scalar.is_narrow:
            word = f"{loaded}.{'xyzw'[place // 2]}" if len(run) > 2 else loaded
            return self.call(f"{buffer.scalar}_{('low', 'high')[place % 2]}", word)
        if buffer.scalar in self._as_bits:
            return self.call("from_float64", loaded)
        return f"{loaded}.{'xyzw'[place]}" if len(run) > 1 else loaded

    def store(self, writes: Sequence[Write]) -> None:
        pending: defaultdict[tuple[Buffer, Int], dict[int, Real | Int]] = defaultdict(dict)
        for buffer, position, value in writes:
            pending[buffer, position.base][position.offset] = value
        for buffer, position, _ in writes:
            values = pending[buffer, position.base]
            if position.offset in values:
                run = self._widest_run(buffer, position, values)
                names = [self._to_stored(buffer.scalar, values.pop(offset)) for offset in run]
                self._store(buffer, position.base + run.start, names)

    def _to_stored(self, scalar: Scalar, value: Real | Int) -> str:
        """Spell a value, converted where C's own conversion would be wrong or ambiguous."""
        name = self.value(value)
        if scalar in self._as_bits:
            return self.call("to_float64", name)
        if scalar.is_narrow and isinstance(value, Double):
            return self.call("round_to_odd", name)
        return name if scalar.is_float else f"({self.stored_type(scalar)}){name}"

    def _store(self, buffer: Buffer, position: Int, values: list[str]) -> None:
        vector = self._vector_type(buffer.scalar, len(values))
        if buffer.scalar.is_narrow:
            pairs = zip(values[::2], [*values[1::2], "0"], strict=False)
            values = [self.call(f"{buffer.scalar}_pair", *pair) for pair in pairs]
        if len(values) > 1:
            text = self.dialect.make_vector.format(type=vector, values=", ".join(values))
        else:
            text = f"({vector or self.stored_type(buffer.scalar)}){values[0]}"
        pointer = self.pointer(buffer, position, vector)
        self.emit(self.dialect.stores.get(buffer.cache, "*{} = {};").format(pointer, text))


def _term(name: str, weight: int) -> str:
    return name if weight == 1 and name else f"{name} * {weight}" if name else str(weight)


def _wrapping(unsigned: str) -> str:
    """Take a result as signed. NumPy's integers wrap, but signed overflow is undefined in C."""
    return f"(wide)({unsigned})"


def _signed(literal: str, number: SupportsFloat) -> str:
    return f"({literal})" if math.copysign(1, number) < 0 else literal
