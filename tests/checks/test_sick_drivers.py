"""A driver that hangs, or fails as it starts, is a finding of the doctor's, and hides nothing."""

import json

import pytest

from fusefft.checks import processes
from fusefft.checks.doctor.diagnosis import Verdict
from fusefft.cli.main import main
from fusefft.runtime import discovery
from fusefft.runtime.device import BrokenDriverError

DOCTOR = ["doctor", "--side", "64", "--mebibytes", "1", "--repeats", "2", "--json"]


def answered(monkeypatch, question, answer):
    """Workers run in this process, but for one question, and must have been given a timeout."""
    run_each = processes.run_each

    def stand_in(function, cases, device, workers, timeout):
        assert (workers, timeout) == (1, 7)
        for case in cases:
            yield (
                (case, answer) if case == question else next(run_each(function, [case], device, 0))
            )

    monkeypatch.setattr(processes, "run_each", stand_in)
    monkeypatch.setattr(discovery, "BACK_ENDS", ("hip", "cpu"))


def test_a_driver_that_hangs_as_it_starts(monkeypatch, capsys):
    answered(monkeypatch, "hip", processes.Failure("no answer in 7 s", timed_out=True))
    assert main([*DOCTOR, "--timeout", "7"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["broken"] == ["hip: no answer in 7 s"]
    assert [(each["name"], each["healthy"]) for each in report["devices"]] == [("cpu", True)]


def test_a_test_that_hangs_is_the_last(monkeypatch, capsys):
    answered(monkeypatch, "ones in place", processes.Failure("no answer in 7 s", timed_out=True))
    assert main([*DOCTOR, "--timeout", "7", "--device", "cpu"]) == 1
    (report,) = json.loads(capsys.readouterr().out)["devices"]
    assert [test["verdict"] for test in report["tests"]] == [Verdict.HEALTHY] * 2 + [Verdict.HUNG]
    assert report["verdict"] == Verdict.HUNG


@pytest.mark.parametrize("flags", [[], ["--device", "cuda:7"]])
def test_a_driver_that_fails_is_not_taken_for_an_absent_one(monkeypatch, capsys, flags):
    def devices_of(back_end, real=discovery.devices_of):
        if back_end == "cuda":
            raise BrokenDriverError("CUDA failed")
        return real(back_end)

    monkeypatch.setattr(discovery, "BACK_ENDS", ("cpu", "cuda"))
    monkeypatch.setattr(discovery, "devices_of", devices_of)
    assert main([*DOCTOR, "--in-process", *flags]) == 1
    assert json.loads(capsys.readouterr().out)["broken"] == ["cuda: CUDA failed"]
