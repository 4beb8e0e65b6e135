"""Fused functions in PyTorch: gradients, batches, tracers and DTensors, against its own."""

import io
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from support import programs
from support.jobs import JOBS, arguments_of
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import fusefft

Pair = namedtuple("Pair", "first second")


@fusefft.fuse
def features(x, window, floor=0.5):
    frames = sliding_window_view(np.pad(x, [(0, 0), (4, 4)], "reflect"), 8, -1)[:, ::3]
    return np.log(abs(np.fft.rfft(frames * window)) ** 2 + floor / x.shape[1])


def their_features(x, window, floor=0.5):
    spectra = torch.stft(x, 8, 3, window=window, return_complex=True)
    return (spectra.abs().square() + floor / x.shape[1]).log().mT


@fusefft.fuse
def mixed(x, weights):
    modes = np.fft.rfft(x)[..., :3]
    return np.fft.irfft(np.einsum("bik,iok->bok", modes, weights), x.shape[-1])


def assert_same_with_gradients(ours, theirs, *inputs, **tolerances):
    results = [function(*inputs) for function in (ours, theirs)]
    assert_close(*results, **tolerances)
    gradients = [torch.autograd.grad(y.sin().sum(), inputs) for y in results]
    assert_close(*gradients, **tolerances)


def test_all_modes_and_orders(random):
    inputs = random((2, 11)), random(8)
    assert_same_with_gradients(features, their_features, *inputs)
    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(features, inputs, check_forward_ad=True, **options)
    assert gradgradcheck(features, inputs, check_fwd_over_rev=True, **options)


def test_frames_whose_hop_divides_their_length(random):
    ours = fusefft.fuse(lambda x: abs(np.fft.rfft(sliding_window_view(x, 16, -1)[:, ::4])))
    assert_same_with_gradients(
        ours, lambda x: torch.fft.rfft(x.unfold(1, 16, 4)).abs(), random((2, 64))
    )


def test_a_saved_value_passes_second_derivatives(random):
    x, weights = random((2, 2, 256)), random((2, 1, 3), torch.complex128)
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: shapes.append(t.shape) or t, lambda t: t
    ):
        mixed(x, weights)
    assert sorted(shape.numel() for shape in shapes) == [2 * 1 * 3, 2 * 2 * 3]
    assert gradgradcheck(mixed, (x, weights), fast_mode=True)


def test_a_new_scalar_compiles_nothing_and_reaches_the_backward_pass(random, counts):
    inputs = random((2, 11)), random(8)
    for floor in (0.5, 3.0):
        before = counts.compiles
        ours, theirs = (lambda *x, f=f, n=floor: f(*x, n) for f in (features, their_features))
        assert_same_with_gradients(ours, theirs, *inputs)
    assert counts.compiles == before


def test_torch_func(random):
    x, window = random((3, 2, 11), requires_grad=False), random(8, requires_grad=False)

    def per_sample(function):
        gradient = torch.func.grad(lambda w, x: function(x, w).square().sum())
        return torch.vmap(gradient, (None, 0))(window, x)

    assert_close(per_sample(features), per_sample(their_features))


def test_an_input_that_changes_before_the_backward_pass_is_an_error(random):
    x = random((2, 11)).clone()
    y = features(x, random(8))
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_captured_tensor_that_needs_a_gradient_is_refused(random):
    weights = random(4)
    with pytest.raises(TypeError, match="captured tensor that needs a gradient"):
        fusefft.fuse(lambda x: x * weights)(random(4))


def test_a_rebound_name_is_traced_again(random):
    x, function = random(4), fusefft.fuse(lambda x: x * factor)
    for factor in (2.0, 3.0):
        assert torch.autograd.grad(function(x).sum(), x)[0].tolist() == [factor] * 4


def test_writes_nested_results_and_plans(random):
    def update(state, gains):
        state[1:] *= np.sin(state[:-1]) * gains["of"]
        return {"state": state, "peak": (state.max(), state.argmax())}

    def through(function):
        def run(x, gains):
            results = function(state := x.clone(), {"of": gains})
            assert results["state"] is state and not results["peak"][1].requires_grad
            return state + results["peak"][0]

        return run

    def theirs(x, gains):
        state = torch.cat([x[:1], x[1:] * x[:-1].sin() * gains])
        return state + state.max()

    x, gains = random(5), random(4)
    fused = fusefft.fuse(update)
    for function in (fused, fusefft.plan(fused, x, {"of": gains})):
        assert_same_with_gradients(through(function), theirs, x, gains)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        fused(x, {"of": gains})


def test_bfloat16_under_autocast(random, place):
    x, window = random((2, 11), torch.bfloat16), random(8, torch.float32)
    with torch.autocast(place, torch.bfloat16):
        y = features(x, window)
    gradients = torch.autograd.grad(y.sum(), (x, window))
    assert [each.dtype for each in (y, *gradients)] == [torch.float32, x.dtype, torch.float32]
    expected = torch.autograd.grad(their_features(x.double(), window.double()).sum(), (x, window))
    assert_close(gradients, expected, rtol=2**-7, atol=1e-4)


def test_one_compiled_graph_serves_every_size(random, compiled):
    def model(x, window):
        return features(x + 1, window, 2.0).flatten(1)

    counter = CompileCounterWithBackend("aot_eager")
    ours = compiled(model, dynamic=True, backend=counter)
    for shape in [(2, 11), (5, 18)]:
        theirs = lambda x, window: their_features(x + 1, window, 2.0).flatten(1)  # noqa: E731
        assert_same_with_gradients(ours, theirs, random(shape), random(8))
    assert counter.frame_count == 1


