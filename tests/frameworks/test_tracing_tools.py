"""torch.compile, torch.vmap, torch.func and the tracers, against plain calls."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fusefft

REAL, COMPLEX = torch.float64, torch.complex128
EXECUTION = ("raise", None, None)


def test_opcheck(random):
    graph = make_fx(lambda a, b: fusefft.fftconvolve(a, b, axes=1, scale=0.5))
    a, b = random((3, 5), COMPLEX, False), random((1, 2), requires_grad=False)
    (call,) = graph(a, b).graph.find_nodes(op="call_function", target=torch.ops.fusefft.run.default)
    tensors = [a.requires_grad_(), b.requires_grad_()]
    torch.library.opcheck(torch.ops.fusefft.run, (tensors, *call.args[1:]))


def test_the_operators_in_models_that_the_first_release_exported(random):
    x, z, ops = random((3, 5)), random((3, 5), COMPLEX), torch.ops.fusefft
    fusefft.fft(x)  # the operators are defined at first need
    ortho = "fftn", [7], [1], "ortho", 0, False, False, False, 0.5, COMPLEX, *EXECUTION
    assert_same_with_gradients(
        lambda z: ops.transform(z, *ortho), lambda z: torch.fft.fft(z, 7, norm="ortho") / 2, z
    )
    adjoint = "rfftn", [9], [1], "forward", 0, False, False, True, 1.0, REAL, *EXECUTION
    assert_close(ops.transform(z, *adjoint), torch.fft.ifft(z, 9).real)
    product = torch.fft.irfft(torch.fft.rfft(x, 9) ** 2, 9)
    assert_close(ops.convolve(x, x, "full", [1], 1.0, REAL, *EXECUTION), product)


def a_little_of_everything(x, kernel):
    spectrum = fusefft.fftshift(fusefft.rfft2(x, s=(4, 8), norm="ortho"), axes=0)
    y = fusefft.irfft(spectrum * spectrum, n=fusefft.next_fast_len(6), scale=0.25)
    y = fusefft.idstn(fusefft.dct(y, type=1), axes=[0], out_dtype=torch.float64, workers=1)
    y = fusefft.ifft(fusefft.Planar(y, y.cos()), center=True, device=x.device.type).imag
    return fusefft.fftconvolve(y, kernel, "same", axes=-1)


def assert_same_with_gradients(ours, plain, *inputs):
    results = [function(*inputs) for function in (ours, plain)]
    assert_close(*results)
    assert_close(*[torch.autograd.grad(y.abs().square().sum(), inputs) for y in results])


def test_one_graph_forwards_and_backwards(random, compiled):
    function = a_little_of_everything
    assert_same_with_gradients(compiled(function), function, random((3, 6)), random((1, 3)))


def test_new_sizes_do_not_recompile(random, compiled):
    def function(x, kernel):
        n = x.shape[-1]
        y = fusefft.irfft(fusefft.rfft(x, n=2 * n, norm="ortho"), n=2 * n)[:, :n]
        return fusefft.fftconvolve(fusefft.dctn(y, s=(n,)), kernel, axes=1)

    counter = CompileCounterWithBackend("aot_eager")
    ours = compiled(function, dynamic=True, backend=counter)
    for rows, n in [(2, 6), (4, 5), (5, 8)]:
        assert_same_with_gradients(ours, function, random((rows, n)), random((1, 3)))
    assert counter.frame_count == 1


def test_a_new_scale_takes_effect(random, compiled):
    function, x = compiled(lambda x, scale: fusefft.dct(x, scale=scale)), random(4)
    for scale in (0.5, 3.0, -7.0, 2):
        assert_close(function(x, scale), scale * fusefft.dct(x))


def test_out_in_a_graph(random, compiled):
    x = random((2, 4), requires_grad=False)
    expected = fusefft.dct(x)
    assert compiled(lambda x: fusefft.dct(x, out=x))(x) is x
    assert_close(x, expected)


def test_pairs_and_out_in_a_batch_and_a_graph(random, compiled):
    x = random((3, 4, 2), torch.bfloat16, False)
    out = torch.empty(3, 6, device=x.device)
    compiled(torch.vmap(lambda x, out: fusefft.irfft(fusefft.Pairs(x), out=out)))(x, out)
    assert_close(out, torch.fft.irfft(torch.view_as_complex(x.float())))


def test_what_no_operator_can_say_breaks_the_graph(random, compiled):
    x, array = random((2, 4), requires_grad=False), np.arange(6.0)
    planned = fusefft.plan(fusefft.dct, x)

    def function(x):
        power = fusefft.rfft(planned(x + 1), store=lambda z: z.real**2 + z.imag**2)
        return power * fusefft.value_range(x)[1] * float(fusefft.dct(array)[1])

    counter = CompileCounterWithBackend("eager")
    assert_close(compiled(function, fullgraph=False, backend=counter)(x), function(x))
    assert counter.frame_count <= 4  # the user's code alone
    with pytest.raises(Exception, match="fusefft runs plans, callbacks"):
        compiled(lambda x: fusefft.fft(x, load=abs))(x)
    broken = compiled(lambda x: fusefft.fft(x, load=abs), fullgraph=False)
    assert_same_with_gradients(broken, lambda x: torch.fft.fft(x.abs()), random(4))


@pytest.mark.parametrize("axes", [(0, 0), (2, None), (None, 1)])
def test_vmap(random, axes):
    def batched(shape, axis):
        return random(shape if axis is None else (*shape[:axis], 2, *shape[axis:]))

    def loop(*inputs):
        pairs = list(zip(inputs, axes, strict=True))
        items = [[x if a is None else x.select(a, k) for x, a in pairs] for k in range(2)]
        return torch.stack([a_little_of_everything(*item) for item in items])

    inputs = batched((3, 6), axes[0]), batched((1, 3), axes[1])
    assert_same_with_gradients(torch.vmap(a_little_of_everything, axes), loop, *inputs)


def test_vmap_over_nothing(random):
    function = torch.vmap(lambda x, y: fusefft.rfft(fusefft.fftconvolve(x, y)), (0, None))
    assert function(random((0, 4)), random(3)).shape == (0, 4)


def test_nested_vmap_in_a_graph(random, compiled):
    function = compiled(torch.vmap(torch.vmap(fusefft.dctn), 1, 1))
    assert_same_with_gradients(function, partial(fusefft.dct, axis=2), random((2, 3, 4)))


def test_hessians_and_per_sample_gradients(random):
    def loss(module, x):
        return module.irfft(module.rfft(x) ** 2).square().sum()

    x = random((3, 6), requires_grad=False)
    ours, theirs = partial(loss, fusefft), partial(loss, torch.fft)
    assert_close(*[torch.func.hessian(f)(x[0]) for f in (ours, theirs)])
    assert_close(*[torch.vmap(torch.func.grad(f))(x) for f in (ours, theirs)])
    square = torch.func.jacfwd(lambda x: fusefft.fftconvolve(x, x))(x[0, :2])
    (a, b), zero = x[0, :2].tolist(), 0.0
    assert_close(square, 2 * x.new_tensor([[a, zero], [b, a], [zero, b]]))


class Layer(torch.nn.Module):
    def forward(self, x):
        return fusefft.dct(x + 1, n=2 * x.shape[-1])


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "export": lambda f, x: torch.export.export(f, (x,)).module(),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_record_the_operator(random, tracer):
    x, other = (random((2, 4), requires_grad=False) for _ in range(2))
    assert_close(TRACERS[tracer](Layer(), x)(other), Layer()(other))


def test_a_callback_is_batched_and_traced_but_the_automatic_scale_is_not(random):
    function, x = lambda x: fusefft.fft(x, load=abs), random((2, 4), requires_grad=False)
    assert_close(torch.vmap(function)(x), torch.fft.fft(x.abs()))
    assert_close(make_fx(function)(x)(x + 1), torch.fft.fft((x + 1).abs()))
    with pytest.raises(RuntimeError, match=r'"auto" cannot run under torch\.vmap'):
        torch.vmap(partial(fusefft.fft, scale="auto"))(x)


def test_symbolic_trace_keeps_a_call_whole(random):
    def function(x):
        return fusefft.fuse(np.sin)(fusefft.dct(x, n=6, load=abs) + 1)

    assert_same_with_gradients(torch.fx.symbolic_trace(function), function, random((2, 4)))


def test_an_exported_graph_is_differentiated_and_batched(random):
    x, other = random((2, 4), requires_grad=False), random((3, 2, 4))
    module = torch.export.export(Layer(), (x,)).module()
    assert_same_with_gradients(module, Layer(), other[0])
    assert_close(torch.vmap(make_fx(Layer())(x))(other.detach()), Layer()(other))


def test_an_exported_length_stays_dynamic(random):
    x, other = (random(shape, requires_grad=False) for shape in [(2, 4), (3, 6)])
    free = [[torch.export.Dim.DYNAMIC] * 2]
    assert_close(
        torch.export.export(Layer(), (x,), dynamic_shapes=free).module()(other), Layer()(other)
    )


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused(random):
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.trace(Layer(), random((2, 4), requires_grad=False))


def test_functionalize_is_refused(random):
    with pytest.raises(RuntimeError, match="Functionalize"):
        torch.func.functionalize(fusefft.dct)(random(4, requires_grad=False))


def test_a_mode_sees_the_gradient_of_a_call_that_skipped_the_operator(random):
    x, weights = random(4), random(4, requires_grad=False)
    y = fusefft.dct(x, norm="ortho")
    graph = make_fx(lambda w: torch.autograd.grad(y, x, w)[0])(torch.ones_like(y))
    assert_close(graph(weights), fusefft.idct(weights, norm="ortho"))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(random, is_reentrant):
    x, kernel = random((3, 6)), random((1, 3))
    expected = torch.autograd.grad(a_little_of_everything(x, kernel).sum(), (x, kernel))
    checkpoint(a_little_of_everything, x, kernel, use_reentrant=is_reentrant).sum().backward()
    assert_close((x.grad, kernel.grad), expected)


def test_meta_tensors_give_shapes():
    y = fusefft.rfftn(torch.empty(3, 8, device="meta"))
    assert (y.shape, y.dtype, y.is_meta) == ((3, 5), torch.complex64, True)


class Mixer(torch.nn.Module):
    """A long convolution, a spectral gate and a DCT between two linear layers."""

    def __init__(self, length):
        super().__init__()
        self.first, self.last = torch.nn.Linear(8, 16), torch.nn.Linear(16, 8)
        self.kernel = torch.nn.Parameter(torch.randn(1, length, 16) / length**0.5)
        self.gate = torch.nn.Parameter(torch.randn(length // 2 + 1, 16))

    def forward(self, x):
        length = x.shape[1]
        y = fusefft.fftconvolve(self.first(x), self.kernel, axes=1)[:, :length]
        y = fusefft.irfft(fusefft.rfft(y.tanh(), axis=1) * self.gate, n=length, axis=1)
        return self.last(fusefft.dct(y, axis=1, norm="ortho"))


def losses(model, x, narrow, **options):
    """Of a few training steps on a copy of the model, which is compiled if there are options."""
    torch.compiler.reset()
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    def loss(x):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=narrow):
            return (model(x) - 0.5).square().mean()

    step, history = torch.compile(loss, fullgraph=True, **options) if options else loss, []
    for _ in range(5):
        optimizer.zero_grad()
        value = step(x)
        value.backward()
        optimizer.step()
        history.append(value.item())
    return history


def check_training(place, length, narrow, **options):
    torch.manual_seed(0)
    model, x = Mixer(length).to(place), torch.randn(4, length, 8, device=place)
    ours, plain = losses(model, x, narrow, **options), losses(model, x, narrow)
    assert ours == pytest.approx(plain, rel=3e-2 if narrow else 1e-4)
    assert ours[-1] < ours[0] / 2


@pytest.mark.full
def test_a_compiled_training_step_under_autocast():
    check_training("cpu", 10, True, backend="aot_eager")


@pytest.mark.full
def test_a_training_step_with_generated_code():
    """It needs a C++ compiler."""
    check_training("cpu", 10, False, backend="inductor")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
@pytest.mark.parametrize(
    ("narrow", "mode"), [(False, "default"), (True, "default"), (True, "reduce-overhead")]
)
def test_a_compiled_training_step_on_a_gpu(narrow, mode):
    check_training("cuda", 1000, narrow, mode=mode)
