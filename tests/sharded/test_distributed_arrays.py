"""The public interface in one process: types, views, overlap, plans and bad input."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import scenarios
from support.accuracy import assert_close, assert_within, random_array, reference
from support.resident import to_device
from support.worlds import World, in_rounds, indices

import fusefft
from fusefft import Brick, DistributedArray

TWO = World(["cpu", "cpu"])
X = random_array((8, 6), np.complex128)


def halves(array, wrap=lambda half: half):
    """Views of it."""
    middle, rest = len(array) // 2, (0,) * (np.ndim(X) - 1)
    bricks = [Brick((0, *rest), wrap(array[:middle])), Brick((middle, *rest), wrap(array[middle:]))]
    return DistributedArray(array.shape[:2], bricks)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", ">f8", "c8"])
def test_gather_undoes_distribute(device, dtype):
    x = indices((5, 4, 3), dtype).T[::-1]
    xd = fusefft.distribute(x, [device, "cpu"] * 2, layout="pencil")
    assert xd.shape == x.shape and xd.dtype == xd.gather().dtype == x.dtype.newbyteorder("=")
    assert np.array_equal(xd.gather(), x)


def test_an_array_on_a_device_is_distributed_there(device):
    x = X.astype(np.complex64)
    resident = to_device(x, device)
    (brick,) = fusefft.distribute(resident).bricks
    assert type(brick.array) is type(resident)
    assert np.array_equal(fusefft.distribute(resident, ["cpu", device]).gather(), x)


def test_views_are_bricks_and_inputs():
    parts = random_array((8, 6, 2), np.int16)
    values = (parts[..., 0] + 1j * parts[..., 1]).astype(np.complex64)
    assert np.array_equal(TWO.distribute(fusefft.Pairs(parts)).gather(), values)
    planes = np.zeros((8, 6, 2), np.float32)
    out = halves(planes, lambda half: fusefft.Planar(half[..., 1], half[..., 0]))
    fusefft.fftn(halves(parts, fusefft.Pairs), out=out)
    assert_close(planes[..., 1] + 1j * planes[..., 0], reference("fftn", values))
    assert np.array_equal(out.gather().real, planes[..., 1])


def test_tensors_are_bricks():
    torch = pytest.importorskip("torch")
    xd = halves(torch.from_numpy(X).conj())
    assert np.array_equal(xd.gather(), X.conj())
    assert all(type(b.array) is np.ndarray for b in scenarios.check("fftn", xd, X.conj()).bricks)
    assert TWO.distribute(torch.full((2,), 1.5, dtype=torch.bfloat16), "slab").gather()[1] == 1.5
    with pytest.raises(RuntimeError, match="distributed transform cannot pass a gradient"):
        fusefft.fftn(halves(torch.ones(8, 6, requires_grad=True)))


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[:, ::-1]])
def test_out_may_share_memory_with_the_input(axes, view):
    memory = X.copy()
    fusefft.fftn(halves(memory), axes=axes, out=halves(memory[view]))
    assert_close(memory[view], reference("fftn", X, axes=axes))


def test_in_place_while_the_output_serves_as_scratch():
    x = random_array((16, 16, 16), np.complex64)
    with in_rounds():
        for axes in ((0, 1), (0, 1, 2)):
            xd = World(["cpu"] * 4).distribute(x, "pencil")
            scenarios.check("fftn", xd, x, axes=axes, out=xd)


def test_a_parameter_may_be_the_output():
    memory = X[::-1].copy()
    total = halves(memory)
    fusefft.fftn(halves(X), out=total, store=lambda z, old: z + old, params={"old": total})
    assert_close(memory, reference("fftn", X) + X[::-1])


@pytest.mark.parametrize("is_spread", [False, True])
def test_a_table_arrives_whole(is_spread):
    table = indices((8,))
    params = {"table": fusefft.Table(TWO.distribute(table) if is_spread else table)}
    result = fusefft.fft(halves(X), load=lambda _, index, table: table[7 - index[0]], params=params)
    assert_close(result.gather(), reference("fft", np.outer(table[::-1], np.ones(6))))


def test_half_precision_is_narrowed_only_at_the_end():
    """Unscaled, the first stage's values would not fit."""
    x = np.full((8, 6), 60000, np.float16)
    result = fusefft.rfftn(halves(x), norm="forward", out_dtype="complex32", out_layout="same")
    assert isinstance(result.bricks[0].array, fusefft.Pairs)
    assert_within(result.gather(), reference("rfftn", x, norm="forward"), 3e-4)
    assert np.isinf(fusefft.dctn(halves(x), out_dtype="f2", on_overflow="ignore").gather()[0, 0])


def test_empty_arrays():
    assert fusefft.fft(TWO.distribute(np.ones((0, 4)))).gather().shape == (0, 4)
    padded = fusefft.fftn(TWO.distribute(np.ones((4, 0))), (4, 2), store=lambda z: z + 1j)
    assert np.array_equal(padded.gather(), np.full((4, 2), 1j))


def test_the_imaginary_parts_at_the_ends_of_a_long_spectrum_are_never_used():
    bins = random_array(49, np.complex128)
    expected = reference("irfft", bins)
    bins.imag[[0, -1]] = np.nan
    assert_close(fusefft.irfft(TWO.distribute(bins)).gather(), expected)


@pytest.mark.parametrize(("name", "trig_type"), [("dct", 1), ("dst", 2), ("idct", 2), ("dst", 4)])
def test_a_long_trigonometric_transform_stays_spread(name, trig_type):
    x = random_array(4096 + (trig_type == 1), np.float64)
    result = scenarios.check(name, TWO.distribute(x), x, type=trig_type, norm="ortho")
    assert result.bricks[1].array.shape == (2048,)


