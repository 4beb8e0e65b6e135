"""The accuracy suite covers what it says, passes, and skips what cannot fit."""

import dataclasses
import json
import re
from collections import Counter
from itertools import product

import numpy as np
import pytest

import fusefft
from fusefft.checks import device_buffers
from fusefft.checks.kinds import TRANSFORM_TYPES, TransformKind
from fusefft.checks.transform import STORED_TYPES, Precision, TransformSpec
from fusefft.checks.verify import programs, runner, suite, trial
from fusefft.cli.main import main
from fusefft.runtime import discovery

FIELDS = (
    "real_forward_len_12_10_single_op_batch_3"
    "_ifield_brick_lower_0_0_0_upper_3_5_10_stride_50_10_1_dev_0"
    "_brick_lower_0_5_0_upper_3_12_10_stride_1_3_21_dev_1"
    "_ofield_brick_lower_0_0_0_upper_3_12_2_stride_40_3_1_dev_1"
    "_brick_lower_0_0_2_upper_3_12_6_stride_48_4_1_dev_0_CB_scale"
)


def verify(capsys, *words):
    status = main(["verify", "--json", *map(str, words)])
    return status, json.loads(capsys.readouterr().out)


def test_standard_crosses_every_feature_with_every_kind_and_precision():
    cases = suite.cases("standard", list(suite.FAMILIES), 0)
    cases = [case for case in cases if case.kind in TRANSFORM_TYPES]
    assert len(set(cases)) >= 2000
    features = Counter(
        (case.kind, case.precision, feature)
        for case in cases
        for feature, is_present in enumerate(
            [
                case.in_place,
                case.source.planar or case.target.planar,
                case.source.strides,
                case.callbacks,
                case.scale != 1,
                case.devices > 1,
            ]
        )
        if is_present
    )
    assert len(features) == len(TRANSFORM_TYPES) * len(Precision) * 6


def test_standard_has_every_stored_type_with_and_without_an_automatic_scale():
    cases = suite.cases("standard", ["types"], 0)
    found = {(case.source.stored_type, case.is_rescaled) for case in cases}
    assert found == set(product([None, *STORED_TYPES], [False, True]))
    assert {case.target.stored_type for case in cases} == {None, "float16", "bfloat16"}


@pytest.mark.parametrize("seed", range(5))
def test_even_smoke_has_every_kind(seed):
    assert {case.kind for case in suite.cases("smoke", list(suite.FAMILIES), seed)} == set(
        TransformKind
    )


def test_the_kinds_are_all_that_the_library_offers():
    """The 1-D and 2-D functions are cases of these, and an inverse DCT is one of another type."""
    offered = {name for name in fusefft.__all__ if re.fullmatch(r"\w*fftn|d[cs]tn", name)}
    assert {kind.form.function for kind in TransformKind} == offered | {"fftfilter", "fftconvolve"}


def test_a_familys_cases_depend_only_on_the_seed():
    alone = suite.cases("smoke", ["prime"], 5)
    assert suite.cases("smoke", ["pow2", "prime"], 5)[-len(alone) :] == alone
    assert suite.cases("smoke", ["prime"], 6) != alone


def test_smoke_passes(device, capsys, tmp_path):
    is_slow = device.startswith("opencl") and not discovery.is_gpu(discovery.find(device))
    families, plot = ["strided"] if is_slow else suite.NAMES, tmp_path / "errors.png"
    flags = "--compare", "--plot", plot, "--family", *families
    status, summary = verify(capsys, "--device", device, *flags)
    assert [case for case in summary["cases"] if case["status"] != "passed"] == []
    assert status == 0 and summary["passed"] == len(suite.cases("smoke", families, 0))
    assert all(0 < each["max_share_of_gate"] <= 1 for each in summary["precisions"].values())
    assert device != "cpu" or 0 < summary["peers"][0]["peer_median_error"] < 1e-15
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_standard_passes(device, capsys):
    status, summary = verify(capsys, "--device", device, "--level", "standard")
    assert [case for case in summary["cases"] if case["status"] == "failed"] == []
    assert status == 0


