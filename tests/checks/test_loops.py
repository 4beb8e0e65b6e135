"""The benchmark's sixteen loops: their values under `fuse` and in each peer, and their suite."""

import dataclasses
import json
import math
import os
from types import SimpleNamespace

import numpy as np
import pytest

from fusefft.checks.benchmark import cases, loop_libraries, results, runner
from fusefft.checks.benchmark.comparison import TimingSettings
from fusefft.checks.benchmark.loop_comparison import GATE, arguments_of, error_of, exact_results
from fusefft.checks.benchmark.loop_libraries import PEERS, fused, namespace, parts
from fusefft.checks.benchmark.loops import FULL, SMALL
from fusefft.checks.device_buffers import array_library
from fusefft.cli.main import main
from fusefft.runtime import discovery

QUICK = TimingSettings(seconds=0.001, trials=1)


@pytest.fixture
def jax():
    """The peer sets JAX's precision for the whole process, so it is set back."""
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", before)


def check(loop, found, arguments):
    assert error_of(found, exact_results(loop, arguments, np)) < GATE[loop.precision]


@pytest.mark.parametrize("name", SMALL)
def test_a_fused_loop_agrees_with_numpy_one_precision_up(name):
    loop = SMALL[name]
    arguments = arguments_of(loop, np)
    found, plain = fused(loop, device="cpu")(*arguments), loop.function(namespace(np), *arguments)
    assert [x.dtype for x in parts(found)] == [x.dtype for x in parts(plain)]
    check(loop, found, arguments)


@pytest.mark.full
@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("peer", ["torch", "torch.compile", "jax.jit"])
def test_a_peer_computes_the_same_loop(peer, name, jax):
    pytest.importorskip(peer.partition(".")[0])
    loop = SMALL[name]
    arguments = arguments_of(loop, np)
    found = PEERS[peer](loop, arguments, discovery.find("cpu")).run()
    check(loop, tuple(map(np.asarray, parts(found))), arguments)


@pytest.mark.parametrize("name", ["registration", "neural_operator", "navier_stokes", "log_mel"])
def test_the_reference_for_cupy_is_numpys_too(name):
    loop, like_cupy = SMALL[name], SimpleNamespace(**vars(np) | {"fft": np.fft})
    arguments = arguments_of(loop, np)
    check(loop, exact_results(loop, arguments, like_cupy), arguments)


def test_the_error_sees_one_wrong_index_or_value():
    places, values = np.arange(10**6), np.ones(10**6)
    assert error_of((places, values), (places, values)) == 0
    assert error_of((places + (places == 5), values), (places, values)) == math.inf
    assert error_of(np.where(places == 5, np.nan, values), values) == math.inf
    assert error_of(values[:1], values) == math.inf
    assert error_of((places, values + (places == 5)), (places, values)) > GATE["single"]


def measured(device, *loops, settings=QUICK):
    chosen = [cases.Case("loop", loop) for loop in loops]
    return list(runner.run(chosen, discovery.find(device), settings, workers=0))


def test_a_loop_runs_beside_every_peer(device, jax):
    if array_library(discovery.find(device)) is None:
        pytest.skip("no array library computes on this device")
    (rows,) = measured(device, SMALL["welch"])
    assert rows[0].passes and 0 < rows[0].error < GATE["single"] and rows[-1].library == "jax.jit"
    for row in rows:
        assert not row.failure and row.copies and row.plan_seconds and row.peak_bytes


def test_a_wrong_loop_or_a_broken_peer_does_not_end_the_run(monkeypatch, jax):
    def slightly_wrong(loop, **options):
        function = lambda xp, *arguments: loop.function(xp, *arguments) * 1.125  # noqa: E731
        is_wrong = loop.kind == "welch"
        return fused(dataclasses.replace(loop, function=function) if is_wrong else loop, **options)

    monkeypatch.setattr(loop_libraries, "fused", slightly_wrong)
    monkeypatch.setitem(PEERS, "numpy", lambda *arguments: 1 / 0)
    wrong, (own, broken, peer) = measured("cpu", SMALL["welch"], SMALL["mesh_ewald"])
    assert "1.25e-01 against numpy" in wrong[0].failure and wrong[0].seconds is None
    assert "ZeroDivisionError" in broken.failure and own.seconds and peer.speedup


def test_the_suite_reports_the_best_peer(tmp_path, capsys, jax):
    output, chart = tmp_path / "loops.csv", tmp_path / "loops.svg"
    cores = getattr(os, "sched_getaffinity", lambda process: None)
    before = cores(0)
    words = f"bench --device cpu --suite loops --kind mesh_ewald -N 1 --jobs 0 --output {output}"
    assert main([*words.split(), "--chart", str(chart), "--json"]) == 0
    *peers, best = json.loads(capsys.readouterr().out)["summary"]
    assert [peer["peer"] for peer in peers] == ["numpy", "jax.jit"]
    assert best["speedup"] == min(peer["speedup"] for peer in peers)
    assert "loop, against the best peer" in chart.read_text() and cores(0) == before
    assert main([*words.split(), "--no-compare"]) == 0
    assert "first call, peak: fusefft" in capsys.readouterr().out
    assert [(row.kind, row.library) for row in results.read(output)] == [("mesh_ewald", "fusefft")]


def test_a_gpu_gets_the_full_sizes():
    assert [case.work for case in cases.suite("loops")] == list(FULL.values())
    assert len(FULL) == 16 and FULL["split_step"].arguments[0].shape == (32, 1024, 1024)


def training_rows(device, kind):
    pytest.importorskip("torch")
    if array_library(discovery.find(device)) is None:
        pytest.skip("no array library computes on this device")
    case = next(x for x in cases.suite("training", is_cpu=True) if x.work.kind == kind)
    settings = dataclasses.replace(QUICK, compare=False)
    ((own, *_),) = runner.run([case], discovery.find(device), settings, workers=0)
    return own


@pytest.mark.parametrize(
    "kind",
    [
        "long_convolution",
        "gradient-call",
        *(pytest.param(kind, marks=pytest.mark.full) for kind in ("stft_loss", "fno", "hyena")),
    ],
)
def test_a_step_of_training_is_checked_and_timed(device, kind):
    own = training_rows(device, kind)
    assert not own.failure and own.seconds


def test_a_wrong_gradient_fails_the_training_suite(monkeypatch):
    def without_one_gradient(loop, **options):
        function = fused(loop, **options)
        return lambda x, *others: function(x.detach() + 0 * x, *others)

    pytest.importorskip("torch")
    monkeypatch.setattr("fusefft.checks.benchmark.training.fused", without_one_gradient)
    assert "the error is 1.00e+00" in training_rows("cpu", "long_convolution").failure
