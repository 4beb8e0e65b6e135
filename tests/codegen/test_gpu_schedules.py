"""Every kind of GPU schedule, simulated on a device so small that short transforms need them."""

import dataclasses
import random

import numpy as np
import pytest
from support.problems import NAMES, make_case, relative_error
from support.schedules import TINY_GPU, kind_of, simulated, variants_of

from fusefft.algorithms.factors import prime_factors
from fusefft.algorithms.fourstep import Split
from fusefft.algorithms.rader import RaderIn
from fusefft.model.problem import Aliasing
from fusefft.planning.chain import ProblemAxes
from fusefft.planning.choices import decode_choices, encode_choices
from fusefft.planning.methods import ChainBuilder, Method
from fusefft.planning.opening import opened
from fusefft.planning.planner import plan_with, policy_for


def check_one_of_each_kind(case, limits=TINY_GPU):
    found = list(variants_of(case.problem, limits))
    random.Random(0).shuffle(found)
    chosen = {kind_of(schedule): plan for schedule, plan in found}
    for kind, plan in chosen.items():
        assert relative_error(simulated(case, plan, limits), case.expected) < 2e-15, kind
    return set(chosen)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "axes"), [((7, 30), [1]), ((2, 45, 3), [1]), ((2, 67), [1]), ((3, 12, 8), [1, 2])]
)
def test_short_lines(name, shape, axes):
    check_one_of_each_kind(make_case(name, shape, axes))


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "filter", "real filter", "dct2"])
@pytest.mark.parametrize(("shape", "axes"), [((9, 768), [1]), ((9, 24, 32), [1, 2])])
def test_clusters_and_queues(name, shape, axes):
    check_one_of_each_kind(make_case(name, shape, axes))


def test_the_planner_offers_clusters_and_both_kinds_of_queue():
    case = make_case("fft", (9, 768), [1])  # which test_clusters_and_queues simulates
    kinds = {kind_of(schedule) for schedule, _ in variants_of(case.problem, TINY_GPU)}
    assert {("queue", False)} <= kinds
    assert {(True, False), (True, True)} <= {kind[:2] for kind in kinds}
    assert ("queue", True) in check_one_of_each_kind(make_case("fft", (9, 331), [1]))


@pytest.mark.parametrize(
    ("shape", "axes"), [((9, 768), [1]), ((5, 16, 3), [1]), ((9, 24, 32), [1, 2]), ((768, 24), [0])]
)
def test_in_place(shape, axes):
    case = make_case("fft", shape, axes)
    case.problem = dataclasses.replace(case.problem, aliasing=Aliasing.SAME_START)
    check_one_of_each_kind(case)


@pytest.mark.parametrize(
    ("name", "shape", "axes"),
    [("fft", (9, 768), [1]), ("irfft", (3, 24, 32), [1, 2])],
)
def test_templates_with_other_extents_than_their_own(name, shape, axes):
    case = make_case(name, shape, axes)
    template, sizes = opened(case.problem, TINY_GPU, ())
    assert template.source.shape != case.problem.source.shape
    for plan in {kind_of(each): plan for each, plan in variants_of(template, TINY_GPU)}.values():
        assert relative_error(simulated(case, plan, TINY_GPU, sizes), case.expected) < 2e-15


def test_more_tiles_than_one_launch_takes():
    limits = dataclasses.replace(TINY_GPU, largest_grid=5)
    check_one_of_each_kind(make_case("fft", (6, 512), [1]), limits)
    check_one_of_each_kind(make_case("fft", (61, 100), [1]), limits)


@pytest.mark.parametrize(
    ("name", "shape", "axes"),
    [
        ("fft", (5, 61), [1]),
        ("ifft", (2, 73, 9), [1]),
        ("fft", (3, 3 * 41), [1]),
        ("filter", (2, 4, 41), [1, 2]),
        ("rfft", (3, 2 * 67), [1]),
        ("dct3", (3, 43), [1]),
    ],
)
def test_rader(name, shape, axes):
    case = make_case(name, shape, axes)
    problem_axes, policy = ProblemAxes(case.problem), policy_for(case.problem, TINY_GPU)
    prime = max(prime_factors(shape[-1] if name != "ifft" else shape[1]))
    insisting = Insisting(policy, prime)
    plan = plan_with(
        problem_axes, ChainBuilder(insisting, problem_axes.spacings, {}), policy, np.inf
    )
    (pass_,) = [
        pass_ for pass_ in plan.passes if any(isinstance(o, RaderIn) for o in pass_.operations)
    ][:1]
    for candidate in {
        kind_of(candidate.schedule): candidate for candidate in policy.candidates(pass_)
    }.values():
        scheduled = tuple(candidate if each.pass_ == pass_ else each for each in plan.scheduled)
        result = simulated(case, dataclasses.replace(plan, scheduled=scheduled), TINY_GPU)
        assert relative_error(result, case.expected) < 2e-15


@dataclasses.dataclass
class Insisting:
    """Puts Rader first, or the split that leads to it."""

    policy: object
    prime: int
    limits = TINY_GPU

    def methods(self, subproblem):
        wanted = Method("rader"), Method("split", self.prime)
        methods = self.policy.methods(subproblem)
        return sorted(methods, key=lambda method: subproblem.is_real or method not in wanted)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "filter", "real filter"])
@pytest.mark.parametrize(("shape", "axes"), [((5, 24, 32), [1, 2]), ((2, 6, 20, 14), [1, 2, 3])])
def test_an_axis_that_straddles_two_passes(name, shape, axes):
    case = make_case(name, shape, axes)
    problem_axes, policy = ProblemAxes(case.problem), policy_for(case.problem, TINY_GPU)
    decision = problem_axes.transforms[0].straddle(
        ChainBuilder(policy, problem_axes.spacings, {}), 64
    )
    builder = ChainBuilder(policy, problem_axes.spacings, dict([decision]))
    plan = plan_with(problem_axes, builder, policy, np.inf)
    assert any(isinstance(operation, Split) for operation in plan.passes[0].span.loading)
    recorded = decode_choices(case.problem, TINY_GPU, encode_choices(plan))
    assert recorded.passes == plan.passes
    assert relative_error(simulated(case, plan, TINY_GPU), case.expected) < 2e-15
