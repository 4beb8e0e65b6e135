"""JAX's arrays, and those known only through DLPack or `__cuda_array_interface__`."""

import importlib.util

import numpy as np
import pytest
from support.accuracy import assert_close, assert_within, random_array, reference
from support.foreign import Exported, ExportedTheOldWay, Interfaced

import fusefft
from fusefft.arrays.operands import operand_of

VALUES = random_array((6, 20), "c8")


@pytest.mark.parametrize("wrap", [Exported, ExportedTheOldWay])
def test_dlpack_on_the_host(wrap, device):
    x, block = VALUES[::-1, 1::2], np.zeros((10, 12), "c8")
    out = wrap(block.T[::2])
    assert fusefft.fft(wrap(x), out=out, device=device) is out
    assert_close(block.T[::2], reference("fft", x))
    assert not block.T[1::2].any()
    assert operand_of(wrap(x)).addresses == (x.ctypes.data,)


def test_dlpack_types_and_refusals():
    for dtype in ("?", "i2", "u8", "f2", "f8"):
        x = random_array(6, dtype)
        assert np.array_equal(fusefft.fft(Exported(x)), fusefft.fft(x))
    with pytest.raises(ValueError, match="read-only"):
        fusefft.fft(VALUES, out=Exported(np.broadcast_to(VALUES, VALUES.shape)))
    elsewhere = Exported(VALUES)
    elsewhere.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(fusefft.DeviceError, match="DLPack device of type 8"):
        fusefft.fft(elsewhere)


@pytest.mark.parametrize("wrap", [Exported, Interfaced, lambda a: Interfaced(a, stream=None)])
def test_foreign_arrays_on_a_gpu(wrap, cupy):
    x, out = cupy.asarray(VALUES)[::2, 1::2], cupy.zeros((3, 10), "c8")
    assert_close(fusefft.fft2(wrap(x), out=wrap(out)) and out.get(), reference("fft2", x.get()))
    fusefft.fftconvolve(wrap(x), wrap(x), "same", out=out)
    assert_close(out.get(), fusefft.fftconvolve(x.get(), x.get(), "same"))
    with pytest.raises(TypeError, match="needs out="):
        fusefft.fft(wrap(x))
    with pytest.raises(ValueError, match="read-only"):
        fusefft.fft(x, out=Interfaced(out, data=(out.data.ptr, True)))


@pytest.fixture(scope="module")
def jax(need):
    need("jax", importlib.util.find_spec("jax"))
    return importlib.import_module("jax")


def test_jax_arrays_go_in_and_come_out_without_a_copy(jax):
    for place in {jax.devices("cpu")[0], jax.devices()[0]}:
        x = jax.device_put(VALUES, place) * 2
        assert operand_of(x).addresses == (x.unsafe_buffer_pointer(),)
        first, second = fusefft.irfft2(x), fusefft.irfft2(-x)
        assert isinstance(first, jax.Array) and first.devices() == {place}
        assert_close(np.asarray(first + 0), reference("irfft2", 2 * VALUES))
        assert np.array_equal(second, -first) and np.array_equal(x, 2 * VALUES)
        both = fusefft.fftconvolve(x, x)
        assert_close(np.asarray(both), fusefft.fftconvolve(2 * VALUES, 2 * VALUES))
        assert np.array_equal(fusefft.fftshift(x), np.fft.fftshift(2 * VALUES))
        assert fusefft.fft(x[:0]).shape == (0, 20)


def test_jax_types(jax):
    whole = jax.numpy.arange(8)
    assert fusefft.fft(whole).dtype == np.complex64
    with pytest.raises(TypeError, match="jax_enable_x64"):
        fusefft.fft(whole, out_dtype="complex128")
    with jax.enable_x64(True):
        assert fusefft.fft(whole).dtype == np.complex128
    narrow = fusefft.dct(whole.astype("bfloat16"), out_dtype=jax.numpy.bfloat16)
    assert_within(np.asarray(narrow, "f4"), reference("dct", np.arange(8.0)), 4e-3)
    assert fusefft.fft(whole, out_dtype="complex32").array.shape == (8, 2)


def test_a_sharded_jax_array_is_refused(jax, python):
    script = """
import jax, numpy as np, pytest, fusefft
mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
x = jax.device_put(np.ones((4, 4)), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
with pytest.raises(ValueError, match="sharded"):
    fusefft.fft(x)
"""
    python("-c", script, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")


def test_jax_refusals(jax):
    x = jax.numpy.ones((2, 4))
    with pytest.raises(ValueError, match="read-only"):
        fusefft.dct(x, out=x)
    assert jax.jit(lambda y: y + fusefft.dct(x))(x)[0, 0] == 9, "a constant is not traced"
