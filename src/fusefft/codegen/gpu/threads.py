"""Maps a step's butterflies to the threads.

Row, column and transposing kernels differ only here: in which dimension runs fastest across the
threads when they load, and when they store.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fusefft.algorithms.butterflies import butterfly
from fusefft.algorithms.factors import prime_factors
from fusefft.algorithms.stages import Step
from fusefft.codegen import memory
from fusefft.codegen.chain import pull, push
from fusefft.codegen.gpu.saved_values import SavedValues
from fusefft.codegen.gpu.storage import ClusterSplit
from fusefft.codegen.gpu.tiling import Tile, local_dim
from fusefft.codegen.gpu.twiddles import PowerEnvironment
from fusefft.ir.boolean import Bool
from fusefft.ir.evaluate import evaluate
from fusefft.ir.integer import Int, digits, int_variable
from fusefft.ir.node import walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import real_variable
from fusefft.model.operations import (
    Dim,
    Element,
    Index,
    Map,
    Mix,
    Reader,
    Shape,
    Strides,
)
from fusefft.model.passes import Pass, Port


class Point(NamedTuple):
    """Is one thread's work in one round. An idle thread repeats the last point, unstored."""

    at: Index
    is_active: Bool
    exists: Bool


def fastest_first(shape: Shape, strides: Strides, tile: Tile) -> dict[Dim, int]:
    """Return the tile's part of `shape`, with the lines of each group as one dimension."""
    lines = tile.tiling.lines.keys() | (tile.item.tiling.lines.keys() if tile.item else ())
    steps = {dim: strides[dim] for dim in shape if dim not in lines}
    for number, group in enumerate(tile.tiling.groups):
        steps[local_dim(number)] = strides.get(group.dims[0], 0) if group.dims else 0
    extents = {**shape, **tile.tiling.local_shape}
    return {dim: extents[dim] for dim in sorted(steps, key=lambda d: abs(steps[d]) or math.inf)}


@dataclass(frozen=True)
class ThreadMapping:
    """Assigns the points of a step to the threads of a block or a cluster."""

    tile: Tile
    thread: Int
    cluster: ClusterSplit | None

    def rounds(self, domain: Shape, cluster_dim: Dim | None, width: int) -> list[list[Point]]:
        """Return each thread's points, `width` at a time. The first dimension runs fastest.

        In a cluster a block takes its own part of `cluster_dim`; without one, any even share.
        Rounds are unrolled: as a loop they compile faster, but ran up to 15% slower on an H100.
        """
        extents, threads, cluster = dict(domain), self.thread.high + 1, self.cluster
        worker = self.thread
        if cluster and cluster_dim:
            extents[cluster_dim] //= cluster.blocks
        elif cluster:
            worker, threads = worker + cluster.rank * threads, threads * cluster.blocks
        count = math.prod(extents.values())
        if count % width:
            width = 1
        rounds = []
        for start in range(0, count // width, threads):
            number, points = worker + start, []
            for neighbour in range(width):
                clamped = number.at_most(count // width - 1) * width + neighbour
                local = dict(zip(extents, digits(clamped, extents.values()), strict=True))
                if cluster and cluster_dim:
                    local[cluster_dim] = cluster.own(local[cluster_dim])
                index, exists = self.tile.line_at(local)
                points.append(Point({**local, **index}, number < count // width, exists))
            rounds.append(points)
        return rounds


def compute(
    step: Step, at: Index, read: Reader, pass_: Pass, use: str, saved: SavedValues | None = None
) -> tuple[list[Element], list[tuple[Port, Element]]]:
    """Return what one point stores, and its side stores."""
    sides: list[tuple[Port, Element]] = []

    def environment(part: int | str) -> PowerEnvironment:
        return PowerEnvironment(pass_.precision, pass_.parameters, f"{use}.{part}", saved, sides)

    env = environment("load")
    elements = [Element(index, pull(step.loading, read, index, env)) for index in step.inputs(at)]
    for number, operation in enumerate(step.core):
        values, env = [element.value for element in elements], environment(number)
        if isinstance(operation, Map):
            elements = push([operation], elements, env)
        elif isinstance(operation, Mix):
            elements = operation.outputs(values, at, env)
        else:
            results = butterfly(values)
            elements = [Element(e.at, value) for e, value in zip(elements, results, strict=True)]
    if len(prime_factors(count := len(elements))) == 1:
        # Bins k and n - k come from the same sums, which can go once both are stored.
        elements = [elements[k] for k in sorted(range(count), key=lambda k: min(k, count - k))]
    return push(step.storing, elements, environment("store")), sides


def parameter_strides(step: Step, pass_: Pass) -> Strides | None:
    """Return how far apart a step's points access the first array parameter, if there is one."""
    if not any(pass_.parameters):
        return None
    at = {dim: int_variable(dim, 0, 2**20) for dim in step.domain}
    some = Complex(real_variable("real"), real_variable("imag"))
    elements, sides = compute(step, at, lambda _: some, pass_, "")
    nodes = walk(part for e in elements[:1] for part in (e.value.real, e.value.imag))
    places = [memory.places(*memory.located(port, e.at))[0].position for port, e in sides[:1]]
    places += [node.args[0] for node in nodes if node.op == "load" and node.data[0].table is None]
    if not places:
        return None
    # One probe at (1, 1, ...), away from the special case of zero, and one further along each.
    probes = dict(zip(at, 1 + np.eye(len(at), len(at) + 1, 1, np.int64), strict=True))
    (found,) = evaluate(
        places[:1], lambda node, _: probes.get(node.data[0], 0) if node.op == "var" else 0
    )
    positions = np.broadcast_to(found, len(at) + 1)
    return {
        dim: int(position - positions[0]) for dim, position in zip(at, positions[1:], strict=True)
    }
