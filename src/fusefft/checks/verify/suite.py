"""Which cases are checked: families of sizes, crossed with every way to ask for a transform."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, permutations, product

from fusefft.checks.kinds import (
    CONVOLUTIONS,
    FILTERS,
    TRANSFORM_TYPES,
    TRIGONOMETRIC,
    TransformKind,
)
from fusefft.checks.reference import FEWEST_VALUES
from fusefft.checks.tokens import TOKEN_SCALE
from fusefft.checks.transform import STORED_TYPES, LayoutSpec, Precision, TransformSpec
from fusefft.checks.verify.programs import ProgramSpec

Lengths = tuple[int, ...]
Case = TransformSpec | ProgramSpec


@dataclass(frozen=True)
class Level:
    """How much to check: `cases_a_family`, and one more for each kind that has not come up.

    With None, every size meets every kind and precision.
    """

    cases_a_family: int | None
    largest: int


@dataclass(frozen=True)
class Family:
    """Related cases. Its `groups` of sizes are drawn from equally often."""

    groups: Sequence[Sequence[Lengths]]
    kinds: Sequence[TransformKind] = TRANSFORM_TYPES


LEVELS = {
    "smoke": Level(6, 1 << 17),
    "standard": Level(300, 1 << 22),
    "full": Level(None, 1 << 30),
}


def _powers(base: int, lowest: int, highest: int) -> list[int]:
    return [base**k for k in range(1, 31) if lowest <= base**k <= highest]


def _primes(lowest: int, highest: int) -> list[int]:
    return [n for n in range(lowest, highest + 1) if all(n % d for d in range(2, n))]


def _each_axis(*by_rank: Sequence[int]) -> list[list[Lengths]]:
    return [list(product(sides, repeat=rank)) for rank, sides in enumerate(by_rank, 1)]


def _mixed() -> list[list[Lengths]]:
    powers = product(range(1, 9), range(4), range(4))
    smooth = [2**twos * 3**threes * 5**fives for twos, threes, fives in powers if threes or fives]
    rare = [7**a * 11**b * 13**c * d for a, b, c, d in product(*[range(3)] * 3, (1, 2, 12))]
    lines = sorted({n for n in smooth + rare if 6 <= n <= 72000})
    sides = (56, 120, 336, 1080, 2160, 5000, 8000)
    blocks = product((8, 32, 128), (9, 27, 81), (7, 19, 29))
    return [*_each_axis(lines, sides), [order for block in blocks for order in permutations(block)]]


def _small() -> list[list[Lengths]]:
    thin: list[Lengths] = [shape for n in range(1, 65) for shape in ((1, n), (n, 1))]
    return [[(n,) for n in range(1, 129)], [(n,) for n in range(129, 8192)], thin[1:]]


_ASSORTED = _each_axis(
    (2, 3, 8, 15, 17, 64, 100, 127, 243, 360, 1000, 1025, 2047, 4096, 8191, 10125, 65536, 100003),
    (2, 7, 16, 33, 60, 127, 256),
    (3, 8, 17, 20, 32),
)
"""Even, odd and prime lengths, and the neighbours of powers of two that suit type 1."""

FAMILIES = {
    "pow2": Family(_each_axis(_powers(2, 2, 2**30), _powers(2, 2, 8192), _powers(2, 4, 256))),
    "pow3": Family(_each_axis(_powers(3, 3, 3**18), _powers(3, 3, 6561), _powers(3, 3, 243))),
    "pow5": Family(_each_axis(_powers(5, 5, 5**12), _powers(5, 5, 15625), _powers(5, 5, 125))),
    "prime": Family(
        _each_axis(_primes(17, 97), _primes(7, 29) + _primes(263, 277), _primes(7, 29))
    ),
    "mixed": Family(_mixed()),
    "small": Family(_small()),
    "strided": Family([[(4096,), (8192,), (524288,)], list(product((4, 9, 25, 64), repeat=3))]),
    "trig": Family(_ASSORTED, TRIGONOMETRIC),
    "filter": Family(_ASSORTED, FILTERS + CONVOLUTIONS),
    "other": Family(
        _ASSORTED,
        (TransformKind.HFFT, TransformKind.IHFFT, TransformKind.CENTRED, TransformKind.FIRST_AXIS),
    ),
    "types": Family(_ASSORTED, tuple(TransformKind)),
}
NAMES = (*FAMILIES, "fused")
"""The last family is of random loops under `fuse`."""

_MOST_PROGRAMS = 10_000


def _gapped(
    transform: TransformSpec, output: bool, generator: random.Random, step: int
) -> LayoutSpec:
    strides: list[int] = []
    for extent in reversed(transform.shape(output)[1:]):
        strides.insert(0, step)
        step = step * extent + generator.choice((0, 1, 8))
    return LayoutSpec(tuple(strides), step, (generator.randrange(4), generator.randrange(4)))


def _batch_innermost(transform: TransformSpec, output: bool) -> LayoutSpec:
    batch, *extents = transform.shape(output)
    strides = tuple(batch * math.prod(extents[axis + 1 :]) for axis in range(len(extents)))
    return LayoutSpec(strides, 1)


def _varied(
    plain: TransformSpec, number: int, is_strided: bool, generator: random.Random
) -> TransformSpec:
    def now_and_then(share: float) -> bool:
        return generator.random() < share

    fewest = -(-FEWEST_VALUES // math.prod(plain.shape(True)))
    extra = generator.choice((0, 0, 1, 2)) if math.prod(plain.lengths) <= 1 << 20 else 0
    scale = TOKEN_SCALE if now_and_then(0.2) else 1.0
    plain = replace(plain, batch=fewest + extra, scale=scale, callbacks=now_and_then(0.2))
    is_split = number % 13 == 5  # by count, so that even the smoke level has some
    if is_split and not is_strided and plain.kind not in CONVOLUTIONS:
        return replace(plain, devices=generator.choice((2, 3)))
    sides, has_gaps = [], is_strided or now_and_then(0.25)
    for output in (False, True):
        if is_strided and len(plain.lengths) == 3:
            side = _batch_innermost(plain, output)
        elif has_gaps:
            side = _gapped(plain, output, generator, generator.randint(1 + is_strided, 3))
        else:
            side = LayoutSpec()
        sides.append(replace(side, planar=plain.is_complex(output) and now_and_then(0.2)))
    if now_and_then(0.4) and not (plain.is_halved and has_gaps):
        side = LayoutSpec() if plain.is_halved else sides[0]
        return replace(plain, in_place=True, source=side, target=side)
    return replace(plain, source=sides[0], target=sides[1])


def _retyped(transform: TransformSpec, generator: random.Random) -> TransformSpec:
    """Give it other stored types, and at times an automatic scale."""
    source = generator.choice([None, "bfloat16", *STORED_TYPES])
    target = generator.choice([None, None, "float16", "bfloat16"])
    if transform.in_place:
        source = target
    typed = replace(
        transform,
        source=replace(transform.source, stored_type=source),
        target=replace(transform.target, stored_type=target),
    )
    overflows = typed.dtype(False).kind in "iu" and typed.dtype(True).name == "float16"
    is_rescaled = overflows or not typed.has_other_types or generator.random() < 0.3
    return replace(typed, scale=1.0, is_rescaled=True) if is_rescaled else typed


def _family(name: str, level: Level, generator: random.Random) -> Iterator[TransformSpec]:
    family = FAMILIES[name]
    groups = [[s for s in group if math.prod(s) <= level.largest] for group in family.groups]
    forms, is_strided = list(product(family.kinds, Precision)), name == "strided"
    if level.cases_a_family is None:
        for number, (lengths, (kind, precision)) in enumerate(product(chain(*groups), forms)):
            yield _varied(TransformSpec(kind, lengths, precision), number, is_strided, generator)
        return
    generator.shuffle(forms)
    drawn: set[TransformSpec] = set()
    unseen = set(family.kinds)
    for kind, precision in cycle(forms):
        if len(drawn) >= level.cases_a_family and kind not in unseen:
            continue
        group = generator.choice(groups)
        # Large sizes take most of the time, so they come up less often.
        weights = [1 / max(1 << 17, math.prod(lengths)) ** 0.5 for lengths in group]
        plain = TransformSpec(kind, generator.choices(group, weights)[0], precision)
        transform = _varied(plain, len(drawn), is_strided, generator)
        if transform not in drawn:
            drawn.add(transform)
            unseen.discard(kind)
            yield transform
        if len(drawn) >= level.cases_a_family and not unseen:
            return


def _programs(level: Level, generator: random.Random) -> Iterator[ProgramSpec]:
    for number in range(level.cases_a_family or _MOST_PROGRAMS):
        largest = min(level.largest, 1 << generator.choice((10, 14, 14, 17, 17, 20)))
        precision = Precision.DOUBLE if number % 4 == 3 else Precision.SINGLE
        yield ProgramSpec(generator.randrange(10**9), largest, precision)


def cases(level: str, families: Sequence[str], seed: int) -> list[Case]:
    """Draw the cases. A family's depend on the seed alone, not on the other families."""
    found: list[Case] = []
    for name in dict.fromkeys(families):
        generator = random.Random(f"{seed} {name}")
        if name not in FAMILIES:
            found += _programs(LEVELS[level], generator)
            continue
        plain = list(_family(name, LEVELS[level], generator))
        found += [_retyped(each, generator) for each in plain] if name == "types" else plain
    return found
