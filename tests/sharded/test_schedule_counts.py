"""Exchanges, bytes and buffers, counted in the real schedule."""

import math
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.accuracy import assert_close, reference
from support.guarded import Guarded
from support.worlds import indices, on_threads

import fusefft
from fusefft.distributed.boxes import Site
from fusefft.distributed.commands import Copy, LocalTransform, StartMessages, WaitMessages
from fusefft.distributed.grids import Grid, named_layout
from fusefft.ir.callback import ELEMENT, Callback
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

ROOT = Path(__file__).parents[2]
TRAFFIC = runpy.run_path(ROOT / "tools" / "traffic.py")
forecast = TRAFFIC["forecast"]


def sites(count):
    return tuple(Site(rank, 0) for rank in range(count))


def laid_out(layout, shape, ranks):
    """`layout` is a name, or the parts of each axis."""
    if isinstance(layout, str):
        return named_layout(layout, shape, sites(ranks))
    return Grid.even(shape, layout, sites(ranks)).distribution(sites(ranks))


def problem(kind, shape, axes=None):
    """`shape` is that of the real data, if there is any."""
    axes = tuple(range(len(shape))) if axes is None else axes
    half = tuple(n // 2 + 1 if (a,) == axes[-1:] else n for a, n in enumerate(shape))
    whole, real, bins = (
        Layout.contiguous(s, Scalar.FLOAT64, c) for s, c in ((shape, 1), (shape, 0), (half, 1))
    )
    sides = {Kind.REAL: (real, bins), Kind.HERMITIAN: (bins, real), Kind.REAL_FILTER: (real, real)}
    spectral = Callback(ELEMENT.imag, ELEMENT.real) if "filter" in kind else None
    lengths = tuple(shape[axis] for axis in axes)
    return Problem(
        kind, *sides.get(kind, (whole, whole)), Scalar.FLOAT64, axes, lengths, spectral=spectral
    )


@pytest.mark.parametrize("kinds", [(Kind.COMPLEX, Kind.COMPLEX), (Kind.REAL, Kind.HERMITIAN)])
@pytest.mark.parametrize(
    ("layout", "shape", "ranks", "exchanges"),
    [
        ("slab", (10, 7, 9), 4, 1),
        ("slab", (2, 2, 3), 3, 1),
        ("slab", (3, 512, 512), 6, 1),
        ("slab", (8192, 2, 8), 8, 1),
        ("slab", (64, 64, 64), 64, 1),
        ("pencil", (10, 7, 9), 4, 2),
        ("pencil", (64, 64, 64), 6, 2),
        ("pencil", (64, 64, 64), 256, 2),
        ("pencil", (8, 8, 8, 8), 4, 2),
    ],
)
def test_a_transform_and_the_inverse_of_its_result(kinds, layout, shape, ranks, exchanges):
    source = laid_out(layout, shape, ranks)
    there = forecast(problem(kinds[0], shape), source)
    assert there.exchanges == exchanges
    assert forecast(problem(kinds[1], shape), there.result).exchanges == exchanges
    again = forecast(problem(kinds[0], shape), source, there.result)
    back = forecast(problem(kinds[1], shape), there.result, source)
    assert again[:4] == there[:4] and back.exchanges == exchanges
    assert layout == "slab" or back.partners == there.partners


@pytest.mark.parametrize(
    ("kind", "shape", "axes", "layout", "out", "exchanges"),
    [
        (Kind.COMPLEX, (8, 8, 8), (1, 2), "slab", None, 0),
        (Kind.REAL, (8, 8, 8), (2,), "pencil", "pencil", 0),
        (Kind.REAL_FILTER, (8, 8, 8), (1, 2), "slab", None, 0),
        (Kind.COMPLEX, (8, 8, 8), (1, 2), "pencil", None, 1),
        (Kind.COMPLEX, (8, 8, 8), (0, 1), "pencil", None, 1),
        (Kind.COMPLEX, (8, 8, 8), None, "slab", "slab", 2),
        (Kind.COMPLEX, (8, 8, 8), None, "pencil", "pencil", 3),
        (Kind.COMPLEX, (8, 8, 8), None, "pencil", "slab", 2),
        (Kind.COMPLEX, (8, 8, 8), None, "pencil", (1, 1, 4), 1),
        (Kind.COMPLEX, (8, 8, 8), None, (2, 2, 2), None, 2),
        (Kind.COMPLEX, (8, 8), None, "pencil", None, 2),
        (Kind.HERMITIAN, (8, 8, 8), None, "slab", None, 1),
        (Kind.HERMITIAN, (8, 8, 8), None, "pencil", None, 2),
        (Kind.REAL_FILTER, (8, 8, 8), None, "slab", "slab", 2),
        (Kind.FILTER, (8, 8, 8), None, "pencil", "pencil", 4),
        (Kind.COMPLEX, (4096,), None, "slab", "slab", 3),
        (Kind.COMPLEX, (4099,), None, "slab", None, 1),
    ],
)
def test_the_fewest_exchanges(kind, shape, axes, layout, out, exchanges):
    whole, ranks = problem(kind, shape, axes), 4 if isinstance(layout, str) else math.prod(layout)
    target = out and laid_out(out, whole.target.shape, ranks)
    assert (
        forecast(whole, laid_out(layout, whole.source.shape, ranks), target).exchanges == exchanges
    )


@pytest.mark.parametrize("side", [36, 360])
@pytest.mark.parametrize(("layout", "groups"), [("slab", [6]), ("pencil", [2, 3])])
def test_each_element_that_must_move_is_sent_once(side, layout, groups):
    shape = (side,) * 3
    share = 16 * side**3 // 6
    for rank in range(6):
        found = forecast(problem(Kind.COMPLEX, shape), laid_out(layout, shape, 6), rank=rank)
        assert found.sent_bytes == sum(share * (group - 1) // group for group in groups)
        assert found.partners == sum(group - 1 for group in groups)


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize("kind", [Kind.COMPLEX, Kind.REAL, Kind.HERMITIAN, Kind.FILTER])
@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        ("slab", (48,) * 3),
        ("pencil", (48,) * 3),
        ("slab", (480,) * 3),
        ("pencil", (480,) * 3),
        ("slab", (2**24,)),
    ],
)
def test_buffers_take_at_most_two_shares(kind, layout, shape, same):
    """Half a spectrum does not divide evenly, and the rank with the longer part has more."""
    whole = problem(kind, shape)
    target = laid_out(layout, whole.target.shape, 4) if same else None
    found = forecast(whole, laid_out(layout, whole.source.shape, 4), target)
    share = max(whole.source.nbytes, whole.target.nbytes) / 4
    bins = (shape[-1] if len(shape) > 1 else math.isqrt(shape[0])) // 2 + 1
    uneven = 1 if kind in (Kind.COMPLEX, Kind.FILTER) else math.ceil(bins / 4) * 4 / bins
    assert found.buffer_bytes <= 2 * share * uneven + 64


