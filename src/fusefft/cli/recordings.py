"""Reads the files that `transform` takes: NumPy's, WAV, SigMF and raw samples."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusefft.checks.errors import WrongCallError

_SAMPLE_TYPE = re.compile(r"([cr])(?:([iu]8)|([iu]16|[iu]32|f32|f64)_([lb]e))")

_ADVICE = {
    (".npz",): "take one array out of it with numpy.load",
    (".csv", ".txt", ".tsv"): "read it with numpy.loadtxt",
    (".mat",): "read it with scipy.io.loadmat",
    (".h5", ".hdf5", ".nc"): "read it with h5py",
    (".png", ".jpg", ".jpeg", ".tif", ".tiff"): "read it with imageio",
    (".flac", ".mp3", ".ogg", ".m4a"): "convert it to WAV, or read it with soundfile",
    (".sigmf",): "unpack the archive with tar and name its .sigmf-meta file, or read it with sigmf",
}


class Contents(NamedTuple):
    """A file's numbers as they are stored.

    Attributes:
        is_paired: Whether the last axis is I and Q.
        is_recording: Whether the first axis is time, and any other counts the channels.
    """

    values: NDArray[Any]
    is_paired: bool = False
    is_recording: bool = True


def read(path: Path, raw_type: str | None) -> Contents:
    if raw_type is not None:
        return _raw(path, raw_type)
    if path.suffix in (".sigmf-meta", ".sigmf-data"):
        return _sigmf(path.with_suffix(".sigmf-meta"))
    with path.open("rb") as file:
        is_numpy, start = file.peek(6).startswith(b"\x93NUMPY"), file.peek(12)
        if is_numpy or (path.suffix == ".npy" and start[8:12] != b"WAVE"):
            try:
                return Contents(np.lib.format.read_array(file, allow_pickle=False), False, False)
            except Exception as error:  # a damaged header fails in its parser, in many ways
                raise WrongCallError(f"{path} is not a readable .npy file: {error}") from None
    if start[8:12] == b"WAVE" or path.suffix.lower() == ".wav":
        return _wav(path)
    advice = next((text for names, text in _ADVICE.items() if path.suffix.lower() in names), None)
    advice = advice or "give --raw TYPE if it holds bare samples, or read it with its own library"
    raise WrongCallError(
        f"{path} is {f'a {path.suffix} file' if path.suffix else 'of an unknown format'}, and only "
        f".npy, WAV and SigMF are read; {advice} and save the array with numpy.save"
    )


def _wav(path: Path) -> Contents:
    try:
        from scipy.io import wavfile
    except ImportError:
        raise WrongCallError(
            f"{path} is a WAV file, which needs SciPy: pip install scipy"
        ) from None
    try:
        return Contents(wavfile.read(path)[1])
    except Exception as error:  # as for NumPy's header
        raise WrongCallError(f"{path} is not a readable WAV file: {error}") from None


def _sigmf(path: Path) -> Contents:
    try:
        metadata = json.loads(path.read_bytes())
        about = metadata["global"]
        sample_type, channels = str(about["core:datatype"]), int(about.get("core:num_channels", 1))
        extras = [about.get(key) for key in ("core:dataset", "core:trailing_bytes")]
        extras += [capture.get("core:header_bytes") for capture in metadata.get("captures", ())]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WrongCallError(f"{path} is not readable SigMF metadata: {error!r}") from None
    if any(extras) or channels < 1:
        raise WrongCallError(
            f"{path} describes a non-conforming dataset; read it with sigmf, and save the array "
            "with numpy.save"
        )
    return _raw(path.with_suffix(".sigmf-data"), sample_type, channels)


def _raw(path: Path, sample_type: str, channels: int = 1) -> Contents:
    if not (match := _SAMPLE_TYPE.fullmatch(sample_type)):
        raise WrongCallError(
            f"{sample_type!r} is not one of SigMF's sample types, such as cu8, ci16_le or rf32_be"
        )
    name, is_paired = match[2] or match[3], match[1] == "c"
    dtype = np.dtype(f"{'>' if match[4] == 'be' else '<'}{name[0]}{int(name[1:]) // 8}")
    data, size = path.read_bytes(), dtype.itemsize * channels * (1 + is_paired)
    if len(data) % size:
        raise WrongCallError(
            f"{path} has {len(data)} bytes, which is no whole number of samples of {size} bytes"
        )
    shape = len(data) // size, *[channels] * (channels > 1), *[2] * is_paired
    values = np.frombuffer(data, dtype).reshape(shape)
    # Pairs has no uint32, and double precision holds it exactly.
    return Contents(values.astype(np.float64) if name == "u32" else values, is_paired)
