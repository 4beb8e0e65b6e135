"""Real MPI programs. Each launch runs many scenarios, as starting the ranks is what takes time."""

import re
from pathlib import Path

import pytest
import scenarios

from fusefft.checks.benchmark.ranks import measure
from fusefft.runtime import discovery

PROGRAM = Path(__file__).with_name("on_ranks.py")
EXAMPLE = Path(__file__).parents[2] / "examples" / "taylor_green.py"
RESULTS = [scenario.__name__ for scenario in scenarios.RESULTS]
FAILURES = [scenario.__name__ for scenario in scenarios.FAILURES]


@pytest.fixture
def passes(mpiexec):
    def check(ranks, devices, *names, **variables):
        output = mpiexec(ranks, PROGRAM, devices, *names, **variables)
        assert f"{len(names)} scenarios passed on {ranks} ranks" in output

    return check


@pytest.mark.parametrize(
    "ranks", [4, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3, 6))]
)
def test_results(passes, ranks):
    passes(ranks, "cpu", *RESULTS)


def test_errors_and_communicators(passes):
    own = ["messages_in_pieces", "the_users_messages_are_left_alone", "part_of_the_world"]
    passes(3, "cpu", *FAILURES, *own, "small_in_rounds")


@pytest.mark.full
def test_large_messages_overlap_with_transforms(passes):
    passes(2, "cpu", "large_in_rounds")


@pytest.mark.full
def test_3000_plans_exhaust_nothing(passes):
    passes(1, "cpu", "plans_exhaust_nothing")


def test_ranks_on_an_accelerator(passes, accelerator):
    """On a GPU, four ranks share it. Messages pass through pinned memory."""
    if discovery.is_gpu(discovery.find(accelerator)):
        passes(4, accelerator, *RESULTS, "large_in_rounds")
    else:
        passes(2, f"{accelerator},cpu", "cosine_transform")


def test_ranks_on_a_gpu_beside_ranks_on_the_cpu(passes, gpu):
    passes(4, f"{gpu},cpu", "scale_and_both_callbacks", "any_boxes", "small_in_rounds")


def test_each_rank_picks_its_own_device(passes, need):
    found = [d for d in discovery.devices() if "Portable Computing Language" in d.model]
    if not found or len(found) != len(discovery.devices_of("opencl")):
        pytest.skip("PoCL must be the only OpenCL platform")
    need("opencl", found)
    passes(2, "opencl", "each_rank_picks_its_gpu", POCL_DEVICES="pthread pthread")


def test_the_vortex_has_the_same_energy_on_one_and_four_ranks(mpiexec):
    outputs = [mpiexec(ranks, EXAMPLE, "--points", 32, "--steps", 10) for ranks in (1, 4)]
    one, four = (float(re.findall(r"energy (\S+)", output)[-1]) for output in outputs)
    assert four == pytest.approx(one, rel=1e-13)
    # At first the energy decays from 1/8 at six times the viscosity; enstrophy has hardly grown.
    assert 0.125 - one == pytest.approx(0.125 * 6 / 1600 * 0.1, rel=1e-3)


def test_the_benchmark_checks_what_it_times(mpiexec):
    cases = measure(2, [16], trials=1)
    assert [rows[0].kind for rows in cases] == ["r2c", "c2r"]
    for row in (row for rows in cases for row in rows):
        assert row.seconds > 0 and 0 < row.error < 1e-15 and not row.failure
