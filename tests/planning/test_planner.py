"""The planner is total, keeps within a device's limits, and spends the passes that it should."""

import dataclasses
import math
import random

import pytest

from fusefft.codegen.gpu.kernels import generate
from fusefft.engine.build import describe
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Aliasing, Kind, Problem
from fusefft.model.schedule import Queue
from fusefft.planning.gpu.cost import register_cap
from fusefft.planning.gpu.spills import replanned
from fusefft.planning.planner import plan_problem
from fusefft.runtime.targets import TARGETS

H100, SMALL = TARGETS["sm_90"][1], TARGETS["opencl-small"][1]


def batch_of(lengths, kind=Kind.COMPLEX, scalar=Scalar.FLOAT32, elements=2**26, **options):
    shape = (max(1, elements // math.prod(lengths)), *lengths)
    source = target = Layout.contiguous(shape, scalar, kind in (Kind.COMPLEX, Kind.FILTER))
    if kind is Kind.REAL:
        target = Layout.contiguous((*shape[:-1], shape[-1] // 2 + 1), scalar, True)
    return Problem(kind, source, target, scalar, tuple(range(1, len(shape))), lengths, **options)


@pytest.mark.parametrize("seed", range(6))
def test_any_length_fits_a_small_device(seed):
    rng = random.Random(seed)
    length = int(2 ** rng.uniform(9, 23))
    problem = batch_of((length,), rng.choice([Kind.COMPLEX, Kind.REAL]), elements=2**22)
    for candidate in plan_problem(problem, SMALL).scheduled:
        kernel = generate(candidate.pass_, candidate.schedule, SMALL).kernel
        assert kernel.shared_bytes <= SMALL.tile_bytes and kernel.threads <= SMALL.block_threads
        assert kernel.cluster == 1 and not isinstance(candidate.schedule, Queue)


@pytest.mark.parametrize("kibibytes", [16, 32])
def test_one_short_transform_fits_a_core_with_little_memory(kibibytes):
    """A tile so small that many blocks share a core must not be given more than fit."""
    limits = dataclasses.replace(SMALL, tile_bytes=kibibytes << 10, core_tile_bytes=kibibytes << 10)
    for length in (14, 22, 36, 100, 136, 272):
        for kind in (Kind.COMPLEX, Kind.REAL):
            for scheduled in plan_problem(batch_of((length,), kind, elements=1), limits).scheduled:
                kernel = generate(scheduled.pass_, scheduled.schedule, limits).kernel
                assert kernel.shared_bytes * kernel.blocks <= limits.core_tile_bytes


@pytest.mark.parametrize(
    ("lengths", "kind", "passes"),
    [
        ((16384,), Kind.COMPLEX, 1),
        ((2**18,), Kind.COMPLEX, 1),
        ((8191,), Kind.COMPLEX, 1),
        ((256, 256), Kind.COMPLEX, 1),
        ((512, 512), Kind.COMPLEX, 1),
        ((32, 32, 32), Kind.COMPLEX, 1),
        ((256, 256, 256), Kind.COMPLEX, 2),
        ((1001,), Kind.REAL, 1),
        ((2**23,), Kind.REAL, 2),
        ((4096,), Kind.FILTER, 1),
        ((4096, 4096), Kind.FILTER, 3),
    ],
)
def test_trips_through_memory_on_an_h100(lengths, kind, passes):
    assert len(plan_problem(batch_of(lengths, kind), H100).scheduled) == passes


@pytest.mark.parametrize(("lengths", "passes"), [((256, 256), 2), ((16384,), 1), ((32768,), 2)])
def test_one_small_array_fills_the_card_unless_it_is_a_short_line(lengths, passes):
    assert len(plan_problem(batch_of(lengths, elements=1), H100).passes) == passes


@pytest.mark.parametrize("lengths", [(2**24,), (3**15,), (2048, 2048), (200, 200, 200)])
def test_the_target_serves_as_scratch(lengths):
    assert not plan_problem(batch_of(lengths), H100).scratch


def test_in_place_takes_scratch_only_where_a_pass_transposes():
    in_place = {"aliasing": Aliasing.SAME_START}
    assert not plan_problem(batch_of((2048, 2048), **in_place), H100).scratch
    assert plan_problem(batch_of((2**24,), **in_place), H100).scratch == {"scratch0": 2**29}


def test_a_kernel_serves_other_batch_counts():
    sources = [describe(batch_of((1024,), elements=n), H100, "cuda")[1] for n in (2**26, 3 * 2**25)]
    assert sources[0] == sources[1]


def test_wide_accesses_need_proof_of_alignment():
    problem = batch_of((1024,), Kind.REAL)
    odd = dataclasses.replace(problem, source=dataclasses.replace(problem.source, alignment=4))
    wide = "(const float2*)(source"
    assert wide in describe(problem, H100, "cuda")[1][0]
    assert wide not in describe(odd, H100, "cuda")[1][0]


def test_source_is_the_same_in_every_process(python):
    program = (
        "from fusefft.cli.main import main;"
        "main(['explain', '--length', '61', '90', '-b', '50', '--target', 'sm_90', '--source'])"
    )
    first, second = (python("-c", program, PYTHONHASHSEED=seed).stdout for seed in (1, 2))
    assert "__global__" in first and first == second


def test_rows_take_a_factor_from_long_columns_unless_that_needs_scratch():
    def methods(**options):
        plan = plan_problem(batch_of((4096, 4096), Kind.REAL, **options), H100)
        return {method.name for method in plan.decisions.values()}

    assert "straddle" in methods()
    assert "straddle" not in methods(aliasing=Aliasing.OTHER)


def test_the_tiles_of_a_batch_share_each_part_of_a_long_table():
    problem = batch_of((1000003,), scalar=Scalar.FLOAT64, elements=2**25)
    for scheduled in plan_problem(problem, H100).scheduled:
        assert scheduled.schedule.groups[0].dims == scheduled.pass_.batch


def test_only_a_source_beyond_the_cache_is_prefetched():
    def prefetches(elements, limits=H100):
        return "prefetch" in describe(batch_of((16384,), elements=elements), limits, "cuda")[1][0]

    assert prefetches(2**26) and not prefetches(2**20)
    assert not prefetches(2**26, dataclasses.replace(H100, prefetches=False))


@pytest.mark.parametrize("lengths", [(8192,), (2**20,)])
def test_a_schedule_that_spills_is_replaced(lengths):
    (scheduled,) = plan_problem(batch_of(lengths), H100).scheduled
    pass_, schedule = scheduled.pass_, scheduled.schedule
    first = schedule.parts[0][1] if isinstance(schedule, Queue) else schedule
    cap = register_cap(first.threads, first.blocks, H100)
    assert replanned(pass_, schedule, cap + 16, H100) != schedule
    assert replanned(pass_, schedule, 32, H100) == schedule
