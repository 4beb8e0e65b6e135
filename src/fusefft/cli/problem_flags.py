"""Reads one transform from rocfft-bench's flags or from a token."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from fusefft.checks import tokens
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TRANSFORM_TYPES, TransformKind
from fusefft.checks.problems import check_layouts
from fusefft.checks.transform import LayoutSpec, Precision, TransformSpec
from fusefft.cli.common import integer_from

Choice = TypeVar("Choice", bound=str)

_ARRAY_NAMES = {
    "CI": "complex_interleaved",
    "CP": "complex_planar",
    "R": "real",
    "HI": "hermitian_interleaved",
    "HP": "hermitian_planar",
}
_SIDE_FLAGS = [f"{side}{flag}" for side in "io" for flag in ("type", "stride", "dist", "offset")]
_SHAPING_FLAGS = ["length", "transformType", "precision", "notInPlace", "batchSize", *_SIDE_FLAGS]


def _named(names: Mapping[Choice, str], numbered: Sequence[Choice]) -> Callable[[str], Choice]:
    """Return an argparse type that takes a choice, its name, or its index in `numbered`."""

    def plain(text: str) -> str:
        return text.lower().replace("-", "_")

    spellings = {plain(word): choice for choice, name in names.items() for word in (choice, name)}
    spellings |= {str(number): choice for number, choice in enumerate(numbered)}

    def choice(text: str) -> Choice:
        if plain(text) not in spellings:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {_listed(names, numbered)}")
        return spellings[plain(text)]

    return choice


def _listed(names: Mapping[Choice, str], numbered: Sequence[Choice]) -> str:
    return ", ".join(
        f"{numbered.index(choice)} ({name})" if choice in numbered else name
        for choice, name in names.items()
    )


def add_arguments(
    parser: argparse.ArgumentParser, kinds: Sequence[TransformKind], takes_any_token: bool = False
) -> None:
    """Add the flags for transforms of `kinds`: by default, of rocFFT's types and on one device."""
    parser.set_defaults(kinds=kinds, takes_any_token=takes_any_token)
    spellings = {kind: kind.spelling for kind in kinds}
    add = parser.add_argument_group("one transform, as rocfft-bench describes it").add_argument
    size, offset = integer_from(1), integer_from(0)
    add("--token", help="the whole transform as one word")
    add("--length", type=size, nargs="+", help="slowest axis first; real lengths if real")
    add(
        "-t",
        "--transformType",
        type=_named(spellings, TRANSFORM_TYPES),
        metavar="TYPE",
        help=f"{_listed(spellings, TRANSFORM_TYPES)}; default: 0",
    )
    add("--precision", choices=[str(each) for each in Precision], help="default: single")
    add("-o", "--notInPlace", action="store_true", default=None, help="default: in place")
    add("-b", "--batchSize", type=size, metavar="BATCH")
    for letter, side in (("i", "input"), ("o", "output")):
        add(
            f"--{letter}type",
            type=_named(_ARRAY_NAMES, tokens.ARRAY_TYPES),
            help="0 interleaved, 1 planar, 2 real, 3 Hermitian interleaved, 4 Hermitian planar",
        )
        add(f"--{letter}stride", type=offset, nargs="+", help=f"in the {side}'s elements")
        add(f"--{letter}dist", type=offset, help="from one transform to the next")
        add(f"--{letter}offset", type=offset, nargs="+", help="of each plane's first element")
    add("--scalefactor", type=float, help="on the output; an inverse is otherwise unscaled")


def _side(flags: dict[str, Any], letter: str) -> LayoutSpec:
    return LayoutSpec(
        tuple(flags[f"{letter}stride"] or ()),
        flags[f"{letter}dist"],
        tokens.offset_pair(flags[f"{letter}offset"] or [0]),
        planar=flags[f"{letter}type"] in ("CP", "HP"),
    )


def _from_flags(flags: dict[str, Any]) -> TransformSpec:
    kind, in_place = flags["transformType"] or TransformKind.FORWARD, not flags["notInPlace"]
    if in_place and not kind.is_halved:
        # The output lies where the input does, unless something else is asked for.
        unset = [flag for flag in _SIDE_FLAGS if flag[0] == "o" and flags[flag] is None]
        flags = flags | {flag: flags[f"i{flag[1:]}"] for flag in unset}
    transform = TransformSpec(
        kind,
        tuple(flags["length"]),
        Precision(flags["precision"] or Precision.SINGLE),
        flags["batchSize"] or 1,
        in_place,
        _side(flags, "i"),
        _side(flags, "o"),
    )
    tokens.check_array_type(transform, False, flags["itype"])
    tokens.check_array_type(transform, True, flags["otype"])
    return transform


def refuse_beside_token(arguments: argparse.Namespace, *further: str) -> None:
    for name in (*_SHAPING_FLAGS, *further):
        if getattr(arguments, name) is not None:
            raise WrongCallError(f"--token describes the whole transform, so leave out --{name}")


def described(arguments: argparse.Namespace, filters: Sequence[str] = ()) -> TransformSpec | None:
    """Return the transform described, or None, in which case only `filters` may be given."""
    flags = vars(arguments)
    given = [name for name in _SHAPING_FLAGS if flags[name] is not None]
    if arguments.token is not None:
        refuse_beside_token(arguments)
        transform = tokens.parse(arguments.token)
    elif arguments.length:
        transform = _from_flags(flags)
    else:
        if arguments.scalefactor is not None:
            given.append("scalefactor")
        if stray := [name for name in given if name not in filters]:
            raise WrongCallError(f"--{stray[0]} needs --length")
        return None
    if transform.kind not in arguments.kinds:
        raise WrongCallError(
            f"{arguments.command} does not take the kind {transform.kind.spelling}"
        )
    if transform.is_distributed and not arguments.takes_any_token:
        raise WrongCallError(f"{arguments.command} takes a transform on one device only")
    if transform.has_other_types and not arguments.takes_any_token:
        raise WrongCallError(f"{arguments.command} takes no istored, ostored or autoscale")
    if arguments.scalefactor is not None:
        transform = dataclasses.replace(transform, scale=arguments.scalefactor)
    check_layouts(transform)
    return transform
