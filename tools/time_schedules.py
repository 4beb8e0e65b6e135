"""Times many schedules of many passes on a CUDA device, as data for fit_rates.py.

    python tools/time_schedules.py OUT.pickle --seed 1 --problems 120 --seconds 150

It takes the cost model's favourites and some that it likes less, and checks a sample of each result
against that of the first schedule of its pass. It needs CuPy.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import pickle
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from shapes import Sizes, batched, random_sizes

from fusefft.codegen.gpu.kernels import generate
from fusefft.engine import gpu
from fusefft.engine.blueprints import LoadedBlueprint
from fusefft.engine.program import Program
from fusefft.engine.tables import Tables
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import Queue, Schedule
from fusefft.planning.gpu.policy import GpuPolicy
from fusefft.planning.gpu.queues import queue_of
from fusefft.planning.planner import candidate_plans
from fusefft.render.c import render
from fusefft.runtime.device import Binary
from fusefft.runtime.nvrtc import compile_for

BUFFER_BYTES = 6 << 30


@dataclass
class Sample:
    """Holds one scheduled pass, and what was measured of it."""

    sizes: Sizes
    pass_: Pass
    schedule: Schedule | Queue
    limits: Limits
    registers: int = 0
    spilled_bytes: int = 0
    seconds: float = math.nan
    error: float = math.nan


def candidates(task: tuple[Sizes, Limits, int]) -> list[Sample]:
    sizes, limits, seed = task
    rng, problem = random.Random(f"{seed}{sizes}"), batched(*sizes)
    policy = GpuPolicy(limits, problem.precision, breadth=3)
    plans = candidate_plans(problem, policy, 1.3)
    near = [plan for plan in plans[1:] if plan.cost < 1.3 * plans[0].cost]
    samples = []
    for rank, plan in enumerate([plans[0], *rng.sample(near, min(3, len(near)))]):
        for pass_ in plan.passes:
            scheduled = policy.candidates(pass_)
            others = [
                candidate.schedule
                for candidate in scheduled[1:]
                if candidate.cost < 1.3 * scheduled[0].cost
            ]
            candidates = [scheduled[0].schedule]
            if rank == 0:
                candidates += others[:2] + rng.sample(others[2:], min(3, len(others[2:])))
                candidates += [nudged(pass_, rng.choice(candidates[:3]), rng) for _ in range(2)]
                candidates += {where_held(each): each for each in reversed(others)}.values()
            samples += [
                Sample(sizes, pass_, schedule, limits) for schedule in dict.fromkeys(candidates)
            ]
    return samples


def where_held(schedule: Schedule | Queue) -> tuple[str, int]:
    """Tell apart the schedules that the model prices with different constants."""
    if isinstance(schedule, Queue):
        return "queue", min(schedule.parts[0][1].blocks, 3)
    return (
        ("block", min(schedule.blocks, 2))
        if schedule.cluster == 1
        else ("cluster", schedule.spread)
    )


def nudged(pass_: Pass, schedule: Schedule | Queue, rng: random.Random) -> Schedule | Queue:
    """Return a schedule with a lag, threads or blocks that the model would never choose."""
    if isinstance(schedule, Queue):
        lag = max(1, round(schedule.lag * rng.choice([0.5, 0.7, 1.5, 2])))
        parts, schedules = zip(*schedule.parts, strict=True)
        return queue_of(pass_, parts, schedules, lag)
    threads = schedule.threads * rng.choice([0.5, 1, 2])
    if threads != schedule.threads and threads % 32 == 0 and threads <= 1024:
        blocks = (
            schedule.blocks if threads < schedule.threads else max(1, round(schedule.blocks * 0.7))
        )
        return replace(schedule, threads=int(threads), blocks=min(blocks, int(2048 // threads)))
    return replace(schedule, blocks=max(1, round(schedule.blocks * 0.7 - 0.1)))


def prepared(task: tuple[Sample, str]) -> tuple[Sample, gpu.Blueprint, Binary]:
    sample, architecture = task
    program = generate(sample.pass_, sample.schedule, sample.limits)
    source = render(program.kernel, "cuda")
    binary = compile_for(source.text, architecture)
    sample = replace(sample, registers=binary.registers, spilled_bytes=binary.spilled_bytes)
    blueprint = gpu.blueprint(sample.pass_, sample.schedule, program, source, Tables())
    computed = blueprint.tables._replace(contents=partial(bytes, blueprint.tables.contents()))
    return sample, replace(blueprint, tables=computed), binary  # it goes to another process


class Bench:
    """Times kernels on buffers that every sample shares."""

    def __init__(self, device: Any) -> None:
        import cupy

        self.cupy, self.device = cupy, device
        self.noise = {
            size: (cupy.random.random(BUFFER_BYTES // max(size, 4), "f") - 0.5).astype(f"f{size}")
            for size in (2, 4, 8)
        }
        self.output = cupy.empty(BUFFER_BYTES, "u1")
        self.spare = cupy.empty((5, 128 << 20), "u1")
        self.firsts: dict[Pass, Any] = {}

    def measure(self, sample: Sample, program: Program) -> Sample:
        pass_ = sample.pass_
        source, size = self.noise[pass_.source.layout.scalar.size], pass_.target.layout.scalar.size
        output = self.output[: pass_.target.layout.nbytes].view(f"f{size}")
        names = ["counters", "ring1", "ring2", "ring3"]
        values = {name: row.data.ptr for name, row in zip(names, self.spare, strict=False)}
        values["param0"] = self.noise[pass_.precision.size].data.ptr
        values |= {pass_.source.name: source.data.ptr, pass_.target.name: output.data.ptr}
        output[:] = source[: len(output)] if pass_.is_in_place else math.nan
        program.run_by_name(values, None)
        probe = output[:: len(output) // 100_003 | 1].astype("d")
        first = self.firsts.setdefault(pass_, probe)
        error = float(abs(probe - first).max() / abs(first).max())

        def twice() -> None:
            program.run_by_name(values, None)
            program.run_by_name(values, None)

        program.run_by_name(values, None)
        seconds = min(self.device.time(twice) for _ in range(3)) / 2
        return replace(sample, seconds=seconds, error=error)


def sweep(all_sizes: Sequence[Sizes], seed: int, seconds: float) -> Iterator[Sample]:
    from fusefft.runtime.cuda import cuda_device

    deadline = time.monotonic() + seconds
    with multiprocessing.get_context("spawn").Pool(multiprocessing.cpu_count() - 1) as pool:
        device = cuda_device(0)
        lists = pool.map_async(candidates, [(sizes, device.limits, seed) for sizes in all_sizes], 1)
        bench = Bench(device)
        tasks = [(sample, device.architecture) for samples in lists.get() for sample in samples]
        print(len(tasks), "kernels", flush=True)
        for sample, plan, binary in pool.imap_unordered(prepared, tasks, 3):
            if time.monotonic() > deadline:
                return
            yield bench.measure(
                sample, Program(device, [LoadedBlueprint(plan, binary, device).at({})])
            )


def record(samples: Iterator[Sample], path: Path) -> None:
    with path.open("wb") as file:
        for sample in samples:
            pickle.dump(vars(sample), file)
            tolerance = np.finfo(sample.pass_.target.layout.scalar.value).eps * 50
            if not sample.error < tolerance:
                print(
                    "WRONG",
                    sample.sizes,
                    sample.error,
                    getattr(sample.schedule, "lag", sample.schedule),
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--problems", type=int, default=120)
    parser.add_argument("--seconds", type=float, default=150)
    options = parser.parse_args()
    record(
        sweep(random_sizes(options.seed, options.problems), options.seed, options.seconds),
        options.output,
    )
