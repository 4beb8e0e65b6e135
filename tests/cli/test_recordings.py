"""`fusefft transform` on the files that signals come in."""

import json
import wave

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference

from fusefft.cli.main import main

SAMPLES = random_array((60, 2), "i2")


@pytest.fixture
def transform(tmp_path, monkeypatch, capsys):
    """Run the command on a file, and give its result, or else its message."""
    monkeypatch.chdir(tmp_path)

    def run(name, *flags):
        status = main(["transform", name, "out.npy", "--device", "cpu", *flags])
        assert (tmp_path / "out.npy").exists() == (status == 0)
        return capsys.readouterr().err if status else np.load("out.npy")

    return run


def test_a_wav_file_is_transformed_along_time(transform):
    with wave.open("sound.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(SAMPLES.astype("<i2").tobytes())
    assert_close(transform("sound.wav", "--function", "rfft"), reference("rfft", SAMPLES, axis=0))
    assert_close(transform("sound.wav", "--pairs"), reference("fft", SAMPLES @ [1, 1j]))


@pytest.mark.parametrize(
    ("name", "dtype"), [("cu8", "u1"), ("ci16_be", ">i2"), ("cf32_le", "<f4"), ("cu32_le", "<u4")]
)
def test_raw_samples(name, dtype, transform):
    abs(SAMPLES).astype(dtype).tofile("capture.iq")
    assert_close(transform("capture.iq", "--raw", name), reference("fft", abs(SAMPLES) @ [1, 1j]))


def test_pairs_in_a_numpy_file(transform):
    np.save("pairs.npy", SAMPLES.reshape(6, 10, 2))
    result = transform("pairs.npy", "--pairs")
    assert result.dtype == np.complex64
    assert_close(result, reference("fftn", SAMPLES.reshape(6, 10, 2) @ [1, 1j]))


@pytest.mark.parametrize("suffix", ["meta", "data"])
def test_a_sigmf_recording_with_channels(suffix, transform, tmp_path):
    about = {"core:datatype": "ci16_le", "core:num_channels": 3}
    (tmp_path / "air.sigmf-meta").write_text(json.dumps({"global": about, "captures": [{}]}))
    SAMPLES.astype("<i2").tofile("air.sigmf-data")
    expected = reference("fft", SAMPLES.reshape(20, 3, 2) @ [1, 1j], axis=0)
    assert_close(transform(f"air.sigmf-{suffix}"), expected)


@pytest.mark.parametrize(
    ("name", "contents", "flags", "phrase"),
    [
        ("song.flac", b"fLaC", [], "a .flac file, and only .npy, WAV and SigMF are read; convert"),
        ("capture.bin", b"1234", [], "--raw TYPE"),
        ("capture.bin", b"123", ["--raw", "cu8"], "no whole number of samples"),
        ("capture.bin", b"1234", ["--raw", "ci16"], "not one of SigMF's sample types"),
        ("capture.bin", b"", ["--raw", "cu8"], "invalid number of data points"),
        ("capture.bin", b"123", ["--raw", "ru8", "--pairs"], "a last axis of 2"),
        ("sound.wav", b"RIFF", [], "not a readable WAV file"),
        ("air.sigmf-meta", b"[]", [], "not readable SigMF metadata"),
        ("air.sigmf-meta", b'{"global": {"core:datatype": "cu8"}}', [], "air.sigmf-data"),
        (
            "air.sigmf-meta",
            b'{"global": {"core:datatype": "cu8"}, "captures": [{"core:header_bytes": 4}]}',
            [],
            "non-conforming",
        ),
    ],
)
def test_a_file_that_cannot_be_read_is_named(name, contents, flags, phrase, transform, tmp_path):
    (tmp_path / name).write_bytes(contents)
    assert phrase in " ".join(transform(name, *flags).split())


def test_another_ending_brings_a_warning(tmp_path, capsys):
    np.save(tmp_path / "in.npy", SAMPLES)
    assert main(["transform", str(tmp_path / "in.npy"), str(tmp_path / "spec.csv")]) == 0
    assert "spec.csv is a .npy file" in capsys.readouterr().err
