"""Checks one transform: its values, and every byte round them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusefft.checks import reference
from fusefft.checks.benchmark import peers
from fusefft.checks.device_buffers import to_device
from fusefft.checks.kinds import TRANSFORM_TYPES, TransformKind
from fusefft.checks.operands import Operands, StoredBrick, bare
from fusefft.checks.transform import TransformSpec
from fusefft.runtime.device import Device

REFERENCES = {"numpy": "numpy.fft", "scipy": "scipy.fft", "fftw": "pyfftw.interfaces.numpy_fft"}

LONGEST_WHOLE_REFERENCE = 1 << 23
"""Longer transforms of rocFFT's kinds are compared with exact sums on a sample of their bins."""

_ROWS_AT_ONCE = 1 << 20
"""In values: the reference is computed for so much of a batch at a time."""

Image = NDArray[np.unsignedinteger[Any]]
"""A buffer's contents on the host, as bits."""


@dataclass(frozen=True)
class VerifyOptions:
    seed: int = 0
    reference: str = "numpy"
    compare: bool = False


@dataclass(frozen=True)
class Findings:
    """One case's errors, and its peers' by library. `faults` is empty if it passed."""

    error: float
    gate: float
    linf_epsilon: float | None
    faults: tuple[str, ...]
    peer_errors: dict[str, float] = field(default_factory=dict)


def is_sampled(transform: TransformSpec) -> bool:
    is_long = math.prod(transform.lengths) > LONGEST_WHOLE_REFERENCE
    return is_long and transform.kind in TRANSFORM_TYPES


def _poison(dtype: np.dtype[Any], payload: int) -> Any:
    """Return the bits of a NaN that no arithmetic on numbers gives. Integers have none."""
    return np.array(0 if dtype.kind in "iu" else np.nan, dtype).view(f"u{dtype.itemsize}") | payload