def test_a_piece_is_transformed_while_the_next_is_under_way():
    shape = (256,) * 3
    steps = forecast(problem(Kind.REAL, shape), laid_out("pencil", shape, 4)).commands
    under_way, overlapped, alone = 0, 0, 0
    for step in steps:
        under_way += isinstance(step, StartMessages) - isinstance(step, WaitMessages)
        overlapped += isinstance(step, LocalTransform) and under_way == 1
        alone += isinstance(step, LocalTransform) and under_way == 0
    assert alone == 3 and overlapped >= 28  # the first stage, and the last piece of the others


@pytest.mark.parametrize("kind", [Kind.REAL, Kind.HERMITIAN])
def test_an_exchange_copies_each_element_once(kind):
    """Either packing or unpacking is folded into the neighbouring transform."""
    shape, whole = (256,) * 3, problem(kind, (256,) * 3)
    layout = (2, 2, 1) if kind is Kind.REAL else (1, 2, 2)
    steps = forecast(whole, laid_out(layout, whole.source.shape, 4)).commands
    copied = sum(step.source.box.size for step in steps if isinstance(step, Copy))
    assert copied <= 2 * math.prod(shape[:2]) * 130 // 4


def test_a_plan_keeps_its_route_where_one_rank_needs_other_kernels():
    """The last rank's brick is less aligned than its example."""
    x = indices((4, 6, 4), np.float32)

    def scenario(world):
        xd = world.distribute(x, "pencil")
        plan, (brick,) = fusefft.plan(fusefft.rfftn, xd), xd.bricks
        moved = Guarded(brick.array, offset=world.rank // 3).array
        xd = fusefft.DistributedArray(x.shape, [fusefft.Brick(brick.lower, moved)], world.comm)
        assert_close(plan(xd).gather(), reference("rfftn", x))

    on_threads(4, scenario)


def test_a_run_sends_and_allocates_what_its_plan_says():
    x = np.zeros((32, 32, 32), complex)

    def scenario(world):
        xd = world.distribute(x, "pencil")
        plan = fusefft.plan(fusefft.fftn, xd)
        out = plan(xd, plan(xd))
        world.comm.sent.clear()
        world.allgather(world.rank or tracemalloc.start())
        plan(xd, out)
        world.allgather(None)
        peak = world.allgather(tracemalloc.get_traced_memory()[1])[0]
        assert plan.explain().count(f"sends 1 messages, {x.nbytes // 8} bytes") == 2
        return world.comm.sent, plan.workspace_bytes, peak

    try:
        for sent, workspace_bytes, peak in on_threads(4, scenario):
            assert (sent, workspace_bytes) == ([x.nbytes // 8] * 2, x.nbytes // 2)
            assert peak < 2.25 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("layout", "ranks"), [("slab", 64), ("pencil", 4096)])
def test_the_manual_has_the_real_schedules_figures(layout, ranks):
    row = TRAFFIC["row"](layout, ranks)
    assert row in (ROOT / "docs" / "distributed.md").read_text(encoding="utf-8")
