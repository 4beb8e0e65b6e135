"""SciPy's arguments mean what they mean in SciPy: results, dtypes and errors."""

import dataclasses
import itertools
import os

import numpy as np
import pytest
import scipy.fft
from support.accuracy import assert_close, random_array, reference
from support.functions import ALL, FROM_REAL, with_types

import fusefft
from fusefft.engine import cpu
from fusefft.graph.geometry import normalisation
from fusefft.jit.environment import default_workers

LINE, IMAGE = np.arange(4.0), np.arange(6.0).reshape(2, 3)

BAD_CALLS = [
    ("fft", LINE, {"n": 0}, "invalid number of data points"),
    ("rfft", LINE, {"n": -3}, "invalid number of data points"),
    ("dct", LINE, {"n": 0}, "invalid number of data points"),
    ("fft", [], {}, "invalid number of data points"),
    ("irfft", [1.0], {}, "Invalid number of data points"),
    ("fft", LINE, {"n": 4.0}, None),
    ("fft", LINE, {"axis": 1}, "out of range"),
    ("fft", LINE, {"axis": -2}, "out of range"),
    ("fft", LINE, {"axis": None}, None),
    ("fft", 3.0, {}, "out of range"),
    ("fft", LINE, {"norm": "o"}, "Invalid norm value 'o', should be \"backward\""),
    ("dst", LINE, {"norm": "o"}, "Invalid norm value"),
    ("fft", LINE, {"workers": 0}, "workers must not be zero"),
    ("fft", LINE, {"workers": -os.cpu_count() - 1}, "workers value out of range"),
    ("fft", LINE, {"workers": 1.5}, None),
    ("fft", LINE, {"plan": "mine"}, "precomputed plan"),
    ("fft", LINE, {"nrom": "ortho"}, "unexpected keyword argument 'nrom'"),
    ("fft", ["a", "b"], {}, "could not convert"),
    ("fft", [[1, 2], [3]], {}, "inhomogeneous"),
    ("rfft", LINE + 1j, {}, "x must be a real sequence"),
    ("ihfftn", IMAGE + 1j, {}, "x must be a real sequence"),
    ("fft2", LINE, {}, "axes exceeds dimensionality of input"),
    ("fftn", IMAGE, {"axes": (0, -2)}, "all axes must be unique"),
    ("fftn", IMAGE, {"axes": (0.0,)}, "axes must be a scalar or iterable of integers"),
    ("fftn", IMAGE, {"s": (2, None)}, "shape must be a scalar or iterable of integers"),
    ("fftn", IMAGE, {"s": (2, 2, 2)}, "shape requires more axes than are present"),
    ("fftn", IMAGE, {"s": (4, -3)}, r"invalid number of data points \(\[4, -3\]\) specified"),
    ("dctn", IMAGE, {"s": 2, "axes": (0, 1)}, "have to be of the same length"),
    ("rfftn", IMAGE, {"axes": ()}, "at least 1 axis must be transformed"),
    ("irfftn", IMAGE, {"axes": ()}, "at least 1 axis must be transformed"),
    ("dct", LINE, {"type": 5}, "invalid DCT type"),
    ("idst", LINE, {"type": 0}, "invalid DST type"),
    ("dct", LINE, {"type": 2.0}, None),
    ("dct", [1.0], {"type": 1}, "zero-(length|sized) FFT"),
]


@pytest.mark.parametrize(("name", "x", "keywords", "phrase"), BAD_CALLS)
def test_errors_have_the_type_and_the_words_of_scipys(name, x, keywords, phrase):
    with pytest.raises(Exception, match=phrase) as theirs:
        getattr(scipy.fft, name)(x, **keywords)
    with pytest.raises(theirs.type, match=phrase):
        getattr(fusefft, name)(x, **keywords)


def test_a_bad_argument_is_refused_even_after_its_equal_was_accepted():
    fusefft.fft(LINE, n=4), fusefft.fftn(LINE, s=(4,))
    with pytest.raises(TypeError):
        fusefft.fft(LINE, n=4.0)
    with pytest.raises(ValueError, match="integers"):
        fusefft.fftn(LINE, s=(4.0,))


@pytest.mark.parametrize(
    ("keywords", "error", "phrase"),
    [
        ({"n": 0}, ValueError, "invalid number of data points"),
        ({"center": True}, ValueError, "complex transforms only"),
        ({"scale": 1j}, TypeError, "real number"),
        ({"scale": "big"}, ValueError, "auto"),
        ({"on_overflow": "warn"}, ValueError, "on_overflow"),
        ({"out_dtype": np.int32}, TypeError, "floating-point"),
        ({"out_dtype": "no such type"}, TypeError, "no such type"),
        ({"device": ["cpu", "cpu"]}, TypeError, "distribute"),
        ({"device": "abacus"}, fusefft.DeviceError, "cpu"),
    ],
)
def test_our_own_refusals(keywords, error, phrase):
    with pytest.raises(error, match=phrase):
        fusefft.irfft(LINE, **keywords)


