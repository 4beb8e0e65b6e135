"""Trains a causal convolution layer whose kernel is as long as its input.

Each channel learns the impulse response of a damped oscillator from its input and output alone.
The oscillators are stepped through time with no FFT, and their responses are known in closed form.
"""

import argparse

import matplotlib.pyplot as plt
import torch

import fusefft

BATCH, CHANNELS, STEPS = 16, 4, 200


class LongConvolution(torch.nn.Module):
    """Maps (batch, channels, length) to the same, with one kernel a channel."""

    def __init__(self, channels, length, fft_device=None):
        super().__init__()
        self.kernel = torch.nn.Parameter(torch.zeros(1, channels, length))
        self.fft_device = fft_device

    def forward(self, x):
        return fusefft.fftconvolve(x, self.kernel, axes=-1, device=self.fft_device)[
            ..., : x.shape[-1]
        ]


def oscillators(x, poles):
    state, outputs = torch.zeros(()), []
    for sample in x.unbind(-1):
        state = poles * state + sample
        outputs.append(state.imag)
    return torch.stack(outputs, -1)


def train(layer, x, y):
    """The loss after each step. The late taps see few samples, so each tap has its own rate."""
    optimizer, losses = torch.optim.Adam(layer.parameters(), lr=0.1), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(layer(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="where to compute, as `fusefft devices` names it")
    parser.add_argument("--size", type=int, default=4000, help="the length of the sequences")
    parser.add_argument("--picture", default="long_convolution.png")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    length, name = arguments.size, arguments.device or "cpu"
    exponents = (-3 + 2j * torch.pi * torch.arange(2, 2 + 2 * CHANNELS, 2)) / length
    x = torch.randn(BATCH, CHANNELS, length)
    y = oscillators(x, exponents.exp())
    responses = (exponents[:, None] * torch.arange(length)).exp().imag

    # Where PyTorch cannot follow, as to OpenCL, the tensors stay on the host and are copied.
    is_shared = name.startswith(("cuda", "hip")) and torch.cuda.is_available()
    place = name.replace("hip", "cuda") if is_shared else "cpu"
    layer = LongConvolution(CHANNELS, length, arguments.device).to(place)
    if arguments.compile:
        layer.compile(fullgraph=True)
    losses = train(layer, x.to(place), y.to(place))
    learnt = layer.kernel.detach().cpu()[0]

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.semilogy(losses)
    left.set(xlabel="step", title="Loss")
    right.plot(learnt.T, linewidth=3, alpha=0.6)
    right.plot(responses.T, "k", linewidth=0.6)
    right.set(xlabel="delay", title="The kernels, and the true responses in black")
    figure.savefig(arguments.picture)

    print(f"loss: from {losses[0]:.3g} to {losses[-1]:.3g}")
    print(f"the kernels are within {(learnt - responses).abs().max():.2g} of the true responses")
    torch.testing.assert_close(learnt, responses, rtol=0, atol=0.01)


if __name__ == "__main__":
    main()
