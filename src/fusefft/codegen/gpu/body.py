"""Generates the body of every kernel: steps, with the tile and barriers between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import NamedTuple

from fusefft.algorithms.elementwise import has_sum_loops, line_sums_of
from fusefft.algorithms.fourstep import Merge, Split, natural_order
from fusefft.algorithms.rader import RaderIn
from fusefft.algorithms.stages import (
    Step,
    follow_cluster_digit,
    is_remote,
    is_round_trip,
    stays_in_place,
    steps_of,
)
from fusefft.codegen import memory
from fusefft.codegen.chain import pull, push
from fusefft.codegen.gpu.banks import BANK_ROW_BYTES, GOOD_COST
from fusefft.codegen.gpu.early_loads import early_values, needed_loads, updated_loads
from fusefft.codegen.gpu.interior import with_interior
from fusefft.codegen.gpu.line_sums import LineSums
from fusefft.codegen.gpu.saved_values import SavedValues, saved_storages
from fusefft.codegen.gpu.storage import ClusterSplit, TileStorage, TileView
from fusefft.codegen.gpu.stores import (
    guarded_stores,
    store_elements,
    with_peak,
)
from fusefft.codegen.gpu.sum_loops import with_sum_loops
from fusefft.codegen.gpu.threads import (
    Point,
    ThreadMapping,
    compute,
    fastest_first,
    parameter_strides,
)
from fusefft.codegen.gpu.tiling import Tile
from fusefft.codegen.gpu.twiddles import PowerEnvironment
from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import int_variable
from fusefft.ir.memory import Write
from fusefft.ir.node import Expr
from fusefft.ir.pair import COMPLEX_ZERO, Complex
from fusefft.ir.statements import RANK, THREAD, Barrier, Evaluate, Statement, Store, guarded
from fusefft.model.limits import Limits
from fusefft.model.operations import (
    Dim,
    Element,
    Index,
    Map,
    Strides,
    signals,
    strides_after,
    strides_before,
)
from fusefft.model.passes import Pass, Port
from fusefft.model.schedule import EARLY_LOAD_BYTES, Schedule


@dataclass(frozen=True)
class _Phase:
    """Holds a step, its threads' points, and the tile before and after it. None is memory."""

    number: int
    step: Step
    rounds: Sequence[Sequence[Point]]
    source: TileView | None
    target: TileView | None
    is_in_place: bool
    is_remote: bool


class _RoundCode(NamedTuple):
    """Holds what a thread does for one point, or for a few neighbouring ones."""

    is_active: Bool
    loads: list[Expr]
    stores: list[Statement]
    partial_sums: Sequence[Write] = ()


class Hooks(NamedTuple):
    """Holds statements that the body runs at certain moments.

    Attributes:
        while_loading: While a thread's first loads from memory are under way.
        after_load: When all threads have loaded all they need from memory.
        before_store: Before any thread stores to memory.
    """

    while_loading: Sequence[Statement] = ()
    after_load: Sequence[Statement] = ()
    before_store: Sequence[Statement] = ()