@pytest.mark.skipif(np.finfo(np.longdouble).bits == 64, reason="long double is double here")
@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_long_double_is_refused(dtype):
    with pytest.raises(TypeError, match="long double"):
        fusefft.fft(LINE.astype(dtype))


@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2), np.array(2.0)])
def test_scale_is_any_real_number(scale):
    assert fusefft.fft(LINE, scale=scale)[0] == 12


@pytest.mark.parametrize("scale", [1e45, -1e-50, 2e-38])
def test_a_scale_that_the_precision_cannot_hold_is_refused(scale):
    fusefft.ifft(LINE.astype("f4"), scale=2.0)
    with pytest.raises(ValueError, match="single precision cannot hold"):
        fusefft.ifft(LINE.astype("f4"), scale=scale)
    assert fusefft.ifft(LINE, scale=scale)[0] == 1.5 * scale


def test_any_byte_but_zero_is_true(device):
    assert fusefft.fft(np.frombuffer(b"\x02\x00\xff", bool), device=device)[0] == 2


def test_the_stated_limits():
    deepest = LINE.reshape((1,) * 63 + (4,))
    assert_close(fusefft.fft(deepest).reshape(4), reference("fft", LINE))
    with pytest.raises(ValueError, match=r"at most 2\*\*40 long"):
        fusefft.fftfilter(LINE, lambda z: z, s=[2**40 + 1])


def test_a_devices_own_limits(new_opencl):
    new_opencl.limits = dataclasses.replace(new_opencl.limits, fp64=False, largest_buffer=4096)
    for dtype in ("f8", "i2"):
        with pytest.raises(fusefft.DeviceError, match="no double precision"):
            fusefft.fft(np.ones(4, dtype), device=new_opencl)
    with pytest.raises(MemoryError, match="takes 4104 bytes, and the device allows 4096"):
        fusefft.fft(np.ones(513, "c8"), device=new_opencl)


def test_too_many_axes_are_refused(torch):
    with pytest.raises(ValueError, match="at most 64 axes"):
        fusefft.fft(torch.ones((1,) * 65))


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "dctn"])
@pytest.mark.parametrize(
    "dtype",
    [
        "?",
        "i1",
        "u1",
        "i2",
        "u2",
        "i4",
        "u4",
        "i8",
        "u8",
        "f2",
        "f4",
        "f8",
        "c8",
        "c16",
        ">f8",
        ">i2",
        ">c8",
        "O",
    ],
)
def test_types_are_promoted_as_in_scipy(name, dtype):
    x = random_array((3, 6), "f8" if dtype == "O" else dtype).astype(dtype)
    if name == "rfft" and x.dtype.kind == "c":
        x = x.real
    theirs = getattr(scipy.fft, name)(x, norm="ortho")
    ours = getattr(fusefft, name)(x, norm="ortho")
    assert ours.dtype == theirs.dtype
    assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u4", "i8", "u8", "f2"])
def test_the_ends_of_each_type_are_converted_on_load(dtype, device):
    limits = np.iinfo(dtype) if dtype[0] in "iu" else np.finfo("f2")
    x = np.array([[limits.max, 0], [limits.min, 1]], dtype)
    assert_close(fusefft.fft(x, device=device), reference("fft", x))


def test_array_likes_and_awkward_memory():
    class Series:
        def __array__(self, dtype=None, copy=None):
            return LINE

    frozen = LINE.copy()
    frozen.flags.writeable = False
    records = np.zeros(4, [("flag", "u1"), ("value", "f8")])
    records["value"] = LINE
    masked = np.ma.array(LINE, mask=[0, 1, 0, 0])
    for x in ([0, 1, 2, 3], range(4), memoryview(LINE), Series(), frozen, records["value"], masked):
        for _ in range(2):
            result = fusefft.fft(x)
            assert type(result) is np.ndarray
            assert_close(result, reference("fft", LINE))


def outcome(function, x, **keywords):
    try:
        return function(x, **keywords)
    except (ValueError, IndexError, RuntimeError) as error:
        return type(error)


def check_small_shapes(name, keywords, rank, device):
    for shape in itertools.product(range(4), repeat=rank):
        x = random_array(shape, "f8" if name in FROM_REAL else "c16")
        theirs = outcome(getattr(scipy.fft, name), x, norm="ortho", **keywords)
        ours = outcome(getattr(fusefft, name), x, norm="ortho", device=device, scale=3, **keywords)
        if isinstance(theirs, type):
            assert ours is theirs, shape
        else:
            assert ours.dtype == theirs.dtype, shape
            assert_close(ours, 3 * theirs)