def test_a_shape_that_follows_no_simple_rule_is_made_static(random, compiled):
    function = fusefft.fuse(lambda x, n: {"y": Pair(np.fft.fft(x, 1 << n.bit_length()), [None])})
    ours = compiled(lambda x: function(x, x.shape[1])["y"].first.real, dynamic=True)
    for n, padded in [(5, 8), (9, 16)]:
        x = random((2, n))
        assert_close(ours(x), torch.fft.fft(x, padded).real)


def test_a_compiled_graph_saves_what_is_small(random, compiled):
    inputs = random((2, 2, 256)), random((2, 1, 3), torch.complex128)
    assert_same_with_gradients(compiled(lambda x, w: mixed(x, w)), mixed, *inputs)


class Features(torch.nn.Module):
    def forward(self, x, window):
        return features(x, window)


def test_export_with_a_dynamic_batch_and_length(random):
    inputs = random((2, 11), requires_grad=False), random(8, requires_grad=False)
    free = [[torch.export.Dim.DYNAMIC] * 2, None]
    torch.export.save(
        torch.export.export(Features(), inputs, dynamic_shapes=free), file := io.BytesIO()
    )
    module = torch.export.load(file).module()
    assert_same_with_gradients(module, their_features, random((5, 18)), random(8))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_cuda_graphs_capture_both_passes():
    x, window = (torch.randn(n, device="cuda", requires_grad=True) for n in [(4, 300), 8])
    graphed = torch.cuda.make_graphed_callables(lambda *x: features(*x), (x, window))
    other = torch.randn_like(x, requires_grad=True)
    assert_same_with_gradients(graphed, their_features, other, window, rtol=1e-3, atol=1e-2)


ON_TWO_RANKS = """
import sys
import numpy as np, torch, fusefft
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
store, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
x, w = torch.randn(5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
for ours, theirs, placement in [
    (lambda x, w: fusefft.dct(x) * w, lambda x, w: fusefft.dct(x) * w, Shard(0)),
    (
        fusefft.fuse(lambda x, w: abs(np.fft.rfft(x * w)).T / len(x)),
        lambda x, w: torch.fft.rfft(x * w).abs().T / 5,
        Shard(1),
    ),
    (fusefft.fuse(lambda x, w: x * w - x.mean(0)), lambda x, w: x * w - x.mean(0), Replicate()),
]:
    given = [distribute_tensor(t, mesh, [p]) for t, p in [(x, Shard(0)), (w, Replicate())]]
    y, expected = ours(*given), theirs(x, w)
    assert y.placements == (placement,), y.placements
    torch.testing.assert_close(y.full_tensor(), expected)
    found = torch.autograd.grad(y.full_tensor().sin().sum(), given)
    wanted = torch.autograd.grad(expected.sin().sum(), (x, w))
    torch.testing.assert_close([each.full_tensor() for each in found], wanted, rtol=0, atol=1e-4)
torch.distributed.destroy_process_group()
"""


def test_dtensors_on_two_ranks(python, tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: python("-c", ON_TWO_RANKS, str(tmp_path / "store"), rank), "01"))


def check_against_numpy(function, arguments, place):
    """Compare the kernels' gradients with central differences of the plain function, in double."""
    arrays = [x.astype(np.result_type(x, "f8")) if x.dtype.kind in "fc" else x for x in arguments]
    tensors = [torch.tensor(x, device=place, requires_grad=x.dtype.kind in "fc") for x in arrays]
    generator = np.random.default_rng(0)

    def like(x):
        parts = generator.standard_normal((2, *np.shape(x)))
        return {"f": parts[0], "c": parts[0] + 1j * parts[1]}.get(x.dtype.kind)

    def listed(results):
        return results if isinstance(results, tuple | list) else [results]

    def loss(distance):
        moved = [
            x.copy() if t is None else np.asarray(x + distance * t)
            for x, t in zip(arrays, tangents, strict=True)
        ]
        pairs = zip(weights, listed(function(*moved)), strict=True)
        return sum(np.vdot(w, y).real for w, y in pairs if w is not None)

    plain = listed(function(*(x.copy() for x in arrays)))
    tangents, weights = list(map(like, arrays)), list(map(like, plain))
    results = listed(fusefft.fuse(function)(*(x.clone() for x in tensors)))
    pairs = [(y, w) for y, w in zip(results, weights, strict=True) if y.requires_grad]
    terms = [(y * torch.tensor(w, device=place).conj()).real.sum() for y, w in pairs]
    torch.autograd.backward(terms)
    pairs = [(x.grad, t) for x, t in zip(tensors, tangents, strict=True) if x.grad is not None]
    found = sum(np.vdot(gradient.cpu().numpy(), t).real for gradient, t in pairs)
    ahead, behind = (loss(1e-6) - loss(0)) / 1e-6, (loss(0) - loss(-1e-6)) / 1e-6
    size = sum(np.linalg.norm(gradient.cpu()) for gradient, _ in pairs)
    assert abs(found - (ahead + behind) / 2) <= abs(ahead - behind) / 2 + 1e-6 * (1 + size)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] * (name != "fourier_layer"))
        for name in JOBS
        if name != "range_doppler"
    ],
)
def test_the_jobs(name, place):
    check_against_numpy(JOBS[name][0], arguments_of(name), place)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 12)) for seed in range(300)]
)
def test_random_programs(seed, place):
    program = programs.Program(seed, is_double=True)
    check_against_numpy(program, program.arguments, place)


def test_a_gradient_that_lies_transposed_shares_the_kernels_of_one_that_does_not(random, counts):
    x, window = random((2, 11)), random(8)
    for upstream in random((2, 4, 5)), random((2, 5, 4)).mT:
        ours, theirs = features(x, window), their_features(x, window)
        before = counts.compiles
        assert_close(*(torch.autograd.grad(y, (x, window), upstream) for y in (ours, theirs)))
    assert counts.compiles == before
