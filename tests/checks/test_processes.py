"""A case that raises, hangs or kills its process, costs only itself."""

import multiprocessing
import os
import time

from fusefft.checks import processes
from fusefft.engine import tuning
from fusefft.runtime import discovery


def fragile(case, device):
    with tuning.timing_lock:  # which a death must not leave locked
        if case == "exit":
            os._exit(7)
    if case == "raise":
        raise MemoryError("no room")
    return f"{case} on {device}, {os.environ['SETTING']}"


def test_the_run_goes_on():
    cases, cpu = ["first", "exit", "raise", "last"], discovery.find("cpu")
    assert list(processes.run_each(fragile, cases, cpu, 1, {"SETTING": "set"})) == [
        ("first", "first on cpu, set"),
        ("exit", processes.Failure("the process died with status 7")),
        ("raise", processes.Failure("MemoryError: no room", out_of_memory=True)),
        ("last", "last on cpu, set"),
    ]


def alone(folder, device):
    with tuning.timing_lock:
        (folder / "busy").touch(exist_ok=False)
        time.sleep(0.05)
        (folder / "busy").unlink()


def test_workers_take_turns_at_timing(tmp_path):
    results = processes.run_each(alone, [tmp_path] * 20, discovery.find("cpu"), 2)
    assert [result for _, result in results] == [None] * 20


def hanging(case, device):
    time.sleep(3600)


def test_a_worker_that_does_not_answer_is_killed():
    results = list(processes.run_each(hanging, ["case"], "cpu", 1, timeout=0.5))
    assert results == [("case", processes.Failure("no answer in 0.5 s", timed_out=True))]
    assert multiprocessing.active_children() == []


def test_a_worker_that_cannot_start_fails_its_cases():
    results = processes.run_each(lambda case, device: None, [1, 2], "cpu", 1)
    assert [type(result) for _, result in results] == [processes.Failure] * 2
