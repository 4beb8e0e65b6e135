"""Decides the parameters of an exported `NAME_run`, and writes each of a call's values in C."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.overlap import Plane, touching_distances
from fusefft.graph.nodes import Number
from fusefft.jit.export.scalars import declaration, literal
from fusefft.jit.signature import Signature
from fusefft.jit.traced.trace import Formula


class Pointer(NamedTuple):
    """A parameter that is an array, or one plane of a planar array.

    Attributes:
        start: The bytes from it to the element (0, ..., 0).
    """

    name: str
    position: int
    part: int
    spec: ArraySpec
    start: int
    is_read: bool
    is_written: bool

    @property
    def plane(self) -> Plane:
        return self.spec.planes[self.part]


class Interface:
    """The parameters: a call's arguments in order, and then its results.

    Args:
        signature: It has no new results, since those are arguments here.
        examples: The values of the plan's example, with the positions of arrays for addresses.
        formulas: By position, those of the scalars that the host computes.
        starts: See `Pointer`. With it, scalars are no parameters, but keep the example's values.

    Attributes:
        declarations, names, samples: Of each parameter. A sample is a Pointer or a scalar's C.
        values: The C for each key of a program's values, with the bytes to add to an address.
        statements: They compute the formulas.
    """

    def __init__(
        self,
        signature: Signature,
        examples: Sequence[Any],
        formulas: Mapping[int, Formula],
        starts: Mapping[Hashable, int] | None,
    ) -> None:
        self.signature, self.examples = signature, examples
        self.pointers: list[Pointer] = []
        self.declarations: list[str] = []
        self.names: list[str] = []
        self.samples: list[Pointer | str] = []
        self.values: dict[Hashable, tuple[str, int]] = {}
        self.statements: list[str] = []
        self._notes: list[str] = []
        self._scalars: dict[int, str] = {}
        inputs = {node.operation.position: node for node in signature.graph.inputs}
        results = [position for position in signature.written if position not in inputs]
        for number, (position, node) in enumerate(sorted(inputs.items())):
            if not isinstance(node.operation, Number):
                self._add_array(f"argument{number}", position, starts or {})
            elif position in formulas:
                self._add_formula(position, formulas[position], node.dtype)
            else:
                self._add_scalar(f"argument{number}", position, node.dtype, starts is not None)
        for number, position in enumerate(results):
            self._add_array(f"result{number}", position, starts or {})

    def _add_array(self, name: str, position: int, starts: Mapping[Hashable, int]) -> None:
        signature, spec = self.signature, self.signature.specs[position]
        uses = position in signature.read, position in signature.written
        for part, plane in enumerate(spec.planes):
            start = starts.get((position, part), 0)
            if signature.device.dialect == "opencl" and plane.low:  # a cl_mem begins its memory
                start = -plane.low + plane.low % spec.layout.alignment
            own = name + ("", "_real", "_imag")[len(spec.planes) - 1 + part]
            self.pointers.append(pointer := Pointer(own, position, part, spec, start, *uses))
            kind = "void *" if pointer.is_written else "const void *"
            kind = "cl_mem " if signature.device.dialect == "opencl" else kind
            self._add(kind, own, pointer, _described(pointer))
            self.values[position, part] = own, start

    def _add_scalar(self, name: str, position: int, dtype: Any, is_fixed: bool) -> None:
        real, imag, whole = self.examples[self.signature.slots[position]]
        parts = {name: real if dtype.scalar.is_float else whole}
        if dtype.is_complex:
            parts = {f"{name}_real": real, f"{name}_imag": imag}
        for own, value in () if is_fixed else parts.items():
            kind = "double " if dtype.scalar.is_float else "int64_t "
            self._add(
                kind, own, literal(value), f"a scalar, which was {value} in the plan's example."
            )
        first, *second = map(literal, parts.values()) if is_fixed else parts
        self._scalars[position] = f"({first} + {second[0]} * I)" if second else first
        self._set_parts(position, first, second[0] if second else "0")

    def _add_formula(self, position: int, formula: Formula, dtype: Any) -> None:
        self._scalars[position] = name = f"scalar{position}"
        self.statements.append(declaration(name, formula, self._scalars))
        self._set_parts(position, f"creal({name})" if dtype.is_complex else name, f"cimag({name})")

    def _set_parts(self, position: int, real: str, imag: str) -> None:
        for part, value in enumerate((f"(double){real}", f"(double){imag}", f"(int64_t){real}")):
            self.values[position, part] = value, 0

    def _add(self, kind: str, name: str, sample: Pointer | str, note: str) -> None:
        self.declarations.append(kind + name)
        self.names.append(name)
        self.samples.append(sample)
        self._notes.append(f"{name}: {note}")

    def overlaps(self) -> list[tuple[int, int, int]]:
        """List the pairs of pointers that met in the example, with their distance there."""
        found = []
        for (m, first), (n, second) in combinations(enumerate(self.pointers), 2):
            a, b = (
                self.examples[self.signature.slots[x.position]][x.part] for x in (first, second)
            )
            is_written = first.is_written or second.is_written
            if is_written and b - a in touching_distances(first.plane, second.plane):
                found.append((m, n, b - a))
        return found

    def documentation(self) -> str:
        notes = self._notes.copy()
        for m, n, distance in self.overlaps():
            first, second = self.pointers[m], self.pointers[n]
            gap = distance + first.start - second.start
            place = f"{first.name} plus {gap} bytes" if gap else f"the same as {first.name}"
            notes.append(f"{second.name} may be {place}.")
        indents: Any = {"initial_indent": " " * 3, "subsequent_indent": " " * 7}
        return "\n".join(textwrap.fill(note, 97, **indents) for note in notes)


def _described(pointer: Pointer) -> str:
    layout = pointer.spec.layout.planes[pointer.part]
    size, use = layout.scalar.size, "written" if pointer.is_written else "read"
    strides = [step * size for step in layout.strides]
    text = f"{'read and ' * (pointer.is_read and pointer.is_written)}{use}; "
    text += f"{'complex, with parts of ' * layout.is_complex}{layout.scalar}; "
    text += f"shape {layout.shape}; strides {tuple(strides)}; "
    if layout.imag_offset not in (None, 1):
        text += f"an imaginary part lies {layout.imag_offset * size} bytes after its real part; "
    at = f"is at byte {pointer.start}, and " if pointer.start else ""
    return f"{text}the first element {at}must be aligned to {layout.alignment} bytes."
