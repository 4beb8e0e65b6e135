"""Compares a compiled GPU kernel with the interpreter, on its first blocks and on noise.

The check has a stream and memory of its own, so it waits for nobody else's work and touches no
user's data.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from fusefft.engine.interpreter import Array, Interpreter, Rounding, initial_values, to_storage
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import Kernel
from fusefft.model.peak import PEAK
from fusefft.render.c import Source, render
from fusefft.render.c_expressions import TABLES
from fusefft.runtime.device import Accelerator, Device, Entry, Launcher, WrongResultError

MOST_BYTES = 64 << 20
"""Blocks whose accesses spread over more memory would take longer to check than to compile."""

_GUARD_BYTES = 256
_POISON = 0xFF  # a NaN in every floating type
_TOLERANCES = {Scalar.FLOAT16: 2.0**-10, Scalar.BFLOAT16: 2.0**-7, Scalar.FLOAT64: 2.0**-47}
_TOLERANCE = 2.0**-18
_ROUGH_ULPS = 64

_still_loaded: deque[Launcher] = deque(maxlen=64)
"""On CUDA and HIP, unloading a kernel waits for the whole device, which a first call must not."""

Outputs = dict[tuple[str, Scalar], tuple[Array, Array]]
"""For each buffer's name and type, the positions written and the values that stay there."""


class _TooLargeError(Exception):
    """The check would need more than MOST_BYTES."""


@dataclass(frozen=True)
class Sample:
    """The part of a launch that is checked.

    Attributes:
        arguments: The integers that the plan decides. Other scalars are made up.
        aliases: Buffers that lie at another's address, with that one's name.
    """

    blocks: int
    arguments: Mapping[str, int] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)


def entry_of(kernel: Kernel, source: Source) -> Entry:
    shape = kernel.threads, kernel.shared_bytes, kernel.cluster
    return Entry(kernel.name, source.signature, *shape, source.starts_early)


def needs_safe_code(
    kernel: Kernel,
    tables: bytes,
    sample: Sample,
    device: Device,
    what: str,
    forms: Sequence[bool] = (False, True),
) -> bool:
    """Find the first of the kernel's forms, ordinary or safe, that `device` computes rightly.

    Raises:
        WrongResultError: It computes none of them rightly.
    """
    check = None
    for safe in forms:
        source = render(kernel, device.dialect, safe)
        launch = device.load(device.compile(source.text), entry_of(kernel, source))
        if device.dialect != "opencl":
            _still_loaded.append(launch)
        try:
            check = check or _Check(kernel, source, tables, sample)
        except _TooLargeError:
            return safe
        if not (fault := check.fault(launch, device)):
            return safe
    raise WrongResultError(str(device), f"{what} {fault}")


