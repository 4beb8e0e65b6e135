"""`torch.compile(backend="fusefft")` fuses what it should, and changes no model's results.

Most tests have PyTorch run the rest of the graph as it is, since Inductor compiles slowly.
"""

import copy
from importlib.metadata import entry_points

import pytest
import torch
import torch.nn.functional as F
from support.torch_programs import assert_same, function_of, program, with_gradients
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils.checkpoint import checkpoint

import fusefft
from fusefft.checks.benchmark.models import FourierNeuralOperator, Hyena
from fusefft.frameworks.torch.backend import compile_model, fuse_transforms


class Recorder:
    """The back end without Inductor. It keeps the operators that are left in each graph."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        return aot_autograd(fw_compiler=self._keep)(fuse_transforms(module), inputs)

    def _keep(self, module, inputs):
        targets = [node.target for node in module.graph.nodes]
        self.graphs.append([x.overloadpacket.__name__ for x in targets if hasattr(x, "namespace")])
        return make_boxed_func(module.forward)

    @property
    def operators(self):
        return {name for graph in self.graphs for name in graph}

    @property
    def leaves_a_transform(self):
        return bool(self.operators & {"_fft_r2c", "_fft_c2r", "_fft_c2c"})


@pytest.fixture
def backend(caplog):
    torch.compiler.reset()
    yield Recorder()
    assert not [each for each in caplog.get_records("call") if each.name == "fusefft"]


def check(backend, function, *arguments, **options):
    compiled = torch.compile(function, backend=backend, **{"fullgraph": True, **options})
    assert_same(with_gradients(compiled, arguments), with_gradients(function, arguments))


def model_gradients(model, x):
    result = model(x)
    return [result, *torch.autograd.grad(result.float().square().sum(), list(model.parameters()))]


def test_the_entry_point_names_the_back_end():
    (entry,) = entry_points(group="torch_dynamo_backends", name="fusefft")
    assert entry.load() is compile_model


def test_a_fourier_layer_is_one_operator_forwards_and_backwards(backend, random, place):
    model, x = FourierNeuralOperator(2, 3, 2, 1).to(place), random((2, 6, 8, 2), torch.float32)
    compiled = torch.compile(model, backend=backend)
    assert_same(model_gradients(compiled, x), model_gradients(model, x))
    assert [graph.count("run") for graph in backend.graphs] == [1, 1]
    assert "convolution" in backend.operators and "bmm" not in backend.operators
    assert not backend.leaves_a_transform


@pytest.mark.full
def test_sizes_stay_dynamic_under_autocast(backend, random, place):
    model = Hyena(4, depth=1).to(place)
    compiled = torch.compile(model, backend=backend, dynamic=True)
    for shape in (3, 10, 4), (2, 16, 4):
        with torch.autocast(place, torch.bfloat16):
            x = random(shape, torch.float32)
            assert_same(model_gradients(compiled, x), model_gradients(model, x), tolerance=3e-2)
    assert len(backend.graphs) == 2 and not backend.leaves_a_transform


def test_autocast_still_narrows_the_product_before_a_region(backend, random, place):
    def layer(x, weights):
        with torch.autocast(place, torch.bfloat16):
            return (torch.fft.rfft((x @ weights).float()).abs(),)

    check(backend, layer, random((3, 4), torch.float32), random((4, 6), torch.float32))
    assert "mm" in backend.operators and not backend.leaves_a_transform


def test_large_products_and_normalisations_stay_with_inductor(backend, random):
    def layer(x, weights, mel):
        y = torch.fft.irfft(torch.fft.rfft(x, dim=0) @ weights, dim=0)
        return F.layer_norm(y, (99,)), y @ mel

    check(backend, layer, random((4, 99)), random((99, 99), torch.complex128), random((99, 3)))
    assert backend.graphs[0].count("mm") == 2 and "native_layer_norm" in backend.operators
    assert not backend.leaves_a_transform


def test_pairs_that_are_rolled_by_hand_stay_in_one_region(backend, random):
    def rolled(x):
        return torch.cat([x[:, 3:], x[:, :3]], 1)

    def both_ways(x, gains):
        y = rolled(torch.view_as_real(torch.fft.ifft(torch.view_as_complex(rolled(x)))))
        y = torch.stack([y[..., 0] * gains[..., 0], y[..., 1] * gains[..., 1]], -1)
        return (torch.fft.fft(torch.view_as_complex(y)),)

    check(backend, both_ways, random((3, 6, 2)), random((6, 2)))
    assert [graph.count("run") for graph in backend.graphs] == [1, 1]
    assert not {"cat", "stack", "mul"} & backend.operators


def test_asking_for_a_dynamic_size_does_not_end_a_region(backend, random):
    def low_pass(x):
        z = torch.fft.rfft(x)
        rows, bins = z.shape
        return (torch.fft.irfft(z[:, : bins // 2] / rows, 2 * z.size(1)),)

    for shape in (4, 12), (4, 18):
        check(backend, low_pass, random(shape), dynamic=True)
    assert [graph.count("run") for graph in backend.graphs] == [1, 1]


def test_a_wide_fourier_layer_is_fused_whole(backend, random):
    def layer(x, weights):
        return (torch.fft.irfft(torch.einsum("bik,iok->bok", torch.fft.rfft(x)[..., :2], weights)),)

    check(backend, layer, random((2, 70, 8)), random((70, 70, 2), torch.complex128))
    assert backend.graphs[0].count("run") == 1 and "bmm" not in backend.operators


def writes_its_input_in_between(x):
    y = x.cumsum(0)
    z = torch.fft.fft(y + 1)
    y.cumsum_(1)
    return z * y, y


def writes_a_result_that_has_a_view(x):
    y = torch.fft.irfft(x)
    head = y[:, :2]
    head.cumsum_(0)
    return y, head


def writes_to_what_is_not_its_own(x):
    out = x.cumsum(0)
    view = out[1:]
    out[:, :3] += torch.fft.rfft(x).real
    return (view * 2,)


def adds_to_what_a_region_would_save(x):
    y = x.cumsum(0)
    y += torch.fft.irfft(torch.fft.rfft(2 * y) ** 2).cumsum(1)
    return (y,)


def assigns_to_what_a_region_would_save(x):
    y = x.cumsum(0)
    y[0] = torch.fft.irfft(torch.fft.rfft(2 * y) ** 2).cumsum(0)[-1]
    return (y,)


def switches_gradients_off(x):
    z = torch.fft.rfft(x)
    with torch.no_grad():
        scale = z.abs()
    return (z * scale,)


def relies_on_eagers_strides(x):
    y = torch.fft.fft(x, dim=0).abs()
    return ((y if y.is_contiguous() else y.T).view(-1).cumsum(0)[-1],)


def reshapes_in_place(x):
    y = x.cumsum(0)
    z = torch.fft.fft(y + 1)
    y.unsqueeze_(0)
    return (torch.fft.ifft(z) * y,)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.fft.fft(x).real

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def has_its_own_backward(x):
    return (Reversal.apply(torch.fft.fft(x).imag),)


@pytest.mark.parametrize(
    "function",
    [
        writes_its_input_in_between,
        writes_a_result_that_has_a_view,
        writes_to_what_is_not_its_own,
        adds_to_what_a_region_would_save,
        assigns_to_what_a_region_would_save,
        switches_gradients_off,
        relies_on_eagers_strides,
        reshapes_in_place,
        has_its_own_backward,
    ],
)
def test_effects_keep_their_meaning(backend, random, function):
    check(backend, function, random((3, 4)))
    assert "run" in backend.operators


def test_a_checkpointed_block_is_fused(backend, random):
    block = lambda x: torch.fft.rfft(x.sin()).abs()  # noqa: E731
    check(backend, lambda x: (checkpoint(block, x, use_reentrant=False),), random((3, 4)))
    assert not backend.leaves_a_transform


def test_fuseffts_own_functions_join_a_region(backend, random):
    smooth = fusefft.fuse(lambda x, gain: torch.fft.irfft(torch.fft.rfft(x) * gain))
    check(backend, lambda x: (smooth(fusefft.dct(x.sin()) * x, 0.5).cos(),), random((3, 4)))
    assert [graph.count("run") for graph in backend.graphs] == [1, 1]
    assert not {"sin", "cos"} & backend.operators


@pytest.mark.full
def test_an_exported_model_compiles_and_the_model_still_exports(backend, random, place):
    model, x = FourierNeuralOperator(2, 3, 2, 1).to(place), random((2, 6, 8, 2), torch.float32)
    exported = torch.export.export(copy.deepcopy(model), (x,)).module()
    with torch.no_grad():
        assert_same([torch.compile(exported, backend=backend)(x)], [model(x)])
    assert not backend.leaves_a_transform


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.full) for n in range(3, 300))]
)
def test_random_programs_agree_with_eager(backend, place, seed):
    source, arguments = program(seed, has_opaque=True)
    try:
        with_gradients(function_of(source), arguments)
    except RuntimeError as error:
        pytest.skip(f"PyTorch cannot differentiate it: {error}")
    options = {"dynamic": seed % 4 == 3, "fullgraph": False}  # a mask breaks the graph
    with torch.device(place):
        check(backend, function_of(source), *(x.to(place) for x in arguments), **options)


def test_inductor_compiles_the_rest(random, place):
    def gated(x, kernel):
        y = torch.fft.irfft(torch.fft.rfft(x) * kernel)
        return (y @ x.T,)

    torch.compiler.reset()
    check(compile_model, gated, random((3, 8)), random((5,)), options={"fx_graph_cache": False})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_graphs_replay_the_fused_regions():
    torch.compiler.reset()
    model = Hyena(8, depth=1).cuda()
    compiled = torch.compile(model, backend="fusefft", mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(2, 64, 8, device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(model_gradients(compiled, x), model_gradients(model, x), tolerance=2e-3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
