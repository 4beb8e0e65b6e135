"""Writes the example program, with a known answer that NumPy computes on the host.

The inputs are noise, which the C and this file draw alike from small palettes, so none is stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusefft.graph.check import error_bounds
from fusefft.graph.corners import largest_held, small_corners
from fusefft.graph.evaluate import evaluate
from fusefft.graph.fourier import Array, from_parts
from fusefft.graph.geometry import Shape
from fusefft.graph.nodes import Input, Node, Number, with_elements
from fusefft.ir.scalar import Scalar
from fusefft.jit.arguments import number_from
from fusefft.jit.export.folder import blob, entries, filled
from fusefft.jit.export.interface import Interface, Pointer
from fusefft.model.layout import whole_regions
from fusefft.runtime.cpu import cpu_device

_MOST_SAMPLES = 1024
_MOST_ELEMENTS = 1 << 19
_BYTES_PER_ELEMENT = 128  # the evaluation holds several arrays of complex doubles at once
_FACTORS = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93

_STEPS = np.arange(-128, 128)
_PALETTES = (
    (_STEPS / 128, _STEPS),
    ((_STEPS % 128 + 128) / 256, _STEPS % 2),
    (_STEPS / 2**14, _STEPS % 2),
    (_STEPS / 2**20, _STEPS * 0),
)
"""Floats that every type holds exactly, and integers. A later pair is tried if the answer tells
little, as after a logarithm, a division by nearly zero, an index out of range or an overflow."""


def example_files(interface: Interface) -> dict[str, str]:
    signature, pointers = interface.signature, interface.pointers
    outputs = small_corners(signature.graph.outputs, _MOST_ELEMENTS)
    needed = _BYTES_PER_ELEMENT * largest_held(outputs)
    if needed > (free := cpu_device().free_bytes()):
        raise MemoryError(
            f"the known answer needs about {needed} bytes on the host, and {free} are free"
        )
    best = -1.0
    for floats, integers in _PALETTES:
        attempt = [_palette(x.spec.layout.scalar, floats, integers) for x in pointers]
        arguments = _arguments(interface, outputs, attempt)
        values = evaluate(outputs, arguments)
        errors = error_bounds(outputs, arguments, values)
        if (share := min(map(_telling_share, values, errors), default=1)) > best:
            best, palettes, answers, bounds = share, attempt, values, errors
        if best > 0.9:
            break

    texts, rows = [], []
    for n, (pointer, palette) in enumerate(zip(pointers, palettes, strict=True)):
        samples: list[tuple[int, float, float]] = []
        if pointer.is_written:
            output = signature.targets.index(pointer.position)
            samples = _samples(pointer, answers[output], bounds[output])
        if pointer.is_read:
            texts.append(blob(f"palette{n}", palette.tobytes()))
        if samples:
            texts.append(f"static const Sample samples{n}[] = {{{entries(samples)}}};\n")
        scalar, first = pointer.spec.layout.scalar, _lead(pointer) + pointer.start
        kind = "b" if scalar is Scalar.BFLOAT16 else scalar.holder.kind.replace("b", "u")
        drawn = f"palette{n}" if pointer.is_read else "NULL"
        known = f"samples{n}" if samples else "NULL"
        rows.append((_size(pointer), first, f"'{kind}'", scalar.size, drawn, known, len(samples)))

    def passed(sample: Pointer | str) -> str:
        if isinstance(sample, str):
            return f", {sample}"
        memory, lead = f"memory[{pointers.index(sample)}]", _lead(sample)
        return f", (char *){memory} + {lead}" if lead else f", {memory}"

    program = filled(
        "example.c",
        buffers=entries(rows),
        arguments="".join(map(passed, interface.samples)),
        first_factor=hex(_FACTORS[0]),
        second_factor=hex(_FACTORS[1]),
    )
    return {"NAME_example.c": program, "NAME_answer.h": "".join(texts)}


def _telling_share(answer: Array, bound: Array) -> float:
    """Give the share of a result that would show a fault. None does if it is not all finite."""
    if not answer.size or not np.isfinite(answer).all():
        return float(not answer.size)
    return float(np.mean(bound <= np.abs(answer.astype(complex)).mean() / 20))


def _palette(scalar: Scalar, floats: Array, integers: Array) -> Array:
    if scalar is Scalar.BFLOAT16:
        return (floats.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    if scalar.is_float or scalar.is_signed_integer:
        return (floats if scalar.is_float else integers).astype(scalar.holder)
    return (integers % (2 if scalar is Scalar.BOOL else 256)).astype(scalar.holder)


def _lead(pointer: Pointer) -> int:
    """Count the bytes of a buffer before the pointer. Negative strides reach back into them."""
    return whole_regions(max(0, -pointer.plane.low - pointer.start))


def _size(pointer: Pointer) -> int:
    return whole_regions(_lead(pointer) + pointer.start + pointer.plane.high + 1)


def _arguments(
    interface: Interface, outputs: Sequence[Node], palettes: Sequence[Array]
) -> dict[int, Any]:
    """Give the scalars that the example passes, and what the outputs read of its arrays."""
    arguments: dict[int, Any] = {}
    for node in with_elements(outputs):
        match node.operation:
            case Number(position):
                parts = interface.examples[interface.signature.slots[position]]
                arguments[position] = number_from(parts, node.dtype)
            case Input(position):
                real, *imag = (
                    _drawn(pointer, node.shape, palettes[seed], seed, offset)
                    for seed, pointer in enumerate(interface.pointers)
                    if pointer.position == position
                    for offset in (0, pointer.spec.layout.imag_offset)
                    if offset is not None
                )
                arguments[position] = from_parts(real.astype(float), *imag) if imag else real
    return arguments


def _drawn(pointer: Pointer, shape: Shape, palette: Array, seed: int, offset: int) -> Array:
    """Draw the numbers that the C puts `offset` places after each element of a corner."""
    layout = pointer.spec.layout.planes[pointer.part]
    first = (_lead(pointer) + pointer.start) // layout.scalar.size + offset + (seed << 48)
    steps = zip(np.indices(shape, sparse=True), layout.strides, strict=True)
    places = sum((at * step for at, step in steps), np.full(shape, first))
    hashes = np.ravel(places).astype(np.uint64) * _FACTORS[0]
    numbers = palette[(hashes ^ hashes >> 32) * _FACTORS[1] >> 56]
    return layout.scalar.numbers(numbers).reshape(shape)


def _samples(pointer: Pointer, answer: Array, bound: Array) -> list[tuple[int, float, float]]:
    """Choose elements all over a result, and list their numbers as the C's Sample."""
    layout, count = pointer.spec.layout.planes[pointer.part], answer.size
    chosen = np.random.default_rng(0).choice(count, min(count, _MOST_SAMPLES), replace=False)
    samples = []
    for flat in sorted({*chosen.tolist(), 0, count - 1}) if count else ():
        index = np.unravel_index(flat, answer.shape)
        place, value = int(np.dot(index, layout.strides)), complex(answer[index])
        parts = {place: value.imag if pointer.part else value.real}
        parts |= {} if layout.imag_offset is None else {place + layout.imag_offset: value.imag}
        if np.isfinite(value) and np.isfinite(bound[index]):
            samples += [
                (at * layout.scalar.size, x, float(bound[index])) for at, x in parts.items()
            ]
    return samples
