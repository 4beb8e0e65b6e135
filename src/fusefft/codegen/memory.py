"""Turns an index into addresses, by a layout's strides, pairs, planes and stored type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fusefft.ir.callback import as_computed
from fusefft.ir.integer import Int, as_int, select_int, weighted
from fusefft.ir.memory import Buffer, Write, load_int, load_real
from fusefft.ir.names import imag_name
from fusefft.ir.pair import Complex
from fusefft.ir.real import Real, promoted, select_real
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import Index
from fusefft.model.passes import Port


class Place(NamedTuple):
    buffer: Buffer
    position: Int


def places(
    name: str, layout: Layout, index: Sequence[Int], cache: str = "", is_read_only: bool = False
) -> list[Place]:
    """Locate an element's real part, and its imaginary part if it has one."""
    buffer = Buffer(name, layout.scalar, layout.alignment, cache=cache, is_read_only=is_read_only)
    found = [Place(buffer, weighted(zip(index, layout.strides, strict=True)))]
    if layout.imag_offset is not None:
        found.append(Place(buffer, found[0].position + layout.imag_offset))
    elif layout.imag_strides is not None:
        plane = replace(buffer, name=imag_name(name))
        found.append(Place(plane, weighted(zip(index, layout.imag_strides, strict=True))))
    return found


def read_element(
    name: str, layout: Layout, index: Sequence[Int], cache: str = "", is_read_only: bool = False
) -> Complex:
    parts = [load_real(*place) for place in places(name, layout, index, cache, is_read_only)]
    if layout.scalar is Scalar.BOOL:  # any byte but zero is true: images often hold 255
        parts = [select_real(part.equals(0), 0, 1) for part in parts]
    return _with_signs(Complex(*parts), layout)


def read_integer(name: str, layout: Layout, index: Sequence[Int]) -> Int:
    """Load an element of a parameter that holds integers or truth values."""
    value = load_int(*places(name, layout, index, is_read_only=True)[0])
    return select_int(value.equals(0), 0, 1) if layout.scalar is Scalar.BOOL else value


def located(port: Port, index: Index) -> tuple[str, Layout, list[Int]]:
    """Return the arguments of `places` for a port's element. An open stride goes into the index."""
    layout, sizes = port.layout, dict(port.open_strides)
    if sizes:
        strides = (
            1 if d in sizes else step for d, step in zip(port.dims, layout.strides, strict=True)
        )
        layout = replace(layout, strides=tuple(strides))
    return port.name, layout, [times(index[dim], sizes.get(dim, 1)) for dim in port.dims]


def times(position: Int, stride: Int | int) -> Int:
    """Multiply so that the stride's constant factor still proves the product's alignment."""
    if isinstance(stride, int):
        return position * stride
    return weighted(
        [*((position * atom, n) for atom, n in stride.terms), (position, stride.offset)]
    )


def read(port: Port, index: Index, cache: str = "") -> Complex:
    return read_element(*located(port, index), cache)


def write(port: Port, index: Index, value: Complex, cache: str = "") -> list[Write]:
    value = Complex(*promoted(as_computed(value.real), as_computed(value.imag)))
    value, scalar = _with_signs(value, port.layout), port.layout.scalar
    found = places(*located(port, index), cache)
    return [
        Write(*place, part if scalar.is_float else _exact_integer(part, scalar))
        for place, part in zip(found, (value.real, value.imag), strict=False)
    ]


def _exact_integer(value: Real, scalar: Scalar) -> Int:
    """Recover the integer that `value` was converted from, so that no float rounds it."""
    while value.op == "cast":
        value = value.args[0]
    if value.op not in ("convert", "const"):
        raise TypeError(f"only a callback's integer can be stored as {scalar}")
    whole: Int = value.args[0] if value.args else as_int(int(value.value))
    return select_int(whole.equals(0), 0, 1) if scalar is Scalar.BOOL else whole


def _with_signs(value: Complex, layout: Layout) -> Complex:
    value = value.conjugate() if layout.conjugated else value
    return -value if layout.negated else value
