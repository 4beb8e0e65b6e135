"""Lists the training suite's work: loops with their gradients, and whole models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fusefft.checks.benchmark import loops
from fusefft.checks.benchmark.loops import InnerLoop, Noise


@dataclass(frozen=True)
class Step(InnerLoop):
    """A loop's results, and the gradients of the arguments at the positions in `learned`."""

    learned: tuple[int, ...] = ()
    is_narrow: bool = False

    @property
    def precision(self) -> str:
        return "bfloat16" if self.is_narrow else "single"


class Model(Step):
    """One step of an optimiser. `function` makes the model from its count of channels."""


def stft_loss(xp: Any, estimate: Any, target: Any, *windows: Any) -> Any:
    """Compare two sounds by their spectrograms at several resolutions, as vocoders are trained."""

    def magnitudes(x: Any, window: Any) -> Any:
        z = xp.fft.rfft(xp.frames(x, len(window), len(window) // 4) * window)
        return xp.sqrt(z.real**2 + z.imag**2 + 1e-2)

    loss = 0
    for window in windows:
        made, wanted = magnitudes(estimate, window), magnitudes(target, window)
        loss += xp.sqrt(((made - wanted) ** 2).sum() / (wanted**2).sum())
        loss += abs(xp.log(made) - xp.log(wanted)).mean()
    return loss


def fno(channels: int) -> Any:
    from fusefft.checks.benchmark.models import FourierNeuralOperator

    return FourierNeuralOperator(channels)


def hyena(channels: int) -> Any:
    from fusefft.checks.benchmark.models import Hyena

    return Hyena(channels)


def steps(is_small: bool) -> list[Step]:
    sized = loops.SMALL if is_small else loops.FULL

    def step(kind: str, *learned: int, is_narrow: bool = False) -> Step:
        return Step(sized[kind].function, sized[kind].arguments, learned, is_narrow)

    sound = Noise("f4", (2, 2**15) if is_small else (64, 2**17))
    windows = [Noise("f4", (length,), centre=1) for length in (512, 1024, 2048)]
    fields = Noise("f4", (2, 32, 32, 3) if is_small else (16, 128, 128, 3))
    sequences = Noise("f4", (2, 512, 16) if is_small else (8, 4096, 256))
    return [
        step("long_convolution", 0, 1, 2, 3),
        step("long_convolution", 0, 1, 2, 3, is_narrow=True),
        step("neural_operator", 0, 1),
        step("sense", 0, 1),
        step("log_mel", 0),
        Step(stft_loss, (sound, sound, *windows), (0,)),
        Model(fno, (fields, fields)),
        Model(hyena, (sequences, sequences)),
    ]


KINDS = [step.kind for step in steps(is_small=True)]
