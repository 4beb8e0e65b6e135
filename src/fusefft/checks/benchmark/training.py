"""Checks a step of training against eager PyTorch or Inductor, and starts it beside its peers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from fusefft.checks.benchmark import loop_libraries
from fusefft.checks.benchmark.comparison import OURS, Comparison, Implementation, TimingSettings
from fusefft.checks.benchmark.loop_comparison import GATE, arguments_of
from fusefft.checks.benchmark.loop_libraries import fused, started, torch_namespace, with_tensors
from fusefft.checks.benchmark.training_steps import Model, Step
from fusefft.checks.benchmark.transforms import copier
from fusefft.checks.device_buffers import array_library
from fusefft.checks.installed import own_version
from fusefft.frameworks.torch.backend import compile_model
from fusefft.runtime.device import Device

CURVE_STEPS, CURVE_GATE = 20, 1e-3
"""How many of a model's losses are compared with each peer's, and by how much they may differ."""

Tensors = Sequence[torch.Tensor]


def _arguments(step: Step, device: Device) -> list[torch.Tensor]:
    tensors = map(from_dlpack, arguments_of(step, array_library(device)))
    return [x.bfloat16() if step.is_narrow else x for x in tensors]


def _widened(step: Step) -> Step:
    """Make a loop on bfloat16 compute in single precision, as its peers' transforms must."""

    def function(xp: Any, *arguments: Any) -> Any:
        result = step.function(xp, *(xp.astype(x, xp.float32) for x in arguments))
        return xp.astype(result, arguments[0].dtype)

    return replace(step, function=function) if step.is_narrow else step


def _differentiated(
    step: Step, function: Callable[..., Any], tensors: Tensors, upstream: torch.Tensor
) -> Callable[[], Tensors]:
    leaves = [x.detach().requires_grad_(at in step.learned) for at, x in enumerate(tensors)]
    learned = [leaves[at] for at in step.learned]

    def run() -> Tensors:
        result = function(*leaves)
        return result.detach(), *torch.autograd.grad(result, learned, upstream)

    return run


def _in_jax(step: Step, xp: Any, upstream: Any, *arguments: Any) -> Any:
    import jax

    def of_learned(*learned: Any) -> Any:
        given = dict(enumerate(arguments)) | dict(zip(step.learned, learned, strict=True))
        return step.function(xp, *given.values())

    result, backward = jax.vjp(of_learned, *(arguments[at] for at in step.learned))
    return result, *backward(upstream)


def _reference(step: Step) -> Callable[..., Any]:
    """Make the loop in eager PyTorch, without the imaginary parts that cuFFT would mix in."""

    def irfft2(z: Any, s: Any) -> Any:
        z = torch.fft.ifft(z, s[0], -2)
        return torch.fft.irfft(torch.cat([z[..., :1].real, z[..., 1:]], -1), s[1])

    xp = torch_namespace()
    xp.fft = SimpleNamespace(**vars(torch.fft) | {"irfft2": irfft2})
    return partial(step.function, xp)


def _error(found: Tensors, exact: Tensors) -> float:
    return max(float((x - y).norm() / y.norm()) for x, y in zip(found, exact, strict=True))


def _loop(step: Step, device: Device, settings: TimingSettings) -> list[Implementation]:
    tensors, loop = _arguments(step, device), _widened(step)
    upstream = torch.randn_like(_reference(loop)(*tensors))
    bind = partial(_differentiated, step, tensors=tensors, upstream=upstream)
    *wide, wide_upstream = (
        x.to(torch.promote_types(x.dtype, torch.double)) for x in (*tensors, upstream)
    )
    exact = _differentiated(step, _reference(step), wide, wide_upstream)()
    gate = max(GATE["single"], 2 * _error(bind(_reference(loop))(), exact))
    workers = settings.threads if device.limits.is_cpu else None
    own = with_tensors(OURS, bind(fused(loop, workers=workers)), device)
    own.error = _error(own.run(), exact)
    if not own.error <= gate:
        own.failure = f"the error is {own.error:.2e}, and may be {gate:.2e}"
    del wide, exact
    plain, in_jax = partial(loop.function, torch_namespace()), partial(_in_jax, loop)
    peers: dict[str, Callable[[], Implementation]] = {
        "torch": lambda: with_tensors("torch", bind(plain), device),
        "torch.compile": lambda: with_tensors(
            "torch.compile", bind(torch.compile(plain, dynamic=False)), device
        ),
        "jax.jit": lambda: loop_libraries.PEERS["jax.jit"](
            replace(loop, function=in_jax), [upstream, *tensors], device
        ),
    }
    return [own, *started(peers if settings.compare else {})]


def _model(step: Step, device: Device, settings: TimingSettings) -> list[Implementation]:
    x, noise = _arguments(step, device)
    target, curves = x.roll(3, 1) + noise / 10, {}

    def start(name: str, backend: Any) -> Implementation:
        torch.manual_seed(0)
        model = step.function(x.shape[-1]).to(x.device)
        optimiser = torch.optim.Adam(model.parameters(), 3e-3)
        model = torch.compile(model, backend=backend, dynamic=False) if backend else model

        def run() -> torch.Tensor:
            optimiser.zero_grad()
            loss = torch.nn.functional.mse_loss(model(x), target)
            torch.autograd.backward(loss)
            optimiser.step()
            return loss.detach()

        implementation = with_tensors(name, run, device)
        curves[name] = torch.stack([run() for _ in range(CURVE_STEPS)])
        return implementation

    own, eager = start(OURS, compile_model), start("torch", None)
    inductor = {"torch.compile": partial(start, "torch.compile", "inductor")}
    peers = [eager, *started(inductor)] if settings.compare else []
    own.error = float((curves.pop(OURS) / torch.stack([*curves.values()]) - 1).abs().max())
    if not own.error <= CURVE_GATE:
        own.failure = f"a loss differs from a peer's by {own.error:.2e} of itself"
    return [own, *peers]


def comparison(step: Step, device: Device, settings: TimingSettings) -> Comparison:
    """Start every library on the same arguments, and check our results and gradients."""
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.set_num_threads(settings.threads)
    own, *peers = (_model if isinstance(step, Model) else _loop)(step, device, settings)
    own.version = own_version()
    nbytes = 2 * sum(x.nbytes for x in _arguments(step, device))
    return Comparison({"estimate": own}, peers, copier(device, nbytes))
