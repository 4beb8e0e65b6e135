"""Matrix products in a loop, searches in one read, and lines that share their loads."""

import numpy as np
import pytest
from numpy import fft
from support.accuracy import random_array
from support.graphs import on, partitioned, passes, simulated
from support.programs import assert_agrees
from support.resident import to_device, to_host

import fusefft
from fusefft.algorithms.elementwise import Unroll


def filter_bank(x, taps):
    count = len(x) - len(taps) + 1
    return fft.rfft(sum(x[i : i + count] * taps[i] for i in range(len(taps))))


def accumulated(a, b, c):
    c += a @ b
    return c


def integrated(total, x):
    total += abs(fft.rfft(x)) ** 2
    return total


def overlap_add(frames, window, depth=4):
    hop, count = frames.shape[-1] // depth, frames.shape[-2]
    pieces = np.pad(fft.irfft(fft.rfft(frames) ** 2) * window, [(0, 0), (depth - 1,) * 2, (0, 0)])
    rows = sum(
        pieces[:, depth - 1 - k : count + 2 * depth - 2 - k, k * hop : (k + 1) * hop]
        for k in range(depth)
    )
    return rows.reshape(len(frames), -1)[:, 3:-5] * 0.5


def centred(x, axis=-1):
    return x - x.mean(axis, keepdims=True)


def cross_spectrum(x, y):
    return (fft.rfft(centred(x)) * fft.rfft(centred(y)).conj()).mean(0)


def peaks(x):
    surface = fft.irfft2(fft.rfft2(x) ** 2).reshape(len(x), -1)
    return surface.argmax(1), surface.max(1), abs(fft.rfft(x)).argmin(-1)


CASES = {
    "product": (lambda a, b: np.tanh(a @ b), [(37, 67), (67, 23)]),
    "product used twice": (lambda a, b: ((c := a @ b) * 2, c.sum(0)), [(9, 21), (21, 16)]),
    "long product": (lambda a, b: a.T @ b, [(1031, 9), (1031, 10)]),
    "two products": (lambda a, b: (a @ b) @ b.T + a * (a @ a.T).sum(), [(12, 40), (40, 18)]),
    "product of spectra": (lambda a, b: fft.ifft(fft.fft(a) @ fft.fft(b)), [(11, 24), (24, 20)]),
    "product in place": (accumulated, [(11, 19), (19, 13), (11, 13)]),
    "filter bank": (filter_bank, [(30, 32), (8, 32)]),
    "integrated filter bank": (lambda *x: abs(filter_bank(*x)).mean(0), [(80, 16), (8, 16)]),
    "overlap-add": (overlap_add, [(2, 70, 16), (16,)]),
    "short overlap-add": (overlap_add, [(2, 5, 24), (24,)]),
    "phase steps": (lambda x: (z := fft.rfft(x))[1:] * z[:-1].conj(), [(131, 12)]),
    "pooling": (lambda x: abs(fft.fft(x)).reshape(40, 2, 5, 3).sum((1, 3)), [(80, 15)]),
    "integration": (integrated, [(37, 33), (37, 64)]),
    "integration of one line": (integrated, [(301,), (600,)]),
    "mean of a row": (lambda x, w: fft.rfft(centred(x) * w), [(9, 60), (60,)]),
    "mean of an odd row": (lambda x: fft.rfft(centred(x)), [(5, 45)]),
    "mean of a short row": (lambda x: fft.rfft(centred(x)), [(35, 6)]),
    "mean of a column": (lambda x: fft.fft(centred(fft.fft(x), 0), axis=0), [(24, 10)]),
    "mean across the lines": (lambda x: fft.fft(centred(x, 0)), [(16, 16)]),
    "mean of a masked row": (
        lambda x: fft.fft(np.concatenate([centred(x)[:, :20], x[:, 20:]], 1)),
        [(3, 64)],
    ),
    "norm of a row": (lambda x: fft.fft(x / np.linalg.norm(x, axis=1, keepdims=True)), [(7, 30)]),
    "correlation": (lambda x, y: fft.irfft(fft.rfft(x) * fft.rfft(y).conj()), [(7, 48), (7, 48)]),
    "cross spectrum": (cross_spectrum, [(70, 32), (70, 32)]),
    "peaks": (peaks, [(3, 36, 40)]),
    "cross product": (lambda a, b: fft.fft(np.cross(a, b, axis=0)), [(3, 5, 12), (3, 5, 12)]),
}