@pytest.mark.full
@pytest.mark.parametrize("norm", [None, "ortho"])
@pytest.mark.parametrize("trig_type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "dst"])
@pytest.mark.parametrize("length", [4095, 4097, 4608, 2**18])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_long_trigonometric_transform(name, trig_type, norm, length, dtype):
    x = random_array(length, dtype)
    scenarios.check(name, TWO.distribute(x), x, type=trig_type, norm=norm)


def test_a_deep_copy_has_bricks_of_its_own():
    xd = TWO.distribute(X)
    scenarios.check("fftn", xd, X, out=copy.deepcopy(xd))
    assert np.array_equal(xd.gather(), X)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(xd)


def test_value_range():
    assert fusefft.value_range(World(["cpu"] * 3).distribute(np.array([2 - 7j, 3j]))) == (-7, 3)
    assert np.isnan(fusefft.value_range(TWO.distribute(np.array([1, np.nan])))).all()


def test_a_plan_keeps_no_array_and_takes_new_parameters():
    xd, window = TWO.distribute(X), np.ones(6)
    params = {"window": window, "gain": 2.0}
    plan = fusefft.plan(
        fusefft.fftn, xd, load=lambda v, window, gain: v * window * gain, params=params
    )
    alive = [weakref.ref(array) for array in (xd.bricks[0].array, window)]
    del xd, window, params
    gc.collect()
    assert [reference() for reference in alive] == [None, None]
    assert (plan.exchanges, plan.passes, copy.deepcopy(plan)) == (1, 2, plan) and plan.sources()
    workspace = np.empty(plan.workspace_bytes, np.uint8)
    result = plan(halves(X), params={"window": X[0].real.copy(), "gain": 3}, workspace=workspace)
    assert_close(result.gather(), reference("fftn", 3 * X * X[0].real))
    with pytest.raises(ValueError, match="takes the parameter 'gian'"):
        plan(halves(X), params={"window": np.ones(6), "gian": 3})


def test_a_plan_refuses_what_is_unlike_its_examples():
    xd = halves(X)
    plan = fusefft.plan(fusefft.fftn, xd)
    for match, arguments in [
        ("same bricks", {"x": World(["cpu"] * 3).distribute(X)}),
        ("must be complex128", {"x": halves(X.real)}),
        ("a brick of the input", {"x": halves(np.asfortranarray(X))}),
        ("out does not match", {"x": xd, "out": TWO.distribute(X)}),
        ("has 8 bytes", {"x": xd, "workspace": np.empty(1)}),
        ("takes no stream", {"x": xd, "stream": 0}),
    ]:
        with pytest.raises(ValueError, match=match):
            plan(**arguments)


def reshaped():
    xd = TWO.distribute(X)
    xd.bricks[0].array.resize((3, 8), refcheck=False)
    return xd


def twice_the_same_memory():
    half = np.empty((4, 6), complex)
    return DistributedArray(X.shape, [Brick((0, 0), half), Brick((4, 0), half)])


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (
            ValueError,
            "brick 0 and brick 1 overlap",
            lambda: DistributedArray((8, 6), [Brick((0, 0), X)] * 2),
        ),
        (ValueError, r"gap.* at \(8, 0\)", lambda: DistributedArray((9, 6), [Brick((0, 0), X)])),
        (ValueError, "outside", lambda: DistributedArray((8, 6), [Brick((-1, 0), X)])),
        (ValueError, "at least one brick", lambda: DistributedArray((8, 6), [])),
        (ValueError, "the 3 axes", lambda: DistributedArray((8, 6, 1), [Brick((0, 0), X)])),
        (TypeError, "Brick objects", lambda: DistributedArray((8, 6), [X])),
        (ValueError, "negative", lambda: DistributedArray.empty((-1, 2), float)),
        (TypeError, "long double", lambda: DistributedArray.empty((2,), np.longdouble)),
        (ValueError, "at least one axis", lambda: fusefft.distribute(1.0)),
        (ValueError, "layout must be", lambda: fusefft.distribute(X, layout="block")),
        (TypeError, "a list of devices", lambda: fusefft.distribute(X, "cpu")),
        (ValueError, "at least one device", lambda: fusefft.distribute(X, [])),
        (fusefft.DeviceError, "no device", lambda: fusefft.distribute(X, ["cpu", "cuda:99"])),
        (ValueError, "out_layout must be", lambda: fusefft.fft(halves(X), out_layout="x")),
        (TypeError, "out_layout is for", lambda: fusefft.fft(X, out_layout="same")),
        (
            ValueError,
            "its own bricks",
            lambda: fusefft.fft(halves(X), out=halves(X), out_layout="same"),
        ),
        (TypeError, "out must be a Distributed", lambda: fusefft.fft(halves(X), out=X)),
        (ValueError, "out has the shape", lambda: fusefft.fft(halves(X), 4, out=halves(X))),
        (ValueError, "share memory", lambda: fusefft.fft(halves(X), out=twice_the_same_memory())),
        (ValueError, "has changed", lambda: fusefft.fft(reshaped())),
        (TypeError, "fftconvolve takes no", lambda: fusefft.fftconvolve(halves(X), X)),
        (TypeError, "gather", lambda: fusefft.fftshift(halves(X))),
        (MemoryError, "needs", lambda: fusefft.fft(halves(X), 2**39)),
    ],
)
def test_bad_input(kind, match, call):
    with pytest.raises(kind, match=match):
        call()
