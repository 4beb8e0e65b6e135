"""Fits the cost model's rates to what time_schedules.py measured, and rewrites rates.json.

    python tools/fit_rates.py SAMPLES.pickle [...]

Register counts are fitted first, to the compiler's reports of spills; then times. It needs SciPy.
"""

from __future__ import annotations

import json
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from fusefft.model.schedule import Queue
from fusefft.planning.gpu import queues, rates
from fusefft.planning.gpu.cost import estimate, least_time, register_cap, registers_needed
from fusefft.planning.gpu.rates import Rates
from fusefft.planning.gpu.schedules import grid_of
from fusefft.planning.gpu.spills import tolerated_spill

CYCLES_A_SECOND = 1.755e9
KEPT = ("launch", "spill", "queue_part")
"""What batches of 512 MiB, and kernels that hardly spill, say nothing about; and the price of a
queue's third part, which mostly costs little but now and then doubles the time."""

PULL = 0.25
"""Towards the starting values, for the rates that the samples leave open."""


class Sample:
    """Holds one timed kernel, and compares it with the model's prediction."""

    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        pass_, schedule = self.pass_, self.schedule
        if isinstance(schedule, Queue):
            count = queues.item_count(pass_, schedule.items)
            parts, schedules = zip(*schedule.parts, strict=True)
            unwound = zip(queues.unwound(pass_, parts, schedule.items), schedules, strict=True)
            self.grids = [grid_of(*part, schedule.items, count) for part in unwound]
        else:
            self.grids = [grid_of(pass_, schedule)]

    def time_error(self, guess: Rates) -> Any:
        demands = [estimate(grid, self.limits, guess).demand for grid in self.grids]
        if isinstance(self.schedule, Queue):
            lag, parts = self.schedule.lag, [pass_ for pass_, _ in self.schedule.parts]
            lead = lag * sum(t.tiles for t in self.grids) / self.limits.cores / self.grids[0].blocks
            tables = sum(grid.work.shared_table_bytes for grid in self.grids)
            cycles = queues.queue_time(
                self.pass_, parts, demands, tables, lag, lead, self.limits, guess
            )
        else:
            cycles = demands[0].time(guess)
        return np.log(cycles / CYCLES_A_SECOND / self.seconds)

    def register_error(self, guess: Rates) -> Any:
        """Return the error of the predicted registers.

        A spill says how many were needed; its absence, only how many were enough.
        """
        needed = reduce(np.maximum, (registers_needed(grid, guess) for grid in self.grids))
        cap = register_cap(self.grids[0].threads, self.grids[0].blocks, self.limits)
        if self.spilled_bytes > 16:
            error = np.log(needed / (cap + (self.spilled_bytes - 16) / 4))
            return np.where(error < 0, 2 * error, error / 2)
        return np.maximum(np.log(needed / min(cap, self.registers + 4)), 0)


def read(path: str) -> Iterator[Sample]:
    with Path(path).open("rb") as file, suppress(EOFError):
        while True:
            yield Sample(pickle.load(file))


def fit(start: Rates, names: Sequence[str], errors: Callable[[Rates], list[Any]]) -> Rates:
    """Fit by least squares in the rates' logarithms. One call on arrays gives all slopes."""
    origin, nudge = np.log([getattr(start, name) for name in names]), 1e-4
    nudges = nudge * np.eye(len(names), len(names) + 1, 1)
    last: dict[bytes, Any] = {}

    def table(logs: Any) -> Any:
        if logs.tobytes() not in last:
            points = logs[:, None] + nudges
            found = errors(replace(start, **dict(zip(names, np.exp(points), strict=True))))
            last[logs.tobytes()] = np.vstack([*found, PULL * (points - origin[:, None])])
        return last[logs.tobytes()]

    result = least_squares(
        lambda logs: table(logs)[:, 0],
        origin,
        lambda logs: (table(logs)[:, 1:] - table(logs)[:, :1]) / nudge,
        loss="soft_l1",
        f_scale=0.05,
        max_nfev=16,
    )
    return replace(
        start, **{n: float(f"{v:.4g}") for n, v in zip(names, np.exp(result.x), strict=True)}
    )


def time_errors(passes: Sequence[Sequence[Sample]], guess: Rates) -> list[Any]:
    """Return errors in which the order within a pass counts more, as choosing depends on it."""
    found = []
    for samples in passes:
        errors = [sample.time_error(guess) for sample in samples]
        # At the speed of a copy, the schedules differ by a few percent, and those must count.
        first = samples[0]
        floor = least_time(first.pass_, first.limits, rates.fitted_rates()) / CYCLES_A_SECOND
        weight = 4 if min(sample.seconds for sample in samples) < 1.05 * floor else 1
        mean = sum(errors) / len(errors)
        found += [error + weight * (error - mean) for error in errors]
    return found


def report(passes: Sequence[Sequence[Sample]], guess: Rates) -> str:
    errors = np.abs([sample.time_error(guess) for samples in passes for sample in samples])
    losses = [
        min(samples, key=lambda s: s.seconds * np.exp(s.time_error(guess))).seconds
        / min(sample.seconds for sample in samples)
        for samples in passes
        if len(samples) > 3
    ]
    return (
        f"error: median {np.median(errors):.1%}, 90th percentile {np.quantile(errors, 0.9):.1%}; "
        f"the favourite over the best: mean {np.mean(losses):.3f}, worst {max(losses):.2f}"
    )


def main(paths: Sequence[str]) -> None:
    samples = [sample for path in paths for sample in read(path)]
    guess = rates.fitted_rates()
    registers = [name for name in asdict(guess) if name.endswith("registers")]
    guess = fit(guess, registers, lambda g: [sample.register_error(g) for sample in samples])
    by_pass = defaultdict(list)
    for sample in samples:
        # Far slower than even a rough model says: the host was held up while it was timed.
        if (
            sample.spilled_bytes <= tolerated_spill(sample.grids[0].blocks)
            and sample.time_error(guess) > -0.55
        ):
            by_pass[sample.pass_].append(sample)
    passes = list(by_pass.values())
    print(len(samples), "samples; before:", report(passes, guess))
    others = [name for name in asdict(guess) if name not in (*registers, *KEPT)]
    guess = fit(guess, others, lambda g: time_errors(passes, g))
    print("after:", report(passes, guess))
    Path(rates.__file__).with_suffix(".json").write_text(json.dumps(asdict(guess), indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
