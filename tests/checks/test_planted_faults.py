"""Each fault is planted in a real device, and must be caught by the check that is meant for it."""

import itertools
import json
import re
import shlex

import numpy as np
import pytest

from fusefft.checks.doctor.diagnosis import Verdict
from fusefft.cli.main import main
from fusefft.engine import compiling, self_test
from fusefft.errors import DeviceError
from fusefft.runtime import discovery

DOCTOR = ["doctor", "--side", "64", "--mebibytes", "1", "--repeats", "4", "--in-process"]
VERIFY = "verify --length 256 -b 300 -o --ostride 2"


@pytest.fixture
def victim(new_opencl, monkeypatch):
    """As on CUDA, only the self-test stands before its kernels, and that has passed."""
    self_test.require(new_opencl)
    monkeypatch.setattr(compiling, "CHECKED_DIALECTS", ())
    monkeypatch.setattr(discovery, "best", lambda: new_opencl)
    return new_opencl


@pytest.fixture
def patient(victim, monkeypatch):
    """The victim as the machine's only OpenCL device, even by its name."""
    host = discovery.find("cpu")
    present = {"cpu": [host], "opencl": [victim]}
    monkeypatch.setattr(discovery, "devices_of", lambda back_end: present.get(back_end, []))
    monkeypatch.setattr(discovery, "_find", discovery._find.__wrapped__)
    return victim


def edit_sources(device, pattern, replacement):
    compile_ = device.compile
    device.compile = lambda source: compile_(re.sub(pattern, replacement, source))


def wrap_transforms(device, wrapper):
    """`wrapper(launch, blocks, addresses)` runs each transform's kernel, as `launch(blocks)`."""
    load = device.load

    def tampered(binary, entry):
        launch = load(binary, entry)

        def wrapped(blocks, arguments, stream):
            addresses = [
                a for a, kind in zip(arguments, entry.signature, strict=True) if kind == "P"
            ]
            wrapper(lambda count: launch(count, arguments, stream), blocks, addresses)

        return wrapped if entry.name == "transform" else launch

    device.load = tampered


def flip_last_bit(device, address):
    word = np.empty(1, np.uint32)
    device.download(word, address)
    device.upload(address, word ^ 1)


def wrong_twiddle(device):
    edit_sources(device, r"7\.07106\d*e-01", "7.0712e-01")


def skipped_block(device):
    wrap_transforms(device, lambda launch, blocks, _: blocks > 1 and launch(blocks - 1))


def write_into_gap(device):
    wrap_transforms(device, lambda launch, n, at: (launch(n), device.zero(at[-1] + 8, 4)))


def write_into_input(device):
    wrap_transforms(device, lambda launch, n, at: (launch(n), flip_last_bit(device, at[0])))


def flipping_bit(device):
    launches = itertools.count()

    def flaky(launch, blocks, addresses):
        launch(blocks)
        if next(launches) % 3 == 2:
            flip_last_bit(device, addresses[-1])

    wrap_transforms(device, flaky)


def stuck_memory(device):
    copy = device.copy
    device.copy = lambda target, *rest: (copy(target, *rest), device.zero(target + 4096, 4))


def idle_lane(device):
    edit_sources(device, r"(real maximum\d) = .*;", r"\1 = 0;")


def missing_barrier(device):
    edit_sources(device, r"barrier\(CLK.*;", "")


def truncating_conversion(device):
    edit_sources(device, "vstore_half_rte", "vstore_half_rtz")


def no_compiler(device):
    def refuse(source):
        raise DeviceError("the compiler is missing")

    device.compile = refuse


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (wrong_twiddle, r"the error is \d\.\d+e-0[56], over the gate"),
        (skipped_block, "were never written"),
        (write_into_gap, "1 numbers were written outside the output"),
        (write_into_input, "1 numbers in the input's buffer were changed"),
    ],
)
def test_verify_catches(victim, plant, complaint, capsys):
    plant(victim)
    assert main(VERIFY.split()) == 1
    verdict, command, *_ = capsys.readouterr().out.splitlines()
    assert re.search(complaint, verdict) and verdict.endswith("a second run gave the same bits")
    # The printed command names the device, and so finds the one that was not tampered with.
    assert main(shlex.split(command)[1:]) == 0


@pytest.mark.parametrize("kind", ["dst3", "real_filter", "convolution"])
def test_verify_catches_a_wrong_twiddle_in_other_kinds(victim, kind, capsys):
    wrong_twiddle(victim)
    assert main(["verify", "--length", "64", "-b", "64", "-t", kind]) == 1
    assert "over the gate" in capsys.readouterr().out


def test_bench_catches_a_skipped_block(victim, capsys):
    skipped_block(victim)
    assert main(["bench", *VERIFY.split()[1:]]) == 1
    assert "FAILED: the error is" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("plant", "test", "verdict"),
    [
        (flipping_bit, "noise in place", Verdict.UNSTEADY),
        (stuck_memory, "memory", Verdict.BAD_MEMORY),
        (skipped_block, "noise into poison", Verdict.WRONG),
        (idle_lane, "reductions", Verdict.WRONG),
        (missing_barrier, "barriers", Verdict.WRONG),
        (truncating_conversion, "half conversions", Verdict.WRONG),
    ],
)
def test_the_doctor_catches(patient, plant, test, verdict, capsys):
    if plant is missing_barrier and discovery.is_gpu(patient):
        pytest.skip("on a GPU the race may go either way")
    plant(patient)
    assert main([*DOCTOR, "--device", "opencl", "--json"]) == 1
    (report,) = json.loads(capsys.readouterr().out)["devices"]
    assert report["verdict"] == verdict and not report["healthy"]
    assert {each["test"]: each["verdict"] for each in report["tests"]}[test] == verdict


def test_the_doctor_names_a_failed_self_test(patient, capsys):
    edit_sources(patient, r"6\.0e-01f", "0.5f")
    assert main([*DOCTOR, "--device", "opencl"]) == 1
    report = capsys.readouterr().out
    assert re.search(r"self-test +FAILED: the self-test gives", report) and Verdict.WRONG in report


def test_the_doctor_passes_no_memory_that_it_could_not_test(monkeypatch, capsys):
    monkeypatch.setattr(type(discovery.find("cpu")), "free_bytes", lambda device: 0)
    assert main([*DOCTOR, "--device", "cpu"]) == 1
    assert re.search(r"memory +FAILED: .*no memory is free", capsys.readouterr().out)


def test_a_broken_device_does_not_hide_a_healthy_one(patient, capsys):
    no_compiler(patient)
    assert main(DOCTOR) == 1
    report = capsys.readouterr().out
    assert Verdict.BROKEN in report and report.endswith("healthy: cpu\n")


def test_a_sound_device_is_healthy(device, capsys):
    assert main([*DOCTOR[:-1], "--device", device]) == 0
    assert capsys.readouterr().out.endswith(f"healthy: {device}\n")
