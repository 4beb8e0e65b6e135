"""Seeded random PyTorch programs, as source text, and a comparison with eager PyTorch."""

import random
import warnings

import torch
import torch.nn.functional as F

DTYPES = (torch.float32, torch.float32, torch.float64, torch.complex64, torch.complex128)
LARGEST = 3000

# x and y are earlier values, d and e are axes of x, and n and k are small numbers.
TRANSFORMS = """
torch.fft.{fft}(x, dim={d}, norm={norm})
torch.fft.{fft}(x, {n})
torch.fft.{fft}2(x, norm={norm})
torch.fft.{fft}n(x, s=({n}, {k}), dim=({d}, {e}))
torch.fft.{fft}n(x)
torch.fft.irfft(torch.fft.rfft(x, n=2 * x.size(-1)) * y[..., :1], dim=-1)[..., :x.shape[-1]]
torch.stft(x.flatten(), 8, {k}, window=torch.hann_window(8), return_complex=True)
torch.stft(x.flatten(0, -2), 4, 1, 3, torch.ones(3), pad_mode="constant", return_complex=True)
torch.istft(x[..., :3, :], 4, 2, window=torch.hamming_window(4, dtype=x.real.dtype))
torch.istft(x[..., :3, :], 4, 2, window=1 + x.flatten()[:4].abs())
"""
MOVING = """
x[..., 1:]
x[::2, None]
x[{k}]
x.narrow({d}, 1, 2)
x.select({d}, -1)
x.transpose({d}, {e})
x.movedim({d}, 0).contiguous()
x.reshape(-1, x.shape[{d}])
x.contiguous().view(x.size(0), -1)
x.flatten(1)
x.mT
x.mH
x.unsqueeze({d}).squeeze()
x.expand(2, *x.shape)
x.repeat(2, *[1] * (x.dim() - 1), 2)
x.flip({d})
x.roll({n}, {d})
torch.fft.fftshift(x, dim={d})
torch.fft.ifftshift(x)
x.unfold({d}, {k}, 2)
x.chunk(2, {d})[-1]
x.split([1, x.shape[{d}] - 1], {d})[1]
x.unbind({d})[0]
x.diagonal(0, {d}, {e})
F.pad(x, (2, {k}), value=0.5)
F.pad(x, (-1, {k}, 1, 0))
F.pad(x, (1, 2), mode={mode})
F.pad(x, (-1, 2), mode={mode})
torch.cat([x, y, x], dim={d})
torch.stack((x, y), {d})
torch.view_as_real(x.resolve_conj())
torch.view_as_complex(torch.stack([x, y], -1))
x.real
x.imag
x.conj()
x[..., [0, -1, 0]]
x[torch.arange(len(x)) != 1]
x.index_select({d}, torch.tensor([1, 0], device=x.device))
x.real.gather({d}, x.real.argmax({d}, keepdim=True))
x.tril()
"""
COMPUTING = """
x {sign} y
x {sign} y
x {sign} 1.5
2 {sign} x
x * 0.5j
x * torch.linspace(1, 2, x.shape[-1])
x * torch.fft.fftfreq(x.shape[-1], dtype=torch.float64)
x * torch.tensor(0.3, dtype=torch.float64)
x * (x.abs() > 0.4)
((x.real - 0.1).sign().int() + 2) * 0.5 * x
torch.add(x, y, alpha=2)
x.abs()
x.abs() ** 1.5
x ** 2
(1 + x.abs()).{positive}()
(x / (1 + x.abs())).{bounded}()
F.{activation}(x.real)
F.gelu(x, approximate="tanh")
F.softmax(x, {d})
F.layer_norm(x, x.shape[-1:], eps=0.1)
F.normalize(x + 1, dim={d})
F.mse_loss(x, x.flip(0))
x.clamp(-0.5, 0.6)
torch.maximum(x, y)
torch.where(x.real > 0.1, x, y)
x.masked_fill(x.abs() < 0.3, 2)
torch.lerp(x, x.flip(0), 0.3)
torch.complex(x, x + 1)
torch.polar(x.abs(), x)
(x + 9 + 9j).angle()
x.to(torch.complex128)
x.real.float()
x.real.double().type_as(y.real)
x.detach() * x
x.sum({d})
x.sum(dim=({d}, {e}), keepdim=True)
x.mean(dim={d}, keepdim=True)
x.mean()
x.amax({d})
x.max({d}).values
x.min()
x.var({d})
x.std(dim={d}, correction=0, keepdim=True)
torch.linalg.norm(x, dim={d})
x.norm(p=1)
x @ y.mT
torch.einsum("...i,...j->...ij", x, y)
torch.einsum("bij,bik->bjk", x, x)
F.linear(x, y[0], y[0, :, 0])
"""
WRITING = """
v = torch.zeros({n}, *x.shape, dtype=x.dtype, device=x.device); v[1:3] = x; v[-1] += 2 * x
v = x.clone(); v[..., ::2] *= 0.5
v = x + 1; v[0] = 0; v.mul_(3)
v = x * 1; w = v.transpose({d}, {e}); w[0] += 1
v = x.new_ones(x.shape); v[..., 1:] = x[..., :-1]
v = torch.zeros_like(x, dtype=torch.complex128); v.real.copy_(x); v.imag[0] = 1
v = x[None].clone(); v[v.abs() > 1] = 0
v = x - 1; F.relu(v, inplace=True)
"""
OPAQUE = """
x.cumsum({d})
x.real.sort({d}).values
F.conv1d(x, x.new_ones(2, x.shape[-2], 1))
v = x + 0; u = torch.fft.fft(v); v.cumsum_(0); v = u * v
v = torch.fft.irfft(x); w = v[..., :2]; u = w * 2; w.cumsum_(0); v = v * u.sum()
"""
"""What `fuse` refuses, and the back end leaves to Inductor."""


