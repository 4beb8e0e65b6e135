"""Writes the instructions of one LLVM function, each in the outermost loop that can hold it.

No optimiser runs on the text, as that would double the time to compile. Hoisting and sharing
subexpressions, which are all that it would add, happen here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fusefft.ir.integer import wrapped
from fusefft.ir.loops import Routine
from fusefft.ir.memory import ConstantTable
from fusefft.ir.scalar import Scalar


class RoutineInput(NamedTuple):
    """A routine's input: a named address or variable, or else the address of `table`."""

    name: str
    is_real: bool = False
    table: ConstantTable | None = None


Argument = int | RoutineInput
"""An int is a constant, in one word. The others take two: a slot of the frame, and an addend."""


def typed(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def literal(element: str, width: int, value: object) -> str:
    return str(value) if width == 1 else f"splat ({element} {value})"


def mangled(element: str, width: int) -> str:
    """Spell a type as in the name of an intrinsic."""
    short = {"half": "f16", "float": "f32", "double": "f64"}.get(element, element)
    return short if width == 1 else f"v{width}{short}"


class Builder:
    """Collects a function's lines. A value is represented by its name in the text.

    Attributes:
        known: Values by whatever they were asked for, for as long as they are in scope.
    """

    def __init__(self, routine: Routine) -> None:
        self.lanes = routine.lanes
        self.precision = routine.precision
        self.real = "float" if routine.precision is Scalar.FLOAT32 else "double"
        self.arguments: list[Argument] = []
        self.declarations: dict[str, None] = {}
        self.known: dict[object, str] = {}
        self.is_trivial = routine.is_trivial
        self._lifts = routine.lifts_constants
        self._structural = set() if routine.is_trivial else {0, 1, -1, 2, -2, 4, -4, 2 * self.lanes}
        self._words = 0
        self._names = 0
        self._depths: dict[str, int] = {}
        self._scopes: list[tuple[list[str], list[object]]] = [([], [])]

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1][0]

    @contextmanager
    def scope(self) -> Iterator[list[str]]:
        """Open a loop's or a branch's body, whose lines the caller puts in place afterwards."""
        self._scopes.append(([], []))
        yield self.lines
        for key in self._scopes.pop()[1]:
            self.known.pop(key, None)

    def label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    def name(self, depth: int | None = None) -> str:
        self._names += 1
        name = f"%v{self._names}"
        self._depths[name] = len(self._scopes) - 1 if depth is None else depth
        return name

    def depth(self, value: str) -> int:
        return self._depths.get(value, 0)

    def remember(self, key: object, value: str) -> str:
        self.known[key] = value
        self._scopes[self._depths.get(value, 0)][1].append(key)
        return value

    def at_entry(self, instruction: str) -> None:
        self._scopes[0][0].append(instruction)

    def here(self, instruction: str) -> str:
        """Write an instruction that must stay where it is."""
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str, *operands: str) -> str:
        """Write an instruction that cannot fail and needs only `operands`, hoisted and shared."""
        if name := self.known.get(instruction):
            return name
        depth = 0
        for operand in operands:
            depth = max(depth, self._depths.get(operand, 0))
        name = self.name(depth)
        self._scopes[depth][0].append(f"{name} = {instruction}")
        return self.remember(instruction, name)

    def binary(self, operation: str, kind: str, left: str, right: str) -> str:
        return self.pure(f"{operation} {kind} {left}, {right}", left, right)

    def cast(self, operation: str, kind: str, value: str, to: str) -> str:
        return self.pure(f"{operation} {kind} {value} to {to}", value)

    def select(self, element: str, width: int, condition: str, then: str, otherwise: str) -> str:
        kind = typed(element, width)
        instruction = f"select {typed('i1', width)} {condition}, {kind} {then}, {kind} {otherwise}"
        return self.pure(instruction, condition, then, otherwise)

    def calling(self, result: str, function: str, operands: Sequence[tuple[str, str]]) -> str:
        """Declare a function, and spell a call of it on (type, value) pairs."""
        kinds = ", ".join(kind for kind, _ in operands)
        self.declarations[f"declare {result} @{function}({kinds})"] = None
        return f"call {result} @{function}({', '.join(f'{k} {v}' for k, v in operands)})"

    def intrinsic(self, function: str, element: str, width: int, *operands: str) -> str:
        kind, function = typed(element, width), f"llvm.{function}.{mangled(element, width)}"
        return self.pure(self.calling(kind, function, [(kind, v) for v in operands]), *operands)

    def offset(self, element: str, pointer: str, index: str | int) -> str:
        if index in (0, "0"):
            return pointer
        instruction = f"getelementptr {element}, ptr {pointer}, i64 {index}"
        return self.pure(instruction, pointer, str(index))

    def number(self, value: int) -> str:
        """Give an integer constant. Unless it shapes the code, it may become an argument."""
        value = wrapped(value)  # a callback's sums wrap, as NumPy's do
        if value in self._structural or not self._lifts:
            return str(value)
        self.arguments.append(value)
        return self._next_word()

    def input(self, source: RoutineInput) -> str:
        """Load an argument as a 64-bit integer."""
        self.arguments.append(source)
        place = self.offset("i64", "%frame", self._next_word())
        return self.binary("add", "i64", self.pure(f"load i64, ptr {place}"), self._next_word())

    def _next_word(self) -> str:
        self._words += 1
        return self.pure(f"load i64, ptr {self.offset('i64', '%arguments', self._words - 1)}")

    def shuffle(
        self, element: str, width: int, first: str, second: str, picks: Iterable[int]
    ) -> str:
        kind, mask = f"<{width} x {element}>", [f"i32 {pick}" for pick in picks]
        picked = f"<{len(mask)} x i32> <{', '.join(mask)}>"
        instruction = f"shufflevector {kind} {first}, {kind} {second}, {picked}"
        return self.pure(instruction, first, second)

    def pick(self, element: str, width: int, vectors: Sequence[str], picks: Iterable[int]) -> str:
        """Select elements of `vectors` laid end to end."""
        vectors = list(vectors)
        while len(vectors) > 2:
            vectors += ["poison"] * (len(vectors) % 2)
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.shuffle(element, width, *pair, range(2 * width)) for pair in pairs]
            width *= 2
        return self.shuffle(element, width, vectors[0], [*vectors, "poison"][1], picks)

    def splat(self, element: str, value: str) -> str:
        if value not in self._depths:
            return literal(element, self.lanes, value)
        kind = typed(element, self.lanes)
        single = self.pure(f"insertelement {kind} poison, {element} {value}, i32 0", value)
        mask = f"<{self.lanes} x i32> zeroinitializer"
        return self.pure(f"shufflevector {kind} {single}, {kind} poison, {mask}", single)

    def extract(self, element: str, vector: str, lane: int) -> str:
        instruction = f"extractelement {typed(element, self.lanes)} {vector}, i32 {lane}"
        return self.pure(instruction, vector)

    def assemble(self, element: str, scalars: Sequence[str]) -> str:
        kind, vector = typed(element, len(scalars)), "poison"
        for lane, value in enumerate(scalars):
            instruction = f"insertelement {kind} {vector}, {element} {value}, i32 {lane}"
            vector = self.pure(instruction, vector, value)
        return vector

    def in_all_lanes(self, mask: str) -> str:
        bits = self.cast("bitcast", typed("i1", self.lanes), mask, f"i{self.lanes}")
        return self.binary("icmp eq", f"i{self.lanes}", bits, "-1")

    def branch(self, condition: str, then: list[str], otherwise: Sequence[str] = ()) -> list[str]:
        """Write an if and else, and return the labels at which the two sides begin."""
        yes, no, end = self.label(), self.label(), self.label()
        self.lines.extend((f"br i1 {condition}, label %{yes}, label %{no}", f"{yes}:", *then))
        self.lines.extend((f"br label %{end}", f"{no}:", *otherwise, f"br label %{end}", f"{end}:"))
        return [yes, no]
