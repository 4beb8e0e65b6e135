"""The benchmark's cases, checks, files and sums. No test here asserts a speed."""

import dataclasses
import json
import math
import re
from collections import Counter

import pytest

from fusefft.checks.benchmark import cases, jobs, peers, report, results, runner, transforms
from fusefft.checks.benchmark.comparison import TimingSettings
from fusefft.checks.benchmark.jobs import Job
from fusefft.checks.benchmark.plain_calls import ChangingShapes, SingleArray
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.kinds import TIMED, TransformKind
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.cli.main import main
from fusefft.runtime import discovery

QUICK = TimingSettings(seconds=0.001, trials=1)
SMALL_JOBS = [
    Job("radar", (16, 3, 32), 2),
    Job("ptychography", (32, 32), 3),
    Job("mri", (20, 23), 2),
    Job("spectrogram", (4000,), 2),
    Job("convolution", (6, 64), 2, "bfloat16"),
    *jobs.CALLS,
]


def test_the_batched_suite():
    listed = cases.suite("batched")
    assert len(set(listed)) == 225
    assert sum(case.family not in ("filter", "dct", "axis") for case in listed) == 211
    assert cases.suite("batched", nbytes=cases.BATCH_BYTES)[3] == listed[3]


def test_random_sizes_are_seeded_and_never_the_listed_ones():
    random_cases, listed = cases.suite("random", 50, seed=1), cases.suite("batched")
    assert random_cases == cases.suite("random", 50, seed=1) != cases.suite("random", 50, seed=2)
    assert len({case.lengths for case in random_cases} - {case.lengths for case in listed}) >= 49
    assert len(Counter(case.family for case in random_cases)) == 6


@pytest.mark.parametrize("kind", TIMED)
def test_every_kind_runs_beside_every_peer(device, kind):
    found = discovery.find(device)
    if found.dialect == "opencl" and kind not in (TransformKind.REAL_INVERSE, TransformKind.FILTER):
        pytest.skip("OpenCL has no peers, and compiles slowly")
    transform = TransformSpec(kind, (16, 32), batch=20)
    (rows,) = runner.run([cases.Case("small", transform)], found, QUICK, workers=0)
    assert rows[0].library == "fusefft" and rows[0].passes and rows[0].peak_bytes is not None
    assert len(rows) > 1 or not peers.installed(found)
    for row in rows:
        assert not row.failure and row.seconds and row.copies and 0 < row.error < 1e-6
    assert all(row.speedup == row.seconds / rows[0].seconds for row in rows[1:])


@pytest.mark.parametrize(
    "transform",
    [
        TransformSpec(TransformKind.FORWARD, (64,), Precision.HALF, 200, scale=2**-20),
        TransformSpec(TransformKind.FORWARD, (4096,)),
        TransformSpec(TransformKind.REAL_INVERSE, (2,), batch=4096),
    ],
    ids=["faint halves", "long", "only the real bins"],
)
def test_the_other_ways_to_check_a_result(device, transform, monkeypatch):
    monkeypatch.setattr(transforms, "LONGEST_CHECKED_ROW", 2048)
    found = discovery.find(device)
    (rows,) = runner.run([cases.Case("small", transform)], found, QUICK, workers=0)
    assert rows[0].seconds, rows[0].failure


@pytest.mark.parametrize("job", SMALL_JOBS, ids=lambda job: job.kind)
def test_a_job_agrees_with_its_peer(device, job):
    found = discovery.find(device)
    if not jobs.can_run(job, found):
        pytest.skip("it has no peer on this device")
    (rows,) = runner.run([cases.Case("job", job)], found, QUICK, workers=0)
    assert [row.failure for row in rows] == ["", ""] and rows[1].speedup


@pytest.mark.parametrize(
    "work",
    [
        SingleArray("c2c", (48, 64), "single"),
        SingleArray("c2r", (2048,), "double"),
        SingleArray("r2c", (16, 12, 16), "single", is_captured=True),
        ChangingShapes("spectrogram", (16_000, 20_000), batch=4),
        ChangingShapes("dct", (1020, 1022), is_median=True, batch=3),
    ],
    ids=lambda work: work.kind,
)
def test_plain_calls_agree_with_their_peers(device, work):
    found = discovery.find(device)
    if not jobs.can_run(work, found):
        pytest.skip("it has no peer on this device")
    (rows,) = runner.run([cases.Case("single", work)], found, QUICK, workers=0)
    assert not any(row.failure for row in rows) and all(row.speedup for row in rows[1:])


def test_single_arrays_are_seeded_and_span_their_range():
    drawn = cases.suite("single", 40, seed=1)
    assert drawn == cases.suite("single", 40, seed=1) != cases.suite("single", 40, seed=2)
    sizes = sorted(math.prod(case.work.lengths) for case in drawn)
    assert 2048 <= sizes[0] < 10_000 and 10**6 < sizes[-1] <= 256**3
    assert {len(case.work.lengths) for case in drawn} == {1, 2, 3}