def check(run, name, dtype):
    function, shapes = CASES[name]
    assert_agrees(run, function, *(random_array(s, dtype, n) for n, s in enumerate(shapes)))


@pytest.mark.parametrize("name", CASES)
def test_the_partition_keeps_the_values(name):
    check(partitioned, name, "f8")


@pytest.mark.parametrize("name", CASES)
def test_on_devices(name, device):
    check(on(device), name, "f4")


@pytest.mark.parametrize(
    "name", [name for name in CASES if CASES[name][0] not in (peaks, accumulated, integrated)]
)
def test_no_races(name):
    check(simulated, name, "f8")


def test_a_product_in_double_within_a_pass_in_single(device):
    def function(a, b):
        return (a @ b).astype("f4")

    assert_agrees(on(device), function, random_array((9, 40), "f8"), random_array((40, 11), "f8"))


def test_a_large_product_has_sums_in_rows_and_columns(accelerator):
    shapes = (4099, 18), (18, 523)
    (only,) = passes(np.matmul, *shapes, dtype="f4")
    assert only.operations[0].describe() == "unroll 8 x 8"
    assert_agrees(on(accelerator), np.matmul, *(random_array(shape, "f4") for shape in shapes))


def test_a_filter_bank_loads_its_taps_once_for_several_lines():
    (only,) = passes(filter_bank, (999, 512), (8, 512), dtype="f4")
    assert any(isinstance(operation, Unroll) for operation in only.operations)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_searches_take_the_first_of_equals_and_the_first_nan(dtype, device):
    x = np.random.default_rng(0).integers(-3, 4, (6, 1500)).astype(dtype)
    if dtype != "i8":
        x[1, [700, 1400]], x[2, -1], x[3], x[4] = np.nan, np.nan, -np.inf, 0
        x[4, ::2] = -0.0
    assert_agrees(on(device), lambda x: (x.argmax(1), x.max(1), x.argmin(1), x.argmin()), x)


@pytest.mark.parametrize("name", ["mean of a row", "norm of a row", "correlation"])
def test_work_on_one_line_takes_one_pass(name):
    function, shapes = CASES[name]
    assert len(passes(function, *((999, 512)[-len(each) :] for each in shapes), dtype="f4")) == 1


def test_an_overlap_add_joins_the_pass_of_its_transform():
    assert len(passes(overlap_add, (4, 9999, 512), (512,), dtype="f4")) == 1


@pytest.mark.parametrize(
    ("shape", "axes"), [((37, 258), [1]), ((3, 130, 70), [1, 2]), ((90, 21), [0])]
)
def test_accumulating_takes_no_pass_of_its_own(shape, axes, device):
    x, total = random_array(shape, "c8"), random_array(shape, "c8", 1)
    expected = total + fft.fftn(x.astype(complex), axes=axes, norm="ortho")
    x, total = to_device(x, device), to_device(total, device)
    keywords = {"axes": axes, "norm": "ortho", "store": lambda z, total: z + total}
    apart = fusefft.plan(fusefft.fftn, x, params={"total": total}, **keywords)
    update = fusefft.plan(fusefft.fftn, x, params={"total": total}, out=total, **keywords)
    assert update.passes == apart.passes
    np.testing.assert_allclose(
        to_host(update(x, out=total, params={"total": total})), expected, atol=1e-5
    )
