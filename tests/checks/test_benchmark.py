"""The benchmark's cases, checks, files and sums. No test here asserts a speed."""

import dataclasses
import json
from collections import Counter

import pytest

from fusefft.checks.benchmark import cases, jobs, peers, report, results, runner
from fusefft.checks.benchmark.contest import Settings
from fusefft.checks.benchmark.jobs import Job
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.transform import Kind, Precision, Transform
from fusefft.cli.main import main
from fusefft.runtime import discovery

QUICK = Settings(seconds=0.001, trials=1)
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
    drawn, listed = cases.suite("random", 50, seed=1), cases.suite("batched")
    assert drawn == cases.suite("random", 50, seed=1) != cases.suite("random", 50, seed=2)
    assert len({case.lengths for case in drawn} - {case.lengths for case in listed}) >= 49
    assert len(Counter(case.family for case in drawn)) == 6


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_runs_beside_every_peer(device, kind):
    found = discovery.find(device)
    if found.dialect == "opencl" and kind not in (Kind.REAL_INVERSE, Kind.FILTER):
        pytest.skip("OpenCL has no peers, and compiles slowly")
    transform = Transform(kind, (16, 32), batch=20)
    (rows,) = runner.run([cases.Case("small", transform)], found, QUICK, workers=0)
    assert rows[0].library == "fusefft" and rows[0].passes and rows[0].peak_bytes is not None
    assert len(rows) > 1 or not peers.installed(found)
    for row in rows:
        assert not row.failure and row.seconds and row.copies and 0 < row.error < 1e-6
    assert all(row.speedup == row.seconds / rows[0].seconds for row in rows[1:])


@pytest.mark.parametrize(
    "transform",
    [Transform(Kind.FORWARD, (64,), Precision.HALF, 200), Transform(Kind.FORWARD, (1 << 18,))],
    ids=["half", "long"],
)
def test_the_other_ways_to_check_a_result(device, transform):
    found = discovery.find(device)
    (rows,) = runner.run([cases.Case("small", transform)], found, QUICK, workers=0)
    assert [row.failure for row in rows if not row.seconds] == []


@pytest.mark.parametrize("job", SMALL_JOBS, ids=lambda job: job.kind)
def test_a_job_agrees_with_its_peer(device, job):
    found = discovery.find(device)
    if not jobs.can_run(job, found):
        pytest.skip("it has no peer on this device")
    (rows,) = runner.run([cases.Case("job", job)], found, QUICK, workers=0)
    assert [row.failure for row in rows] == ["", ""] and rows[1].speedup


def test_a_failing_case_does_not_end_the_run(tmp_path, capsys):
    suite, output, chart = (tmp_path / name for name in ("cases.csv", "out.csv", "chart.png"))
    suite.write_text(
        "family,kind,precision,lengths,batch\n"
        f"vast,c2c,single,{2**40},{2**20}\nfew,r2c,double,48,100\nfew,c2c,single,8,1\n"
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
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path))
    both = dataclasses.replace(QUICK, efforts=("estimate", "measure"))
    few = [cases.Case("few", Transform(Kind.FORWARD, (n,), batch=1024)) for n in (4, 6)]
    measured = list(runner.run(few, discovery.find(device), both, workers=2))
    assert [(rows[0].effort, rows[0].failure) for rows in measured] == [
        ("estimate", ""),
        ("measure", ""),
    ] * 2
    assert [row.seconds for row in measured[0][1:]] == [row.seconds for row in measured[1][1:]]
    assert len(list(tmp_path.glob("*.json"))) == 2


def test_the_report_takes_geometric_means_and_shows_losses(tmp_path, capsys):
    def case(family, lengths, ours, theirs):
        key = family, "c2c", "single", lengths, 1
        return [
            Measurement(*key, "fusefft", copies=ours),
            Measurement(*key, "cufft", copies=theirs),
        ]

    measured = [case("pow2", "8", 9, 9), case("pow2", "8", 1, 8), case("pow2", "16", 4, 2)]
    measured += [case("prime", "7", 1, 16), case("dct", "8", 1, 50), case("prime", "11", None, 3)]
    path = tmp_path / "results.csv"
    rows = [row for rows in results.written(path, measured) for row in rows]
    assert results.read(path) == rows
    assert main(["bench", "--report", str(path)]) == 0
    assert "| pow2 | cufft | 2 | 2.00 | 4.00 | 2.00 | 0.50 | 8.00 |" in capsys.readouterr().out
    assert main(["bench", "--report", str(path), "--json"]) == 0
    plain = json.loads(capsys.readouterr().out)["summary"][-1]
    assert (plain["family"], plain["cases"]) == (report.PLAIN, 3)
    assert plain["speedup"] == pytest.approx(4)
