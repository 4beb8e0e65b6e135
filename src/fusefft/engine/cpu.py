"""Turns a pass into a list of calls to compiled routines, and runs it on the CPU's threads."""

from __future__ import annotations

import ctypes
import math
import struct
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fusefft.codegen.cpu.generate import program_for
from fusefft.codegen.cpu.program import (
    NEXT_SOURCE,
    NEXT_TARGET,
    SCRATCH,
    TILE_SOURCE,
    TILE_TARGET,
    Call,
    Program,
    Relative,
    Template,
    coordinate_name,
)
from fusefft.engine.launch import Launch, Values
from fusefft.ir.integer import Int
from fusefft.ir.loops import Input, Routine
from fusefft.ir.memory import Buffer, ConstantTable, Scalar
from fusefft.ir.real import Real
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.render import llvm_driver as driver
from fusefft.render.llvm import ENTRY, Rendered, render
from fusefft.runtime.cpu import threads
from fusefft.runtime.cpu.compiler import Code
from fusefft.runtime.cpu.device import HostMemory
from fusefft.runtime.device import Device, Stream

IDLE_ROUTINES = 256
"""How many compiled routines stay loaded when no plan uses them."""

# Work is counted in complex vectors moved once, which take a nanosecond or two each.
_THREAD_WORK = 60_000
_CLAIM_WORK = 20_000
_SIGNAL_WORK = 10_000_000

_OWN_SLOTS = {
    SCRATCH: driver.SCRATCH_SLOT,
    TILE_SOURCE: driver.TILE_SLOTS,
    TILE_TARGET: driver.TILE_SLOTS + 1,
    NEXT_SOURCE: driver.NEXT_TILE_SLOTS,
    NEXT_TARGET: driver.NEXT_TILE_SLOTS + 1,
}
_Driver = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4, ctypes.c_ssize_t)
_tables: WeakValueDictionary[tuple[ConstantTable, Scalar], HostMemory] = WeakValueDictionary()


def launch_for(step: Pass, device: Device) -> Launch:
    return CpuLaunch(step, device)


def describe(step: Pass, limits: Limits) -> tuple[str, list[str]]:
    """The explanation and the sources, with nothing compiled."""
    program = program_for(step, limits)
    sources = dict.fromkeys(_rendered(call.routine).source for call in program.calls)
    return _explanation(step, program), list(sources)


def _explanation(step: Pass, program: Program) -> str:
    operations = ", ".join(operation.describe() for operation in step.operations)
    tiles = math.prod(axis.extent for axis in program.grid)
    return f"{operations}; {program.explanation}; {tiles} tiles, shared among the threads"


def _rendered(routine: Routine | Template) -> Rendered:
    return render(routine) if isinstance(routine, Routine) else _rendered_template(routine)


@lru_cache(maxsize=IDLE_ROUTINES)
def _rendered_template(template: Template) -> Rendered:
    return render(template.routine())


@lru_cache(maxsize=IDLE_ROUTINES)
def _loaded(source: str, device: Device) -> Code:
    return Code(device.compile(source), ENTRY)


def _table(table: ConstantTable, precision: Scalar) -> HostMemory:
    """Plans share a table for as long as any of them lives."""
    memory = _tables.get((table, precision))
    if memory is None:
        values = np.ascontiguousarray(table.values(precision))
        memory = HostMemory(values.nbytes)
        memory.bytes[:] = values.view(np.uint8)
        _tables[table, precision] = memory
    return memory


def _name_of(source: Input) -> str:
    if isinstance(source, Buffer):
        return source.name
    return str(source.data[0] if isinstance(source, Int) else source.data)


class _Linker:
    """Works out the argument words of calls, and notes what they need at run time.

    Attributes:
        values: The run's, in the frame's order, each with its letter for `struct`.
    """

    def __init__(self, step: Pass, rank: int) -> None:
        self.precision = step.precision
        self.tables: dict[ConstantTable, HostMemory] = {}
        self.values = [(step.source.name, "q"), (step.target.name, "q")]
        self._first_value = driver.FIRST_COORDINATE_SLOT + rank
        names = [*map(coordinate_name, range(rank)), step.source.name, step.target.name]
        self._slots = _OWN_SLOTS | {
            n: at for at, n in enumerate(names, driver.FIRST_COORDINATE_SLOT)
        }

    def words(self, call: Call, rendered: Rendered) -> list[int]:
        words: list[int] = []
        for argument in rendered.arguments:
            words += (argument,) if isinstance(argument, int) else self._locate(argument, call)
        return words

    def _locate(self, source: Input, call: Call) -> tuple[int, int]:
        name = _name_of(source)
        table = source.table if isinstance(source, Buffer) else None
        binding = table or call.bindings.get(name, Relative(name))
        if isinstance(binding, int):
            return driver.ZERO_SLOT, binding
        if not isinstance(binding, Relative):
            if binding not in self.tables:
                self.tables[binding] = _table(binding, self.precision)
            return driver.ZERO_SLOT, self.tables[binding].address
        if binding.name not in self._slots:
            self._slots[binding.name] = self._first_value + len(self.values)
            self.values.append((binding.name, "d" if isinstance(source, Real) else "q"))
        return self._slots[binding.name], binding.addend


class CpuLaunch:
    def __init__(self, step: Pass, device: Device) -> None:
        program = program_for(step, device.limits)
        linker = _Linker(step, len(program.grid))
        self._code: dict[str, Code] = {}
        steps = []
        for call in program.calls:
            rendered = _rendered(call.routine)
            if rendered.source not in self._code:
                self._code[rendered.source] = _loaded(rendered.source, device)
            steps.append((self._code[rendered.source].address, linker.words(call, rendered)))

        tiles, tile_work = math.prod(axis.extent for axis in program.grid), program.tile_work
        claim = max(1, _CLAIM_WORK // tile_work)
        self._claims = max(1, _SIGNAL_WORK // (claim * tile_work))
        self._is_brief = tiles <= claim * self._claims
        self._most_threads = max(1, min(tiles, tiles * tile_work // _THREAD_WORK))
        words = driver.program_words(tiles, claim, program.grid, len(linker.values), steps)
        self._words = struct.pack(f"{len(words)}q", *words)
        self._pick = itemgetter(*(name for name, _ in linker.values))
        self._pack = struct.Struct("".join(letter for _, letter in linker.values)).pack
        self._driver = _loaded(driver.SOURCE, device)
        self._run: Any = _Driver(self._driver.address)
        self._scratch_bytes = program.scratch_bytes
        self._tables = list(linker.tables.values())
        self._explanation = _explanation(step, program)

    @property
    def table_bytes(self) -> int:
        return sum(table.bytes.nbytes for table in self._tables) + len(self._words)

    def sources(self) -> list[str]:
        return list(self._code)

    def explain(self) -> str:
        return self._explanation

    def __call__(self, values: Values, stream: Stream, workers: int) -> None:
        packed = self._pack(*self._pick(values))
        if self._is_brief and (workers == 1 or self._most_threads == 1):
            scratch = threads.scratch(self._scratch_bytes)
            self._run(self._words, packed, scratch, None, threads.UNLIMITED)
        else:
            work = partial(self._run, self._words, packed)
            count = min(workers, self._most_threads)
            threads.share(work, self._scratch_bytes, count, self._claims)