def _filled(r, template, x):
    axes = r.sample(range(-x.ndim, 0), 2) if x.ndim > 1 else [0, 0]
    words = {
        "fft": "fft ifft rfft irfft hfft ihfft",
        "norm": "None 'ortho' 'forward'",
        "mode": "'reflect' 'replicate' 'circular'",
        "sign": "+ - *",
        "positive": "log log10 sqrt rsqrt reciprocal",
        "bounded": "exp sin cos tanh sigmoid erf expm1 square neg sinc",
        "activation": "gelu silu relu leaky_relu elu softplus hardtanh glu softshrink mish celu",
    }
    chosen = {name: r.choice(options.split()) for name, options in words.items()}
    return template.format(d=axes[0], e=axes[1], n=r.randint(4, 9), k=r.randint(2, 3), **chosen)


def program(seed, steps=6, has_opaque=False, templates=None):
    """Return the source of `f`, and its arguments. Each step is one that eager PyTorch accepts."""
    r, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = r.choice([(3, 4, 6), (2, 5, 5), (4, 8), (3, 7, 4)])
    arguments = [torch.randn(shape, dtype=r.choice(DTYPES), generator=generator) for _ in "ab"]
    values, lines = dict(zip("ab", arguments, strict=True)), []
    groups = [TRANSFORMS, MOVING, COMPUTING, COMPUTING, WRITING, *[OPAQUE] * has_opaque]
    for _ in range(40 * steps):
        x, y = r.choice(list(values)[-2:]), r.choice(list(values))
        group = templates or r.choice(groups if lines else [TRANSFORMS])
        step = _filled(r, r.choice(group.strip().splitlines()), values[x])
        line = f"x, y = {x}, {y}; {step if step.startswith('v = ') else f'v = {step}'}"
        scope = {"torch": torch, "F": F, **values}
        try:
            with warnings.catch_warnings(action="ignore"):
                exec(line, scope)
        except (RuntimeError, IndexError, ValueError, TypeError):
            continue
        v = scope["v"]
        if 0 < v.numel() <= LARGEST and 1e-2 < v.abs().max() < 1e3:
            lines.append(f"{line}; v{len(lines)} = v")
            values[f"v{len(lines) - 1}"] = v
        if len(lines) == steps:
            break
    returned = ", ".join(list(values)[2:][-2:])
    return "\n    ".join(["def f(a, b):", *lines, f"return ({returned},)"]), arguments


def function_of(source):
    scope = {"torch": torch, "F": F, "__name__": __name__}
    exec(source, scope)
    return scope["f"]


def with_gradients(function, arguments):
    """List the results, and then the gradients of a fixed random combination of them."""
    arguments = [x.detach().clone().requires_grad_() for x in arguments]
    results, generator = list(function(*arguments)), torch.Generator().manual_seed(0)
    options = {"dtype": torch.complex128, "generator": generator, "device": "cpu"}
    weights = [torch.randn(y.shape, **options) for y in results]
    loss = sum((y * w.to(y.device)).real.sum() for y, w in zip(results, weights, strict=True))
    if not loss.requires_grad:
        return results
    return [*results, *torch.autograd.grad(loss, arguments, materialize_grads=True)]


def assert_same(found, expected, tolerance=3e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = (x.detach().cpu().to(torch.complex128) for x in (ours, theirs))
        assert (ours - theirs).norm() <= tolerance * max(theirs.norm(), 1)
