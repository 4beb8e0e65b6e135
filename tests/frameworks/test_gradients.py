"""Derivatives of every transform, against finite differences and against torch.fft."""

import itertools
from functools import partial

import numpy as np
import pytest
import scipy.signal
import torch
from support.accuracy import (
    NARROW_GATES,
    assert_close,
    assert_within,
    reference,
    reference_convolution,
)
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import fusefft

REAL, COMPLEX = torch.float64, torch.complex128
NORMS = ("backward", "ortho", "forward")
FOURIER = {
    "fft": COMPLEX,
    "ifft": COMPLEX,
    "rfft": REAL,
    "ihfft": REAL,
    "irfft": COMPLEX,
    "hfft": COMPLEX,
}
TRIGONOMETRIC = ("dct", "idct", "dst", "idst")


def host(tensor):
    wide = tensor.detach().to(COMPLEX if tensor.is_complex() else REAL)
    return wide.cpu().resolve_conj().numpy()


def check(function, *inputs):
    """The fast mode compares one random projection, which any wrong entry changes."""
    options = {"fast_mode": True, "atol": 1e-7, "rtol": 1e-6}
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, **options)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


def check_transform(name, x, **arguments):
    function = partial(getattr(fusefft, name), **arguments)
    assert_close(host(function(x)), reference(name, host(x), **arguments))
    check(function, x)


@pytest.mark.parametrize("n", [None, 1, 3, 8])
@pytest.mark.parametrize("name", FOURIER)
def test_fourier_transforms_along_one_axis(random, name, n):
    x = random((5, 2), FOURIER[name])
    check_transform(name, x, n=n, axis=0, norm=NORMS[(n or 0) % 3])


@pytest.mark.parametrize("name", FOURIER)
def test_fourier_transforms_along_several_axes(random, name):
    x = random((3, 2, 4), FOURIER[name])
    check_transform(f"{name}2", x)
    check_transform(f"{name}n", x, s=(3, 5), axes=(2, 0), norm="ortho")


@pytest.mark.parametrize("name", ["fft", "irfft"])
def test_a_real_input_gets_a_real_gradient(random, name):
    check_transform(name, random((2, 4)))


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", TRIGONOMETRIC)
def test_cosine_and_sine_transforms(random, name, kind):
    for norm, orthogonalize in itertools.product(NORMS, (None, False, True)):
        check_transform(name, random((2, 4)), type=kind, norm=norm, orthogonalize=orthogonalize)
    check_transform(f"{name}n", random((2, 4)), type=kind, s=(3, 3))


def test_a_cosine_transform_of_complex_data_or_of_one_point(random):
    check_transform("dct", random((2, 4), COMPLEX), type=3)
    check_transform("dstn", random((1, 1)))


def check_whole(function, *inputs):
    assert gradcheck(function, inputs, atol=1e-7) and gradgradcheck(function, inputs, atol=1e-7)


@pytest.mark.full
@pytest.mark.parametrize("name", [*FOURIER, *TRIGONOMETRIC])
def test_whole_jacobians_at_every_small_length(random, name):
    kinds = [{}] if name in FOURIER else [{"type": kind} for kind in (1, 2, 3, 4)]
    for n, norm, kind in itertools.product(range(2, 9), NORMS, kinds):
        function = partial(getattr(fusefft, name), n=n, norm=norm, **kind)
        check_whole(function, random(5, FOURIER.get(name, REAL)))


@pytest.mark.full
@pytest.mark.parametrize("name", [*FOURIER, *TRIGONOMETRIC])
def test_whole_jacobians_over_several_axes(random, name):
    kinds = [{}] if name in FOURIER else [{"type": kind} for kind in (1, 2, 3, 4)]
    suffixes = "2n" if name in FOURIER else "n"
    for suffix, s, kind in itertools.product(suffixes, [None, (2, 5), (5, 2)], kinds):
        function = partial(getattr(fusefft, name + suffix), s=s, axes=(1, 0), **kind)
        check_whole(function, random((3, 4), FOURIER.get(name, REAL)))


