"""The examples run small. Each checks its own answer, and that check must be able to fail."""

import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import fusefft

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZES = {
    "radar": 512,
    "registration": 120,
    "poisson": 48,
    "spectrogram": 200,
    "long_convolution": 64,
}


@pytest.fixture
def run(monkeypatch, tmp_path):
    pytest.importorskip("matplotlib").use("agg")

    def run(name, *arguments):
        if name == "long_convolution":
            pytest.importorskip("torch")
        picture = tmp_path / "picture.png"
        monkeypatch.setattr(sys, "argv", [name, *map(str, (*arguments, "--picture", picture))])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert picture.read_bytes().startswith(b"\x89PNG")

    return run


@pytest.mark.parametrize("name", SIZES)
def test_an_example_passes_its_check(run, name, device):
    run(name, "--device", device, "--size", SIZES[name])


@pytest.mark.full
@pytest.mark.parametrize("name", SIZES)
def test_an_example_passes_at_its_own_size(run, name, device):
    run(name, "--device", device)


@pytest.mark.parametrize(
    ("name", "function", "fault"),
    [
        ("radar", "fft", lambda y: y + 3 * (y.ndim - 1)),
        ("registration", "fftfilter", lambda y: np.roll(y, 1, axis=0)),
        ("poisson", "idctn", lambda y: y * 1.01),
        ("spectrogram", "rfft", lambda y: y + 0.01),
        ("long_convolution", "fftconvolve", lambda y: y * 1.1),
    ],
)
def test_an_example_notices_a_wrong_transform(run, monkeypatch, name, function, fault):
    module = np.fft if name == "spectrogram" else fusefft
    right = getattr(module, function)
    monkeypatch.setattr(module, function, lambda *args, **kwargs: fault(right(*args, **kwargs)))
    with pytest.raises(AssertionError, match=r"[Nn]ot (equal to tolerance|close)"):
        run(name, "--size", SIZES[name])


def test_the_spectrogram_reads_a_stereo_file(run, tmp_path):
    with wave.open(str(tmp_path / "noise.wav"), "wb") as sound:
        sound.setparams((2, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.random.default_rng(0).integers(-999, 999, 4000, np.int16).tobytes())
    run("spectrogram", tmp_path / "noise.wav", "--size", 75)
