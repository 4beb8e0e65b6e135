"""Runs GPU kernels with NumPy, for the schedules that no device in CI has: clusters and queues.

A cluster's threads run in step, and clusters one after another. It fails on an access out of
bounds, an integer outside its proven bounds, a race on chip, and a wait that a later block would
have to end. Memory starts out as NaN, and arithmetic is double precision.
"""

import functools

import numpy as np

from fusefft.codegen.gpu.kernels import FIRST_TILE, generate
from fusefft.ir import statements as ir
from fusefft.ir.evaluate import evaluate_node
from fusefft.ir.integer import Int
from fusefft.ir.memory import Space
from fusefft.ir.node import walk
from fusefft.ir.scalar import Scalar
from fusefft.model.schedule import COUNTERS
from fusefft.model.sizes import evaluated

NOBODY, SEVERAL = -1, -2


def simulate(plan, limits, values, sizes=None):
    """`values` has a flat array of doubles for each address, whose first is element zero."""
    sizes = sizes or {}
    values = {**values, **sizes}
    regions = {name: evaluated(each, sizes) for name, each in plan.region_formulas.items()}
    for name, nbytes in regions.items():
        values[name] = np.full(nbytes // plan.passes[0].precision.size, np.nan)
    for scheduled in plan.scheduled:
        generated = generate(scheduled.pass_, scheduled.schedule, limits)
        assert generated.kernel.shared_bytes <= limits.tile_bytes
        assert generated.kernel.threads <= limits.block_threads
        values[COUNTERS] = np.zeros(regions.get(COUNTERS, 0) // 4, int)
        tables = {}
        counts = {name: evaluated(each, sizes) for name, each in generated.arguments.items()}
        a_launch = limits.largest_grid // generated.kernel.cluster
        for tile in range(evaluated(generated.tiles, sizes)):
            known = {**values, **counts, FIRST_TILE: tile - tile % a_launch}
            _Cluster(generated.kernel, tile % a_launch, known, tables).run()


class _Cluster:
    def __init__(self, kernel, number, values, tables):
        self.kernel, self.values, self.tables = kernel, values, tables
        self.rank, thread = np.divmod(np.arange(kernel.cluster * kernel.threads), kernel.threads)
        values.update(thread=thread, rank=self.rank, block=number * kernel.cluster + self.rank)
        self.size = kernel.shared_bytes // kernel.precision.size
        self.tile = np.full(kernel.cluster * self.size, np.nan)
        self.writer, self.reader = np.full((2, len(self.tile)), NOBODY)
        self.loaded, self.arrived = {}, None

    def run(self):
        with np.errstate(all="ignore"):  # idle threads compute on zeros
            self._run(self.kernel.body, np.ones(len(self.rank), bool))
        assert self.arrived is None

    def _run(self, body, active):
        for statement in body:
            found = self._evaluate(statement.expressions(), active)
            match statement:
                case ir.If():
                    if (active & found[0]).any():
                        self._run(statement.body, active & found[0])
                case ir.Store(writes):
                    for write, where, what in zip(writes, found[::2], found[1::2], strict=True):
                        array, where = self._locate(write.buffer, where, active, is_write=True)
                        array[where[active]] = what[active]
                case ir.Barrier(kind):
                    assert active.all()
                    self._barrier(kind)
                case ir.Prefetch(buffer):
                    assert found[0][active].min() >= 0
                    assert found[0][active].max() < len(self.values[buffer.name])
                case ir.Declare(variable):
                    self.values[_name(variable)] = found[1]
                case ir.AddTo(variable):
                    self.values[_name(variable)] = found[0] + found[1]
                case ir.Loop(variable, _, stop):
                    for turn in range(stop.offset):
                        self.values[_name(variable)], before = turn, dict(self.loaded)
                        self._run(statement.body, active)
                        self.loaded = before
                case ir.CountDone():
                    np.add.at(self.values[COUNTERS], found[0][active], 1)
                case ir.AwaitCount():
                    assert (self.values[COUNTERS][found[0][active]] == statement.count).all()
                case _:
                    assert isinstance(statement, ir.Evaluate)

    def _barrier(self, kind):
        if kind in ("start", "arrive"):
            assert self.arrived is None
            self.arrived = self.writer.copy(), self.reader.copy()
            return
        owner = np.arange(len(self.tile)) // max(self.size, 1)
        for number, record in enumerate((self.writer, self.reader)):
            if kind == "wait":
                record[record == self.arrived[number]] = NOBODY
            else:
                record[(record // self.kernel.threads == owner) | (record == SEVERAL)] = NOBODY
        if kind == "wait":
            self.arrived = None

    def _evaluate(self, roots, active):
        defined = [root for root in roots if root.op == "var" and _name(root) not in self.values]
        self.values.update({_name(root): 0 for root in defined})
        leaf, known = functools.partial(self._leaf, active=active), {}
        for node in _in_order(tuple(roots)):
            known[node] = evaluate_node(node, [known[arg] for arg in node.args], leaf)
        found = [_by_thread(known[root], active) for root in roots]
        for root, each in zip(roots, found, strict=True):
            if isinstance(root, Int):
                assert root.low <= each[active].min() and each[active].max() <= root.high
        return found

    def _leaf(self, node, args, active):
        if node.op == "var":
            return self.values[_name(node)]
        if node.op == "call":
            return getattr(np, node.data)(*args)
        value, is_loaded = self.loaded.get(node, (0, False))
        if (fresh := active & ~np.asarray(is_loaded)).any():
            array, where = self._locate(node.data[0], args[0], fresh, is_write=False)
            is_viewed = isinstance(node, Int) and array.dtype.kind == "f"  # the block of constants
            array = array.view(np.int64) if is_viewed else array
            value = np.where(fresh, array[np.where(fresh, where, 0)], value)
            self.loaded[node] = value, is_loaded | fresh
        return value

    def _locate(self, buffer, where, active, is_write):
        where = _by_thread(where, active)
        assert where[active].min() >= 0
        if buffer.table is not None:
            if buffer.table not in self.tables:
                table = buffer.table.values(Scalar.FLOAT64)
                assert len(table) == buffer.table.count
                self.tables[buffer.table] = table.view(table.real.dtype)
            return self.tables[buffer.table], where
        if buffer.space is Space.GLOBAL:
            return self.values[buffer.name], where
        assert where[active].max() < self.size
        where = where + self.size * (self.rank if buffer.owner is None else buffer.owner)
        places, threads = where[active], np.flatnonzero(active)
        for record in (self.writer, self.reader) if is_write else (self.writer,):
            assert ((record[places] == NOBODY) | (record[places] == threads)).all(), "a race"
        record = self.writer if is_write else self.reader
        shared = places[(record[places] != NOBODY) & (record[places] != threads)]
        record[places] = threads
        shared = np.concatenate([shared, places[record[places] != threads]])
        assert not (is_write and len(shared)), "a race"
        record[shared] = SEVERAL
        return self.tile, where


@functools.lru_cache(maxsize=4096)
def _in_order(roots):
    """Every tile runs the same statements, so their expressions are walked once."""
    return list(walk(roots))


def _by_thread(value, active):
    is_whole = getattr(value, "shape", ()) == active.shape
    return value if is_whole else np.broadcast_to(value, active.shape)


def _name(variable):
    return variable.data[0] if isinstance(variable, Int) else variable.data