@pytest.mark.parametrize(("name", "keywords"), with_types([n for n in ALL if n[-1] != "2"]))
def test_every_shape_with_sides_up_to_three(name, keywords):
    check_small_shapes(name, keywords, 1 if name[0] == "i" or name[-1] == "t" else 2, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("name", "keywords"), with_types(ALL))
def test_every_shape_with_sides_up_to_three_at_every_rank(name, keywords, rank, device):
    if rank == 3 and device != "cpu":
        pytest.skip("the CPU has the breadth")
    check_small_shapes(name, keywords, rank, device)


def test_an_empty_result_compiles_nothing(counts, device):
    result = fusefft.rfft(np.ones((10, 0, 5), "f4"), device=device, store=abs)
    assert (result.shape, result.dtype, counts.compiles) == ((10, 0, 3), np.float32, 0)


def test_an_empty_input_is_padded_with_zeros_that_load_never_sees(device):
    keywords = {"load": lambda v: v + 1, "store": lambda z, index: z + index[1], "device": device}
    assert np.array_equal(fusefft.fft(np.ones((2, 0)), n=3, **keywords), [[0, 1, 2]] * 2)


def test_no_axes_gives_a_copy_to_which_the_options_apply(device):
    whole = np.arange(3)
    same = fusefft.fftn(whole, axes=())
    assert same is not whole and same.dtype == whole.dtype and np.array_equal(same, whole)
    changed = fusefft.dctn(whole, axes=(), scale=2, store=lambda v: v + 1, device=device)
    assert changed.dtype == np.float64 and np.array_equal(changed, [1, 3, 5])
    assert fusefft.fftn(np.float32(3), scale=2, device=device) == 6


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("trig_type", [1, 2, 3])
@pytest.mark.parametrize(("norm", "orthogonalize"), [("ortho", False), ("forward", True)])
def test_orthogonalize_is_honoured_for_complex_input_too(name, trig_type, norm, orthogonalize):
    x = random_array((2, 6), "c16")
    keywords = {"type": trig_type, "norm": norm, "orthogonalize": orthogonalize}
    assert_close(getattr(fusefft, name)(x, **keywords), reference(name, x, **keywords))


def centred(x, lengths, axes):
    """Padded and cropped so that element n // 2 stays the middle."""
    for length, axis in zip(lengths, axes, strict=True):
        places = np.arange(length) - length // 2 + x.shape[axis] // 2
        inside = (places >= 0) & (places < x.shape[axis])
        x = np.moveaxis(np.moveaxis(x.take(places, axis, mode="clip"), axis, -1) * inside, -1, axis)
    return x


@pytest.mark.parametrize("name", ["fftn", "ifftn"])
@pytest.mark.parametrize("lengths", [(6, 7), (9, 4), (3, 10)])
def test_center_shifts_pads_and_crops_about_the_middle(name, lengths, device):
    x, axes = random_array((6, 2, 7), "c8"), (0, 2)
    shifted = np.fft.ifftshift(centred(x, lengths, axes), axes)
    expected = np.fft.fftshift(reference(name, shifted, axes=axes), axes)
    assert_close(getattr(fusefft, name)(x, lengths, axes, center=True, device=device), expected)


def test_the_orthonormal_factor_is_rounded_once():
    for points in range(1, 2000):
        exact = 1 / np.sqrt(np.longdouble(points))
        factor = normalisation("ortho", False, points)
        assert abs(factor - exact) <= np.spacing(factor) * 0.501


def test_workers(monkeypatch):
    counts, share = [], cpu.share
    monkeypatch.setattr(cpu, "share", lambda *a: counts.append(a[3]) or share(*a))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    x, cores = random_array((2**14, 256), "c8"), default_workers()
    assert cores == len(os.sched_getaffinity(0))
    results = [fusefft.fft(x, workers=workers) for workers in (None, 1, 3, -1, None)]
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    fusefft.fft(x)
    with scipy.fft.set_backend(fusefft), scipy.fft.set_workers(5):
        scipy.fft.fft(x), scipy.fft.fft(x, workers=2)
    assert counts == [n for n in (cores, 3, os.cpu_count(), cores, 5, 2) if n > 1]
    assert all(np.array_equal(result, results[0]) for result in results)


def test_the_environment_chooses_the_device_for_host_arrays(monkeypatch, accelerator):
    expected = fusefft.fft(LINE)
    monkeypatch.setenv("FUSEFFT_DEVICE", "abacus")
    with pytest.raises(fusefft.DeviceError, match="abacus"):
        fusefft.fft(LINE)
    assert np.array_equal(fusefft.fft(LINE, device="cpu"), expected)
    monkeypatch.setenv("FUSEFFT_DEVICE", accelerator)
    assert accelerator in repr(fusefft.plan(fusefft.fft, LINE))
    assert_close(fusefft.fft(LINE), expected)
