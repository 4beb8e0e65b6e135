"""Vectorises a pass across lines, so that each lane has a line of its own. It takes any pass.

Every position is a scalar, so Mixes and reorderings cost nothing extra. Rows are transposed as they
are loaded and stored.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from fusefft.codegen.cpu.fusion import (
    FirstStage,
    Unrolled,
    with_outer_stages,
    with_short_lines_unrolled,
)
from fusefft.codegen.cpu.kernel import SCRATCH, Binding, CpuKernel, Relative, RoutineCall
from fusefft.codegen.cpu.lines import distance
from fusefft.codegen.cpu.piecewise import by_cases
from fusefft.codegen.cpu.prefetch import (
    ROWS_AHEAD,
    is_fetched_by_rows,
    prefetch_boxes,
    prefetch_point,
    with_prefetch,
)
from fusefft.codegen.cpu.radices import WORK_BYTES, Slots, Stages, is_wide, radices_of
from fusefft.codegen.cpu.roots import VectorEnvironment
from fusefft.codegen.cpu.stages import CACHE_LINE, SLOTS, prefetch_count, prefetching
from fusefft.codegen.cpu.tiling import LineTiling, repays_own_routines
from fusefft.codegen.cpu.transfers import (
    OuterStage,
    Sweep,
    Transfer,
    Writer,
    source_reader,
    stepped,
    target_writer,
    transfers_of,
    work_of,
)
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import (
    CountedLoop,
    Let,
    Routine,
    Statement,
    Stores,
    lane,
    paired_lane,
    variable,
)
from fusefft.ir.memory import Buffer, Write, load_int, load_real
from fusefft.ir.pair import Complex
from fusefft.model.operations import Dft, Dim, Element, Index, Reader, Shape, is_anchor
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow

_SLIGHT_ELEMENTS = 128
_MOST_VECTORS = 64  # that a transfer with butterflies holds at once
_ROW_SHARE = 2  # a lane takes this part of a vector from its row at a time


class AcrossLines:
    """Generates the kernel of a pass whose lanes lie across lines."""

    def __init__(self, pass_: Pass, transfers: Sequence[Transfer], lanes: int) -> None:
        self.pass_, self.transfers, self.lanes = pass_, transfers, lanes
        self.lines, self.is_wide = pass_.span.lines, is_wide(lanes, pass_.precision)
        self.tile = tile = LineTiling(pass_, lanes)

        # Lane by lane, the code depends on no stride, so most small passes find it compiled.
        elements = pass_.span.line_count * pass_.span.line_elements
        self.is_trivial = elements <= _SLIGHT_ELEMENTS
        self.is_scalar = self.is_trivial or tile.extent.low < lanes
        one_lane = variable("own_lane", 0, min(lanes, tile.extent.high) - 1)
        self.lane = one_lane if self.is_scalar else lane(lanes)
        self.line = variable("line", 0, max(0, tile.extent.high - lanes))
        has_pairs = not self.is_scalar and tile.has_pairs()
        self.own = paired_lane(lanes, pass_.precision) if has_pairs else self.lane
        own = self.own if has_pairs else lane(lanes)
        self.env = VectorEnvironment(pass_.precision, pass_.parameters, own=own)
        self.group = variable("group", 0, tile.groups - 1)
        if not self.is_scalar and repays_own_routines(pass_):
            self.transfers = self._with_butterflies()

        self.prefetches_rows = tile.has_columns and is_fetched_by_rows(pass_, tile.nbytes)
        self.ahead = None if self.prefetches_rows else prefetch_boxes(pass_, {tile.dim: tile.lines})

    def _with_butterflies(self) -> Sequence[Transfer]:
        """Return transfers that run as many of the butterflies as they well can."""
        pass_, tile, transfers = self.pass_, self.tile, self.transfers
        ends = [port.layout.scalar is pass_.precision for port in (pass_.source, pass_.target)]
        ends[1] &= pass_.overflow is Overflow.IGNORE
        if all(ends) and pass_.span.line_elements > 1:
            operations = with_short_lines_unrolled(pass_.source.signal, pass_.operations)
            if operations != list(pass_.operations):
                transfers = transfers_of(pass_.source.signal, operations)
            if len(transfers) == 1 and pass_.is_in_place and tile.is_ragged:
                # The last vector steps back, and must not find its lines transformed already.
                # What follows the Mix may move elements between lines, which a tile cannot hold.
                end = 1 + max(n for n, each in enumerate(operations) if is_anchor(each))
                resting = [*operations[:end], Dft("", 1), *operations[end:]]
                transfers = transfers_of(pass_.source.signal, resting)
        # In rows each lane has its own address, and a butterfly's would overflow the registers.
        loads, stores = (tile.are_columns(s) for s in (pass_.load_strides, pass_.store_strides))
        return with_outer_stages(transfers, (ends[0] and loads, ends[1] and stores), self.is_wide)

    def kernel(self) -> CpuKernel:
        tile, size = self.tile, self.tile.nbytes
        calls, notes = [], []
        for number, transfer in enumerate(self.transfers):
            read, written = (
                Relative(SCRATCH, WORK_BYTES + size * (n % 2)) for n in (number - 1, number)
            )
            calls.append(self._call(number, {"read": read, "written": written}))
            if isinstance(transfer.mix, Unrolled):
                notes.append("unrolled")
            if dft := transfer.dft:
                calls += self._stage_calls(transfer, dft.length, written.addend)
                notes.append(f"radices {'x'.join(map(str, radices_of(dft.length, self.is_wide)))}")
        return CpuKernel(
            tile.grid(),
            with_prefetch(calls, self.ahead, tile.shift()),
            WORK_BYTES + size * min(2, len(self.transfers) - 1),
            tile.groups * self.pass_.span.line_elements * work_of(self.transfers),
            ", ".join([*notes, f"{self.lanes} lanes across lines", f"{tile.lines} lines a tile"]),
        )

    def _stage_calls(self, transfer: Transfer, length: int, offset: int) -> list[RoutineCall]:
        radices = radices_of(length, self.is_wide)[: -1 if transfer.leaves_last_stage else None]
        is_begun, length = isinstance(transfer.mix, FirstStage), math.prod(radices)
        stages = Stages(self.pass_.precision, self.lanes, radices, transfer.has_real_dft, is_begun)
        vectors = math.prod(self._order(transfer).values())
        if not self.tile.padding:
            return stages.calls(self.tile.groups * vectors // length, offset)
        pitch = (vectors + self.tile.padding) * 2 * self.lanes * self.pass_.precision.size
        starts = range(offset, offset + self.tile.groups * pitch, pitch)
        return [call for start in starts for call in stages.calls(vectors // length, start)]

    def _order(self, transfer: Transfer) -> Shape:
        """Return the dimensions of the tile that a transfer writes, slowest first."""
        shape, last = transfer.result.shape, transfer.dft.dim if transfer.dft else None
        dims = sorted((dim for dim in shape if dim not in self.lines), key=lambda dim: dim == last)
        return {dim: shape[dim] for dim in dims}

    def _position(self, order: Shape, index: Index) -> Int:
        position = self.group
        for dim, extent in order.items():
            position = position * extent + index[dim]
        position += self.group * self.tile.padding
        return position * (2 * self.lanes) + self.lane

    def _reader(self, filler: Transfer) -> Reader:
        buffer, order = Buffer("read", self.pass_.precision, 0), self._order(filler)

        def read(index: Index) -> Complex:
            position = self._position(order, index)
            parts = (0, self.lanes) if filler.transformed.is_complex else (0,)
            return Complex(*(load_real(buffer, position + part) for part in parts))

        return read

    def _writer(self, transfer: Transfer) -> Writer:
        buffer, order = Buffer("written", self.pass_.precision, 0), self._order(transfer)

        def write(elements: list[Element]) -> list[Statement]:
            writes = []
            for index, value, guard in elements:
                if (dft := transfer.dft) and not isinstance(transfer.mix, FirstStage):
                    slots = replace(SLOTS, table=Slots(radices_of(dft.length, self.is_wide)))
                    index = {**index, dft.dim: load_int(slots, index[dft.dim])}
                position = self._position(order, index)
                writes.append((Write(buffer, position, value.real), guard))
                if transfer.result.is_complex:
                    writes.append((Write(buffer, position + self.lanes, value.imag), guard))
            return [Stores(writes)]

        return write

    def _call(self, number: int, bindings: Mapping[str, Binding]) -> RoutineCall:
        pass_, transfer = self.pass_, self.transfers[number]
        is_first, is_last = number == 0, number == len(self.transfers) - 1
        read = source_reader(pass_) if is_first else self._reader(self.transfers[number - 1])
        write = target_writer(pass_) if is_last else self._writer(transfer)
        strides = pass_.load_strides if is_first else pass_.store_strides if is_last else {}
        strides = {} if self.is_trivial else strides
        has_columns = not self.is_scalar and self.tile.are_columns(strides)

        domain = transfer.domain
        dims = [dim for dim in domain if dim not in self.lines and domain[dim] > 1]
        dims.sort(key=lambda dim: distance(strides, dim))
        steps = dict.fromkeys(dims, 1)
        if dims and strides and not has_columns and not self.is_scalar:
            scalar = (pass_.source if is_first else pass_.target).layout.scalar
            steps[dims[0]] = self._step(transfer, dims[0], distance(strides, dims[0]) / scalar.size)
        sweeps = {d: Sweep(f"position{n}", steps[d], domain[d]) for n, d in enumerate(dims)}

        body = self._body(transfer, read, write, sweeps)
        if has_columns and sweeps and self.prefetches_rows:
            row = self._index(transfer, sweeps)
            row[dims[0]] += -(-ROWS_AHEAD // transfer.reads)
            step = max(1, CACHE_LINE // int(distance(strides, self.tile.dim)))
            for first in range(0, self.lanes, step):
                row[self.tile.dim] = self.line + first
                body[:0] = prefetch_point(pass_, transfer, row, is_first, self.env)
        vectors = transfer.reads * math.prod(steps.values()) * (2 if is_first and is_last else 1)
        turns = prefetch_count(vectors, self.lanes, pass_.precision)
        loops, rounds = self._loops(body, list(sweeps.values()), has_columns, turns)
        fuses = isinstance(transfer.mix, OuterStage)
        routine = Routine(pass_.precision, self.lanes, loops, True, self.is_trivial, fuses)
        return RoutineCall(routine, bindings, rounds * turns)

    def _step(self, transfer: Transfer, dim: Dim, scalars: float) -> int:
        """Return how many neighbours along a row to take at once, if they are `scalars` apart."""
        width = max(16 // self.pass_.precision.size, self.lanes // _ROW_SHARE)
        if isinstance(transfer.mix, OuterStage):
            width = min(width, _MOST_VECTORS // transfer.reads)
        while width // scalars > transfer.domain[dim]:
            width //= 2
        return max(1, int(width // scalars))

    def _index(self, transfer: Transfer, sweeps: Mapping[Dim, Sweep]) -> dict[Dim, Int]:
        """Return the index at which the loops stand, but for the lane's own dimension."""
        index = dict.fromkeys(transfer.domain, as_int(0))
        index.update({dim: sweep.start for dim, sweep in sweeps.items()})
        return index | self.tile.coordinates()

    def _body(
        self, transfer: Transfer, read: Reader, write: Writer, sweeps: Mapping[Dim, Sweep]
    ) -> list[Statement]:
        """Return the statements for one group of lines, and one step of the first sweep."""
        index = self._index(transfer, sweeps)
        wide = next((dim for dim, sweep in sweeps.items() if sweep.step > 1), None)

        def build(line: Int, position: Int | None = None) -> list[Statement]:
            points = [{**index, self.tile.dim: line + self.own} if self.tile.dim else index]
            if wide:
                first = index[wide] if position is None else position
                points = [{**points[0], wide: first + n} for n in range(sweeps[wide].step)]
            return transfer.body(read, write, points, self.env)

        body = build(self.line)
        cases = None if self.is_scalar else by_cases(build, self.line, self.lanes, body)
        if wide and not cases:
            cases = by_cases(partial(build, self.line), index[wide], sweeps[wide].step, body)
        return [cases] if cases else body

    def _loops(
        self, body: list[Statement], sweeps: Sequence[Sweep], has_columns: bool, turns: int
    ) -> tuple[list[Statement], int]:
        """Nest `body` in loops in the order of memory, and count the rounds that prefetch."""
        rounds, round_number = int(self.ahead is not None and not self.is_scalar), as_int(0)
        if rounds:
            counters = [sweep.counter for sweep in sweeps]
            for counter in [self.group, *counters] if has_columns else [*counters, self.group]:
                round_number += counter * rounds
                rounds *= counter.high + 1
            body = [*prefetching(round_number, turns), *body]

        def over_groups(body: list[Statement]) -> list[Statement]:
            tile, lanes = self.tile, self.lanes
            line = stepped(tile.first_group + self.group, lanes, tile.extent.at_least(lanes))
            return [CountedLoop(self.group, tile.group_count, [Let(self.line, line), *body])]

        body = over_groups(body) if has_columns else body
        for sweep in sweeps:
            body = [sweep.loop(body)]
        if self.is_scalar:
            body = [CountedLoop(self.lane, self.tile.extent.at_most(self.lanes), body)]
        return body if has_columns else over_groups(body), rounds
