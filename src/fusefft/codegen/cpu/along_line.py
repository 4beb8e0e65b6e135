"""Vectorises a pass along a line that is long, or has no neighbours to fill the lanes.

Between routines the line lies in the scratch in natural order, as a plane of real parts and one
of imaginary parts. Where a transfer would only copy plain pairs, the Dft reads or writes the
user's array itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusefft.codegen.cpu.kernel import (
    SCRATCH,
    CpuKernel,
    Relative,
    RoutineCall,
)
from fusefft.codegen.cpu.line_dft import Line, LineDft
from fusefft.codegen.cpu.lines import by_closeness, inner_lines
from fusefft.codegen.cpu.piecewise import sweeps
from fusefft.codegen.cpu.radices import WORK_BYTES
from fusefft.codegen.cpu.stages import FIRST_LINE, LINE, LINES, LineFormat
from fusefft.codegen.cpu.transfers import Transfer, source_reader, target_writer
from fusefft.codegen.cpu.whole_lines import WholeLines, line_bytes
from fusefft.ir.integer import Int
from fusefft.ir.loops import CountedLoop, Let, Routine, Statement, Stores
from fusefft.ir.memory import Buffer, Write, load_real
from fusefft.ir.pair import Complex
from fusefft.model.operations import Dim, Element, Index
from fusefft.model.passes import Pass

_SHARED_BYTES = 32 << 10  # the most that lines may come to, for the sake of sharing vectors
_STAGGER = 320  # bytes between the parts of the scratch, so that they fall in different cache sets


def most_sharing(pass_: Pass, lanes: int) -> int:
    """Return how many lines may share a vector, each with at least 16 bytes of it."""
    lines = inner_lines(pass_)
    dims = by_closeness(pass_, [each for each in lines if lines[each] > 1])
    count = lines.get(dims[0], 1) if dims else 1
    return max(
        1, min(count // 2, lanes * pass_.precision.size // 16, _SHARED_BYTES // line_bytes(pass_))
    )


class AlongLine(WholeLines):
    """Generates the kernel of a pass whose tile is one line, or a few short ones."""

    def __init__(self, pass_: Pass, transfers: Sequence[Transfer], lanes: int, dim: Dim) -> None:
        super().__init__(pass_, transfers, lanes, dim)
        sharing = most_sharing(pass_, lanes)
        self.dfts = dfts = {
            n: LineDft(pass_.precision, lanes, t.dft, sharing)
            for n, t in enumerate(transfers)
            if t.dft
        }
        self.lines = 1
        if all(dft.is_fused for dft in dfts.values()):
            self.lines = self.lines_at_once(max((dft.sharing for dft in dfts.values()), default=1))
        self.plane_bytes = -(-pass_.span.line_elements * pass_.precision.size // 64) * 64 + _STAGGER
        self.plane = self.plane_bytes // pass_.precision.size

    def kernel(self) -> CpuKernel:
        """Return the kernel.

        The scratch has two halves. A Dft's tile takes the one that its line is not in.
        """
        transfers, dfts, last = self.transfers, self.dfts, len(self.transfers) - 1
        half = max([2 * self.plane_bytes, *(dft.tile_bytes for dft in dfts.values())])
        half = half * self.lines + _STAGGER
        plain = {
            0: self.plain_source() if 0 in dfts else None,
            last: self.plain_target() if last - 1 in dfts and not dfts[last - 1].is_real else None,
        }
        calls = []
        for number in range(len(transfers)):
            other, own = (
                Relative(SCRATCH, WORK_BYTES + half * (n % 2)) for n in (number - 1, number)
            )
            if not plain.get(number):
                calls.append(RoutineCall(self._routine(number), {"read": other, "written": own}))
            if number in dfts:
                line = Line(LineFormat.PLANES, own, 2 * self.plane, self.plane)
                source, target = (plain.get(n) or line for n in (number, number + 1))
                calls += dfts[number].calls(
                    source, target, self.lines, other.addend, WORK_BYTES + 2 * half
                )
        scratch = WORK_BYTES + 2 * half + max((dft.strip_bytes for dft in dfts.values()), default=0)
        return self.finish(calls, self.lines, scratch, [dft.describe() for dft in dfts.values()])

    def _routine(self, number: int) -> Routine:
        pass_, lanes, transfer = self.pass_, self.lanes, self.transfers[number]
        first = LINE * (2 * self.plane)

        def read_planes(index: Index) -> Complex:
            buffer, position = Buffer("read", pass_.precision, 0), first + index[self.dim]
            parts = (0, self.plane) if transfer.given.is_complex else (0,)
            return Complex(*(load_real(buffer, position + part) for part in parts))

        def write_planes(elements: list[Element]) -> list[Statement]:
            buffer, writes = Buffer("written", pass_.precision, 0), []
            for index, value, guard in elements:
                position = first + index[self.dim]
                writes.append((Write(buffer, position, value.real), guard))
                if transfer.result.is_complex:
                    writes.append((Write(buffer, position + self.plane, value.imag), guard))
            return [Stores(writes)]

        read = read_planes if number else source_reader(pass_)
        write = write_planes if number < len(self.transfers) - 1 else target_writer(pass_)

        def build(start: Int, own: Int) -> list[Statement]:
            return transfer.body(read, write, [self.index(transfer, start + own)], self.env)

        body = [Let(self.line, FIRST_LINE + LINE), *sweeps(build, transfer.domain[self.dim], lanes)]
        loop = CountedLoop(LINE, LINES, body)
        return Routine(pass_.precision, lanes, [loop], lifts_constants=True)
