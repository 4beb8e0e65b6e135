"""Arrays of their own indices, between any boxes: each element must end where its value says."""

import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.guarded import Guarded
from support.worlds import in_rounds, indices, on_threads, random_boxes

import fusefft

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple)
worlds = st.sampled_from([(1, 3), (2, 1), (2, 2), (3, 1), (4, 1), (6, 1)])


@settings(max_examples=120)
@given(shapes, worlds, st.integers(0, 2**32), st.sampled_from(["f4", "f8", "c16"]), st.booleans())
def test_every_element_arrives_and_no_gap_is_written(shape, world, seed, dtype, has_rounds):
    (ranks, devices), generator, x = world, np.random.default_rng(seed), indices(shape, dtype)
    source, target = (random_boxes(shape, ranks * devices, generator, 6) for _ in range(2))
    order, steps = generator.permutation(len(shape)), generator.choice([1, 2, -1], len(shape))

    def scenario(world):
        made = []

        def guarded(values, device):
            made.append(Guarded(values, order, steps.tolist() if values.size else None))
            return made[-1].array

        xd, inputs = world.in_boxes(x, source, guarded), len(made)
        out = fusefft.fftn(xd, axes=(), out=world.in_boxes(-1 - x, target, guarded))
        for brick in out.bricks:
            assert np.array_equal(brick.array, x[brick.slices])
        for array in made[:inputs]:
            array.assert_unchanged()
        for array in made[inputs:]:
            array.assert_only_elements_changed()
        sent = sum(world.comm.sent)
        assert np.array_equal(out.gather(), x)
        return sent

    with in_rounds() if has_rounds else contextlib.nullcontext():
        sent = sum(on_threads(ranks, scenario, ["cpu"] * devices))
    owners = np.empty((2, *shape), int)
    for side, boxes in zip(owners, (source, target), strict=True):
        for site, slices in boxes:
            side[slices] = site // devices
    assert sent == np.count_nonzero(owners[0] != owners[1]) * x.itemsize
