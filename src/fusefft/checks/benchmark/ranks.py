"""Times a real 3-D transform and its inverse on MPI ranks, in double, beside mpi4py-fft's.

Both start from slabs, leave the spectrum transposed, scale nothing, use one thread a rank, and work
between arrays that exist already. They take turns, and a sample is the slowest rank's time.
`measure` starts the ranks, which run this file.
"""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fusefft
from fusefft.checks.benchmark.comparison import OURS
from fusefft.checks.benchmark.launcher import local_launch
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.benchmark.transforms import AGREEMENT
from fusefft.checks.errors import WrongCallError
from fusefft.checks.installed import is_installed, own_version
from fusefft.checks.kinds import TransformKind
from fusefft.checks.reference import gate, ratio
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.runtime import discovery

PEER = "mpi4py-fft"
KINDS = (TransformKind.REAL_FORWARD, TransformKind.REAL_INVERSE)
POINTS = (128, 256)
"""Along each side of the cube."""


def measure(ranks: int, points: Sequence[int], trials: int) -> list[list[Measurement]]:
    """Return, for each size and direction, our row and then the peer's, if it is installed."""
    if not is_installed("mpi4py"):
        raise WrongCallError("a benchmark on ranks needs mpi4py; install fusefft[mpi]")
    arguments = ["-m", __name__, *map(str, (trials, *points))]
    command, environment = local_launch(ranks, arguments)
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise fusefft.DeviceError(f"the ranks failed: {done.stderr.strip()[-2000:]}")
    lines = [line for line in done.stdout.splitlines() if line.startswith("[{")]
    return [[Measurement(**row) for row in json.loads(line)] for line in lines]


class _RankImplementation(NamedTuple):
    """Holds a forward and an inverse transform between this rank's `field` and `spectrum`."""

    library: str
    version: str
    runs: Sequence[Callable[[], object]]
    field: np.ndarray[Any, Any]
    field_slices: tuple[slice, ...]
    spectrum: np.ndarray[Any, Any]
    spectrum_slices: tuple[slice, ...]
    workspace_bytes: int | None = None


def _ours(shape: tuple[int, ...], comm: Any) -> _RankImplementation:
    field = fusefft.DistributedArray.empty(shape, np.float64, comm, device="cpu")
    field.bricks[0].array[...] = 0
    spectrum = fusefft.rfftn(field, workers=1, device="cpu")
    options: dict[str, Any] = {"workers": 1, "device": "cpu"}
    forward = fusefft.plan(fusefft.rfftn, field, out=spectrum, **options)
    inverse = fusefft.plan(fusefft.irfftn, spectrum, shape, norm="forward", out=field, **options)
    workspace = np.empty(max(forward.workspace_bytes, inverse.workspace_bytes), np.uint8)
    runs = [
        partial(forward, field, spectrum, workspace=workspace),
        partial(inverse, spectrum, field, workspace=workspace),
    ]
    (real,), (bins,) = field.bricks, spectrum.bricks
    arrays = real.array, real.slices, bins.array, bins.slices
    return _RankImplementation(OURS, own_version(), runs, *arrays, workspace.nbytes)


def _peers(shape: tuple[int, ...], comm: Any) -> Iterator[_RankImplementation]:
    """Yield the peer with and without one FFTW plan for both whole axes, in its own arrays."""
    if not is_installed("mpi4py_fft"):
        return
    from mpi4py_fft import PFFT

    for collapse in (True, False):
        effort = {"planner_effort": "FFTW_MEASURE", "threads": 1}
        peer = PFFT(comm, shape, dtype=float, grid=(-1,), collapse=collapse, **effort)
        runs = [partial(run, normalize=False) for run in (peer.forward, peer.backward)]
        field = peer.forward.input_array, peer.local_slice(False)
        spectrum = peer.forward.output_array, peer.local_slice(True)
        yield _RankImplementation(PEER, importlib.metadata.version(PEER), runs, *field, *spectrum)


def _product(lines: Any, slices: Sequence[slice]) -> Any:
    return math.prod(np.ix_(*(line[part] for line, part in zip(lines, slices, strict=True))))


def _errors(
    implementation: _RankImplementation, lines: np.ndarray[Any, Any], comm: Any
) -> list[float]:
    """Return the error of each direction.

    The field is a product of three random lines, so its spectrum is known in long double.
    """

    def error(actual: Any, expected: Any) -> float:
        sums = np.array([np.sum(abs(actual - expected) ** 2), np.sum(abs(expected) ** 2)], float)
        wrong, whole = comm.allreduce(sums)
        return math.sqrt(ratio(wrong, whole))

    wide = lines.astype(np.longdouble)
    field, bins = (
        _product(wide, implementation.field_slices),
        _product(np.fft.fft(wide), implementation.spectrum_slices),
    )
    implementation.field[...] = field
    implementation.runs[0]()
    forward = error(implementation.spectrum, bins)
    implementation.spectrum[...] = bins
    implementation.runs[1]()
    return [forward, error(implementation.field, field * lines.shape[1] ** 3)]


def _seconds(run: Callable[[], object], comm: Any) -> float:
    comm.Barrier()
    start = time.perf_counter()
    run()
    return float(max(comm.allgather(time.perf_counter() - start)))


def _failure(library: str, error: float, own_gate: float) -> str:
    allowed = own_gate * (1 if library == OURS else AGREEMENT)
    return f"the error is {error:.2e}, over {allowed:.2e}" if error > allowed else ""


def _compare(points: int, trials: int, comm: Any) -> Iterator[list[Measurement]]:
    shape, lines = (points,) * 3, np.random.default_rng(0).standard_normal((3, points))
    implementations = [_ours(shape, comm), *_peers(shape, comm)]
    errors = [_errors(implementation, lines, comm) for implementation in implementations]
    fields = [_product(lines, implementation.field_slices) for implementation in implementations]
    samples = np.empty((trials, len(implementations), 1 + len(KINDS)))
    for trial in samples:
        for implementation, field, times in zip(implementations, fields, trial, strict=True):
            refill = partial(np.copyto, implementation.field, field)  # it is also the yardstick
            times[:] = [
                _seconds(refill, comm),
                *(_seconds(run, comm) for run in implementation.runs),
            ]
    copy, *by_kind = np.median(samples, axis=0).T.tolist()
    for direction, (kind, medians) in enumerate(zip(KINDS, by_kind, strict=True)):
        work = TransformSpec(kind, shape, Precision.DOUBLE)
        case = f"{comm.size} ranks", str(kind), str(work.precision), "x".join(map(str, shape)), 1
        ours, *peers = (
            Measurement(
                *case,
                implementation.library,
                seconds=median,
                copies=median / copy[0],
                speedup=None if implementation.library == OURS else median / medians[0],
                gflops=1e-9 * work.operations / median,
                error=both[direction],
                workspace_bytes=implementation.workspace_bytes,
                effort="estimate",
                threads=1,
                version=implementation.version,
                device=discovery.find("cpu").model,
                failure=_failure(implementation.library, both[direction], gate(work)),
            )
            for implementation, median, both in zip(implementations, medians, errors, strict=True)
        )
        yield [ours, *sorted(peers, key=lambda row: (bool(row.failure), row.seconds))[:1]]


def _main() -> None:
    from mpi4py import MPI

    trials, *sizes = map(int, sys.argv[1:])
    for points in sizes:
        for rows in _compare(points, trials, MPI.COMM_WORLD):
            if MPI.COMM_WORLD.rank == 0:
                print(json.dumps(list(map(dataclasses.asdict, rows))), flush=True)


if __name__ == "__main__":
    _main()
