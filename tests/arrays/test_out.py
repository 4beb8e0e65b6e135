"""`out`: in place, overlapping, strided, as a view of parts, and wrong in every way."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from support.accuracy import assert_close, random_array, reference
from support.guarded import Guarded
from support.resident import to_device, to_host, view

import fusefft
from fusefft import Pairs, Planar
from fusefft.arrays.numpy_arrays import LIBRARY
from fusefft.arrays.overlap import Plane, overlaps_itself, share_bytes


@pytest.mark.parametrize(
    ("name", "shape"),
    [("fft", (5, 48)), ("ifftn", (6, 19, 4)), ("fft", (2**16,)), ("dctn", (9, 8))],
)
def test_in_place(name, shape, device):
    values = random_array(shape, "c8")
    for _ in range(2):
        x = to_device(values, device)
        assert getattr(fusefft, name)(x, out=x) is x
        assert_close(to_host(x), reference(name, values))


@pytest.mark.parametrize("shape", [(5, 16), (4, 15), (2, 2**16)])
def test_in_place_in_the_padded_real_layout(shape, device):
    (rows, length), bins = shape, shape[1] // 2 + 1
    padded = random_array((rows, 2 * bins), "f4")
    block = to_device(padded, device)
    real = view(block, shape, "f4", (8 * bins, 4))
    spectrum = view(block, (rows, bins), "c8", (8 * bins, 8))
    fusefft.rfft2(real, out=spectrum)
    assert_close(to_host(block).view("c8"), reference("rfft2", padded[:, :length]))
    fusefft.irfft2(spectrum, shape, out=real)
    assert_close(to_host(block)[:, :length], padded[:, :length])


OVERLAPS = {
    "shifted": lambda a: (a[:-3].reshape(32, 32), a[3:].reshape(32, 32)),
    "transposed": lambda a: (a[:1024].reshape(32, 32), a[:1024].reshape(32, 32).T),
    "reversed": lambda a: (a[:1024].reshape(32, 32), a[:1024].reshape(32, 32)[::-1]),
    "interleaved": lambda a: (a[:1024:2].reshape(16, 32), a[1:1024:2].reshape(16, 32)),
    "broadcast": lambda a: (np.broadcast_to(a[:32], (32, 32)), a[:1024].reshape(32, 32)),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_out_may_overlap_the_input_in_any_way(name, device):
    values = random_array(1027, "c8")
    x, out = OVERLAPS[name](values)
    expected, block = reference("fft", x), to_device(values, device)
    twins = [
        view(block, a.shape, "c8", a.strides, a.ctypes.data - values.ctypes.data) for a in (x, out)
    ]
    fusefft.fft(twins[0], out=twins[1])
    values[...] = to_host(block)
    assert_close(out, expected)


def test_a_repeated_call_notices_when_its_arrays_come_to_overlap():
    for distance in (4096, 4096, 2, 0, -2048, -2046, 0, 2046):
        block = random_array(8192, "c8")
        x, out = (block[at : at + 2048].reshape(128, 16) for at in (2048, 2048 + distance))
        expected = reference("fft", x)
        assert_close(fusefft.fft(x, out=out), expected)


def test_out_may_be_a_parameter(device):
    values, gains = random_array((40, 32), "c8"), random_array((40, 32), "c8", 1)
    out = to_device(gains, device)
    fusefft.fft2(to_device(values, device), out=out, store=lambda z, g: z * g, params={"g": out})
    assert_close(to_host(out), reference("fft2", values) * gains)


def test_out_sets_the_stored_type_but_not_the_precision(device):
    x = random_array((3, 8), "f4")
    single = fusefft.rfft(x, device=device)
    assert_close(fusefft.rfft(x, out=np.empty((3, 5), "c16"), device=device), single, "f4")
    narrowed = fusefft.rfft(x.astype("f8"), out_dtype=np.complex64, device=device)
    assert np.array_equal(narrowed, reference("rfft", x).astype("c8"))
    as_complex = fusefft.dct(x, out=np.full((3, 8), 1j, "c8"), device=device)
    assert_close(as_complex, reference("dct", x))


def test_out_in_memory_that_kernels_cannot_address():
    x = random_array(6, "c8")
    records = np.zeros(6, [("flag", "u1"), ("value", "c8")])
    for out in (np.empty(6, ">c8"), records["value"]) * 2:
        out[...] = 0
        assert fusefft.fft(x, out=out) is out
        assert_close(out, reference("fft", x))
    assert not records["flag"].any()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "f2", "f4", "f8"])
def test_pairs_and_planes_as_input(dtype, device):
    parts = random_array((2, 6, 5), dtype)
    expected = reference("fft", parts[0].astype("f8") + 1j * parts[1], axis=-2)
    planar = Planar(parts[0], np.asfortranarray(parts[1]))
    for x in (Pairs(np.moveaxis(parts, 0, -1)), planar) if dtype != "i1" else (planar,):
        result = fusefft.fft(x, axis=-2, device=device)
        assert result.dtype == ("c16" if dtype in ("i4", "f8") else "c8")
        assert_close(result, expected)


def test_pairs_and_planes_as_out(device):
    x = random_array((4, 10), "f4")
    expected = reference("rfft2", x)
    pairs = Guarded(np.zeros((4, 6, 2), "f4"), steps=[2, 1, -1], offset=1)
    real, imag = Guarded(np.zeros((4, 6))), Guarded(np.zeros((4, 6)), [1, 0], [-1, 2])
    for out in (Pairs(pairs.array), Planar(real.array, imag.array)):
        assert fusefft.rfft2(x, out=out, device=device) is out
    assert_close(pairs.array[..., 0] + 1j * pairs.array[..., 1], expected)
    assert_close(real.array + 1j * imag.array, expected, "f4")
    for guarded in (pairs, real, imag):
        guarded.assert_only_elements_changed()


@pytest.mark.parametrize("crossed", [False, True])
def test_planes_in_place(crossed, device):
    values = random_array((24, 20), "c8")
    planes = [to_device(values.real, device), to_device(values.imag, device)]
    out = Planar(*(planes[::-1] if crossed else planes))
    fusefft.fft2(Planar(*planes), out=out)
    assert_close(to_host(out.real) + 1j * to_host(out.imag), reference("fft2", values))


@pytest.mark.parametrize(
    ("make", "error", "phrase"),
    [
        (lambda: Pairs(np.ones((4, 3))), ValueError, "last axis of length 2"),
        (lambda: Pairs([1.0, 2.0, 3.0]), ValueError, "last axis of length 2"),
        (lambda: Pairs(np.ones((4, 2), "c8")), TypeError, "not complex"),
        (lambda: Pairs(np.ones((4, 2), "u8")), TypeError, "not uint64"),
        (lambda: fusefft.Table(np.ones(3)), TypeError, "not a Table"),
        (lambda: Planar(np.ones(3), np.ones(4)), ValueError, "one shape"),
        (lambda: Planar(np.ones(3), np.ones(3, "f4")), TypeError, "one dtype"),
    ],
)
def test_bad_views(make, error, phrase):
    with pytest.raises(error, match=phrase):
        fusefft.fft(make())


def frozen(array):
    array.flags.writeable = False
    return array


BAD_OUTS = [
    (lambda b: b[:12].reshape(4, 3), ValueError, r"shape \(4, 3\), but the result has \(3, 4\)"),
    (lambda b: frozen(b[:12].reshape(3, 4)), ValueError, "read-only"),
    (lambda b: as_strided(b, (3, 4), (0, 8)), ValueError, "overlaps itself"),
    (lambda b: as_strided(b, (3, 4), (24, 8)), ValueError, "overlaps itself"),
    (lambda b: as_strided(b, (3, 4), (32, 4)), ValueError, "overlaps itself"),
    (lambda b: Planar(*[b.real[:12].reshape(3, 4)] * 2), ValueError, "overlaps itself"),
    (lambda b: b.real[:12].reshape(3, 4), TypeError, "complex"),
    (lambda b: Pairs(b.view("i2")[:24].reshape(3, 4, 2)), TypeError, "floating-point"),
    (lambda b: np.zeros((3, 4), object), TypeError, "floating-point"),
    (lambda b: b[:12].reshape(3, 4).tolist(), TypeError, "not list"),
]


@pytest.mark.parametrize(("make", "error", "phrase"), BAD_OUTS)
def test_a_bad_out_is_refused_before_anything_is_written(make, error, phrase):
    x, block = np.ones((3, 4), "c8"), np.zeros(32, "c8")
    fusefft.fft(x, out=np.empty_like(x))
    with pytest.raises(error, match=phrase):
        fusefft.fft(x, out=make(block))
    assert not block.any()


def test_out_and_out_dtype_must_agree():
    with pytest.raises(ValueError, match="out_dtype is complex128, but out holds complex64"):
        fusefft.fft(np.ones(4), out=np.empty(4, "c8"), out_dtype=complex)


def test_arrays_on_other_devices(accelerator):
    host = np.ones(4, "c8")
    resident = to_device(host, accelerator)
    for x, out in ((host, resident), (resident, host)):
        with pytest.raises(ValueError, match="out lies on another device"):
            fusefft.fft(x, out=out)
    with pytest.raises(ValueError, match="only host arrays are copied"):
        fusefft.fft(resident, device="cpu")
    assert (host == 1).all() and (to_host(resident) == 1).all()
    assert to_host(fusefft.fft(host, out=resident, device=accelerator))[0] == 4


AXES = st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), max_size=3)


def plane_and_bytes(axes, size):
    shape, strides = [n for n, _ in axes], [2 * step for _, step in axes]
    places = [int(np.dot(at, strides)) for at in itertools.product(*map(range, shape))]
    return Plane.of(shape, strides, size), [at + byte for at in places for byte in range(size)]


@settings(max_examples=300)
@given(AXES, AXES, st.integers(-40, 40), st.sampled_from([1, 2, 4]))
def test_overlap_is_judged_exactly(first, second, distance, size):
    (one, its_bytes), (other, other_bytes) = (
        plane_and_bytes(first, size),
        plane_and_bytes(second, 2),
    )
    assert overlaps_itself(one) == (len(set(its_bytes)) < len(its_bytes))
    shared = set(its_bytes) & {byte + distance for byte in other_bytes}
    assert share_bytes(one, other, distance) == bool(shared)


def test_the_quick_way_to_an_address_agrees_with_numpys():
    block = np.ones((4, 6))
    for array in (block, block[::-1, 3:], block.view("u1")[1:, 5:], np.array(1.0)):
        assert LIBRARY.inspect(array)[1] == array.ctypes.data


@pytest.mark.parametrize("name", ["float8_e4m3fn", "int4"])
def test_an_out_that_would_round_or_overflow_unchecked_is_refused(name):
    out = np.zeros(4, getattr(pytest.importorskip("ml_dtypes"), name))
    with pytest.raises(TypeError, match=f"not as {name}"):
        fusefft.dct(np.full(4, 1e3), out=out)
