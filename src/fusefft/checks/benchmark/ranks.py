"""A real 3-D transform in double precision on MPI ranks, and its inverse, beside mpi4py-fft's.

Both start from slabs, leave the spectrum transposed, scale nothing, use one thread a rank, and work
between arrays that exist already. They take turns, and a sample is the slowest rank's time.
`measure` starts the ranks, which run this file.
"""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fusefft
from fusefft.checks.benchmark.contest import OURS, own_version
from fusefft.checks.benchmark.launcher import local_launch
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.blocks import is_installed
from fusefft.runtime import discovery

PEER = "mpi4py-fft"
KINDS = ("r2c", "c2r")
POINTS = (128, 256)
"""Along each side of the cube."""


def measure(ranks: int, points: Sequence[int], trials: int) -> list[list[Measurement]]:
    """For each size and direction, our row and then the peer's, if that is installed."""
    if not is_installed("mpi4py"):
        raise ValueError("a benchmark on ranks needs mpi4py; install fusefft[mpi]")
    arguments = ["-m", __name__, *map(str, (trials, *points))]
    command, environment = local_launch(ranks, arguments)
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise fusefft.DeviceError(f"the ranks failed: {done.stderr.strip()[-2000:]}")
    lines = [line for line in done.stdout.splitlines() if line.startswith("[{")]
    return [[Measurement(**row) for row in json.loads(line)] for line in lines]


class _Entrant(NamedTuple):
    """A forward and an inverse transform between this rank's `field` and `spectrum`."""

    library: str
    version: str
    runs: Sequence[Callable[[], object]]
    field: np.ndarray[Any, Any]
    field_slices: tuple[slice, ...]
    spectrum: np.ndarray[Any, Any]
    spectrum_slices: tuple[slice, ...]
    workspace_bytes: int | None = None


def _ours(shape: tuple[int, ...], comm: Any) -> _Entrant:
    field = fusefft.DistributedArray.empty(shape, np.float64, comm, device="cpu")
    field.bricks[0].array[...] = 0
    spectrum = fusefft.rfftn(field, workers=1, device="cpu")
    options = {"workers": 1, "device": "cpu"}
    forward = fusefft.plan(fusefft.rfftn, field, out=spectrum, **options)
    inverse = fusefft.plan(fusefft.irfftn, spectrum, shape, norm="forward", out=field, **options)
    workspace = np.empty(max(forward.workspace_bytes, inverse.workspace_bytes), np.uint8)
    runs = [
        partial(forward, field, spectrum, workspace=workspace),
        partial(inverse, spectrum, field, workspace=workspace),
    ]
    (real,), (bins,) = field.bricks, spectrum.bricks
    arrays = real.array, real.slices, bins.array, bins.slices
    return _Entrant(OURS, own_version(), runs, *arrays, workspace.nbytes)


def _peers(shape: tuple[int, ...], comm: Any) -> Iterator[_Entrant]:
    """With and without one FFTW plan for both whole axes. It works in its own arrays."""
    if not is_installed("mpi4py_fft"):
        return
    from mpi4py_fft import PFFT

    for collapse in (True, False):
        effort = {"planner_effort": "FFTW_MEASURE", "threads": 1}
        peer = PFFT(comm, shape, dtype=float, grid=(-1,), collapse=collapse, **effort)
        runs = [partial(run, normalize=False) for run in (peer.forward, peer.backward)]
        field = peer.forward.input_array, peer.local_slice(False)
        spectrum = peer.forward.output_array, peer.local_slice(True)
        yield _Entrant(PEER, importlib.metadata.version(PEER), runs, *field, *spectrum)


def _contest(points: int, trials: int, comm: Any) -> list[list[Measurement]]:
    """The input is a product of three random lines, so its spectrum is known in long double."""
    shape = (points,) * 3
    lines = np.random.default_rng(0).standard_normal((3, points))
    bins = np.fft.fft(lines.astype(np.longdouble))
    entrants = [_ours(shape, comm), *_peers(shape, comm)]

    def product(factors: Any, slices: Sequence[slice]) -> Any:
        return math.prod(np.ix_(*(line[part] for line, part in zip(factors, slices, strict=True))))

    def error(actual: Any, expected: Any) -> float:
        sums = np.array([np.sum(abs(actual - expected) ** 2), np.sum(abs(expected) ** 2)], float)
        wrong, whole = comm.allreduce(sums)
        return math.sqrt(wrong / whole)

    def seconds(run: Callable[[], object]) -> float:
        comm.Barrier()
        start = time.perf_counter()
        run()
        return float(max(comm.allgather(time.perf_counter() - start)))

    errors, fields = [], [product(lines, entrant.field_slices) for entrant in entrants]
    for entrant, field in zip(entrants, fields, strict=True):
        entrant.field[...] = field
        entrant.runs[0]()
        forward = error(entrant.spectrum, product(bins, entrant.spectrum_slices))
        entrant.runs[1]()
        errors.append((forward, error(entrant.field / points**3, field)))
    samples: list[list[list[float]]] = [[] for _ in entrants]
    for _ in range(trials):
        for entrant, field, own in zip(entrants, fields, samples, strict=True):
            entrant.field[...] = field
            own.append([seconds(run) for run in entrant.runs])
    cases = []
    for direction, kind in enumerate(KINDS):
        medians = [statistics.median(pair[direction] for pair in own) for own in samples]
        ours, *peers = (
            Measurement(
                f"{comm.size} ranks",
                kind,
                "double",
                "x".join(map(str, shape)),
                1,
                entrant.library,
                seconds=median,
                speedup=None if entrant.library == OURS else median / medians[0],
                gflops=2.5e-9 * points**3 * math.log2(points**3) / median,
                error=both[direction],
                workspace_bytes=entrant.workspace_bytes,
                effort="estimate",
                threads=1,
                version=entrant.version,
                device=discovery.find("cpu").model,
            )
            for entrant, median, both in zip(entrants, medians, errors, strict=True)
        )
        cases.append([ours, *sorted(peers, key=lambda row: row.seconds or 0)[:1]])
    return cases


def _main() -> None:
    from mpi4py import MPI

    trials, *sizes = map(int, sys.argv[1:])
    for points in sizes:
        for rows in _contest(points, trials, MPI.COMM_WORLD):
            if MPI.COMM_WORLD.rank == 0:
                print(json.dumps(list(map(dataclasses.asdict, rows))), flush=True)


if __name__ == "__main__":
    _main()
