"""Two small models in plain PyTorch, which know nothing of fusefft."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class SpectralConvolution(nn.Module):
    """Mixes the channels of an image's longest waves, and drops all others."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.modes, shape = modes, (width, width, modes, modes)
        self.upper = nn.Parameter(torch.randn(shape, dtype=torch.cfloat) / width)
        self.lower = nn.Parameter(torch.randn(shape, dtype=torch.cfloat) / width)

    def forward(self, x: Tensor) -> Tensor:
        z, m = torch.fft.rfft2(x), self.modes
        kept = torch.zeros(z.shape, dtype=torch.cfloat, device=x.device)
        kept[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", z[:, :, :m, :m], self.upper)
        kept[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", z[:, :, -m:, :m], self.lower)
        image: Tensor = torch.fft.irfft2(kept, s=(x.size(-2), x.size(-1)))
        return image


class FourierNeuralOperator(nn.Module):
    """Maps fields of the shape (batch, height, width, channels) to others of that shape."""

    def __init__(self, channels: int, width: int = 32, modes: int = 12, depth: int = 4) -> None:
        super().__init__()
        self.lift, self.project = nn.Linear(channels, width), nn.Linear(width, channels)
        self.spectral = nn.ModuleList(SpectralConvolution(width, modes) for _ in range(depth))
        self.local = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(x).permute(0, 3, 1, 2)
        for spectral, local in zip(self.spectral, self.local, strict=True):
            x = functional.gelu(spectral(x) + local(x))
        fields: Tensor = self.project(x.permute(0, 2, 3, 1))
        return fields


class HyenaBlock(nn.Module):
    """A gated convolution as long as the sequence, whose filter a small network makes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.widen = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.short = nn.Conv1d(3 * width, 3 * width, 3, padding=2, groups=3 * width)
        self.filter = nn.Sequential(nn.Linear(8, 32), nn.SiLU(), nn.Linear(32, width))
        self.decay = nn.Parameter(torch.linspace(3, 15, width))
        self.bypass, self.mix = nn.Parameter(torch.randn(width, 1)), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        time = torch.arange(length, device=x.device)[:, None] / length
        waves = torch.cos(math.pi * time * torch.arange(8, device=x.device))
        taps = (self.filter(waves) * torch.exp(-time * self.decay)).T / math.sqrt(length)
        wide = self.short(self.widen(self.norm(x)).transpose(1, 2))[..., :length]
        before, after, value = wide.chunk(3, dim=1)
        u = (value * before).float()
        product = torch.fft.rfft(u, n=2 * length) * torch.fft.rfft(taps.float(), n=2 * length)
        y = torch.fft.irfft(product, n=2 * length)[..., :length] + u * self.bypass
        mixed: Tensor = self.mix((y.to(after.dtype) * after).transpose(1, 2))
        return x + mixed


class Hyena(nn.Sequential):
    """Maps sequences of the shape (batch, length, width) to others of that shape."""

    def __init__(self, width: int, depth: int = 2) -> None:
        super().__init__(*(HyenaBlock(width) for _ in range(depth)), nn.Linear(width, width))
