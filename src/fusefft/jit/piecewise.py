"""Runs a graph in pieces, where its arrays lie on the host and do not fit the device at once.

A few threads each copy a piece over, run it and copy it back, on a stream of their own. So one
piece's copies overlap another's work.
"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.numpy_arrays import LIBRARY as NUMPY
from fusefft.graph.pieces import Box, Piece, pieces_of, shape_of
from fusefft.jit.compiled import CompiledGraph, Compiler
from fusefft.jit.linking import LinkedProgram
from fusefft.jit.overlaps import overlaps_of
from fusefft.jit.signature import Signature
from fusefft.runtime.device import Accelerator, Stream

_MOST_THREADS = 4

_LARGEST_PIECE = 512 << 20
"""Bytes. Larger pieces are no quicker, and leave less to overlap."""


class _CompiledPiece(NamedTuple):
    """A piece's graph, and its box of each array by position."""

    graph: CompiledGraph
    boxes: Mapping[int, Box]


class PiecewiseGraph(CompiledGraph):
    """A compiled graph that turns to pieces once it has run out of memory."""

    def __init__(self, signature: Signature, compile_for: Compiler) -> None:
        super().__init__(signature, compile_for)
        self._threads = 1
        self._pieces: list[_CompiledPiece] = []
        self._refusal = ""

    def program_for(self, values: list[Any]) -> LinkedProgram:
        """Give the whole graph's program, or else that of its first piece."""
        if not self._pieces:
            try:
                return super().program_for(values)
            except MemoryError as error:
                self._cut(error, values)
        return self._pieces[0].graph.program_for(self._values(self._pieces[0], values))

    def run(
        self, arrays: list[Any], values: list[Any], workers: int | None, stream: Stream = None
    ) -> list[Any]:
        if not self._pieces:
            try:
                return super().run(arrays, values.copy(), workers, stream)
            except MemoryError as error:
                self._cut(error.with_traceback(None), values)
        signature, device = self.signature, cast(Accelerator, self.signature.device)
        self._check_writes(arrays, values)
        made = [allocate(arrays[self._lead], None) for allocate in signature.allocators]
        values, waiting = [*values, *(address for _, address in made)], iter(self._pieces)
        stand_ins = [np.empty(0)] * len(values)  # the pieces need only addresses

        def work(own: Stream) -> None:
            for piece in waiting:
                piece.graph.run(stand_ins, self._values(piece, values), workers, own)

        with ThreadPoolExecutor(self._threads) as pool:
            try:
                list(pool.map(work, [device.new_stream() for _ in range(self._threads)]))
            finally:
                list(waiting)  # after an error or Ctrl-C, no other piece is begun
        for position in signature.written:
            for array in arrays[signature.slots[position]]:
                signature.specs[position].library.after_write(array)
        return [result for result, _ in made]

    def _cut(self, error: MemoryError, values: list[Any]) -> None:
        """Compile every piece, or raise `error` if there are none that fit."""
        signature, device = self.signature, self.signature.device
        room = min(device.free_bytes(), _MOST_THREADS * device.limits.largest_buffer)
        if len(signature.staged) < len(signature.arrays):
            raise error
        pieces = pieces_of(signature.graph, min(room // (2 * _MOST_THREADS), _LARGEST_PIECE))
        if len(pieces) < 2:
            raise error
        graphs: dict[Any, CompiledGraph] = {}
        compiled = [self._compiled(piece, graphs, error) for piece in pieces]
        try:
            for piece in {piece.graph: piece for piece in compiled}.values():
                piece.graph.program_for(self._values(piece, values))
        except MemoryError:
            raise error from None
        self._threads = min(max(room // (2 * max(p.nbytes for p in pieces)), 1), _MOST_THREADS)
        self._pieces, self._refusal = compiled, str(error)

    def _compiled(
        self, piece: Piece, known: dict[Any, CompiledGraph], error: MemoryError
    ) -> _CompiledPiece:
        signature = self.signature
        boxes = {**piece.inputs, **dict(zip(signature.targets, piece.outputs, strict=True))}
        if any(boxes[position] != box for position, box in piece.inputs.items()):
            raise error  # a piece would read what another has overwritten
        if piece.graph not in known:
            specs = list(signature.specs)
            for position, box in boxes.items():
                layout = replace(specs[position].layout, shape=shape_of(box))
                specs[position] = replace(specs[position], layout=layout, library=NUMPY)
            graph = piece.graph._replace(targets=tuple(signature.targets))
            part = Signature(graph, specs, signature.targets, signature.device)
            known[piece.graph] = CompiledGraph(part, self._compile_for)
        return _CompiledPiece(known[piece.graph], boxes)

    def _values(self, piece: _CompiledPiece, values: list[Any]) -> list[Any]:
        """Move each address to the corner of its box. Results that are not made yet lie apart."""
        signature = self.signature
        moved = values + [n << 56 for n in range(len(values), signature.slots[-1].stop)]
        for position, box in piece.boxes.items():
            spec: ArraySpec = signature.specs[position]
            for slot, plane in enumerate(spec.layout.planes, signature.slots[position].start):
                steps = zip(box, plane.strides, strict=True)
                moved[slot] += sum(span.start * step for span, step in steps) * plane.scalar.size
        return moved

    def _check_writes(self, arrays: list[Any], values: list[Any]) -> None:
        """Check that no piece overwrites what another has yet to read."""
        signature, operands = self.signature, self.signature.operands(arrays, values)
        overlaps_of(signature, signature.positions(values))
        for position in signature.written:
            spec, parts, addresses = target = operands[position]
            for other in signature.read:
                is_same = (operands[other].spec.layout, operands[other].addresses) == (
                    spec.layout,
                    addresses,
                )
                is_same &= all(p.boxes.get(other) == p.boxes[position] for p in self._pieces)
                if other != position and not is_same and target.meets(operands[other]):
                    advice = "to run in pieces, out must be the input itself or lie apart from it"
                    raise MemoryError(f"{self._refusal}; {advice}")
            if not all(map(spec.library.before_write, parts)):
                raise ValueError(f"{signature.labels[position]} is read-only")