class _Check:
    """A kernel's input and its right answer, against which any text of it can be tried."""

    def __init__(self, kernel: Kernel, source: Source, tables: bytes, sample: Sample) -> None:
        self._kernel, self._source, self._sample = kernel, source, sample
        self._scalars = _scalar_arguments(source, sample.arguments)
        self._table_bytes = np.frombuffer(tables, np.uint8)
        self._tables = {table: self._table_bytes[start:] for table, start in source.tables}
        exact = self._interpret()
        self._expected = _outputs(exact)
        inputs = {key: np.concatenate(positions) for key, positions in exact.loads.items()}
        self._starts, nbytes = self._lay_out(inputs)
        if nbytes > MOST_BYTES:
            raise _TooLargeError
        self._image = np.full(nbytes, _POISON, np.uint8)
        self._image[self._starts.get(TABLES, 0) :][: len(tables)] = self._table_bytes
        for (name, scalar), positions in inputs.items():
            self._put(self._image, name, scalar, positions, initial_values(name, scalar, positions))
        for (name, scalar), (positions, _) in self._expected.items():
            if name == PEAK:
                self._put(self._image, name, scalar, positions, np.zeros(len(positions)))

    def fault(self, launch: Launcher, device: Device) -> str:
        """Run the kernel, and say what is wrong with its result; nothing if it is right."""
        after = self._run(launch, cast(Accelerator, device))
        found, untouched = {}, self._image.copy()
        for (name, scalar), (positions, _) in self._expected.items():
            view, places = self._places(after, name, scalar, positions)
            found[name, scalar] = scalar.numbers(view[places]).astype(np.float64)
            self._places(untouched, name, scalar, positions)[0][places] = view[places]
        if not np.array_equal(after, untouched):
            return "writes where it should not"
        if not self._difference(found, []):
            return ""
        # A callback may magnify rounding errors without limit, as at a threshold. Runs with much
        # larger errors show how far. Of each pair, one crosses any threshold that a device does.
        roundings = [_rough_rounding(seed, sign) for seed in range(2) for sign in (1, -1)]
        return self._difference(found, [_outputs(self._interpret(each)) for each in roundings])

    def _interpret(self, rounding: Rounding | None = None) -> Interpreter:
        blocks = self._sample.blocks
        return Interpreter(self._kernel, blocks, self._scalars, self._tables, rounding)

    def _lay_out(self, inputs: Mapping[tuple[str, Scalar], Array]) -> tuple[dict[str, int], int]:
        """Place the buffers in one allocation: the byte of each one's element 0, and the total."""
        aliases = self._sample.aliases
        pointers = [name for name in self._source.arguments if name not in self._scalars]
        spans = {aliases.get(name, name): [0] for name in pointers}
        spans.get(TABLES, []).append(len(self._table_bytes))
        outputs = [(key, positions) for key, (positions, _) in self._expected.items()]
        for (name, scalar), positions in [*inputs.items(), *outputs]:
            ends = positions.min(), positions.max() + 1
            spans[aliases.get(name, name)] += [int(end) * scalar.size for end in ends]
        starts, end = {}, 0
        for name, span in spans.items():
            starts[name] = end + _padded(-min(span))
            end = starts[name] + _padded(max(span))
        return {name: starts[aliases.get(name, name)] for name in pointers}, end

    def _places(
        self, image: Array, name: str, scalar: Scalar, positions: Array
    ) -> tuple[Array, Array]:
        view = image.view(scalar.holder)
        return view, positions + self._starts[name] // scalar.size

    def _put(
        self, image: Array, name: str, scalar: Scalar, positions: Array, values: Array
    ) -> None:
        view, places = self._places(image, name, scalar, positions)
        view[places] = to_storage(values, scalar)

    def _run(self, launch: Launcher, device: Accelerator) -> Array:
        stream, after = device.new_stream(), np.empty_like(self._image)
        memory = device.allocate(after.nbytes, stream)
        device.upload(memory.address, self._image, stream)
        known = {name: memory.address + start for name, start in self._starts.items()}
        known |= self._scalars
        launch(self._sample.blocks, [known[name] for name in self._source.arguments], stream)
        device.download(after, memory.address, stream)
        return after

    def _difference(self, found: Mapping[tuple[str, Scalar], Array], rough: list[Outputs]) -> str:
        """Describe a difference that neither rounding nor the `rough` runs explain."""
        for key, (positions, wanted) in self._expected.items():
            others = [each.get(key, (positions[:0], wanted[:0])) for each in rough]
            if not all(np.array_equal(positions, theirs) for theirs, _ in others):
                continue  # rounding decides where it writes
            counts = np.isfinite([wanted, *(values for _, values in others)]).all(axis=0)
            with np.errstate(all="ignore"):
                ours = found[key]
                for _, values in others:  # near a pole, rounding can give anything, even infinity
                    ours = np.where(abs(values - wanted) > abs(wanted) / 2, wanted, ours)
                size, error, *explained = (
                    np.linalg.norm(values[counts] - wanted[counts])
                    for values in (0 * wanted, ours, *(values for _, values in others))
                )
                allowed = _TOLERANCES.get(key[1], _TOLERANCE) * size + 2 * max(explained, default=0)
                if not error <= allowed:
                    return f"gives a relative error of {error / size:.2g}"
        return ""


def _scalar_arguments(source: Source, given: Mapping[str, int]) -> dict[str, float]:
    """Complete `given` with arbitrary numbers, for the scale and the callbacks' parameters."""
    made_up = {"q": 3, "f": 0.75, "d": 0.75}
    letters = zip(source.arguments, source.signature, strict=True)
    return {name: given.get(name, made_up[letter]) for name, letter in letters if letter != "P"}


def _outputs(run: Interpreter) -> Outputs:
    outputs = {}
    for (name, scalar), stores in run.stores.items():
        positions, values = (np.concatenate(column)[::-1] for column in zip(*stores, strict=True))
        positions, last = np.unique(positions, return_index=True)
        with np.errstate(all="ignore"):
            stored = scalar.numbers(to_storage(values[last], scalar)).astype(np.float64)
        outputs[name, scalar] = positions, stored
    return outputs


def _rough_rounding(seed: int, sign: int) -> Rounding:
    """Imitate a device with far larger errors than any has, and that flushes subnormals."""
    generator = np.random.default_rng(seed)

    def rounded(values: Array, precision: Scalar, may_err: bool) -> Array:
        kind = np.finfo(precision.value)
        if may_err:
            errors = sign * _ROUGH_ULPS * float(kind.eps) * generator.uniform(-1, 1, len(values))
            values = values * (1 + errors)
        values = values.astype(kind.dtype).astype(np.float64)
        return np.where(abs(values) < kind.tiny, 0.0, values)

    return rounded


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % _GUARD_BYTES + _GUARD_BYTES
