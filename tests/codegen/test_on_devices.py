"""Both sides of the planner's thresholds, and every kind of schedule, on the devices present."""

import dataclasses
import random

import numpy as np
import pytest
from support.accuracy import check_gate, gate
from support.problems import make_case, relative_error, run
from support.schedules import kind_of, variants_of

import fusefft
from fusefft.algorithms.factors import prime_factors
from fusefft.engine import gpu
from fusefft.engine.blueprints import LoadedBlueprint
from fusefft.engine.build import build
from fusefft.engine.executable import Executable
from fusefft.engine.tables import Tables
from fusefft.engine.workspace import place_regions
from fusefft.runtime.discovery import find


class Shrunken:
    """A real device that claims less than it has."""

    def __init__(self, device, **limits):
        self._device, self.limits = device, dataclasses.replace(device.limits, **limits)

    def __getattr__(self, name):
        return getattr(self._device, name)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("fft", (64, 3000)),
        ("rfft", (64, 4096)),
        pytest.param("irfft", (64, 5625), marks=pytest.mark.full),
        pytest.param("fft", (64, 1031), marks=pytest.mark.full),
        pytest.param("filter", (64, 48, 40), marks=pytest.mark.full),
        pytest.param("real filter", (64, 4096), marks=pytest.mark.full),
        pytest.param("dct2", (64, 64, 48), marks=pytest.mark.full),
    ],
)
def test_every_kind_of_schedule_gives_the_same_bits_each_time(name, shape, accelerator):
    device = Shrunken(find(accelerator), tile_bytes=16384, core_tile_bytes=32768, cache_bytes=2**18)
    case = make_case(name, shape, range(1, len(shape)), dtype=np.float32)
    found = list(variants_of(case.problem, device.limits))
    random.Random(0).shuffle(found)
    for kind, plan in {kind_of(schedule): plan for schedule, plan in found}.items():
        kernels = [
            gpu.compiled(candidate.pass_, candidate.schedule, device, Tables())[1:]
            for candidate in plan.scheduled
        ]
        launches = [LoadedBlueprint(*kernel, device).at({}) for kernel in kernels]
        executable = Executable(case.problem, device, launches, *place_regions(plan.regions))
        first, *others = (run(executable, case) for _ in range(3))
        transforms = 2 if name.endswith("filter") else 1
        assert relative_error(first, case.expected) < gate(np.float32, shape[1:]) * transforms, kind
        assert all((first == other).all() for other in others), kind


def test_a_grid_is_split_over_launches(accelerator):
    case = make_case("fft", (1000, 64), [1], dtype=np.float32)
    executable = build(case.problem, Shrunken(find(accelerator), largest_grid=3))
    assert "first_tile" in executable.sources()[0]
    assert relative_error(run(executable, case), case.expected) < gate(np.float32, [64])


def test_any_byte_but_zero_is_true(device):
    truths = np.frombuffer(b"\x02\x00\xff", bool)
    assert fusefft.fft(truths, device=device)[0] == 2
    product = fusefft.fft(np.ones(3), load=lambda v, t: v * t, params={"t": truths}, device=device)
    assert product[0] == 2


@pytest.mark.full
@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("tiles", [1 / 12, 1 / 4, 1 / 3, 1 / 2, 1, 2, 8])
def test_both_sides_of_what_fits_on_chip(tiles, precision, device):
    limit = int(find(device).limits.tile_bytes * tiles) // (2 * np.dtype(precision).itemsize)
    smooth = fusefft.prev_fast_len(limit - 1), fusefft.next_fast_len(limit)
    primes = [
        next(n for n in candidates if len(prime_factors(n)) == 1)
        for candidates in (range(limit - 1, 0, -1), range(limit, 2 * limit))
    ]
    for length in (*smooth, *primes):
        check_gate("fft", (length,), precision, device)
    for length in smooth:
        check_gate("rfft", (2 * length,), precision, device)
        check_gate("fft2", (length, 6), precision, device)
