"""The accuracy gate: how far a result may lie from a reference in higher precision.

    relative L2 error <= c * u * sqrt(max(4, log2 N))

N is the product of the transformed lengths, u the unit roundoff, and c is 1.25, or 3 where a prime
factor exceeds 13. It is meant for random input of at least 4096 values.
"""

import math

import numpy as np
import scipy.fft
import scipy.signal

import fusefft

FEWEST_VALUES = 4096
NARROW_GATES = {"float16": 3e-4, "bfloat16": 2.4e-3}


def random_array(shape, dtype, seed=0):
    generator = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        parts = generator.standard_normal((*np.atleast_1d(shape).astype(int), 2))
        return parts.view(np.complex128)[..., 0].astype(dtype)
    if dtype.kind in "iub":
        low = -100 if dtype.kind == "i" else 0
        return generator.integers(low, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def widened(array):
    """In double precision if it is in less, and otherwise in long double."""
    array = np.asarray(array)
    is_complex = array.dtype.kind == "c"
    if array.dtype.kind not in "iub" and array.dtype.itemsize <= (8 if is_complex else 4):
        return array.astype(np.complex128 if is_complex else np.float64)
    return array.astype(np.clongdouble if is_complex else np.longdouble)


def reference(name, x, *args, **kwargs):
    """SciPy's own function of that name, in higher precision."""
    x, function = widened(x), getattr(scipy.fft, name)
    with scipy.fft.set_backend("scipy", only=True):
        if np.iscomplexobj(x) and "fft" not in name:  # SciPy would drop `orthogonalize`
            return function(x.real, *args, **kwargs) + 1j * function(x.imag, *args, **kwargs)
        return function(x, *args, **kwargs)


def relative_error(actual, expected, axis=None):
    """The L2 error over the whole array, or the worst of those along `axis`."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape, (np.shape(actual), expected.shape)
    squares = [np.sum(abs(a) ** 2, axis) for a in (widened(actual) - expected, expected)]
    return float(np.sqrt(np.max(squares[0] / np.where(squares[1], squares[1], 1), initial=0)))


def _is_smooth(length):
    for prime in (2, 3, 5, 7, 11, 13):
        while length % prime == 0:
            length //= prime
    return length == 1


def gate(dtype, lengths, trig_type=0):
    """The largest error allowed in `dtype`. A type 1 DCT or DST counts the neighbouring lengths."""
    steps = (-1, 1) if trig_type == 1 else (0,)
    smooth = all(_is_smooth(max(1, length + step)) for length in lengths for step in steps)
    roundoff = float(np.finfo(dtype).eps) / 2
    return (1.25 if smooth else 3) * roundoff * math.sqrt(max(4, math.log2(math.prod(lengths))))


def assert_within(actual, expected, limit, axis=None):
    error = relative_error(actual, expected, axis)
    assert error <= limit, f"the error is {error:.3g}, which is {error / limit:.3g} of the limit"


def assert_close(actual, expected, dtype=None):
    """For small or special inputs, where the gate's statistics do not apply: 16 roundoffs."""
    assert_within(actual, expected, 8 * float(np.finfo(dtype or np.asarray(actual).dtype).eps))


def check_gate(name, lengths, precision, device="cpu", seed=0, **kwargs):
    """Hold a function to the gate, on a batch of random transforms along the last axes.

    `lengths` are the transform's, and `precision` is np.float32 or np.float64.
    """
    family, real = name.rstrip("2n"), np.dtype(precision)
    shape = [-(-FEWEST_VALUES // math.prod(lengths)), *lengths]
    if family in ("irfft", "hfft"):
        shape[-1] = lengths[-1] // 2 + 1
    takes_complex = family in ("fft", "ifft", "irfft", "hfft")
    x = random_array(shape, np.result_type(real, np.complex64) if takes_complex else real, seed)
    if family == name:
        kwargs["n"] = lengths[0]
    else:
        kwargs.update(s=tuple(lengths), axes=tuple(range(1, len(shape))))
    actual = getattr(fusefft, name)(x, device=device, **kwargs)
    assert actual.real.dtype == real
    limit = gate(real, lengths, kwargs.get("type", 0))
    assert_within(actual, reference(name, x, **kwargs), limit)


def reference_convolution(in1, in2, mode="full", axes=None):
    """SciPy's, but with `in1` broadcast first: in mode "same" SciPy drops the rows it repeats."""
    in1, in2 = widened(in1), widened(in2)
    if mode == "same" and axes is not None:
        convolved = [axis % in1.ndim for axis in np.atleast_1d(axes)]
        extents = enumerate(zip(in1.shape, in2.shape, strict=True))
        in1 = np.broadcast_to(
            in1, [m if n == 1 and a not in convolved else n for a, (n, m) in extents]
        )
    return scipy.signal.fftconvolve(in1, in2, mode, axes)