def _poisoned(piece: StoredBrick, payload: int) -> Image:
    dtype = piece.storage.dtype
    return np.full(piece.buffer.nbytes // dtype.itemsize, _poison(dtype, payload))


def _fetch(pieces: Sequence[StoredBrick]) -> list[Image]:
    images = [_poisoned(piece, 0) for piece in pieces]
    for piece, image in zip(pieces, images, strict=True):
        piece.buffer.read(image)
    return images


def _whole(
    shape: Sequence[int], pieces: Sequence[StoredBrick], images: Sequence[Image]
) -> list[NDArray[Any]]:
    """Assemble the real and the imaginary part of the array that the pieces make up."""
    dtype = pieces[0].storage.dtype
    boxes = [p.storage.parts(image.view(dtype)) for p, image in zip(pieces, images, strict=True)]
    if len(boxes) == 1:
        return boxes[0]
    parts = [np.empty(shape, dtype) for _ in boxes[0]]
    for piece, box in zip(pieces, boxes, strict=True):
        for part, values in zip(parts, box, strict=True):
            part[piece.storage.slices] = values
    return parts


class Trial:
    """One input, in poisoned memory. Every gap and guard zone holds a NaN, and so does the output.

    Args:
        fill: Given a shape, returns the numbers for one part of one piece of the input.
    """

    def __init__(
        self, transform: TransformSpec, operands: Operands, fill: Callable[[tuple[int, ...]], Any]
    ) -> None:
        self.transform, self.operands = transform, operands
        self._in_place = operands.sources[0].buffer is operands.targets[0].buffer
        self._inputs = [_poisoned(piece, 0x55) for piece in operands.sources]
        for piece, image in zip(operands.sources, self._inputs, strict=True):
            for part in piece.storage.parts(image.view(piece.storage.dtype)):
                part[...] = fill(part.shape)
        self._payload = 0x55 if self._in_place else 0xAA
        self._factor = 1.0

    def run(self, work: Callable[[], Any]) -> list[Image]:
        """Write the input, run `work`, and return the output's buffers."""
        for piece in [] if self._in_place else self.operands.targets:
            piece.buffer.write(_poisoned(piece, self._payload))
        for piece, image in zip(self.operands.sources, self._inputs, strict=True):
            piece.buffer.write(image)
        returned = work()
        self._factor = returned[1] if self.transform.is_rescaled else 1.0
        return _fetch(self.operands.targets)

    def memory_faults(self, outputs: Sequence[Image]) -> list[str]:
        """List what was written wrongly or not at all. Call it straight after the run."""
        unwritten: Any = 0
        stray: Any = 0
        changed: Any = 0
        for number, (piece, image) in enumerate(zip(self.operands.targets, outputs, strict=True)):
            touched = image != _poison(piece.storage.dtype, self._payload)
            # One flag a scalar, but with a scalar's width, so that the same strides apply.
            flags = touched.astype(image.dtype)
            unwritten += sum(
                part.size - np.count_nonzero(part) for part in piece.storage.parts(flags)
            )
            for owner in [piece, self.operands.sources[number]] if self._in_place else [piece]:
                for part in owner.storage.parts(flags):
                    part[...] = 0
            stray += np.count_nonzero(flags)
        if not self._in_place:
            after = _fetch(self.operands.sources)
            changed = sum(map(np.count_nonzero, map(np.not_equal, after, self._inputs)))
        counts = {
            "numbers of the output were never written": unwritten,
            "numbers were written outside the output, in a gap or a guard zone": stray,
            "numbers in the input's buffer were changed": changed,
        }
        return [f"{count} {fault}" for fault, count in counts.items() if count]

    def scale_faults(self, outputs: Sequence[Image]) -> list[str]:
        """Check that an automatic scale is a power of two, and fills the range of float16."""
        if not self.transform.is_rescaled:
            return []
        parts = _whole(self.transform.shape(True), self.operands.targets, outputs)
        peak = max(float(abs(part).max()) for part in parts)
        fits = parts[0].dtype != np.float16 or 2**14 <= peak <= 2**15
        is_power = math.frexp(self._factor)[0] == 0.5
        return [] if fits and is_power else [f"the factor {self._factor} leaves a peak of {peak}"]

    def compare(self, outputs: Sequence[Image], deviation: reference.Deviation, fft: Any) -> None:
        transform, length = self.transform, math.prod(self.transform.lengths)
        given = _whole(transform.shape(False), self.operands.sources, self._inputs)
        results = _whole(transform.shape(True), self.operands.targets, outputs)
        step = max(1, _ROWS_AT_ONCE // length)
        for row in range(0, transform.batch, step):
            inputs, parts = ([part[row : row + step] for part in side] for side in (given, results))
            if self._factor != 1:
                parts = [part.astype(np.float64) / self._factor for part in parts]
            if is_sampled(transform):
                reference.compare_row(transform, inputs, parts, row, deviation)
            else:
                deviation.add(parts, reference.expected(transform, inputs, row, fft))


def library_call(
    transform: TransformSpec, operands: Operands, device: Device
) -> Callable[[], object]:
    function, keywords = transform.call()
    if arrays := transform.parameters():
        on_host = transform.is_distributed
        keywords["params"] = {n: a if on_host else to_device(a, device) for n, a in arrays.items()}
    return partial(function, operands.source, out=operands.target, **keywords)


def noise(transform: TransformSpec, seed: int) -> Callable[[tuple[int, ...]], Any]:
    """Make a source of numbers uniform in ±0.5 times the amplitude, or of integers of any size."""
    generator, drawn = np.random.default_rng(seed), transform.precision.computed
    if (stored := transform.dtype(False)).kind not in "iu":
        return lambda shape: (generator.random(shape, drawn) - 0.5) * transform.amplitude
    # Most unsigned numbers are zero, or the one bin that holds their mean would decide the error.
    limits, share = np.iinfo(stored), 1 / 64 if stored.kind == "u" else 1
    return lambda shape: (
        generator.integers(limits.min, limits.max + 1, shape) * (generator.random(shape) < share)
    )


def _repeats(transform: TransformSpec) -> range:
    """Count the runs on fresh input that give the gate enough values to judge."""
    return range(-(-reference.FEWEST_VALUES // math.prod(transform.shape(True))))


def check(options: VerifyOptions, transform: TransformSpec, device: Device) -> Findings:
    fft, operands = import_module(REFERENCES[options.reference]), Operands(transform, device)
    work, fill = library_call(transform, operands, device), noise(transform, options.seed)
    deviation = reference.Deviation()
    for _ in _repeats(transform):
        trial = Trial(transform, operands, fill)
        outputs = trial.run(work)
        faults = trial.memory_faults(outputs) + trial.scale_faults(outputs)
        trial.compare(outputs, deviation, fft)
        if faults:
            break
    if (error := deviation.relative_l2) > (gate := reference.gate(transform)):
        faults.append(f"the error is {error:.3g}, over the gate of {gate:.3g}")
    if faults:
        is_steady = all(map(np.array_equal, outputs, trial.run(work)))
        faults.append(f"a second run gave {'the same' if is_steady else 'different'} bits")
    epsilon = deviation.linf_epsilon(math.prod(transform.lengths))
    has_peers = options.compare and not transform.has_other_types
    compared = _peer_errors(options, transform.packed, device, fft) if has_peers else {}
    return Findings(error, gate, epsilon, tuple(faults), compared)


def _peer_errors(
    options: VerifyOptions, transform: TransformSpec, device: Device, fft: Any
) -> dict[str, float]:
    """Measure the error of the first installed peer that has this transform."""
    # Not complex-to-real, for random input is not Hermitian, as the peers need.
    if transform.kind not in TRANSFORM_TYPES or transform.kind is TransformKind.REAL_INVERSE:
        return {}
    operands = Operands(transform, device)
    source, target = bare(operands.source), bare(operands.target)
    for name, peer in peers.installed(device).items():
        try:
            contender = peer(transform, source, target, 1)
        except (RuntimeError, ValueError):  # a peer's refusal is no fault of ours
            continue
        if contender:
            fill, deviation = noise(transform, options.seed), reference.Deviation()
            for _ in _repeats(transform):
                trial = Trial(transform, operands, fill)
                outputs = trial.run(lambda run=contender.run: peers.deliver(run(), target))  # type: ignore[misc]
                trial.compare(outputs, deviation, fft)
            return {name: deviation.relative_l2}
    return {}
