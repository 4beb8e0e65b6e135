"""PyTorch's tensors as plain arrays, on the CPU and on a GPU."""

import numpy as np
import pytest
from support.accuracy import NARROW_GATES, assert_close, assert_within, random_array, reference

import fusefft
from fusefft import Pairs, Planar

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")

VALUES = random_array((6, 20), "c8")


def host(tensor):
    return tensor.cpu().resolve_conj().resolve_neg().numpy()


@pytest.fixture
def x(torch, torch_device):
    return torch.tensor(VALUES, device=torch_device)


def test_a_tensor_gives_a_tensor_on_its_device(x, torch):
    for part in (x, x, x.T, x[1:, ::3], x[:1].expand(4, 20), x.real, x.real.to(torch.int32), x[:0]):
        result = fusefft.fft(part)
        assert type(result) is torch.Tensor and result.device == x.device and result.is_contiguous()
        assert_close(host(result), reference("fft", host(part)))


def test_a_tensors_own_device_object_names_its_device(x):
    assert_close(host(fusefft.fft(x, device=x.device)), reference("fft", VALUES))


def test_the_lazy_conjugate_and_negative_bits(x, torch):
    for part in (x, x.conj(), x.imag, x.conj().imag, x.conj()):
        assert_close(host(fusefft.ifft(part)), reference("ifft", host(part)))
        numbers = host(part).ravel().view("f4")
        assert fusefft.value_range(part) == (numbers.min(), numbers.max())
    assert_close(host(fusefft.fft(Planar(x.real, x.conj().imag))), reference("fft", VALUES.conj()))
    out = torch.empty_like(x).conj()
    fusefft.fft(x, out=out, load=lambda v, w: v * w, params={"w": x.conj()})
    assert_close(host(out), reference("fft", abs(VALUES) ** 2))
    fusefft.dct(x.real, out=out.imag)
    assert_close(host(out.imag), reference("dct", VALUES.real))


def test_a_lazy_tensor_on_the_host_reaches_an_accelerator(torch, accelerator):
    x = torch.tensor(VALUES).conj()[:, ::2]
    assert_close(host(fusefft.fft(x, device=accelerator)), reference("fft", host(x)))


def test_sixteen_bit_tensors(x, torch):
    half = torch.view_as_complex(torch.view_as_real(x).half())
    values = host(torch.view_as_real(half).double()) @ [1, 1j]
    for result in (fusefft.fft(half), fusefft.fft(x, out_dtype="complex32")):
        assert result.dtype == torch.complex32
        actual = host(torch.view_as_real(result).double()) @ [1, 1j]
        assert_within(actual, reference("fft", values), 2 * NARROW_GATES["float16"])
    assert fusefft.fftconvolve(half, x).dtype == torch.complex64
    assert fusefft.irfft(half).dtype == torch.float16
    assert fusefft.fft(Pairs(torch.view_as_real(half))).dtype == torch.complex64
    brain = x.real.bfloat16()
    assert fusefft.dct(brain).dtype == torch.float32
    narrow = fusefft.dct(brain, out_dtype=torch.bfloat16)
    assert_within(host(narrow.float()), reference("dct", host(brain.float())), 3e-3)


def test_autograd_notices_that_out_was_overwritten(x, torch):
    for _ in range(2):
        weight = torch.ones_like(x, requires_grad=True)
        loss = (weight * x).real.sum()
        fusefft.fft(x, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        fresh = x.clone()
        assert fusefft.fft(fresh, out=fresh) is fresh


def test_a_plan_takes_any_library_that_matches(torch):
    planned = fusefft.plan(fusefft.fft, VALUES)
    assert np.array_equal(planned(torch.tensor(VALUES)).numpy(), planned(VALUES))


def test_tensors_without_plain_memory_are_refused(torch):
    with pytest.raises(TypeError, match="dense"):
        fusefft.value_range(torch.eye(3).to_sparse())
    with pytest.raises(fusefft.DeviceError, match="meta"):
        fusefft.value_range(torch.ones(3, device="meta"))
    with pytest.raises(TypeError, match="float8"):
        fusefft.fft(torch.ones(4).to(torch.float8_e5m2))


@pytest.mark.parametrize("start", [0, 2])
def test_a_view_of_a_freed_storage_is_refused(torch, torch_device, start):
    """Sharded training frees a parameter's storage between its uses."""
    whole, good = (torch.ones(n, dtype=torch.complex64, device=torch_device) for n in (8, 4))
    view = whole[start : start + 4]
    calls = [
        lambda: fusefft.fft(view),
        lambda: fusefft.fft(good, out=view),
        lambda: fusefft.fft(good, load=lambda v, w: v * w, params={"w": view}),
        lambda: fusefft.fftconvolve(good, view),
        lambda: fusefft.value_range(view),
    ]
    for call in calls:
        call()
    whole.untyped_storage().resize_(0)
    for call in calls:
        with pytest.raises(TypeError, match="storage was resized to zero"):
            call()


def test_a_callback_written_in_torch_is_pointed_to_numpy(x, torch):
    with pytest.raises(TypeError, match="store must be written with operators and NumPy's"):
        fusefft.fft(x, store=lambda z: torch.abs(z) ** 2)


def test_autograd_hears_of_a_write_that_ends_in_a_range_error(torch, torch_device):
    x = torch.ones(8, device=torch_device)
    out, weight = torch.zeros_like(x, dtype=torch.float16), torch.ones_like(x, requires_grad=True)
    for _ in range(3):
        saved = (weight.half() * out).sum()
        with pytest.raises(fusefft.RangeError):
            fusefft.dct(x, scale=1e5, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.backward()
        fusefft.dct(x, scale=0.5, out=out)  # so that the next is a repeated call


def test_the_cpu_may_be_named_with_a_number(torch):
    assert fusefft.fft(torch.ones(1), device=torch.device("cpu", 0)) == 1


def test_a_view_of_a_shrunk_storage_is_refused(torch, torch_device):
    whole = torch.ones(16, device=torch_device)
    inside, outside = whole[:8:2], whole[4:12:2]
    fusefft.dct(outside)
    whole.untyped_storage().resize_(4 * 10)
    assert fusefft.dct(inside)[0] == 8
    with pytest.raises(TypeError, match="shrunk"):
        fusefft.dct(outside)


def test_without_pytorchs_private_names_calls_are_still_right(torch, python):
    script = """
import torch
hidden = ["_len_torch_dispatch_stack", "_is_torch_function_mode_enabled", "_has_storage"]
kept = {name: getattr(torch._C, name) for name in hidden}
for name in hidden:
    delattr(torch._C, name)
import fusefft.arrays.torch_internals
vars(torch._C).update(kept)
x = torch.ones(4, requires_grad=True)
assert fusefft.dct(x.detach())[0] == fusefft.fft(x.detach(), store=abs)[0] * 2 == 8
fusefft.dct(x)[0].backward()
assert torch.allclose(x.grad, torch.full((4,), 2.0))
"""
    python("-c", script)
