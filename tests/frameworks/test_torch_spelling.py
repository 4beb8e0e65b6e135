"""A fused function that is spelled in PyTorch gives what eager PyTorch gives, or it raises."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import torch_programs as programs
from support.graphs import evaluated
from support.torch_programs import assert_same, function_of, program

import fusefft
from fusefft.jit.traced.torch_tensor import call_on_tensors

STEPS = programs.TRANSFORMS + programs.MOVING + programs.COMPUTING + programs.WRITING


def assert_graph_agrees(source, arguments):
    """Compare without compiling: NumPy evaluates the graph."""
    function = function_of(source)
    found = evaluated(partial(call_on_tensors, function), *(x.numpy() for x in arguments))
    assert_same([torch.from_numpy(np.array(x)) for x in found], function(*arguments))


def eagers_gradients(function, arguments):
    try:
        return programs.with_gradients(function, arguments)
    except RuntimeError as error:
        pytest.skip(f"PyTorch cannot differentiate it: {error}")


def test_every_kind_of_step_agrees_with_eager():
    for step in dict.fromkeys(filter(None, STEPS.splitlines())):
        made = (program(seed, 1, templates=step) for seed in range(20))
        assert_graph_agrees(*next(each for each in made if "v0" in each[0]))


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 3000), marks=pytest.mark.full)], ids=str
)
def test_random_programs_have_eagers_values_shapes_and_dtypes(seeds):
    for seed in seeds:
        assert_graph_agrees(*program(seed))


@pytest.mark.parametrize("dtype", [torch.int16, torch.bool, torch.bfloat16, torch.float16], ids=str)
def test_types_mix_by_pytorchs_rules(random, dtype):
    def mixed(x, gain):
        wide = torch.tensor(2.0, dtype=torch.float64)
        return x * gain, gain / 2 + x, torch.sin(x), x * wide, x.sum(dim=0), x > gain

    x = (3 * random((3, 4), requires_grad=False)).to(dtype)
    assert_same(fusefft.fuse(mixed)(x, 1.5), mixed(x, 1.5), tolerance=1e-2)


def test_a_float_is_a_run_time_value(random, counts):
    fused = fusefft.fuse(lambda x, power: torch.fft.rfft(x).abs() ** power * (1 - power))
    x = random((3, 8), torch.float32, requires_grad=False)
    fused(x, 0.5)
    traces = counts.traces
    assert_same([fused(x, 0.3)], [torch.fft.rfft(x).abs() ** 0.3 * 0.7])
    assert counts.traces == traces


def test_a_write_before_the_first_sign_of_pytorch_happens_once(random):
    def update(x):
        x *= 2
        x[1:].add_(torch.fft.fft(x[0]).real)
        return x

    x = random((3, 4), requires_grad=False)
    expected = update(x.clone())
    assert fusefft.fuse(update)(x) is x
    assert_same([x], [expected])


def test_the_two_spellings_call_each_other(random):
    in_numpy = fusefft.fuse(lambda x: np.fft.rfft(x.astype(np.float32), axis=0))
    in_torch = fusefft.fuse(lambda x: x.transpose(0, 2).float().var(dim=0))
    x = random((4, 3, 2), requires_grad=False)
    outer_torch = lambda x: fusefft.dct(in_numpy(F.gelu(x)).abs()).max(dim=0).values  # noqa: E731
    outer_numpy = lambda x: np.cos(in_torch(x))  # noqa: E731
    spectra = torch.fft.rfft(F.gelu(x).float(), dim=0)
    assert_same([fusefft.fuse(outer_torch)(x)], [fusefft.dct(spectra.abs()).amax(0)])
    assert_same([fusefft.fuse(outer_numpy)(x)], [x.transpose(0, 2).float().var(0).cos()])


def test_a_round_trip_of_short_time_transforms_with_a_captured_window(random, place):
    window = torch.hann_window(12, device=place)

    def filtered(x):
        z = torch.stft(x, 16, 5, 12, window, normalized=True, return_complex=True)
        return torch.istft(z * torch.sigmoid(z.abs()), 16, 5, 12, window, length=x.shape[1])

    x = random((2, 60), torch.float32, requires_grad=False)
    assert_same([fusefft.fuse(filtered)(x)], [filtered(x)])


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, gradient: -gradient)


def clips_unseen(x):
    y = torch.sin(x)
    y.detach().clamp_(0, 1)
    return y


WEIGHT = torch.ones(4, requires_grad=True)
PLAIN = torch.ones(4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.sort(x), "PyTorch's sort"),
        (lambda x: x.abs().cumsum(0), "PyTorch's cumsum"),
        (lambda x: x if x.abs().sum() > 0 else -x, "a truth value"),
        (lambda x: x.abs()[x > 0], "mask"),
        (lambda x: x.abs() + torch.randn(4), "random numbers"),
        (lambda x: F.dropout(x), "random numbers"),
        (lambda x: x.abs() == WEIGHT, "needs a gradient"),
        (lambda x: x.abs() * (2 * WEIGHT), "needs a gradient"),
        (lambda x: PLAIN.add_(x), "plain tensor"),
        (lambda x: torch.cos(np.sin(x)), "beside NumPy's"),
        (lambda x: np.fft.fft(torch.cos(x)), "beside PyTorch's"),
        (lambda x: np.sort(x), "numpy.sort"),
        (lambda x: Reversal.apply(x.abs()), "autograd.Function"),
        (lambda x: torch.fft.fft(x.half()), "half precision"),
        (lambda x: x.abs().view(torch.int32), "PyTorch's view"),
        (clips_unseen, "autograd does not see"),
    ],
)
def test_what_is_not_modelled_is_refused_at_its_line(function, message):
    with pytest.raises(TypeError, match=f"{message}.*test_torch_spelling.py"):
        fusefft.fuse(function)(torch.ones(4))


def test_bad_arguments_get_pytorchs_own_error():
    with pytest.raises(RuntimeError, match="real"):
        fusefft.fuse(lambda z: torch.fft.rfft(z))(torch.ones(4) * 1j)


@pytest.mark.parametrize(
    "seed", [*range(300, 304), *(pytest.param(n, marks=pytest.mark.full) for n in range(304, 600))]
)
def test_random_programs_have_eagers_gradients(place, seed):
    source, arguments = program(seed)
    function = function_of(source)
    expected = eagers_gradients(function, arguments)
    found = programs.with_gradients(fusefft.fuse(function), [x.to(place) for x in arguments])
    assert_same(found, expected)


def test_derivatives_at_kinks_are_pytorchs(place):
    def kinked(x):
        z = torch.fft.rfft(x * 0)
        edges = F.relu(x), x.clamp(0, 1), F.hardtanh(x), F.leaky_relu(x), x.abs(), torch.sinc(x)
        tails = F.softplus(1000 * x), F.elu(1000 * x)
        spreads = torch.linalg.norm(x * 0), (x * 0).std(), z.abs().sum(), z.angle().sum()
        return sum(edges) + sum(tails) / 1000 + sum(spreads), x.max(0).values, x.amax(0)

    x = torch.tensor([0.0, 1.0, -1.0, 1.0], device=place)
    found, expected = (programs.with_gradients(f, [x]) for f in (fusefft.fuse(kinked), kinked))
    assert_same(found, expected)


def test_no_grad_stops_a_gradient(random):
    def scaled(x):
        with torch.no_grad():
            scale = torch.zeros_like(x)
            scale[1:] = x[1:].exp()
        return (x * scale,)

    x = [random((3, 2))]
    assert_same(*(programs.with_gradients(f, x) for f in (fusefft.fuse(scaled), scaled)))


@pytest.mark.parametrize(
    "seed", [600, *(pytest.param(n, marks=pytest.mark.full) for n in range(601, 700))]
)
def test_random_programs_have_eagers_second_derivatives_in_a_batch(place, seed):
    source, arguments = program(seed, steps=4)
    arguments = [x.to(place) for x in arguments]

    def gradients_of(function):
        def gradients(a, b):
            results = function(torch.stack([a, a.flip(0)]), b)
            loss = sum(y.real.sin().sum() for y in results)
            return torch.autograd.grad(loss, (a, b), create_graph=True, materialize_grads=True)

        return gradients

    def looped(batch, b):
        return map(torch.stack, zip(*(function_of(source)(a, b) for a in batch), strict=True))

    batched = torch.vmap(fusefft.fuse(function_of(source)), (0, None))
    expected = eagers_gradients(gradients_of(looped), arguments)
    assert_same(programs.with_gradients(gradients_of(batched), arguments), expected, 1e-3)
