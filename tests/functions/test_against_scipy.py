"""Function, shape, type, layout, lengths, axes and norm, drawn together and compared with SciPy.

Every buffer has guard bytes, also on the device, and the input's bytes are compared afterwards.
"""

import random

import numpy as np
import pytest
import scipy.fft
from support.accuracy import assert_within, random_array, reference
from support.functions import ALL, ONE_AXIS, TRIGONOMETRIC
from support.guarded import Guarded
from support.resident import Mirror, to_host

import fusefft

EXTENTS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 23, 30, 37]
DTYPES = ["f4", "f8", "c8", "c16", "f4", "f8", "c8", "f2", "i2", "i8", "u1", "?"]


def laid_out(values, draw):
    order = draw.sample(range(values.ndim), values.ndim)
    steps = [draw.choice([1, 1, 1, -1, 2, -3]) for _ in order]
    return Guarded(values, order, steps, draw.choice([0, 0, 1, 3]))


def draw_keywords(name, rank, draw):
    """Mostly good ones. Of the bad, one at a time, as SciPy's order of checks is no promise."""
    keywords = {"norm": draw.choice([None, "backward", "ortho", "forward"])}
    if name in TRIGONOMETRIC:
        keywords.update(type=draw.randint(1, 4), orthogonalize=draw.choice([None, True, False]))
    axes = [a - draw.choice([0, rank]) for a in draw.sample(range(rank), draw.randint(1, rank))]
    lengths = [draw.choice(EXTENTS) for _ in axes]
    if name in ONE_AXIS:
        keywords.update(axis=axes[0], n=draw.choice([None, lengths[0]]))
        bad = [{"n": -1}, {"axis": rank}]
    else:
        lengths[0] = draw.choice([lengths[0], -1])
        keywords.update(axes=draw.choice([None, axes, axes]), s=draw.choice([None, lengths]))
        bad = [{"s": [0] * len(axes)}, {"axes": [0, -rank]}, {"axes": [rank]}]
    return {**keywords, **draw.choice(bad)} if draw.random() < 0.08 else keywords


def check_a_random_call(seed, device):
    draw = random.Random(seed)
    name = draw.choice(ALL)
    shape = [draw.choice(EXTENTS) for _ in range(draw.randint(1, 4))]
    keywords = draw_keywords(name, len(shape), draw)
    values = random_array(shape, draw.choice(DTYPES), seed)
    if name.startswith(("rfft", "ihfft")) and "n" in keywords and keywords["n"] != -1:
        values = values.real if draw.random() < 0.9 or keywords["axis"] == len(shape) else values
    elif name.startswith(("rfft", "ihfft")):
        values = values.real
    try:
        theirs = getattr(scipy.fft, name)(values, **keywords)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        with pytest.raises(type(error)):
            getattr(fusefft, name)(values, device=device, **keywords)
        return
    source, target = laid_out(values, draw), laid_out(np.zeros_like(theirs), draw)
    is_resident, has_out = draw.random() < 0.6, draw.random() < 0.5
    x, out = (Mirror(g, device) if is_resident else g for g in (source, target))
    function = getattr(fusefft, name)
    result = function(x.array, device=device, out=out.array if has_out else None, **keywords)
    if is_resident:
        x.fetched(), out.fetched()
    source.assert_unchanged()
    target.assert_only_elements_changed()
    assert type(result) is type(x.array)
    assert result is out.array if has_out else result.flags.c_contiguous
    ours = target.array if has_out else to_host(result)
    assert ours.dtype == theirs.dtype
    assert_within(ours, reference(name, values, **keywords), 8 * np.finfo(ours.dtype).eps)


@pytest.mark.parametrize("seed", range(240))
def test_random_calls_on_the_cpu(seed):
    check_a_random_call(seed, "cpu")


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_calls_on_accelerators(seed, accelerator):
    check_a_random_call(seed, accelerator)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2000, 2600))
def test_many_more_random_calls(seed, device):
    check_a_random_call(seed, device)
