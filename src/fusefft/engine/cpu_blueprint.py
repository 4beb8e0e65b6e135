"""All that a CPU pass needs but addresses: the text of its routines, their arguments, its tables.

Drawing one takes milliseconds of Python, which is all that a new length costs. It goes into the
disk cache, so that the next process does not spend even those.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.codegen.cpu import kernel as names
from fusefft.codegen.cpu.generate import generate
from fusefft.codegen.cpu.kernel import CpuKernel, Relative, RoutineCall, Template
from fusefft.engine.fingerprint import generator_digest
from fusefft.ir.loops import Routine
from fusefft.ir.memory import ConstantTable
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.render import llvm_driver as driver
from fusefft.render.llvm import Rendered, render
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary

_MOST_KEPT_TABLE_BYTES = 2 << 20
_OWN_SLOTS = {
    names.SCRATCH: driver.SCRATCH_SLOT,
    names.TILE_SOURCE: driver.TILE_SLOTS,
    names.TILE_TARGET: driver.TILE_SLOTS + 1,
    names.NEXT_SOURCE: driver.NEXT_TILE_SLOTS,
    names.NEXT_TARGET: driver.NEXT_TILE_SLOTS + 1,
}


@dataclass(frozen=True)
class Blueprint:
    """
    Attributes:
        steps: For each call, its routine's place in `sources`, and its argument words.
        table_words: The step and the word to which the address of `tables` is to be added.
        values: The run's, in the frame's order, each with its letter for `struct`.
    """

    explanation: str
    sources: list[str]
    grid: list[tuple[int, int, int]]
    steps: list[tuple[int, list[int]]]
    table_words: list[tuple[int, int]]
    values: list[tuple[str, str]]
    scratch_bytes: int
    tile_work: int
    tables: bytes


def blueprint_for(step: Pass, limits: Limits) -> Blueprint:
    subject = repr(step)
    if "Callback(" in subject:  # which shows only as a short digest
        return _draw(step, limits)
    fresh: list[Blueprint] = []

    def produce() -> Binary:
        fresh.append(_draw(step, limits))
        return Binary(_packed(fresh[0]))

    packed = disk_cache.fetch(["cpu pass", generator_digest(), subject, repr(limits)], produce).code
    return fresh[0] if fresh else _unpacked(packed) if packed else _draw(step, limits)


def describe(step: Pass, limits: Limits) -> tuple[str, list[str]]:
    """The explanation and the sources, with nothing compiled and no table computed."""
    program = generate(step, limits)
    sources = dict.fromkeys(_rendered(call.routine).source for call in program.calls)
    return _explanation(step, program), list(sources)


def _packed(blueprint: Blueprint) -> bytes:
    """Compressed JSON, then the tables; nothing if they would crowd the kernels out."""
    if len(blueprint.tables) > _MOST_KEPT_TABLE_BYTES:
        return b""
    head = json.dumps({**vars(blueprint), "tables": None})
    return zlib.compress(head.encode(), 1) + blueprint.tables


def _unpacked(packed: bytes) -> Blueprint:
    stream = zlib.decompressobj()
    head = json.loads(stream.decompress(packed))
    return Blueprint(**{**head, "tables": stream.unused_data})


def _draw(step: Pass, limits: Limits) -> Blueprint:
    program = generate(step, limits)
    linker = _Linker(step, len(program.grid))
    for call in program.calls:
        linker.add(call)
    return Blueprint(
        _explanation(step, program),
        list(linker.sources),
        list(program.grid),
        linker.steps,
        linker.table_words,
        linker.values,
        program.scratch_bytes,
        program.tile_work,
        b"".join(table.data for table in linker.tables),
    )


def _explanation(step: Pass, program: CpuKernel) -> str:
    operations = ", ".join(operation.describe() for operation in step.operations)
    return f"{operations}; {program.explanation}; {program.tiles} tiles for the threads to share"


def _rendered(routine: Routine | Template) -> Rendered:
    return render(routine) if isinstance(routine, Routine) else _rendered_template(routine)


@lru_cache(maxsize=256)
def _rendered_template(template: Template) -> Rendered:
    return render(template.routine())


class _Linker:
    """Works out the argument words of calls, and collects what they refer to."""

    def __init__(self, step: Pass, rank: int) -> None:
        self.sources: dict[str, int] = {}
        self.steps: list[tuple[int, list[int]]] = []
        self.table_words: list[tuple[int, int]] = []
        self.values = [(step.source.name, "q"), (step.target.name, "q")]
        self.tables: list[Array] = []
        self._precision = step.precision
        self._offsets: dict[ConstantTable, int] = {}
        self._table_bytes = 0
        self._first_value = driver.FIRST_COORDINATE_SLOT + rank
        given = [*map(names.coordinate_name, range(rank)), step.source.name, step.target.name]
        self._slots = {name: slot for slot, name in enumerate(given, driver.FIRST_COORDINATE_SLOT)}
        self._slots.update(_OWN_SLOTS)

    def add(self, call: RoutineCall) -> None:
        rendered, words = _rendered(call.routine), []
        for argument in rendered.arguments:
            if isinstance(argument, int):
                words.append(argument)
                continue
            name, is_real, table = argument
            binding = table or call.bindings.get(name)
            if isinstance(binding, int):
                words += driver.ZERO_SLOT, binding
            elif binding is None:
                words += self._slot(name, is_real), 0
            elif isinstance(binding, Relative):
                words += self._slot(binding.name, is_real), binding.addend
            else:
                self.table_words.append((len(self.steps), len(words) + 1))
                words += driver.ZERO_SLOT, self._offset(binding)
        self.steps.append((self.sources.setdefault(rendered.source, len(self.sources)), words))

    def _slot(self, name: str, is_real: bool) -> int:
        if name not in self._slots:
            self._slots[name] = self._first_value + len(self.values)
            self.values.append((name, "d" if is_real else "q"))
        return self._slots[name]

    def _offset(self, table: ConstantTable) -> int:
        if table not in self._offsets:
            values = np.ascontiguousarray(table.values(self._precision))
            self._offsets[table] = self._table_bytes
            self.tables += values, np.zeros(-values.nbytes % 64, np.uint8)
            self._table_bytes += values.nbytes + self.tables[-1].nbytes
        return self._offsets[table]
