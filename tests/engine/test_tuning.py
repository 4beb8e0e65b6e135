"""Measured plans, and the records that keep them."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from support.problems import make_case, relative_error, run
from support.schedules import TINY_GPU, simulated, variants_of

from fusefft.engine import records, tuning
from fusefft.engine.build import build
from fusefft.engine.timing import PlanTimer
from fusefft.planning.choices import decode_choices, encode_choices
from fusefft.planning.planner import plan_problem
from fusefft.runtime.discovery import find
from fusefft.runtime.targets import TARGETS

RECORDS = Path(__file__).parent / "records"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path))
    return tmp_path


@dataclasses.dataclass
class Absent:
    model: str = "NVIDIA H100 80GB HBM3"
    dialect: str = "cuda"
    limits: object = TARGETS["sm_90"][1]


def test_a_measured_plan_is_recorded_once_and_used_from_then_on(device, folder, monkeypatch):
    case, device = make_case("rfft", (12, 96), [1], dtype=np.float32), find(device)
    measured = build(case.problem, device, "measure")
    assert relative_error(run(measured, case), case.expected) < 2e-7
    (path,) = folder.iterdir()
    assert json.loads(path.read_text())["version"] == 1

    monkeypatch.setattr(tuning, "measure", None)
    monkeypatch.setattr("fusefft.engine.build.plan_problem", None)
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", "")
    for effort in ("estimate", "measure"):
        assert build(case.problem, device, effort).sources() == measured.sources()


@pytest.mark.parametrize(("text", "is_kept"), [('{"version": 2}', True), ('{"version', False)])
def test_measuring_replaces_a_damaged_record_but_not_a_later_one(text, is_kept):
    case, device = make_case("fft", (4, 16), [1]), find("cpu")
    path = records.path_for(case.problem, device)
    path.write_text(text)
    with pytest.warns(RuntimeWarning, match="is ignored"):
        measured = build(case.problem, device, "measure")
    assert relative_error(run(measured, case), case.expected) < 1e-15
    assert (path.read_text() == text) == is_kept


def test_a_candidate_with_another_result_cannot_win(device):
    case, device = make_case("fft", (4, 16), [1], dtype=np.float32), find(device)
    right = build(case.problem, device).compiled_passes
    wrong = build(dataclasses.replace(case.problem, inverse=True), device).compiled_passes
    timer = PlanTimer(case.problem, device)
    assert 0 < timer.seconds(right, 0, {}) < np.inf
    assert timer.seconds(wrong, 0, {}) == np.inf
    assert timer.seconds([dataclasses.replace(right[0], launches=[])], 0, {}) == np.inf


@pytest.mark.parametrize(("name", "shape"), [("fft", (9, 768)), ("real filter", (9, 24, 32))])
def test_every_kind_of_choice_survives_as_data(name, shape):
    case = make_case(name, shape, range(1, len(shape)))
    for _, plan in list(variants_of(case.problem, TINY_GPU))[::5]:
        again = decode_choices(case.problem, TINY_GPU, json.loads(json.dumps(encode_choices(plan))))
        assert [(p.pass_, p.schedule) for p in again.scheduled] == [
            (p.pass_, p.schedule) for p in plan.scheduled
        ]


@pytest.mark.parametrize(
    ("file", "name", "shape"), [("queue", "fft", (9, 331)), ("cluster", "rfft", (9, 24, 48))]
)
def test_records_of_version_1_still_open(file, name, shape, folder):
    """These files stand for what users have stored: they must never be written again."""
    case, device = make_case(name, shape, range(1, len(shape))), Absent("tiny", limits=TINY_GPU)
    (stored,) = RECORDS.glob(f"1/{file}/*.json")
    assert records.path_for(case.problem, device).name == stored.name
    plan = records.plan_from(stored.read_bytes(), case.problem, device)
    assert encode_choices(plan)["passes"] == json.loads(stored.read_text())["choices"]["passes"]
    assert relative_error(simulated(case, plan, TINY_GPU), case.expected) < 2e-15


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ('"version": 1', '"version": 2', "later release"),
        ('"choices"', '"choices', "Expecting"),
        ('"passes"', '"passing"', "do not make a plan"),
        ('"radices": [[', '"radices": [[2, ', "radices"),
        ('"threads": ', '"threads": 99', "size"),
        ('"dims": ["x0"]', '"dims": []', "groups"),
        ('"direct", "size": 0', '"bluestein", "size": 1024', "methods"),
    ],
)
def test_a_damaged_record_is_ignored_with_a_warning(before, after, cause):
    problem, device = make_case("fft", (64, 1024), [1]).problem, Absent()
    records.write(problem, device, plan_problem(problem, device.limits), 1.0)
    text = records.read(problem, device).decode()
    assert before in text
    with pytest.warns(RuntimeWarning, match=cause):
        assert records.plan_from(text.replace(before, after).encode(), problem, device) is None
