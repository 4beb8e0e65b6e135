"""Checks `fuse` on random loops: transforms with array code before, between and after them.

The reference is the same function, run by NumPy one precision up. How far rounding may move a
result depends on the loop, so the gate is measured: the reference runs again with noise added to
every value on the way.
"""

from __future__ import annotations

import copy
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fusefft
from fusefft.checks import reference
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TRIGONOMETRIC
from fusefft.checks.transform import Precision
from fusefft.checks.verify.trial import Findings
from fusefft.runtime.device import Device

_LENGTHS = (
    *(2, 3, 4, 5, 8, 12, 16, 17, 31, 32, 45, 64, 100, 127, 128, 192, 256, 257, 360, 512, 1000),
    *(1024, 2048, 3000, 4096, 4099, 16384, 30030, 65536, 1 << 18),
)
_STORED = ("float32", "float32", "complex64", "complex64", "float16", "int16", "uint8")

_ROUNDINGS = 8
"""The noise added to each value, in units of its precision. A sound result errs far less."""


@dataclass(frozen=True)
class ProgramSpec:
    """Names a random loop whose first argument has at most `largest` elements."""

    number: int
    largest: int
    precision: Precision

    def __str__(self) -> str:
        return f"fused_{self.number}_len_{self.largest}_{self.precision}"

    @staticmethod
    def parse(token: str) -> ProgramSpec:
        if words := re.fullmatch(r"fused_(\d{1,20})_len_([1-9]\d{0,9})_(single|double)", token):
            return ProgramSpec(int(words[1]), int(words[2]), Precision(words[3]))
        raise WrongCallError("bad token: a loop's is like fused_12_len_1024_single")


class _Step(random.Random):
    """Makes one step's choices, and hands it the loop's further arguments.

    A step passes through `disturb` what it broadcasts, as all elements share that rounding error.
    """

    def __init__(
        self,
        seed: float,
        operand: Callable[[tuple[int, ...], bool], Any],
        disturb: Callable[[Any], Any] = lambda x: x,
    ) -> None:
        super().__init__(seed)
        self.operand, self.disturb = operand, disturb

    def axis(self, x: Any) -> int:
        return self.choice([x.ndim - 1, self.randrange(x.ndim)])

    def axes(self, x: Any) -> tuple[int, ...]:
        return tuple(sorted({self.axis(x) for _ in range(self.randint(1, 3))}))

    def weights(self, x: Any, is_complex: bool = False) -> Any:
        """Return an argument that broadcasts to `x`."""
        axes = self.axes(x)
        return self.operand(tuple(n if a in axes else 1 for a, n in enumerate(x.shape)), is_complex)


