"""Reads and writes rocFFT's tokens, which give a whole transform as one word.

A kind of transform that rocFFT lacks takes the place of its first two words, and its other types
come last, as in `istored_int16_ostored_bfloat16_autoscale`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TransformKind
from fusefft.checks.operands import element_strides
from fusefft.checks.transform import STORED_TYPES, BrickSpec, LayoutSpec, Precision, TransformSpec

TOKEN_SCALE = 0.1239
"""The factor that the word `scale` stands for."""

ARRAY_TYPES = ("CI", "CP", "R", "HI", "HP")
"""In the order of their numbers after `--itype`."""


def array_type(transform: TransformSpec, output: bool) -> str:
    """Return rocFFT's name for the type of the input or the output."""
    side = transform.target if output else transform.source
    letter = transform.kind.form.sides[output]
    return letter if letter == "R" else letter + ("P" if side.planar else "I")


def check_array_type(transform: TransformSpec, output: bool, named: str | None) -> None:
    """Refuse a named array type that does not suit the kind of transform."""
    expected = array_type(transform, output)
    if named is not None and named[0] != expected[0]:
        fitting = "R" if expected == "R" else f"{expected[0]}I"
        raise WrongCallError(
            f"the {'output' if output else 'input'} of {transform.kind} cannot have the type "
            f"{named} ({ARRAY_TYPES.index(named)}); {fitting} fits it"
        )


class _Words:
    """Reads the words of a token from left to right."""

    def __init__(self, token: str) -> None:
        self.left = deque(token.split("_"))

    def refusal(self, expected: str) -> WrongCallError:
        found = repr(self.left[0]) if self.left else "its end"
        return WrongCallError(f"bad token: expected {expected}, but found {found}")

    def accept(self, *choices: str) -> str | None:
        return self.left.popleft() if self.left and self.left[0] in choices else None

    def expect(self, *choices: str) -> str:
        if word := self.accept(*choices):
            return word
        raise self.refusal(" or ".join(choices))

    def kind(self) -> TransformKind:
        opening = "_".join(self.left).partition("_len")[0]
        for kind in TransformKind:
            if opening == kind.spelling:
                self.left = deque(list(self.left)[kind.spelling.count("_") + 1 :])
                return kind
        raise WrongCallError(
            f"bad token: expected a kind of transform such as complex_forward, then len, but found "
            f"{opening!r}"
        )

    def number(self) -> int:
        if not self._at_number():
            raise self.refusal("a number")
        return int(self.left.popleft())

    def numbers(self) -> tuple[int, ...]:
        numbers = [self.number()]
        while self._at_number():
            numbers.append(self.number())
        return tuple(numbers)

    def after(self, word: str) -> tuple[int, ...]:
        self.expect(word)
        return self.numbers()

    def _at_number(self) -> bool:
        return bool(self.left) and self.left[0].isdecimal() and len(self.left[0]) < 20


def offset_pair(numbers: Iterable[int]) -> tuple[int, int]:
    """Return the offsets of the two planes. One number serves both."""
    offsets = tuple(numbers)
    if len(offsets) > 2:
        raise WrongCallError(f"a side has at most two offsets, not {len(offsets)}")
    return offsets[0], offsets[-1]


def _boxes(words: _Words) -> tuple[BrickSpec, ...]:
    boxes = []
    while words.accept("brick"):
        lower, upper, strides = words.after("lower"), words.after("upper"), words.after("stride")
        if words.accept("rank"):
            words.number()  # every rank's bricks are held by this one process
        words.expect("dev")
        boxes.append(BrickSpec(lower, upper, strides, words.number()))
    return tuple(boxes)


def parse(token: str) -> TransformSpec:
    words = _Words(token)
    kind = words.kind()
    lengths = words.after("len")
    precision = Precision(words.expect(*Precision))
    in_place = words.expect("ip", "op") == "ip"
    words.expect("batch")
    batch = words.number()
    sides: dict[str, dict[str, Any]] = {"i": {}, "o": {}}
    types: dict[str, str | None] = {"i": None, "o": None}
    options: dict[str, Any] = {}
    while words.left:
        if word := words.accept("istride", "ostride"):
            sides[word[0]]["strides"] = words.numbers()
            types[word[0]] = named = words.expect(*ARRAY_TYPES)
            sides[word[0]]["planar"] = named.endswith("P")
        elif word := words.accept("ifield", "ofield"):
            sides[word[0]]["boxes"] = _boxes(words)
        elif word := words.accept("idist", "odist"):
            sides[word[0]]["distance"] = words.number()
        elif word := words.accept("ioffset", "ooffset"):
            sides[word[0]]["offsets"] = offset_pair(words.numbers())
        elif word := words.accept("istored", "ostored"):
            sides[word[0]]["stored_type"] = words.expect(*STORED_TYPES)
        elif words.accept("autoscale"):
            options["is_rescaled"] = True
        elif words.accept("CB"):
            options["callbacks"] = True
        elif words.accept("scale"):
            options["scale"] = TOKEN_SCALE
        elif words.accept("multigpu"):
            options["devices"] = max(1, words.number())
        elif words.accept("autoallocation"):
            words.expect("on", "off")
        else:
            raise words.refusal("a layout word, CB, scale or multigpu")
    source, target = LayoutSpec(**sides["i"]), LayoutSpec(**sides["o"])
    transform = TransformSpec(kind, lengths, precision, batch, in_place, source, target, **options)
    check_array_type(transform, False, types["i"])
    check_array_type(transform, True, types["o"])
    return transform


def spell(transform: TransformSpec) -> str:
    """Return a transform's token. It says only that there is a scale, not which."""
    words: list[object] = [transform.kind.spelling, "len", *transform.lengths, transform.precision]
    words += ["ip" if transform.in_place else "op", "batch", transform.batch]
    sides = (("i", False, transform.source), ("o", True, transform.target))
    for letter, output, side in sides:
        if side.boxes:
            words.append(f"{letter}field")
        else:
            strides = element_strides(transform, output)[1:]
            words += [f"{letter}stride", *strides, array_type(transform, output)]
        for box in side.boxes:
            words += ["brick", "lower", *box.lower, "upper", *box.upper, "stride", *box.strides]
            words += ["dev", box.device]
    whole = [(letter, output, side) for letter, output, side in sides if not side.boxes]
    for letter, output, _ in whole:
        words += [f"{letter}dist", element_strides(transform, output)[0]]
    for letter, _, side in whole:
        words += [f"{letter}offset", *side.offsets]
    if transform.callbacks:
        words.append("CB")
    if transform.scale != 1:
        words.append("scale")
    if transform.devices > 1:
        words += ["multigpu", transform.devices]
    words += [f"{letter}stored_{side.stored_type}" for letter, _, side in sides if side.stored_type]
    words += ["autoscale"] * transform.is_rescaled
    return "_".join(map(str, words))
