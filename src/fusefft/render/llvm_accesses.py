"""Writes LLVM loads and stores for all lanes at once, as wide as their addresses allow.

Accesses whose positions differ by a small constant form a run. By its stride across the lanes, a
run is one of four things:

- a window, if the lanes lie next to each other, forwards or backwards: whole vectors, shuffled;
- segments, if they do so a few at a time (for stores only): a shorter window for each;
- a transpose, if they lie far apart: one piece for each lane, turned in registers;
- a gather or a scatter, for single scalars at no constant stride.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Generic, TypeVar

from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import Int
from fusefft.ir.loops import LANE, Routine, lane_order
from fusefft.ir.loops import lane as lane_variable
from fusefft.ir.memory import Buffer, Write
from fusefft.ir.node import Expr, walk
from fusefft.render.llvm_builder import RoutineInput, literal, mangled, typed
from fusefft.render.llvm_expressions import ALL_LANES, ExpressionBuilder
from fusefft.render.llvm_storage import from_stored, stored_type, to_stored

Item = TypeVar("Item", bound=Expr | Write)

_WIDEST_WINDOW = 4
_LOADED_SHARE, _STORED_SHARE = 2, 1  # of a transposed vector, one access moves this part
_BLOCK_BYTES = 16  # shuffles are cheapest when they stay inside such a part of a vector


@dataclass(frozen=True)
class Run(Generic[Item]):
    """Accesses at small distances from one position.

    Attributes:
        element: The type of the values, once loaded or before they are stored.
        items: The loads or writes, by their distance from `anchor`.
    """

    buffer: Buffer
    element: str
    anchor: Int
    stride: int | None
    items: dict[int, Item]
    is_window: bool = False


class AccessBuilder(ExpressionBuilder):
    """Writes loads and stores.

    Attributes:
        is_cold: Whether the code being written seldom runs, so that it had better be short.
        pending_loads: The present body's loads that must come before its first store.
    """

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.is_cold = False
        self.pending_loads: list[Expr] = []
        self._runs: dict[Expr, Run[Expr]] = {}

    def base(self, buffer: Buffer) -> str:
        source = RoutineInput(buffer.name, table=buffer.table)
        return self.known.get(source) or self.remember(
            source, self.cast("inttoptr", "i64", self.input(source), "ptr")
        )

    def pointer(self, buffer: Buffer, position: Int, lane: int = 0, distance: int = 0) -> str:
        """Compute an address, the fixed part last, so that accesses share one moving pointer."""
        element, key = stored_type(buffer.scalar), (buffer.name, buffer.table, position, lane)
        if key not in self.known:
            products = self.products((buffer.name, buffer.table), position.terms, lane)
            fixed = [product for product in products if self.depth(product) == 0]
            moving = self.total(products[len(fixed) :])
            offset = self.total([self.constant(position, 0, position.offset), *fixed])
            pointer = self.offset(element, self.base(buffer), moving)
            self.remember(key, self.offset(element, pointer, offset))
        return self.offset(element, self.known[key], distance)

    def plan_loads(self, loads: Iterable[Expr]) -> None:
        accesses = [(node.data[0], node.args[0], node) for node in loads]
        for run in self._find_runs(accesses, allow_gaps=True):
            self._runs.update(dict.fromkeys(run.items.values(), run))

    def _find_runs(
        self, accesses: Sequence[tuple[Buffer, Int, Item]], allow_gaps: bool
    ) -> Iterator[Run[Item]]:
        groups: dict[Any, dict[int, tuple[Buffer, Int, Item]]] = defaultdict(dict)
        for access in accesses:
            buffer, position, item = access
            element = self.element(item.value if isinstance(item, Write) else item)
            if isinstance(item, Int) and buffer.scalar.size < 4:
                element = "i32"  # they are shuffled in as few registers as floats are
            groups[element, buffer.name, buffer.table, *position.terms][position.offset] = access
        for (element, *_), group in groups.items():
            offsets = sorted(group)
            buffer, anchor, _ = group[offsets[0]]
            stride = self.stride(anchor)
            while offsets:
                is_far = offsets[0] - anchor.offset > (1 if self.is_trivial else 4 * self.lanes)
                if is_far and (self.is_trivial or offsets[0] - 1 not in group):
                    anchor = group[offsets[0]][1]
                count, is_window = self._run_length(offsets, stride, allow_gaps)
                items = {at - anchor.offset: group[at][2] for at in offsets[:count]}
                yield Run(buffer, element, anchor, stride, items, is_window)
                del offsets[:count]

    def _run_length(
        self, offsets: list[int], stride: int | None, allow_gaps: bool
    ) -> tuple[int, bool]:
        if stride == 0 or (stride is None and self.is_cold):
            return 1, False
        if stride is not None and abs(stride) <= _WIDEST_WINDOW:
            count = sum(offset < offsets[0] + abs(stride) for offset in offsets)
            if allow_gaps or count == abs(stride):
                return count, True
        count = 1
        while 2 * count <= min(len(offsets), self.lanes):
            if offsets[2 * count - 1] - offsets[0] >= 2 * count:
                break
            count *= 2
        return count, False

    def load(self, node: Expr, lane: int) -> str:
        buffer, position = node.data[0], node.args[0]
        element = self.element(node)
        if lane != ALL_LANES:
            run = self._runs.get(node)
            anchor = run.anchor if run else position
            pointer = self.pointer(buffer, anchor, lane, position.offset - anchor.offset)
            scalar = self.here(f"load {stored_type(buffer.scalar)}, ptr {pointer}, align 1")
            return from_stored(self, buffer.scalar, 1, scalar, element)
        run = self._runs.get(node) or Run(buffer, element, position, None, {0: node})
        if run.is_window:
            vectors = self._load_window(run)
        elif run.stride is None and len(run.items) == 1:
            vectors = [self._widen(run, self._gather(buffer, position))]
        else:
            vectors = self._load_transposed(run)
        for member, vector in zip(run.items.values(), vectors, strict=True):
            if run.element != element:
                kinds = typed(run.element, self.lanes), typed(element, self.lanes)
                vector = self.cast("sext", kinds[0], vector, kinds[1])
            self.remember((member, ALL_LANES), vector)
        return self.known[node, ALL_LANES]

    def _widen(self, run: Run[Expr], vector: str) -> str:
        return from_stored(self, run.buffer.scalar, self.lanes, vector, run.element)

    def _read(self, run: Run[Expr], lane: int, distance: int, count: int) -> str:
        pointer = self.pointer(run.buffer, run.anchor, lane, distance)
        kind = f"<{count} x {stored_type(run.buffer.scalar)}>"
        return self.here(f"load {kind}, ptr {pointer}, align 1")

    def _window_order(self, run: Run[Item]) -> Sequence[int]:
        """List the places of the lanes to treat at a time.

        Two halves cost less than shuffles between them, where the lanes are in natural order.
        """
        size, atoms = self.precision.size, (atom for atom, _ in run.anchor.terms)
        order = lane_order(next(a for a in atoms if a.op == "var" and a.data[0] == LANE))
        has_halves = self.lanes * size == 2 * _BLOCK_BYTES and run.buffer.scalar.size == size
        is_halved = has_halves and abs(run.stride or 0) > 1 and order == range(self.lanes)
        return order[: self.lanes // 2] if is_halved else order

    def _load_window(self, run: Run[Expr]) -> list[str]:
        """Load whole vectors, gaps included, but nothing before the first or past the last."""
        order, stride = self._window_order(run), run.stride or 0
        lanes, block = self.lanes, len(order)
        reach = (block - 1) * stride
        low, high = min(run.items) + min(reach, 0), max(run.items) + max(reach, 0)
        starts = [min(start, high + 1 - block) for start in range(low, high + 1, block)]
        firsts, vectors = range(0, lanes, block), []
        for start in starts:
            vector, *rest = (self._read(run, 0, start + lane * stride, block) for lane in firsts)
            if rest:
                element = stored_type(run.buffer.scalar)
                vector = self.pick(element, block, [vector, *rest], range(lanes))
            vectors.append(self._widen(run, vector))
        if stride == 1 and order == range(lanes):
            return vectors

        def picks(distance: int) -> list[int]:
            wanted = [distance + lane * stride for lane in order]
            numbers = [(at - low) // block for at in wanted]
            places = [n * lanes + at - starts[n] for n, at in zip(numbers, wanted, strict=True)]
            return [first + place for first in firsts for place in places]

        return [self.pick(run.element, lanes, vectors, picks(at)) for at in run.items]

    def _load_transposed(self, run: Run[Expr]) -> list[str]:
        """Turn the blocks of each lane's piece first, and then the scalars inside the blocks."""
        lanes, element, size = self.lanes, stored_type(run.buffer.scalar), self.precision.size
        block, results = _BLOCK_BYTES // size, []
        piece = min(len(run.items), max(block, lanes // _LOADED_SHARE))
        for distance in list(run.items)[::piece]:
            blocks = []
            for held in _lanes_held(lanes, block, min(piece, block)):
                pieces = [self._read(run, lane, distance, piece) for lane in held]
                vectors = [
                    self.pick(element, piece, pieces[at : at + lanes // piece], range(lanes))
                    for at in range(0, len(held), lanes // piece)
                ]
                vectors = [self._widen(run, vector) for vector in vectors]
                blocks.append(self._unzip(run.element, vectors, lanes, block))
            for vectors in map(list, zip(*blocks, strict=True)):
                results += self._unzip(run.element, vectors, block)
        return results

    def _unzip(self, element: str, vectors: list[str], span: int, unit: int = 1) -> list[str]:
        """Deal units out in turn to as many vectors as there are, in each `span` of the lanes."""
        lanes = self.lanes
        places = product(range(0, lanes, span), (0, lanes), range(0, span, 2 * unit), range(unit))
        evens = list(map(sum, places))
        for _ in range(len(vectors).bit_length() - 1):
            vectors = [
                self.shuffle(element, lanes, first, second, [at + parity for at in evens])
                for parity in (0, unit)
                for first, second in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors

    def _zip(self, element: str, vectors: list[str], span: int, unit: int = 1) -> list[str]:
        """Undo `_unzip`."""
        lanes, half = self.lanes, len(vectors) // 2
        if len(vectors) * unit == span and unit > 1:  # a square of blocks is its own inverse
            return self._unzip(element, vectors, span, unit)
        places = product(range(0, lanes, span), range(0, span // 2, unit), (0, lanes), range(unit))
        lows = list(map(sum, places))
        for _ in range(len(vectors).bit_length() - 1):
            vectors = [
                self.shuffle(element, lanes, first, second, [at + shift for at in lows])
                for first, second in zip(vectors[:half], vectors[half:], strict=True)
                for shift in (0, span // 2)
            ]
        return vectors

    def _pointers(self, buffer: Buffer, position: Int) -> tuple[str, str]:
        base, positions = self.base(buffer), self.value(position, ALL_LANES)
        indices = f"{typed('i64', self.lanes)} {positions}"
        instruction = f"getelementptr {stored_type(buffer.scalar)}, ptr {base}, {indices}"
        return typed("ptr", self.lanes), self.pure(instruction, base, positions)

    def _gather(self, buffer: Buffer, position: Int) -> str:
        lanes, element = self.lanes, stored_type(buffer.scalar)
        kind, mask = typed(element, lanes), (typed("i1", lanes), literal("i1", lanes, "true"))
        function = f"llvm.masked.gather.{mangled(element, lanes)}.v{lanes}p0"
        operands = [self._pointers(buffer, position), ("i32", "1"), mask, (kind, "poison")]
        return self.here(self.calling(kind, function, operands))

    def _scatter(self, write: Write, vector: str, mask: str) -> None:
        buffer, position, value = write
        lanes, element = self.lanes, stored_type(buffer.scalar)
        function = f"llvm.masked.scatter.{mangled(element, lanes)}.v{lanes}p0"
        vector = to_stored(self, buffer.scalar, lanes, vector, self.element(value))
        stored = typed(element, lanes), vector
        operands = [stored, self._pointers(buffer, position), ("i32", "1")]
        self.lines.append(self.calling("void", function, [*operands, (typed("i1", lanes), mask)]))

    def store(self, writes: Sequence[Write], guard: Bool) -> None:
        if guard is TRUE:
            self._store_runs(writes)
            return
        self.compute([guard, *(write.value for write in writes), *self.pending_loads])
        if self.stride(guard) == 0:
            with self.scope() as whole:
                self._store_runs(writes)
            self.branch(self.value(guard), whole)
            return
        mask = self.value(guard, ALL_LANES)
        vectors = [self.value(write.value, ALL_LANES) for write in writes]
        with self.scope() as partial:
            for write, vector in zip(writes, vectors, strict=True):
                self._scatter(write, vector, mask)
        if self.is_cold:
            self.lines.extend(partial)
            return
        with self.scope() as whole:
            self._store_runs(writes)
        self.branch(self.in_all_lanes(mask), whole, partial)

    def _store_runs(self, writes: Sequence[Write]) -> None:
        accesses = [(write.buffer, write.position, write) for write in writes]
        for run in self._find_runs(accesses, allow_gaps=False):
            buffer, first = run.buffer, next(iter(run.items.values()))
            self.compute([*(write.value for write in run.items.values()), *self.pending_loads])
            self.pending_loads = []
            if run.stride == 0:
                scalar = to_stored(self, buffer.scalar, 1, self.value(first.value), run.element)
                self._write(run, 0, min(run.items), stored_type(buffer.scalar), scalar)
                continue
            vectors = [self.value(write.value, ALL_LANES) for write in run.items.values()]
            if run.is_window:
                self._store_window(run, vectors)
            elif segment := self._segment(run):
                self._store_segments(run, vectors, segment)
            elif run.stride is None and len(vectors) == 1:
                self._scatter(first, vectors[0], literal("i1", self.lanes, "true"))
            else:
                self._store_transposed(run, vectors)

    def _write(self, run: Run[Write], lane: int, distance: int, kind: str, value: str) -> None:
        pointer = self.pointer(run.buffer, run.anchor, lane, distance)
        self.lines.append(f"store {kind} {value}, ptr {pointer}, align 1")

    def _store_window(self, run: Run[Write], vectors: list[str]) -> None:
        order, stride = self._window_order(run), run.stride or 0
        lanes, block, scalar = self.lanes, len(order), run.buffer.scalar
        element, firsts = stored_type(scalar), range(0, lanes, block)
        rising = sorted(range(block), key=lambda lane: order[lane] * stride)
        places = [item * lanes + lane for lane in rising for item in range(len(vectors))]
        low, pieces = min(run.items) + order[rising[0]] * stride, {}
        for start in range(0, len(places), block):
            picks = [first + place for first in firsts for place in places[start : start + block]]
            is_plain = picks == list(range(lanes))
            vector = vectors[0] if is_plain else self.pick(run.element, lanes, vectors, picks)
            stored = to_stored(self, scalar, lanes, vector, run.element)
            for first in firsts:
                half = range(first, first + block)
                piece = stored if block == lanes else self.pick(element, lanes, [stored], half)
                pieces[low + start + first * stride] = piece
        for distance in sorted(pieces):
            self._write(run, 0, distance, typed(element, block), pieces[distance])

    def _segment(self, run: Run[Write]) -> int:
        """Count the lanes at a time that lie next to each other, if those are only some."""
        own = lane_variable(self.lanes)
        for atom, weight in run.anchor.terms:
            if atom.op == "mod" and atom.args[0] is own and weight == len(run.items):
                rest = walk([run.anchor - atom * weight], {own // atom.data}.__contains__)
                if own not in rest and self.lanes % (atom.data * weight) == 0:
                    return int(atom.data)
        return 0

    def _store_segments(self, run: Run[Write], vectors: list[str], segment: int) -> None:
        lanes, scalar, count = self.lanes, run.buffer.scalar, len(vectors)
        element, piece = stored_type(scalar), segment * count
        places = [item * lanes + lane for lane in range(lanes) for item in range(count)]
        for first in range(0, lanes, segment):
            start = first * count % lanes
            picks = places[first * count - start :][:lanes]
            whole = self.pick(run.element, lanes, vectors, picks)
            stored = to_stored(self, scalar, lanes, whole, run.element)
            value = self.pick(element, lanes, [stored], range(start, start + piece))
            self._write(run, first, min(run.items), f"<{piece} x {element}>", value)

    def _store_transposed(self, run: Run[Write], vectors: list[str]) -> None:
        """Undo the steps of `_load_transposed`."""
        lanes, scalar, size = self.lanes, run.buffer.scalar, self.precision.size
        element, block = stored_type(scalar), _BLOCK_BYTES // size
        piece = min(len(vectors), max(block, lanes // _STORED_SHARE))
        narrow = min(piece, block)
        for first, distance in list(enumerate(run.items))[::piece]:
            starts = range(first, first + piece, narrow)
            blocks = [self._zip(run.element, vectors[at : at + narrow], block) for at in starts]
            for number, held in enumerate(_lanes_held(lanes, block, narrow)):
                zipped = self._zip(run.element, [each[number] for each in blocks], lanes, block)
                stored = [to_stored(self, scalar, lanes, each, run.element) for each in zipped]
                for place, lane in enumerate(held):
                    vector, start = divmod(place * piece, lanes)
                    value = self.pick(element, lanes, [stored[vector]], range(start, start + piece))
                    self._write(run, lane, distance, f"<{piece} x {element}>", value)


def _lanes_held(lanes: int, block: int, piece: int) -> list[list[int]]:
    """List for each of `piece` vectors the lanes whose pieces it holds when they are zipped."""
    each = block // piece
    return [
        [start + number * each + at for start in range(0, lanes, block) for at in range(each)]
        for number in range(piece)
    ]
