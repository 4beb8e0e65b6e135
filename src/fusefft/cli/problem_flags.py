"""One transform, described by rocfft-bench's flags or by a token."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from fusefft.checks import tokens
from fusefft.checks.problems import check_layouts
from fusefft.checks.transform import TRANSFORM_TYPES, Precision, Side, Transform
from fusefft.cli.common import at_least

_TYPE_NAMES = ("complex_forward", "complex_inverse", "real_forward", "real_inverse")
_ARRAY_NAMES = (
    "complex_interleaved",
    "complex_planar",
    "real",
    "hermitian_interleaved",
    "hermitian_planar",
)
_SIDE_FLAGS = [f"{side}{flag}" for side in "io" for flag in ("type", "stride", "dist", "offset")]
_SHAPING_FLAGS = ["length", "transformType", "precision", "notInPlace", "batchSize", *_SIDE_FLAGS]


def _numbered(names: Sequence[str], short_names: Sequence[str]) -> Callable[[str], int]:
    spellings = {
        spelling.lower().replace("-", "_"): number
        for number, (name, short) in enumerate(zip(names, short_names, strict=True))
        for spelling in (str(number), name, short)
    }

    def number(text: str) -> int:
        found = spellings.get(text.lower().replace("-", "_"))
        if found is None:
            choices = ", ".join(f"{place} ({name})" for place, name in enumerate(names))
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {choices}")
        return found

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("one transform, as rocfft-bench describes it").add_argument
    add("--token", help="the whole transform as one word")
    add("--length", type=at_least(1), nargs="+", help="slowest axis first; real lengths if real")
    add(
        "-t",
        "--transformType",
        type=_numbered(_TYPE_NAMES, TRANSFORM_TYPES),
        metavar="TYPE",
        help="0 complex_forward (default), 1 complex_inverse, 2 real_forward, 3 real_inverse",
    )
    add("--precision", choices=[str(each) for each in Precision], help="default: single")
    add("-o", "--notInPlace", action="store_true", default=None, help="default: in place")
    add("-b", "--batchSize", type=at_least(1), metavar="BATCH")
    for letter, side in (("i", "input"), ("o", "output")):
        add(
            f"--{letter}type",
            type=_numbered(_ARRAY_NAMES, tokens.ARRAY_TYPES),
            help="0 interleaved, 1 planar, 2 real, 3 Hermitian interleaved, 4 Hermitian planar",
        )
        add(f"--{letter}stride", type=at_least(0), nargs="+", help=f"in the {side}'s elements")
        add(f"--{letter}dist", type=at_least(0), help="from one transform to the next")
        add(f"--{letter}offset", type=at_least(0), nargs="+", help="of each plane's first element")
    add("--scalefactor", type=float, help="on the output; an inverse is otherwise unscaled")


def _array_type(flags: dict[str, Any], letter: str) -> str | None:
    number = flags[f"{letter}type"]
    return None if number is None else tokens.ARRAY_TYPES[number]


def _side(flags: dict[str, Any], letter: str) -> Side:
    return Side(
        tuple(flags[f"{letter}stride"] or ()),
        flags[f"{letter}dist"],
        tokens.offset_pair(flags[f"{letter}offset"] or [0]),
        planar=_array_type(flags, letter) in ("CP", "HP"),
    )


def described(arguments: argparse.Namespace, filters: Sequence[str] = ()) -> Transform | None:
    """None if no transform is described. Then only the flags in `filters` may be given."""
    flags = vars(arguments)
    given = [name for name in _SHAPING_FLAGS if flags[name] is not None]
    if arguments.token is not None:
        if given:
            raise ValueError(f"--token describes the whole transform, so leave out --{given[0]}")
        transform = tokens.parse(arguments.token)
    elif arguments.length:
        kind = TRANSFORM_TYPES[arguments.transformType or 0]
        if kind in TRANSFORM_TYPES[:2] and not arguments.notInPlace:
            # In place, the output lies where the input does unless something else is asked for.
            for flag in ("type", "stride", "dist", "offset"):
                if flags[f"o{flag}"] is None:
                    flags = flags | {f"o{flag}": flags[f"i{flag}"]}
        transform = Transform(
            kind,
            tuple(arguments.length),
            Precision(arguments.precision or Precision.SINGLE),
            arguments.batchSize or 1,
            not arguments.notInPlace,
            _side(flags, "i"),
            _side(flags, "o"),
        )
        tokens.check_array_type(transform, False, _array_type(flags, "i"))
        tokens.check_array_type(transform, True, _array_type(flags, "o"))
    else:
        given += ["scalefactor"] * (arguments.scalefactor is not None)
        if stray := [name for name in given if name not in filters]:
            raise ValueError(f"--{stray[0]} needs --length")
        return None
    if arguments.scalefactor is not None:
        transform = dataclasses.replace(transform, scale=arguments.scalefactor)
    check_layouts(transform)
    return transform