class Body:
    """Generates the statements for one tile of one pass.

    Args:
        tile_bytes: What the tile may grow to by padding.
    """

    def __init__(
        self,
        pass_: Pass,
        schedule: Schedule,
        tile: Tile,
        limits: Limits,
        tile_bytes: int,
        hooks: Hooks,
    ) -> None:
        self.pass_, self.schedule, self.tile, self.hooks = pass_, schedule, tile, hooks
        self.limits = limits
        self.thread = int_variable(THREAD, 0, schedule.threads - 1)
        self.steps = steps_of(pass_, schedule.staging)
        self.cluster: ClusterSplit | None = None
        self.cluster_dims: list[tuple[Dim, Dim]] = []
        if schedule.cluster > 1:
            rank = int_variable(RANK, 0, schedule.cluster - 1)
            self.cluster = ClusterSplit(self.steps[schedule.spread].values, schedule.cluster, rank)
            self.cluster_dims = follow_cluster_digit(self.steps, schedule.spread) or []
        self.remote = {n for n, h in enumerate(self.cluster_dims) if is_remote(self.steps[n], h[0])}
        middle = range(1, len(self.steps) - 1)
        self.in_place = {n for n in middle if stays_in_place(*self.steps[n - 1 : n + 2])}
        self.saved, self.start = saved_storages(
            self.steps, pass_.precision, lambda shape: fastest_first(shape, shape, tile)
        )

        self.line_sums = None
        if line_sums_of(pass_.operations):
            domain = fastest_first(self.steps[0].domain, self._thread_order(0), tile)
            self.line_sums = LineSums(pass_, self.steps[0], domain, self.start)
            self.start = self.line_sums.end
        self._sums = count()
        self.reordered: dict[int, Strides] = {}
        cost, phases = self._padded_phases(tile_bytes)
        reordered = {n: order for n in self.in_place if (order := self._across_banks(n))}
        if reordered and cost > 0 and not self.cluster:
            self.reordered = reordered
            other_cost, other_phases = self._padded_phases(tile_bytes)
            phases = other_phases if other_cost + 0.1 < cost else phases
        steps = map(self._statements, phases)
        if pass_.target.layout.nbytes + pass_.fetched_bytes >= limits.cache_bytes:
            steps = map(with_interior, steps)
        statements = [statement for step in steps for statement in step]
        self.statements, peak_bytes = with_peak(statements, pass_, self.thread, tile.number, limits)
        self.shared_bytes = max(
            [
                peak_bytes,
                self.start * pass_.precision.size,
                *(p.target.storage.nbytes for p in phases if p.target),
            ]
        )

    def _padded_phases(self, tile_bytes: int) -> tuple[float, list[_Phase]]:
        """Pad the layouts, and return what their conflicts still cost, and the phases."""
        phases = self._phases()
        storages = [p.target.storage for p in phases if p.target and not p.is_in_place]
        return sum(max(storage.pad(tile_bytes) - GOOD_COST, 0) for storage in storages), phases

    def _phases(self) -> list[_Phase]:
        steps, last = self.steps, len(self.steps) - 1
        mapping = ThreadMapping(self.tile, self.thread, self.cluster)
        phases: list[_Phase] = []
        source: TileView | None = None
        target: TileView | None
        for number, step in enumerate(steps):
            rounds = mapping.rounds(
                fastest_first(step.domain, self._thread_order(number), self.tile),
                self.cluster_dims[number][0]
                if self.cluster and number not in self.remote
                else None,
                self.schedule.width if number in (0, last) else 1,
            )
            if source and number in self.in_place:
                target = source.after(step.loading + step.storing)
            else:
                target = None if number == last else self._new_layout(number)
            flags = number in self.in_place, number in self.remote
            phases.append(_Phase(number, step, rounds, source, target, *flags))
            self._note_accesses(phases[-1])
            source = target
        return phases

    def _can_interleave(self, number: int) -> bool:
        """Return whether a thread may finish one point of a step before it loads the next."""
        is_last = 0 < number == len(self.steps) - 1
        return number in self.in_place or (is_last and number not in self.remote)

    def _natural_strides(self, number: int) -> Strides:
        """Return the source's order, carried along to the core of a step."""
        earlier = [op for step in self.steps[:number] for op in step.loading + step.storing]
        order = self.pass_.source.byte_strides
        for operation in [*earlier, *self.steps[number].loading]:
            # Across lines, a permutation has no bank conflicts.
            if isinstance(operation, RaderIn):
                order = operation.strides_after(order)
            order = natural_order(order, [operation])
        return order

    def _thread_order(self, number: int) -> Strides:
        """Return the strides that order a step's threads: those of what it touches in memory."""
        step = self.steps[number]
        if number == 0:
            return strides_after(step.loading, self.pass_.source.byte_strides)
        if number == len(self.steps) - 1:
            return strides_before(step.storing, self.pass_.target.byte_strides)
        strides = parameter_strides(step, self.pass_) or self.reordered.get(number)
        return strides or self._natural_strides(number)

    def _across_banks(self, number: int) -> Strides | None:
        """Return an order with a long dimension first, if the run before it ends within the banks.

        No padding suits both such a run and the last step, which goes along the long dimension.
        A very short run costs less than the twiddles that its threads share would.
        """
        lanes, run = BANK_ROW_BYTES // (2 * self.pass_.precision.size), 1
        strides = self._natural_strides(number)
        for dim, extent in fastest_first(self.steps[number].domain, strides, self.tile).items():
            if extent > 1 and dim not in strides:
                break  # neighbouring lines run fastest in every step
            if extent >= lanes and run > lanes / 4 and run % lanes:
                return {**{other: 2 * stride for other, stride in strides.items()}, dim: 1}
            run *= extent
        return None

    def _new_layout(self, number: int) -> TileView:
        """Lay out a step's result anew, with a stride for each of the next step's digits."""
        step, following = self.steps[number : number + 2]
        moves = [op for op in following.loading if not isinstance(op, Map)]
        splits = [op for op in moves if isinstance(op, Split)]
        cluster_dim = ""
        if len(splits) == len(moves):
            shape, order = following.signal.shape, self._layout_order(number + 1)
            cluster_dim = self.cluster_dims[number + 1][0] if self.cluster else ""
            # Gaps of eight bytes within the runs that other blocks store cost more than conflicts.
            is_fine = not self.cluster or self.pass_.precision.size == 8
            later = self._later_splits(number + 1, set(shape) - {cluster_dim}) if is_fine else []
            shape, order = signals(following.signal, later)[-1].shape, natural_order(order, later)
            splits += later
        else:
            shape, order = (
                step.result.shape,
                natural_order(self._natural_strides(number), step.storing),
            )
            cluster_dim, splits = self.cluster_dims[number][1] if self.cluster else "", []
        shape = fastest_first(shape, order, self.tile)
        if self.cluster:
            shape[cluster_dim] //= self.cluster.blocks
        shape = {dim: extent for dim, extent in shape.items() if extent > 1}
        is_complex, precision = step.result.is_complex, self.pass_.precision
        storage = TileStorage(shape, is_complex, precision, self.start, self.cluster, cluster_dim)
        return TileView(storage).after([split.undone() for split in reversed(splits)])

    def _later_splits(self, reader: int, dims: set[Dim]) -> list[Split]:
        """Return how later steps split `dims` in place, so that those digits can be padded too."""
        found = []
        while reader in self.in_place:
            step, reader = self.steps[reader], reader + 1
            core = () if is_round_trip(step.core) else step.core
            for operation in core + step.storing + self.steps[reader].loading:
                if isinstance(operation, Split) and operation.dim in dims:
                    found.append(operation)
                    dims = dims | {operation.high, operation.low}
                else:
                    dims = dims - set(operation.dims)
        return found

    def _layout_order(self, reader: int) -> Strides:
        """Return the order of the layout that step `reader` reads.

        Another block's memory is fast only in runs, so a step that reads it sets the order.
        """
        last = reader
        while last in self.in_place and last not in self.remote:
            last += 1
        if last not in self.remote or reader - 1 in self.remote:
            return self._natural_strides(reader)
        order, anchor = self._thread_order(last), self.steps[last].anchor
        if anchor and last in self.in_place:  # the butterfly's digit must not break up the runs
            order = {**order, anchor.dim: 2 * max(map(abs, order.values()))}
        for number in range(last, reader, -1):
            passed = self.steps[number - 1].storing + self.steps[number].loading
            undone = [op.undone() for op in reversed(passed) if isinstance(op, Split | Merge)]
            order = natural_order(order, undone)
        return order

    def _note_accesses(self, phase: _Phase) -> None:
        """Tell the storages of one element that each thread reads, and one that it writes."""
        step, threads = phase.step, self.schedule.threads
        env = PowerEnvironment(self.pass_.precision, self.pass_.parameters)
        index = step.inputs(phase.rounds[0][0].at)[0]
        if source := phase.source:
            moves = [op for op in step.loading if not isinstance(op, Map)]

            def note(at: Index) -> Complex:
                for _ in range(1 + phase.is_in_place):
                    source.storage.note(source.stored(at), threads)
                return COMPLEX_ZERO

            pull(moves, note, index, env)
        if phase.target and not phase.is_in_place:
            moves = [op for op in step.storing if not isinstance(op, Map)]
            for element in push(moves, [Element(index, COMPLEX_ZERO)], env)[-1:]:
                phase.target.storage.note(phase.target.stored(element.at), threads)

    def _statements(self, phase: _Phase) -> list[Statement]:
        rounds = [self._round(phase, points) for points in phase.rounds]
        statements: list[Statement] = []
        hooks, is_alone = self.hooks, len(self.steps) == 1
        if phase.target is None and hooks.before_store:
            statements += [*hooks.before_store, *[Barrier()] * is_alone]
        if phase.source is not None:
            statements += self._exchange(phase)
            statements += hooks.after_load if phase.number == 1 else ()
        elif phase.is_remote:
            statements.append(Barrier("start"))
        if self._can_interleave(phase.number):
            for is_active, loads, stores, _ in rounds:
                statements += guarded(is_active, [Evaluate(loads), *stores])
            return statements
        batches = [rounds] if phase.source or self.line_sums else self._batches(rounds)
        for batch in batches:
            statements.append(Evaluate([load for each in batch for load in each.loads]))
            if batch is batches[0] and phase.source is None:
                statements += hooks.while_loading
                statements += _shared_partial_sums(batch)
            if batch is batches[0] or not phase.target:
                statements += self._before_stores(phase)
            for is_active, _, stores, _ in batch:
                statements += guarded(is_active, stores)
        if phase.is_remote and phase.target is None:
            # A block's memory must outlive the others' reads of it.
            statements.append(Barrier("wait"))
        if is_alone and hooks.after_load:
            statements += [Barrier(), *hooks.after_load]
        return statements

    def _exchange(self, phase: _Phase) -> list[Statement]:
        """Return what stands between the last step's stores and this one's loads."""
        if self.remote & {phase.number - 1, phase.number}:
            return [Barrier("arrive"), Barrier("wait")]
        return [Barrier()]

    def _before_stores(self, phase: _Phase) -> list[Statement]:
        if phase.is_remote:
            halves: list[Statement] = [Barrier("arrive")] if phase.source else []
            if phase.target:  # from memory, this waits for the other blocks to have started
                halves.append(Barrier("wait"))
            return halves
        if phase.source:
            return [Barrier()]
        # In place, a thread that repeats another's point must have loaded before that one stores.
        repeats = any((p.is_active & p.exists) is not TRUE for run in phase.rounds for p in run)
        return [Barrier()] if repeats and phase.target is None else []

    def _batches(self, rounds: list[_RoundCode]) -> list[list[_RoundCode]]:
        size = max(
            1, EARLY_LOAD_BYTES // (max(len(rounds[0].loads), 1) * self.pass_.precision.size)
        )
        return [rounds[at : at + size] for at in range(0, len(rounds), size)]

    def _round(self, phase: _Phase, points: Sequence[Point]) -> _RoundCode:
        pass_, tile = self.pass_, self.tile
        loaded: list[Expr] = []

        def read(index: Index) -> Complex:
            if phase.source:
                value = phase.source.storage.read(phase.source.stored(index), phase.number)
            else:
                value = memory.read(pass_.source, tile.within(pass_.source, index), tile.load_cache)
            loaded.extend((value.real, value.imag))
            return value

        saved_storage = self.saved[phase.number]
        saved = SavedValues(saved_storage, phase.number) if saved_storage else None
        elements, partial_sums = list[Element](), list[Write]()
        side_stores: defaultdict[Port, list[Element]] = defaultdict(list)
        for point in points:
            own, sides = compute(phase.step, point.at, read, pass_, str(phase.number), saved)
            if self.line_sums and phase.number == 0:
                partial_sums += self.line_sums.partial_sums(point.at, read)
                own = self.line_sums.with_totals(point.at, own)
                sides = [(p, self.line_sums.with_totals(point.at, [e])[0]) for p, e in sides]
            for port, element in sides:
                side_stores[port].append(element._replace(guard=point.exists & element.guard))
            elements += [
                e if phase.target else e._replace(guard=point.exists & e.guard) for e in own
            ]
        others = [*chain.from_iterable(side_stores.values()), *(saved.kept if saved else ())]
        early = needed_loads(loaded, elements + others)
        early += [] if phase.target else updated_loads(elements, pass_)
        if has_sum_loops(pass_.operations) and not phase.target:
            loops, elements = with_sum_loops(elements, f"sum{next(self._sums)}", self.limits)
            return _RoundCode(
                points[0].is_active, early, loops + store_elements(pass_, tile, elements)
            )
        stores: list[Statement] = []
        for port, own in side_stores.items():
            stores += guarded_stores(own, partial(memory.write, port))
        if view := phase.target:
            stores += _store_on_chip(view, elements)
        else:
            stores += store_elements(pass_, tile, elements)
        if saved:
            stores += _store_on_chip(TileView(saved.storage), saved.kept)
        if any(pass_.parameters) and not partial_sums:  # an index may wait for the sums
            early += early_values(phase.step, elements + others, pass_.precision)
        early += [write.value for write in partial_sums]
        return _RoundCode(points[0].is_active, early, stores, partial_sums)


def _shared_partial_sums(rounds: Sequence[_RoundCode]) -> list[Statement]:
    if not rounds[0].partial_sums:
        return []
    stores = (guarded(each.is_active, [Store(each.partial_sums)]) for each in rounds)
    return [*(statement for own in stores for statement in own), Barrier()]


def _store_on_chip(view: TileView, elements: Sequence[Element]) -> list[Statement]:
    return guarded_stores(elements, lambda at, value: view.storage.write(view.stored(at), value))