def test_a_failing_case_does_not_end_the_run(tmp_path, capsys):
    suite, output, chart = (tmp_path / name for name in ("cases.csv", "out.csv", "chart.png"))
    suite.write_text(
        "family,kind,precision,lengths,batch\n"
        f"vast,c2c,single,{2**40},{2**10}\nfew,r2c,double,48,100\nfew,c2c,single,8,1\n"
    )
    words = f"--cases {suite} --lengths {2**40} 48 --output {output} --chart {chart} --cold"
    assert main(["bench", "--device", "cpu", "--milliseconds", "1", *words.split()]) == 1
    assert "2 cases" in capsys.readouterr().out
    failed, passed, *others = results.read(output)
    assert failed.failure and failed.seconds is None
    assert passed.seconds and passed.first_plan_seconds and passed.workspace_bytes == 0
    assert "scipy" in [row.library for row in others]
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_both_efforts_in_one_run(device, tmp_path, monkeypatch):
    if device != "cpu" and not discovery.is_gpu(discovery.find(device)):
        pytest.skip("tuning compiles slowly on a software device, and nothing here is its own")
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path))
    both = dataclasses.replace(QUICK, efforts=("estimate", "measure"))
    few = [
        cases.Case("few", TransformSpec(TransformKind.FORWARD, (n,), batch=1024)) for n in (4, 6)
    ]
    measured = list(runner.run(few, discovery.find(device), both, workers=2))
    assert [(rows[0].effort, rows[0].failure) for rows in measured] == [
        ("estimate", ""),
        ("measure", ""),
    ] * 2
    assert [row.seconds for row in measured[0][1:]] == [row.seconds for row in measured[1][1:]]
    assert len(list(tmp_path.glob("*.json"))) == 2


def case(family, lengths, ours, theirs, failure="", **setting):
    key = family, "c2c", "single", lengths, 1
    peers = [Measurement(*key, "cufft", copies=theirs, failure=failure, **setting)]
    return [Measurement(*key, "fusefft", copies=ours, **setting), *peers[: bool(theirs)]]


def saved(path, measured):
    rows = [row for rows in results.written(path, measured) for row in rows]
    assert results.read(path) == rows
    return str(path)


def test_the_report_takes_geometric_means_and_shows_losses(tmp_path, capsys):
    measured = [case("pow2", "8", 9, 9), case("pow2", "8", 1, 8), case("pow2", "16", 4, 2)]
    measured += [case("prime", "7", 1, 16), case("dct", "8", 1, 50), case("prime", "11", None, 3)]
    # Neither a peer's wrong result counts, nor its time from a run that a later one replaced.
    measured += [case("pow2", "32", 1, 99, "wrong"), case("pow2", "64", 9, 9)]
    path = saved(tmp_path / "results.csv", [*measured, case("pow2", "64", 1, None)])
    assert main(["bench", "--report", path]) == 0
    assert "| pow2 | cufft | 2 | 2.00 | 4.00 | 2.00 | 0.50 | 8.00 |" in capsys.readouterr().out
    assert main(["bench", "--report", path, "--json"]) == 0
    plain = json.loads(capsys.readouterr().out)["summary"][-1]
    assert (plain["family"], plain["cases"]) == (report.PLAIN, 3)
    assert plain["speedup"] == pytest.approx(4)


def test_the_report_keeps_devices_and_thread_counts_apart(tmp_path, capsys):
    settings = [("card", None, 2), ("host", 1, 3), ("host", 2, 5)]
    paths = [
        saved(tmp_path / f"{n}.csv", [case("pow2", "8", 1, n, device=device, threads=threads)])
        for device, threads, n in settings
    ]
    assert main(["bench", "--report", *paths, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)["summary"]
    assert [(s["device"], s["threads"], round(s["speedup"], 9)) for s in summary] == settings
    assert main(["bench", "--report", *paths, "--chart", str(tmp_path / "chart.svg")]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "chart.svg").read_text()):
        assert all(name in text for name in ("card", "host, 1 thread", "host, 2 threads"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "no column 'family'"),
        (lambda data: data.partition(b"\n")[0], "no rows"),
        (lambda data: data[: data.rindex(b"25")], r"in line 3, there are \d+ cells for"),
        (lambda data: data.replace(b"1.25", b"-1"), "in line 3, copies is -1"),
        (lambda data: data.replace(b"1.25", b"nan"), "copies is nan"),
        (lambda data: data.decode().encode("utf-16"), "decode"),
        (lambda data: data + b'"' + b"x" * 200_000, "field limit"),
    ],
)
def test_a_damaged_result_file_is_refused(tmp_path, capsys, damage, cause):
    path = tmp_path / "results.csv"
    saved(path, [case("pow2", "8", 1, 1.25)])
    path.write_bytes(damage(path.read_bytes()))
    assert main(["bench", "--report", str(path)]) == 2
    assert re.search(rf"results\.csv is not a result file.*{cause}", capsys.readouterr().err)


def test_a_list_of_cases_from_a_spreadsheet_can_be_resized(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("family,kind,precision,lengths,batch\r\nmine,r2c,double,8x8,1\r\n", "utf-8-sig")
    wanted = TransformSpec(TransformKind.REAL_FORWARD, (8, 8), Precision.DOUBLE, 2048)
    assert cases.read(path, 1 << 20) == [cases.Case("mine", wanted)]
