"""The devices that PyTorch has here."""

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def place(request):
    return request.param


@pytest.fixture
def random(place):
    """`random(shape, dtype)` is a seeded tensor that requires a gradient, unless told otherwise."""
    generator = torch.Generator().manual_seed(0)

    def make(shape, dtype=torch.float64, requires_grad=True):
        wide = torch.complex128 if dtype.is_complex else torch.float64
        values = torch.randn(shape, dtype=wide, generator=generator)
        return values.to(place, dtype).requires_grad_(requires_grad)

    return make


@pytest.fixture
def compiled():
    """`torch.compile` of one whole graph, forwards and backwards, without generating code."""
    torch.compiler.reset()
    return lambda f, **options: torch.compile(
        f, **{"fullgraph": True, "backend": "aot_eager", **options}
    )
