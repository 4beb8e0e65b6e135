"""Problems for the layers below the public interface, each with SciPy's answer."""

import dataclasses

import numpy as np
import scipy.fft

from fusefft.ir.callback import ELEMENT, Callback, coordinate
from fusefft.ir.real import as_real
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

NAMES = ["fft", "ifft", "centered", "rfft", "ihfft", "irfft", "hfft", "filter", "real filter"]
NAMES += [f"{family}{kind}" for family in ("dct", "dst") for kind in (1, 2, 3, 4)]
NAMES += ["complex dct2"]


@dataclasses.dataclass
class Case:
    problem: Problem
    source: np.ndarray
    expected: np.ndarray


def layout_of(array):
    scalar = Scalar(array.real.dtype.name)
    return Layout.contiguous(array.shape, scalar, array.dtype.kind == "c")


def make_case(name, shape, axes=None, lengths=None, dtype=np.float64, seed=0):
    """`shape` is the source's; for irfft and hfft, the real signal's."""
    axes = tuple(range(len(shape))) if axes is None else tuple(axes)
    lengths = tuple(lengths or (shape[axis] for axis in axes))
    shape = list(shape)
    if name in ("irfft", "hfft"):
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    rng = np.random.default_rng(seed)
    source = rng.uniform(-0.5, 0.5, shape).astype(dtype)
    if name in ("fft", "ifft", "centered", "irfft", "hfft", "filter", "complex dct2"):
        source = source + 1j * rng.uniform(-0.5, 0.5, shape).astype(dtype)
    wide = source.astype(np.result_type(source, np.longdouble if dtype == np.float64 else float))
    kind, options, expected = _answer(name, wide, axes, lengths)
    target = Layout.contiguous(
        expected.shape, Scalar(np.dtype(dtype).name), np.iscomplexobj(expected)
    )
    problem = Problem(kind, layout_of(source), target, target.scalar, axes, lengths, **options)
    return Case(problem, source, expected)


def _answer(name, x, axes, lengths):
    forward, backward = (
        {"s": lengths, "axes": axes},
        {"s": lengths, "axes": axes, "norm": "forward"},
    )
    if name == "centered":
        for axis, length in zip(axes, lengths, strict=True):
            at = np.arange(length) - length // 2 + x.shape[axis] // 2
            inside = (at >= 0) & (at < x.shape[axis])
            x = np.moveaxis(np.moveaxis(x.take(at, axis, mode="clip"), axis, -1) * inside, -1, axis)
        spectrum = scipy.fft.fftn(scipy.fft.ifftshift(x, axes), axes=axes)
        return Kind.COMPLEX, {"center": True}, scipy.fft.fftshift(spectrum, axes)
    if name.endswith("filter"):
        return _filter(name == "real filter", x, forward, backward)
    if name[-1].isdigit():
        kind = Kind.COSINE if "dct" in name else Kind.SINE
        options = {"trig_type": int(name[-1]), "orthogonalize": True}
        function = getattr(scipy.fft, f"{kind}n")
        # Part by part, as SciPy 1.17 drops `orthogonalize` for complex input.
        real, imag = (
            function(part, int(name[-1]), orthogonalize=True, **forward)
            for part in (x.real, x.imag)
        )
        return kind, options, real + 1j * imag if np.iscomplexobj(x) else real
    kinds = {"fft": Kind.COMPLEX, "ifft": Kind.COMPLEX, "rfft": Kind.REAL, "ihfft": Kind.REAL}
    inverse = name.startswith("i")
    expected = getattr(scipy.fft, f"{name}n")(x, **(backward if inverse else forward))
    return kinds.get(name, Kind.HERMITIAN), {"inverse": inverse}, expected


def _filter(is_real, x, forward, backward):
    """Multiplies by 1 + i (the sum of the frequencies) / 8, which is not Hermitian."""
    axes = forward["axes"]
    slope = as_real(sum(coordinate(axis) for axis in axes)) * 0.125
    product = ELEMENT + ELEMENT.times_i() * slope
    spectrum = (scipy.fft.rfftn if is_real else scipy.fft.fftn)(x, **forward)
    spectrum *= 1 + 0.125j * sum(np.indices(spectrum.shape, sparse=True)[axis] for axis in axes)
    result = (scipy.fft.irfftn if is_real else scipy.fft.ifftn)(spectrum, **backward)
    options = {"spectral": Callback(product.real, product.imag)}
    kind = Kind.REAL_FILTER if is_real else Kind.FILTER
    return kind, options, result[tuple(slice(extent) for extent in x.shape)]


def relative_error(result, expected):
    return float(np.linalg.norm((result - expected).ravel()) / np.linalg.norm(expected.ravel()))


def run(executable, case):
    """The result of `case`, through device memory that starts out as NaN."""
    device, target = executable.device, case.problem.target
    dtype = np.result_type(target.scalar.value, np.complex64 if target.is_complex else np.float32)
    result = np.full(target.shape, np.nan, dtype)
    source, output = device.allocate(case.source.nbytes), device.allocate(result.nbytes)
    workspace = device.allocate(max(executable.workspace_bytes, 1))
    device.upload(source.address, case.source)
    device.upload(output.address, result)
    executable.run({"source": source.address, "target": output.address}, workspace.address, None)
    device.download(result, output.address)
    return result
