"""The benchmark's suite for `fusefft.signal`."""

from functools import partial

import numpy as np
import pytest
import scipy.signal

import fusefft
from fusefft.checks.benchmark import cases, loop_comparison, runner, signals
from fusefft.checks.benchmark.comparison import TimingSettings
from fusefft.runtime import discovery


def test_the_signal_suite_checks_both_sides(monkeypatch):
    call = signals._call("welch", (2, 3000), nperseg=64)
    device, settings = discovery.find("cpu"), TimingSettings(trials=1)
    ((ours, peer),) = runner.run([cases.Case("signal", call)], device, settings, workers=0)
    assert (ours.kind, peer.library) == ("welch", "scipy") and peer.speedup and ours.error < 1e-6
    monkeypatch.setattr(fusefft.signal, "welch", partial(fusefft.signal.welch, detrend=False))
    assert "the error is" in signals.comparison(call, device, settings).ours["estimate"].failure


@pytest.mark.full
@pytest.mark.parametrize("call", signals.calls(is_small=True), ids=lambda call: call.kind)
def test_pytorch_does_the_same_work_in_the_signal_suite(call, torch):
    from fusefft.checks.benchmark import torch_signal

    arrays = loop_comparison.arguments_of(call, np)
    found = call.function(torch_signal, *map(torch.from_numpy, arrays)).numpy()
    assert loop_comparison.error_of(found, call.function(scipy.signal, *arrays)) < 1e-5