@pytest.mark.full
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_whole_jacobians_of_convolutions(random, mode):
    shapes = [((2, 5), (1, 2)), ((1, 2), (3, 4)), ((3, 4), (2, 3)), ((3, 1), (1, 4))]
    for (first, second), dtype in itertools.product(shapes, (REAL, COMPLEX)):
        function = partial(fusefft.fftconvolve, mode=mode, axes=1 if first[0] < 3 else None)
        check_whole(function, random(first), random(second, dtype))


@pytest.mark.parametrize("name", ["fft2", "rfft2", "irfft2", "hfft2"])
def test_gradients_equal_those_of_torch(random, name):
    x = random((6, 9), FOURIER[name[:-1]])
    ours, theirs = (getattr(module, name)(x, s=(8, 6)) for module in (fusefft, torch.fft))
    weights = random(ours.shape, ours.dtype, False)
    assert_close(*[host(torch.autograd.grad(y, x, weights)[0]) for y in (ours, theirs)])


@pytest.mark.parametrize(("extent", "n"), [(4, 7), (5, 8), (5, 2), (6, 3)])
def test_center_and_scale(random, extent, n):
    x, function = random(extent, COMPLEX), partial(fusefft.ifft, n=n, center=True, scale=-0.3)
    assert_close(host(function(x)), function(host(x)))
    check(function, x)


def test_no_axes_and_no_lines(random):
    check(partial(fusefft.fftn, axes=()), random(3))
    check(partial(fusefft.dctn, axes=(), scale=2.0), random(3, COMPLEX))
    for shape in [(0, 4), (3, 0)]:
        x = random(shape)
        fusefft.rfft(x, n=4).abs().sum().backward()
        assert x.grad.shape == shape


def test_a_real_result_stored_as_complex(random):
    check(partial(fusefft.irfft, out_dtype=COMPLEX), random(4, COMPLEX))
    check(partial(fusefft.dct, out_dtype=COMPLEX), random(4))


def test_views_and_shifts(random):
    check(lambda a: fusefft.fft(fusefft.Pairs(a)), random((4, 2)))
    check(lambda a, b: fusefft.irfft(fusefft.Planar(a, b)), random(4), random(4))
    check(lambda z: fusefft.ifftshift(fusefft.fft(z.conj()).conj()), random(5, COMPLEX))


@pytest.mark.parametrize(
    ("first", "second", "axes"),
    [
        ((5,), (2,), None),
        ((2,), (7,), None),
        ((4, 3), (2, 3), None),
        ((2, 3, 4), (3, 1, 1), (0, 2)),
        ((1, 5), (4, 3), -1),
        ((1, 4), (4, 1), None),
        ((), (), None),
    ],
)
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(random, first, second, axes, mode):
    a, b = random(first), random(second)
    function = partial(fusefft.fftconvolve, mode=mode, axes=axes)
    assert_close(host(function(a, b)), reference_convolution(host(a), host(b), mode, axes))
    check(function, a, b)


@pytest.mark.parametrize("dtypes", [(REAL, COMPLEX), (COMPLEX, REAL), (COMPLEX, COMPLEX)])
def test_complex_convolutions(random, dtypes):
    function = partial(fusefft.fftconvolve, mode="same", axes=1, scale=0.7)
    check(function, random((2, 5), dtypes[0]), random((1, 2), dtypes[1]))


def test_a_convolution_with_an_array_or_with_nothing(random):
    x = random(5)
    check(lambda x: fusefft.fftconvolve(np.array([1.0, 2.0], ">f8")[::-1], x), x)
    fusefft.fftconvolve(x, random(0)).sum().backward()
    assert x.grad.tolist() == [0] * 5


