"""Lists what the benchmark measures: the stored suites, and sizes chosen at random."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fusefft.checks.benchmark import csv_files, loops, signals
from fusefft.checks.benchmark.jobs import CALLS, GRADIENT_CALL, JOBS, Job
from fusefft.checks.benchmark.plain_calls import CHANGING as CHANGING
from fusefft.checks.benchmark.plain_calls import ChangingShapes, SingleArray
from fusefft.checks.benchmark.training_steps import Model, steps
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TIMED, TransformKind
from fusefft.checks.transform import Precision, TransformSpec

_FOLDER = Path(__file__).parent / "suites"
BATCH_BYTES = 1 << 29
RANDOM_SUITES = "random", "single", "changing"


@dataclass(frozen=True)
class Case:
    """Names one transform or job to time, and the family under which it is reported."""

    family: str
    work: TransformSpec | Job | loops.InnerLoop | SingleArray | ChangingShapes

    @property
    def lengths(self) -> str:
        return "x".join(map(str, self.work.lengths))


def suite_names() -> list[str]:
    return [
        *sorted(path.stem for path in _FOLDER.glob("*.csv")),
        *RANDOM_SUITES,
        "jobs",
        "loops",
        "signal",
        "training",
        "calls",
    ]


def suite(
    name: str, count: int = 50, seed: int = 0, nbytes: int | None = None, is_cpu: bool = False
) -> list[Case]:
    """Return a suite's cases. With `nbytes`, each batch is resized to so much input."""
    if name == "loops":
        return [Case("loop", loop) for loop in (loops.SMALL if is_cpu else loops.FULL).values()]
    if name == "signal":
        return [Case(name, call) for call in signals.calls(is_cpu)]
    if name == "training":
        cases = [Case("model" if isinstance(x, Model) else name, x) for x in steps(is_cpu)]
        return [*cases, Case("call", GRADIENT_CALL)]
    if name == "jobs":
        return [Case("job", job) for job in JOBS]
    if name == "calls":
        return [Case("call", job) for job in CALLS]
    if name == "single":
        return _single_arrays(count, seed)
    if name == "changing":
        return [
            Case(family, ChangingShapes(*kind, family == "median", seed=seed))
            for family in ("mean", "median")
            for kind in CHANGING.items()
        ]
    if name == "random":
        return random_cases(count, seed, nbytes or BATCH_BYTES)
    return read(_FOLDER / f"{name}.csv", nbytes)


def read(path: Path, nbytes: int | None = None) -> list[Case]:
    """Read cases from a CSV file. `nbytes` is as for `suite`."""
    columns = "family", "kind", "precision", "lengths", "batch"
    cases = csv_files.read(path, "a list of cases", columns, _case)
    return [_filling(case, nbytes) for case in cases] if nbytes else cases


def _case(row: dict[str, str]) -> Case:
    for column, choices in (("kind", TIMED), ("precision", tuple(Precision))):
        if row[column] not in choices:
            raise ValueError(f"the {column} {row[column]!r} is not one of {', '.join(choices)}")
    lengths = tuple(map(int, row["lengths"].split("x")))
    transform = TransformSpec(
        TransformKind(row["kind"]), lengths, Precision(row["precision"]), int(row["batch"])
    )
    return Case(row["family"], transform)


def _filling(case: Case, nbytes: int) -> Case:
    assert isinstance(case.work, TransformSpec)
    one = dataclasses.replace(case.work, batch=1)
    batch = max(1, nbytes // one.nbytes(output=one.kind is TransformKind.REAL_INVERSE))
    return dataclasses.replace(case, work=dataclasses.replace(one, batch=batch))


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def _near(generator: random.Random, lowest: int, highest: int) -> int:
    """Pick a number, evenly spread on a logarithmic scale."""
    return round(math.exp(generator.uniform(math.log(lowest), math.log(highest))))


def _smooth(generator: random.Random, lowest: int, highest: int) -> int:
    wanted = _near(generator, lowest, highest)
    while True:
        length = 1
        while length < 0.85 * wanted:
            length *= generator.choice((2, 2, 2, 2, 3, 3, 5, 5, 7))
        if length <= 1.15 * wanted:
            return length


def _prime(generator: random.Random, lowest: int, highest: int) -> int:
    length = _near(generator, lowest, highest)
    while not _is_prime(length):
        length += 1
    return length


def _power(generator: random.Random, lowest: int, highest: int) -> int:
    return 1 << generator.randint(lowest.bit_length() - 1, highest.bit_length() - 1)


def _sides(generator: random.Random, rank: int) -> tuple[int, ...]:
    highest = (1 << 20, 4096, 512)[rank - 1]
    pick = generator.choice((_power, _smooth))
    return tuple(pick(generator, (256, 32, 16)[rank - 1], highest) for _ in range(rank))


_FAMILIES: dict[str, Callable[[random.Random], tuple[int, ...]]] = {
    "pow2": lambda generator: (_power(generator, 16, 1 << 26),),
    "smooth": lambda generator: (_smooth(generator, 60, 2_000_000),),
    "prime": lambda generator: (_prime(generator, 17, 1_000_000),),
    "2d": lambda generator: _sides(generator, 2),
    "3d": lambda generator: _sides(generator, 3),
    "real": lambda generator: _sides(generator, generator.choice((1, 1, 2, 3))),
}


def random_cases(count: int, seed: int, nbytes: int) -> list[Case]:
    """Pick cases like the batched suite's, in its proportions, but never of its sizes."""
    listed = [case for case in suite("batched") if case.family in _FAMILIES]
    taken = {case.work.lengths for case in listed}
    generator = random.Random(seed)
    cases: list[Case] = []
    for _ in range(1000 * count):
        pattern = generator.choice(listed)
        assert isinstance(pattern.work, TransformSpec)
        for _ in range(20):
            lengths = _FAMILIES[pattern.family](generator)
            one = dataclasses.replace(pattern.work, lengths=lengths, batch=1)
            if lengths not in taken and one.nbytes(False) <= 2 * nbytes:
                taken.add(lengths)
                cases.append(_filling(Case(pattern.family, one), nbytes))
                break
        if len(cases) == count:
            return cases
    raise WrongCallError(f"there are not {count} different sizes that fit {nbytes} bytes")


def _single_arrays(count: int, seed: int) -> list[Case]:
    """Pick arrays of 2,048 to 256^3 values. Each is timed as a call, and then captured."""
    generator, arrays = random.Random(seed), dict[SingleArray, None]()
    while len(arrays) < count:
        rank, pick = generator.randint(1, 3), generator.choice((_power, _smooth))
        side = round(_near(generator, 2048, 256**3) ** (1 / rank))
        lengths = tuple(pick(generator, side, side * 3 // 2) for _ in range(rank))
        kind = generator.choice(("c2c", "c2c", "r2c", "c2r"))
        precision = generator.choice(("single", "single", "double"))
        if 2048 <= math.prod(lengths) <= 256**3:
            arrays[SingleArray(kind, lengths, precision)] = None
    captured = [Case("captured", dataclasses.replace(a, is_captured=True)) for a in arrays]
    return [*(Case("single", array) for array in arrays), *captured]