@pytest.mark.parametrize(
    "words",
    [
        f"--token {FIELDS}",
        "--token complex_inverse_len_6_20_half_ip_batch_2_scale_multigpu_3",
        "--token complex_forward_len_60_half_op_batch_2_istored_uint8_autoscale",
        "--token dct2_len_6_9_double_op_batch_1_istored_int32_ostored_bfloat16",
        "--length 3 --precision double --reference fftw",
        "--length 12 5 -t dst4 --precision double --reference fftw",
        "--length 4096 --precision half --scalefactor 4096",
        "--length 4096 --precision half --scalefactor 1e-7",
        "--length 100 -b 9 --istride 0 --idist 7 -o --reference scipy",
    ],
)
def test_one_transform(words, capsys):
    if "fftw" in words:
        pytest.importorskip("pyfftw")
    status, summary = verify(capsys, "--device", "cpu", *words.split())
    assert (status, summary["passed"]) == (0, 1), summary


def test_a_loop_that_is_wrong_in_one_element_fails_with_its_token(capsys, monkeypatch):
    def fuse(loop, device):
        def run(*arguments):
            results = [np.array(result) for result in loop(*arguments)]
            results[-1].flat[0] += abs(results[-1]).max() / 100
            return results

        return run

    monkeypatch.setattr(programs.fusefft, "fuse", fuse)
    words = "--device", "cpu", "--jobs", 0
    status, summary = verify(capsys, *words, "--family", "fused")
    assert (status, summary["passed"]) == (1, 0)
    first = summary["cases"][0]
    assert "over the gate" in first["reason"]
    assert verify(capsys, *words, "--token", first["token"])[1]["cases"] == [first]


def test_a_wrong_automatic_factor_fails(capsys, monkeypatch):
    right = fusefft.fftn
    monkeypatch.setattr(fusefft, "fftn", lambda x, **k: (k["out"], 2 * right(x, **k)[1]))
    token = "complex_forward_len_64_half_op_batch_1_autoscale"
    status, summary = verify(capsys, "--device", "cpu", "--token", token)
    assert status == 1 and "over the gate" in summary["cases"][0]["reason"]


def test_a_gpu_needs_no_cupy(accelerator, capsys, monkeypatch):
    monkeypatch.setattr(device_buffers, "is_installed", lambda package: False)
    status, summary = verify(capsys, "--device", accelerator, "--token", FIELDS)
    assert (status, summary["passed"]) == (0, 1), summary


def test_a_long_transform_is_checked_on_sampled_bins(capsys, monkeypatch):
    monkeypatch.setattr(trial, "LONGEST_WHOLE_REFERENCE", 1000)
    status, summary = verify(capsys, "--device", "cpu", "--length", 64, 96, "-b", 2, "-t", 3)
    assert status == 0 and 1e-8 < summary["cases"][0]["error"] < 3e-7


def test_what_cannot_fit_is_skipped_with_the_reason_and_does_not_pass(device, capsys):
    status, summary = verify(capsys, "--device", device, "--length", 2**30, "-b", 4096)
    assert (status, summary["skipped"]) == (1, 1)
    assert "bytes" in summary["cases"][0]["reason"]


def test_a_suite_that_is_all_skipped_does_not_pass(capsys, monkeypatch):
    monkeypatch.setattr(type(discovery.find("cpu")), "free_bytes", lambda device: 0)
    status, summary = verify(capsys, "--device", "cpu", "--family", "prime")
    assert (status, summary["passed"], summary["failed"]) == (1, 0, 0)


def test_double_is_skipped_where_there_is_none():
    cpu = discovery.find("cpu")
    cpu = dataclasses.replace(cpu, limits=dataclasses.replace(cpu.limits, fp64=False))
    case = TransformSpec(TransformKind.FORWARD, (8,), Precision.DOUBLE)
    (outcome,) = runner.run([case], cpu, trial.VerifyOptions(), workers=0)
    assert (outcome.status, outcome.reason) == ("skipped", "cpu has no double precision")
