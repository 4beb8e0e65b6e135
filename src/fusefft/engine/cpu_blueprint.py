"""All that a CPU pass needs but addresses: the text of its routines, their arguments, its tables.

Generating one takes milliseconds of Python, which is all that a new length costs. It goes into the
disk cache, so that the next process does not spend even those.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fusefft.codegen.cpu import kernel as names
from fusefft.codegen.cpu.generate import generate
from fusefft.codegen.cpu.kernel import CpuKernel, Relative, RoutineCall, Template
from fusefft.engine.explanation import explain_operations
from fusefft.engine.fingerprint import generator_digest
from fusefft.engine.tables import PackedTables, Tables, fetch_with_tables
from fusefft.ir.integer import Int
from fusefft.ir.loops import Routine
from fusefft.ir.memory import ConstantTable
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.sizes import Formula, formula
from fusefft.render import llvm_driver
from fusefft.render.llvm import Rendered, render

_MOST_KEPT_TABLE_BYTES = 2 << 20
_OWN_SLOTS = {
    names.SCRATCH: llvm_driver.SCRATCH_SLOT,
    names.TILE_SOURCE: llvm_driver.TILE_SLOTS,
    names.TILE_TARGET: llvm_driver.TILE_SLOTS + 1,
    names.NEXT_SOURCE: llvm_driver.NEXT_TILE_SLOTS,
    names.NEXT_TARGET: llvm_driver.NEXT_TILE_SLOTS + 1,
}


class CpuBlueprint(NamedTuple):
    """A CPU pass as plain data, which can be kept on disk.

    Attributes:
        calls: For each call, its routine's place in `sources`, and its argument words.
        table_words: The call and the word to which the address of `tables` is to be added.
        values: The run's, in the frame's order, each with its letter for `struct`. Those that
            follow from sizes are formulas, and the others names.
    """

    explanation: str
    sources: list[str]
    grid: list[list[Formula]]
    calls: list[tuple[int, list[int]]]
    table_words: list[tuple[int, int]]
    values: list[tuple[Formula, str]]
    scratch_bytes: int
    tile_work: int
    tables: PackedTables


def blueprint_for(
    pass_: Pass, callbacks: Sequence[str | None], limits: Limits, tables: Tables
) -> CpuBlueprint:
    """Fetch or generate it. `callbacks` are their digests, which a pass's `repr` abbreviates."""
    key = ["cpu pass", generator_digest(), *map(repr, (pass_, callbacks, limits))]
    fields, (packed,) = fetch_with_tables(
        key, lambda: _generate(pass_, limits, tables), _MOST_KEPT_TABLE_BYTES
    )
    return CpuBlueprint._make([*fields, packed])


def describe(pass_: Pass, limits: Limits) -> tuple[str, list[str]]:
    """The explanation and the sources, with nothing compiled and no table computed."""
    kernel = generate(pass_, limits)
    sources = dict.fromkeys(_rendered(call.routine).source for call in kernel.calls)
    return _explanation(pass_, kernel), list(sources)


def _generate(pass_: Pass, limits: Limits, tables: Tables) -> tuple[Any, list[PackedTables]]:
    kernel = generate(pass_, limits)
    linker = _Linker(pass_, len(kernel.grid), tables)
    for call in kernel.calls:
        linker.add(call)
    *fields, packed = CpuBlueprint(
        _explanation(pass_, kernel),
        list(linker.sources),
        [list(map(formula, axis)) for axis in kernel.grid],
        linker.calls,
        linker.table_words,
        linker.values,
        kernel.scratch_bytes,
        kernel.tile_work,
        tables.packed(list(linker.offsets.items()), linker.table_bytes, pass_.precision),
    )
    return fields, [packed]


def _explanation(pass_: Pass, kernel: CpuKernel) -> str:
    return f"{explain_operations(pass_)}; {kernel.explanation}"


def _rendered(routine: Routine | Template) -> Rendered:
    return render(routine) if isinstance(routine, Routine) else _rendered_template(routine)


@lru_cache(maxsize=256)
def _rendered_template(template: Template) -> Rendered:
    return render(template.routine())


class _Linker:
    """Works out the argument words of calls, and collects what they refer to."""

    def __init__(self, pass_: Pass, rank: int, tables: Tables) -> None:
        self.sources: dict[str, int] = {}
        self.calls: list[tuple[int, list[int]]] = []
        self.table_words: list[tuple[int, int]] = []
        self.values: list[tuple[Formula, str]] = [
            (pass_.source.name, "q"),
            (pass_.target.name, "q"),
        ]
        self.offsets: dict[ConstantTable, int] = {}
        self.table_bytes = 0
        self._tables, self._precision = tables, pass_.precision
        self._first_value = llvm_driver.FIRST_COORDINATE_SLOT + rank
        given = [*map(names.coordinate_name, range(rank)), pass_.source.name, pass_.target.name]
        self._slots: dict[object, int] = {
            name: n for n, name in enumerate(given, llvm_driver.FIRST_COORDINATE_SLOT)
        }
        self._slots.update(_OWN_SLOTS.items())

    def add(self, call: RoutineCall) -> None:
        rendered, words = _rendered(call.routine), []
        for argument in rendered.arguments:
            if isinstance(argument, int):
                words.append(argument)
                continue
            name, is_real, table = argument
            binding = table or call.bindings.get(name)
            if isinstance(binding, Int) and binding.op != "const":
                words += self._slot(binding, is_real), 0
            elif isinstance(binding, int | Int):
                words += llvm_driver.ZERO_SLOT, formula(binding)
            elif binding is None:
                words += self._slot(name, is_real), 0
            elif isinstance(binding, Relative):
                words += self._slot(binding.name, is_real), binding.addend
            else:
                self.table_words.append((len(self.calls), len(words) + 1))
                words += llvm_driver.ZERO_SLOT, self._offset(binding)
        self.calls.append((self.sources.setdefault(rendered.source, len(self.sources)), words))

    def _slot(self, name: str | Int, is_real: bool) -> int:
        if name not in self._slots:
            self._slots[name] = self._first_value + len(self.values)
            self.values.append(
                (name if isinstance(name, str) else formula(name), "d" if is_real else "q")
            )
        return self._slots[name]

    def _offset(self, table: ConstantTable) -> int:
        if table not in self.offsets:
            self.offsets[table] = self.table_bytes
            self.table_bytes += self._tables.nbytes(table, self._precision)
            self.table_bytes += -self.table_bytes % 64
        return self.offsets[table]