@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
def test_narrow_types_at_a_prime_length(random, narrow):
    dtype, gate = getattr(torch, narrow), NARROW_GATES[narrow]
    x, weights = random((128, 37), dtype), random((128, 37), dtype, False)
    y = fusefft.dct(x, norm="ortho", out_dtype=dtype)
    y.backward(weights)
    assert y.dtype == x.grad.dtype == dtype
    assert_within(host(y), reference("dct", host(x), norm="ortho"), gate)
    assert_within(host(x.grad), reference("idct", host(weights), norm="ortho"), gate)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex32(random):
    x, weights = random((128, 37), torch.complex32), random((128, 30), torch.complex32, False)
    y = fusefft.fft(x, n=30)
    y.backward(weights)
    assert y.dtype == x.grad.dtype == torch.complex32
    expected = np.pad(reference("ifft", host(weights), norm="forward"), [(0, 0), (0, 7)])
    assert_within(host(x.grad), expected, NARROW_GATES["float16"])


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("other", [torch.complex32, torch.float16, torch.complex128])
def test_a_gradient_does_not_change_a_convolutions_dtype(random, other):
    half, second = random(4, torch.complex32), random(3, other)
    for a, b in [(half, second), (second, half)]:
        assert fusefft.fftconvolve(a, b).dtype == fusefft.fftconvolve(a.detach(), b.detach()).dtype


def test_a_narrow_kernels_gradient_is_summed_before_it_is_rounded(random):
    x, kernel = random((64, 300), torch.bfloat16), random((1, 200), torch.bfloat16)
    weights = random((64, 499), torch.float32, False)
    fusefft.fftconvolve(x, kernel, axes=1).backward(weights)
    expected = scipy.signal.correlate(host(weights), host(x), "valid", "direct")
    assert_within(host(kernel.grad), expected, NARROW_GATES["bfloat16"])


def test_a_result_that_overflows_raises_but_a_gradient_becomes_infinite(place):
    x = torch.full((8,), 1e4, dtype=torch.float16, device=place, requires_grad=True)
    with pytest.raises(fusefft.RangeError):
        fusefft.dct(x, out_dtype=torch.float16)
    fusefft.dct(x)[0].mul(1e6).backward()
    assert x.grad.isinf().all()


def test_the_automatic_scale_is_a_constant(place):
    x = torch.full((8,), 1e4, device=place, requires_grad=True)
    y, factor = fusefft.dct(x, out_dtype=torch.float16, scale="auto")
    y[0].backward()
    assert y[0].item() == pytest.approx(16e4 * factor, rel=1e-3)
    assert_close(host(x.grad), np.full(8, 2 * factor), np.float32)


def test_autocast_gives_single_precision_and_gradients(random, place):
    x, weights = random((4, 6), torch.float32), random((6, 10), torch.float32)
    with torch.autocast(place, torch.bfloat16):
        hidden = x @ weights
        y = fusefft.fftconvolve(fusefft.irfft(fusefft.rfft(hidden)), hidden[:1, :3], "same", 1)
    assert (hidden.dtype, y.dtype) == (torch.bfloat16, torch.float32)
    expected = scipy.signal.fftconvolve(host(hidden), host(hidden)[:1, :3], "same", 1)
    assert_close(host(y), expected, np.float32)
    y.square().sum().backward()
    assert weights.grad.dtype == torch.float32 and weights.grad.abs().min() > 0


def test_a_host_tensor_is_differentiated_on_another_device(accelerator):
    x = torch.linspace(-1, 2, 6, requires_grad=True)
    ours, theirs = fusefft.rfft(x, device=accelerator), torch.fft.rfft(x.double())
    gradients = [torch.autograd.grad(y.abs().sum(), x)[0] for y in (ours, theirs)]
    assert_close(*map(host, gradients), np.float32)


def doubled(value):
    return 2 * value


def weighted(value, w, gain):
    return np.tanh(value * w) * gain


