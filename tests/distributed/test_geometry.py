"""Boxes, layouts, views and the arena, which need no device."""

import ast
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.worlds import indices, random_boxes

from fusefft.distributed.arena import arena
from fusefft.distributed.boxes import Box, Distribution, Site, check_tiling
from fusefft.distributed.commands import Copy, ScratchBuffer
from fusefft.distributed.grids import named_layout
from fusefft.distributed.regions import Region
from fusefft.distributed.views import DigitNumbering, MirrorNumbering, Window

shapes = st.lists(st.integers(0, 7), min_size=1, max_size=4).map(tuple)
seeds = st.integers(0, 2**32)


def tiling(shape, seed):
    found = random_boxes(shape, 1, np.random.default_rng(seed), 8)
    return [Box(*zip(*((s.start, s.stop) for s in slices), strict=True)) for _, slices in found]


def spread_over(shape, boxes):
    places = (Site(0, 0),) * len(boxes)
    return Distribution(shape, tuple(boxes), places, places)


def coverage(distribution):
    counts = np.zeros(distribution.shape, int)
    for box in distribution.boxes:
        counts[box.slices()] += 1
    return counts


@given(shapes, seeds, seeds)
def test_the_check_passes_just_what_covers_each_index_once(shape, seed, other):
    boxes = tiling(shape, seed)
    check_tiling(spread_over(shape, boxes), str)
    changed = spread_over(shape, boxes[1:] + tiling(shape, other)[: other % 2])
    counts = coverage(changed)
    if (counts == 1).all():
        check_tiling(changed, str)
        return
    with pytest.raises(ValueError, match="overlap" if counts.max() > 1 else "gap") as raised:
        check_tiling(changed, str)
    if counts.max() <= 1:
        assert counts[ast.literal_eval(str(raised.value).partition("one at ")[2])] == 0


@given(shapes.filter(all), seeds, st.lists(st.integers(0, 9), min_size=4, max_size=4))
def test_a_resized_tiling_is_one(shape, seed, extents):
    resized = spread_over(shape, tiling(shape, seed)).resized(tuple(extents[: len(shape)]))
    assert (coverage(resized) == 1).all()


@pytest.mark.parametrize(
    ("layout", "shape", "sites", "expected"),
    [
        ("slab", (10, 7), 4, [(3, 7), (3, 7), (2, 7), (2, 7)]),
        ("slab", (2, 2), 3, [(1, 2), (1, 2), (0, 2)]),
        ("pencil", (10, 7, 9), 4, [(5, 4, 9), (5, 3, 9)] * 2),
        ("pencil", (6, 6), 6, [(2, 3)] * 6),
        ("pencil", (8, 1, 8), 4, [(2, 1, 8)] * 4),
    ],
)
def test_named_layouts(layout, shape, sites, expected):
    places = tuple(Site(rank, 0) for rank in range(sites))
    assert [box.shape for box in named_layout(layout, shape, places).boxes] == expected


def seen_through(views, array, shape):
    """NaN where no view shows anything. No two may show one place."""
    seen = np.full(shape, np.nan)
    for view in views:
        for at in np.ndindex(*view.box.shape):
            own = list(view.origin)
            for (axis, step), distance in zip(view.steps, at, strict=True):
                own[axis] += step * distance
            place = tuple(np.add(view.box.lower, at))
            assert np.isnan(seen[place])
            seen[place] = array[tuple(own)]
    return seen


@given(
    seeds, st.integers(1, 6), st.sampled_from([1, -1, 2, -2]), st.integers(-3, 25), st.booleans()
)
def test_a_window_in_digits_shows_what_indexing_does(seed, base, step, first, fine_first):
    line, window = indices((23,)), Window(2, 4 * base - 2, first, step)
    at = first + step * (np.arange(4 * base) - 2)
    shown = (np.arange(4 * base) >= 2) & (at >= 0) & (at < 23)
    expected = np.where(shown, at, np.nan).reshape(4, base)
    expected = expected.T if fine_first else expected
    numbering = DigitNumbering(0, base, (window,), fine_first)
    views = [view for box in tiling((23,), seed) for view in numbering.views(box)]
    np.testing.assert_array_equal(seen_through(views, line, expected.shape), expected)


@given(seeds, st.integers(1, 7), st.integers(1, 5))
def test_mirror_images_complete_a_spectrum(seed, rows, columns):
    k = indices((columns, rows)).T
    folded = np.minimum(k, rows * columns - k)
    boxes = [box for box in tiling((rows // 2 + 1, columns), seed) if box.size]
    views = [view for box in boxes for view in MirrorNumbering(0, rows, columns).views(box)]
    assert np.array_equal(seen_through(views, folded[: rows // 2 + 1], k.shape), folded)


@given(st.lists(st.tuples(st.integers(1, 5000), st.booleans()), min_size=2, max_size=9), seeds)
def test_blocks_that_are_alive_together_share_no_byte(sizes, seed):
    blocks = [ScratchBuffer(0, nbytes, may_borrow) for nbytes, may_borrow in sizes]
    pairs = np.random.default_rng(seed).integers(len(blocks), size=(12, 2))
    steps = [Copy(*(Region(None, None, 0, blocks[n], (0,)) for n in pair)) for pair in pairs]
    lives = {blocks[n]: np.flatnonzero((pairs == n).any(axis=1)) for n in np.unique(pairs)}
    found = arena(steps, 0, 3000)
    assert found.own.keys() | found.borrowed.keys() == lives.keys()
    assert all(block.may_borrow for block in found.borrowed)
    for offsets, room in ((found.own, found.nbytes), (found.borrowed, 3000)):
        assert all(0 <= at <= room - block.nbytes for block, at in offsets.items())
        for a, b in itertools.permutations(offsets, 2):
            if lives[a][0] <= lives[b][0] <= lives[a][-1]:
                assert not -a.nbytes < offsets[a] - offsets[b] < b.nbytes