def _transformed(r: _Step, x: Any, y: Any) -> Any:
    name = r.choice(["fftn", "ifftn", "irfftn" if x.dtype.kind == "c" else "rfftn"])
    axes = r.axes(x)
    lengths = [r.choice([n, n, n, 2 * n, n // 2 + 1]) for n in np.take(x.shape, axes).tolist()]
    if name == "irfftn":
        lengths[-1] = 2 * x.shape[axes[-1]] - r.choice([1, 2])
    return getattr(np.fft, name)(x, lengths, axes, norm="ortho")


def _cosines(r: _Step, x: Any, y: Any) -> Any:
    """Take a DCT or DST. NumPy has none, so on its arrays the reference stands in."""
    kind, axes, x = r.choice(TRIGONOMETRIC), r.axes(x), x.real
    if 1 in (lengths := [x.shape[axis] for axis in axes]):
        raise ValueError("a DCT of type 1 needs two points")
    if isinstance(x, np.ndarray):
        for axis in axes:
            x = reference.trigonometric(kind, x, axis, np.fft).astype(x.dtype)
    else:
        x = getattr(fusefft, kind.form.function)(x, axes=axes, **kind.form.keywords)
    return x * math.prod(2 * n for n in lengths) ** -0.5


def _filtered(r: _Step, x: Any, y: Any) -> Any:
    axes, real = r.axes(x), "r" * (x.dtype.kind != "c")
    lengths = [x.shape[axis] for axis in axes]
    spectrum = getattr(np.fft, f"{real}fftn")(x, axes=axes)
    return getattr(np.fft, f"i{real}fftn")(spectrum * r.weights(spectrum, True), lengths, axes)


def _sliced(r: _Step, x: Any, y: Any) -> Any:
    axis = r.axis(x)
    n = x.shape[axis]
    parts = slice(n // 2 + 1), slice(n // 3, None), slice(None, None, r.choice([2, -1]))
    return x[(*[slice(None)] * axis, r.choice(parts))]


def _padded(r: _Step, x: Any, y: Any) -> Any:
    axis = r.axis(x)
    widths = [(r.randint(0, 5), r.randint(0, 9)) if a == axis else (0, 0) for a in range(x.ndim)]
    mode: Any = r.choice(["constant", "edge", "reflect", "wrap"])
    return np.pad(x, widths, mode)


def _framed(r: _Step, x: Any, y: Any) -> Any:
    width = r.choice([n for n in (1, *_LENGTHS) if n <= x.shape[-1]])
    return sliding_window_view(x, width, axis=-1)[..., :: max(1, width // r.randint(1, 3)), :]


def _gathered(r: _Step, x: Any, y: Any) -> Any:
    n = x.shape[axis := r.axis(x)]
    return np.take(x, np.random.default_rng(r.randrange(99)).integers(n, size=n), axis)


def _peaks(r: _Step, x: Any, y: Any) -> Any:
    """Return the values at `argmax`, which do not jump where two of them nearly tie."""
    return np.take_along_axis(abs(x), abs(x).argmax(axis := r.axis(x), keepdims=True), axis)


def _projected(r: _Step, x: Any, y: Any) -> Any:
    width = min(x.shape[-1], 256)
    return x[..., :width] @ r.operand((width, r.choice([1, 5, 40])), False) / width**0.5


def _assigned(r: _Step, x: Any, y: Any) -> Any:
    x = x.copy()
    x[..., r.randrange(x.shape[-1]) :: r.randint(1, 2)] *= r.choice([0, 2, -1])
    return x


_STEPS: list[Callable[[_Step, Any, Any], Any]] = [
    *[_transformed] * 10,
    *[_filtered, _cosines] * 3,
    *[lambda r, x, y: x * r.weights(x, r.random() < 0.5)] * 4,
    *[lambda r, x, y: x + np.broadcast_to(y, x.shape)] * 2,
    *[lambda r, x, y: x * np.broadcast_to(np.conj(y) / (1 + abs(y)), x.shape)] * 2,
    lambda r, x, y: x * np.exp(1j * r.operand((), False) * r.weights(x)),
    lambda r, x, y: x / (1 + abs(x)),
    lambda r, x, y: r.choice([np.abs, np.real, np.conj])(x),
    lambda r, x, y: r.choice([np.log1p, np.tanh])(x.real**2 + x.imag**2),
    lambda r, x, y: np.maximum(x.real, r.operand((), False)),
    lambda r, x, y: x.transpose(r.sample(range(x.ndim), x.ndim)),
    lambda r, x, y: x.reshape(r.choice([(-1, x.shape[-1]), (len(x), -1), x.shape[::-1]])),
    lambda r, x, y: r.choice([np.fft.fftshift, np.fft.ifftshift, np.flip])(x, r.axes(x)),
    lambda r, x, y: np.roll(x, r.randint(-9, 9), r.axis(x)),
    lambda r, x, y: r.choice([np.stack, np.concatenate])([x, y], r.axis(x)),
    lambda r, x, y: r.choice([np.sum, np.mean, np.var])(x, r.axes(x)),
    lambda r, x, y: (x.real**2 + x.imag**2).sum(r.axes(x)),
    lambda r, x, y: r.choice([np.max, np.min])(x.real, r.axes(x)),
    lambda r, x, y: x - r.disturb(x.mean(r.axes(x), keepdims=True)),
    lambda r, x, y: x / (1 + r.disturb(np.linalg.norm(x, axis=r.axis(x), keepdims=True))),
    *(_sliced, _sliced, _padded, _framed, _gathered, _peaks, _projected, _assigned),
]
"""Each takes the last value and an earlier one. None jumps, or magnifies errors without limit."""


class Loop:
    """A random function of `arguments`, which returns its last value and at times another."""

    def __init__(self, spec: ProgramSpec, seed: int) -> None:
        r, self._noise = random.Random(spec.number), np.random.default_rng(seed)
        self._real = spec.precision.computed
        shape: list[int] = []
        for _ in range(r.choice([1, 2, 2, 3, 3, 4])):
            room = spec.largest // math.prod(shape)
            shape.insert(0, r.choice([n for n in _LENGTHS if n <= room] or [1]))
        stored = np.dtype(r.choice(_STORED))
        first = self._drawn(tuple(shape), stored.kind == "c")
        first = abs(first) * 100 if stored.kind in "iu" else first
        self.arguments = [first.astype(stored, r.choice("CCCF"))]
        self._steps: list[tuple[Callable[[_Step, Any, Any], Any], float, int]] = []
        values, count = [self._first(self.arguments[0], self._real)], r.randint(3, 9)
        while len(self._steps) < count:
            step, earlier, kept = r.choice(_STEPS), r.randrange(len(values)), len(self.arguments)
            try:
                value = step(_Step(choices := r.random(), self._new), values[-1], values[earlier])
            except ValueError:  # the shapes do not suit this step
                value = np.empty(0)
            is_last = len(self._steps) + 1 == count
            fits = (value.ndim or is_last) and 0 < value.size <= 4 * spec.largest
            # What cancels to nothing would hide all faults before it.
            if fits and abs(value).mean() > 1e-4 * abs(values[-1]).mean():
                self._steps.append((step, choices, earlier))
                values.append(value)
            else:
                del self.arguments[kept:]
        self._returned = sorted({count, r.choice([count, r.randint(1, count)])})

    def _drawn(self, shape: tuple[int, ...], is_complex: bool) -> Any:
        parts = self._noise.uniform(-1.5, 1.5, (1 + is_complex, *shape))
        return reference.joined(list(parts), self._real)

    def _new(self, shape: tuple[int, ...], is_complex: bool) -> Any:
        self.arguments.append(self._drawn(shape, is_complex)[()])
        return self.arguments[-1]

    @staticmethod
    def _first(x: Any, real: np.dtype[Any]) -> Any:
        values = x.astype(np.promote_types(real, np.complex64) if x.dtype.kind == "c" else real)
        return values / 64 - 1 if x.dtype.kind in "iu" else values

    def run(self, arguments: Any, real: np.dtype[Any], disturb: Callable[[Any], Any]) -> list[Any]:
        """Compute in the type `real`, passing every value through `disturb`."""
        values, operands = [self._first(arguments[0], real)], iter(arguments[1:])
        for step, choices, earlier in self._steps:
            r = _Step(choices, lambda shape, is_complex: next(operands), disturb)
            values.append(disturb(step(r, values[-1], values[earlier])))
        return [values[number] for number in self._returned]

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.run(arguments, self._real, lambda x: x)

    def expected(self, wide: np.dtype[Any], roundings: float = 0) -> list[Any]:
        """Compute in a wider type, with noise of so many rounding errors of the loop's own."""

        def disturb(x: Any) -> Any:
            # A transform spreads its errors over all its elements, however small they are.
            size = (abs(x) + _norm(x) / x.size**0.5) * roundings * np.finfo(self._real).eps / 2
            return x + size * self._drawn(x.shape, x.dtype.kind == "c") if roundings else x

        operands = [x.astype(np.promote_types(x.dtype, wide)) for x in self.arguments[1:]]
        return self.run([self.arguments[0], *operands], wide, disturb)


def _norm(x: Any) -> float:
    return float(np.linalg.norm(np.ravel(x)))


def check(seed: int, spec: ProgramSpec, device: Device) -> Findings:
    """Compare one loop's results with NumPy's. The error is that of the worst of them."""
    loop, wide = Loop(spec, seed), reference.wide_type(spec.precision)
    copies = copy.deepcopy(loop.arguments)
    results = fusefft.fuse(loop, device=str(device))(*copies)
    faults = [] if all(map(np.array_equal, copies, loop.arguments)) else ["an argument was changed"]
    # One run could by chance hardly move a result that has few elements.
    runs = 2 if min(map(np.size, results)) >= 64 else 12
    noisy_runs = [loop.expected(wide, _ROUNDINGS) for _ in range(runs)]
    figures = []
    for found, plain, wanted, *noisy in zip(
        results, loop(*loop.arguments), loop.expected(wide), *noisy_runs, strict=True
    ):
        if (found.shape, found.dtype) != (plain.shape, plain.dtype):
            fault = f"a result is {found.dtype} {found.shape}, not {plain.dtype} {plain.shape}"
            return Findings(math.inf, 0, None, (fault,))
        size = _norm(wanted) or 1
        gate = max(_norm(each - wanted) for each in noisy) / size
        figures.append((reference.ratio(_norm(found - wanted), size), gate))
    error, gate = max(figures, key=lambda pair: reference.ratio(*pair))
    faults += [f"the error is {error:.3g}, over the gate of {gate:.3g}"] * (error > gate)
    return Findings(error, gate, None, tuple(faults))