def test_callbacks_and_their_parameters(random):
    def ours(x, w, table):
        return fusefft.rfft(
            x,
            load=weighted,
            store=lambda z, table, index: abs(z) * table[index[1] // 2],
            params={"w": w, "gain": 0.5, "table": fusefft.Table(table), "spare": x},
        )

    x, w, table = inputs = random((2, 6)), random(6), random(2)
    expected = torch.fft.rfft((x * w).tanh() / 2).abs() * table.repeat_interleave(2)
    assert_close(host(ours(*inputs)), host(expected))
    check(ours, *inputs)


def test_a_filter_and_a_parameter_beside_an_array(random):
    x, gains = random((2, 5)), random(4, COMPLEX)
    check(lambda x, h: fusefft.fftfilter(x, lambda z, h: z * h, 7, 1, params={"h": h}), x, gains)
    check(lambda w: fusefft.fft(np.ones(5), load=lambda v, w: v * w, params={"w": w}), random(5))


def test_a_callback_that_reads_an_object_is_traced_at_each_call(random):
    x, factors = random(4), [2.0]
    for factors[0] in (2.0, 3.0):
        y = fusefft.fft(x, load=lambda v: v * factors[0])
        assert torch.autograd.grad(y[0].real, x)[0].tolist() == factors * 4


def test_plans(random):
    x, w = random((2, 4)), random(4)
    planned = fusefft.plan(fusefft.dct, x, load=weighted, params={"w": w, "gain": 2.0})
    assert_close(host(planned(x, params={"w": w})), reference("dct", host(2 * (x * w).tanh())))
    check(lambda x, w: planned(x, params={"w": w, "gain": 0.3}), x, w)
    with pytest.raises(ValueError, match="does not match the plan's example"):
        planned(x[:1], params={"w": w})
    with pytest.raises(RuntimeError, match=r"a plan with out=.* cannot pass a gradient"):
        planned(x, torch.empty_like(x), {"w": w})
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode gradient"):
        dual = forward_ad.make_dual(x.detach(), x.detach())
        planned(dual, torch.empty_like(x), {"w": w.detach()})


def test_out_refuses_a_gradient_as_torch_does(random):
    x, out = random(4), random(4, requires_grad=False)
    for source, target in [(x, out), (out, x)]:
        with pytest.raises(RuntimeError, match="out= cannot pass a gradient"):
            fusefft.dct(source, out=target)
    with torch.no_grad():
        fusefft.dct(x, out=out, load=doubled)
    assert_close(host(out), 2 * reference("dct", host(x)))


def test_bad_arguments_raise_what_they_do_without_a_gradient(random):
    x = random(4, COMPLEX)
    for error, phrase, call in [
        (TypeError, "real sequence", lambda: fusefft.rfft(x)),
        (TypeError, "result is complex", lambda: fusefft.fft(x, out_dtype=REAL)),
        (TypeError, "in bfloat16", lambda: fusefft.fft(x, out_dtype="bcomplex32")),
        (TypeError, "unexpected keyword", lambda: fusefft.fft(x, dim=0)),
        (ValueError, "Invalid norm", lambda: fusefft.fft(x, norm="unitary")),
        (ValueError, "number of data points", lambda: fusefft.fft(x, n=0)),
        (ValueError, "same dimensionality", lambda: fusefft.fftconvolve(x, x[None])),
        (ValueError, "mode flags", lambda: fusefft.fftconvolve(x, x, "circular")),
        (IndexError, "out of range", lambda: fusefft.fft(x, axis=1)),
    ]:
        with pytest.raises(error, match=phrase):
            call()


def test_a_repeated_call_notices_all_that_has_changed(random):
    z, longer = random((4, 4), torch.complex64), random(17, torch.complex64)
    shrunk = z.clone()
    shrunk.untyped_storage().resize_(8)
    for other in (z * 2, z.T, z.conj(), z.real, z.cdouble(), longer[1:].view(4, 4)):
        fusefft.fft(z)
        results = [fft(other) for fft in (fusefft.fft, torch.fft.fft)]
        torch.testing.assert_close(*results)
        gradients = [torch.autograd.grad(y.abs().sum(), other) for y in results]
        torch.testing.assert_close(*gradients)
    with pytest.raises(TypeError, match="reaches past its memory"):
        fusefft.fft(shrunk)
    with torch.no_grad():
        assert not fusefft.fft(z).requires_grad
    torch.testing.assert_close(torch.func.jvp(fusefft.fft, (z,), (z,))[1], torch.fft.fft(z))
