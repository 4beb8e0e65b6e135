"""Transform an array or a recording, and write the result as a .npy file."""

from __future__ import annotations

import argparse
import inspect
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusefft
from fusefft.arrays.operands import operand_of
from fusefft.checks.errors import WrongCallError
from fusefft.cli import common, recordings
from fusefft.functions.dispatch import Example
from fusefft.graph.dtypes import dtype_of, precision_of
from fusefft.graph.geometry import check_length, geometry_of
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device

_FOURIER = [
    f"{i}{kind}fft{rank}" for kind in ("", "r", "h") for rank in ("", "2", "n") for i in ("", "i")
]
_TRIGONOMETRIC = [
    f"{i}{kind}{rank}" for kind in ("dct", "dst") for rank in ("", "n") for i in ("", "i")
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="IN", help="a .npy, WAV or SigMF file")
    parser.add_argument("output", type=common.output_path, metavar="OUT.npy")
    parser.add_argument(
        "--function",
        choices=_FOURIER + _TRIGONOMETRIC,
        default="fftn",
        metavar="NAME",
        help="any transform of scipy.fft, such as fft, irfft2 or dctn (default: fftn)",
    )
    parser.add_argument("--axes", type=int, nargs="+", help="default: the function's own")
    parser.add_argument("--lengths", type=int, nargs="+", help="pad or crop each axis to these")
    parser.add_argument("--norm", choices=["backward", "ortho", "forward"])
    parser.add_argument("--type", type=int, choices=[1, 2, 3, 4], help="of a DCT or DST")
    parser.add_argument("--pairs", action="store_true", help="the last axis is I and Q")
    about = "the input is bare samples of this SigMF type, such as cu8, ci16_le or cf32_le"
    parser.add_argument("--raw", metavar="TYPE", help=about)


def _keywords(arguments: argparse.Namespace, function: Any) -> dict[str, Any]:
    keywords = {"norm": arguments.norm}
    is_1d = "axis" in inspect.signature(function).parameters
    for values, flag, one, many in (
        (arguments.axes, "--axes", "axis", "axes"),
        (arguments.lengths, "--lengths", "n", "s"),
    ):
        if values and is_1d and len(values) > 1:
            raise WrongCallError(
                f"{arguments.function} has one axis, but {flag} gives {len(values)}"
            )
        if values:
            keywords |= {one: values[0]} if is_1d else {many: values}
    if arguments.type:
        if arguments.function not in _TRIGONOMETRIC:
            raise WrongCallError(f"--type is for a DCT or DST, not for {arguments.function}")
        keywords["type"] = arguments.type
    return keywords


def _check(function: Any, keywords: dict[str, Any], x: Any, device: Device) -> None:
    """Refuse all that the function would, so that any error of the call itself is the library's."""
    request = function(Example(x), **keywords).request
    values = x.array if isinstance(x, fusefft.Pairs) else x
    try:
        dtype_of(values.dtype)  # the functions would convert text and times
        element, shape = (spec := operand_of(x).spec).dtype, spec.shape
        check_length(geometry_of(request, shape, element.is_complex).lengths)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:  # SciPy's four types
        about = f"the array is {values.dtype}, of the shape {values.shape}"
        raise WrongCallError(f"{error}; {about}") from None
    if precision_of(element) is Scalar.FLOAT64:
        common.need_double(device.limits, device)


def _save(path: Path, array: NDArray[Any]) -> None:
    """Write the file whole or not at all. One that it replaces keeps its mode, and a link stays."""
    path = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fusefft-") as folder:
        draft = Path(folder) / "draft.npy"
        np.save(draft, array)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def run(arguments: argparse.Namespace) -> int:
    function, device = getattr(fusefft, arguments.function), common.chosen_device(arguments)
    if arguments.output.exists() and not arguments.output.is_file():
        raise WrongCallError(f"{arguments.output} is not a regular file, so it cannot be replaced")
    values: Any
    values, is_paired, is_recording = recordings.read(arguments.input, arguments.raw)
    if is_paired or arguments.pairs:
        if values.shape[-1:] != (2,):
            raise WrongCallError(f"--pairs needs a last axis of 2, but the shape is {values.shape}")
        values = fusefft.Pairs(values)
    if is_recording and not arguments.axes and not arguments.function.endswith("2"):
        arguments.axes = [0]
    keywords = _keywords(arguments, function)
    _check(function, keywords, values, device)
    result = function(values, device=device, **keywords)
    _save(arguments.output, result)
    if arguments.output.suffix != ".npy":
        print(f"warning: despite its name, {arguments.output} is a .npy file", file=sys.stderr)
    print(f"{arguments.output}: {result.dtype} {result.shape}, by {arguments.function} on {device}")
    return 0
