"""Tells whether a graph's results differ from its evaluation by more than rounding explains.

Most results pass a plain comparison. But a logarithm, a threshold or a cancellation can magnify a
rounding error without limit. So where the comparison fails, the graph is evaluated again with
exaggerated rounding errors, and an element may be as far off as those move it. The errors come in
pairs of opposite sign, so that a value near a threshold crosses it in one of the two.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fusefft.graph.dtypes import precision_of
from fusefft.graph.evaluate import FORMATS, evaluate, is_rescaled, rounded
from fusefft.graph.fourier import Array, from_parts
from fusefft.graph.nodes import Node, Transform
from fusefft.ir.scalar import Scalar

_ROUNDINGS = 48
"""How many rounding errors one operation is allowed."""

_MARGIN = 4
"""How much farther off an element may be than any perturbed evaluation was."""

_MOST_PAIRS = 12


def explain_difference(
    outputs: Sequence[Node], arguments: Mapping[int, Any], results: Sequence[Array]
) -> str | None:
    """Say how `results` are wrong, or return None if rounding explains all that differs.

    Where the evaluation is not finite, or rounding could make it so, any value passes.
    """
    expected = evaluate(outputs, arguments)
    with np.errstate(all="ignore"):
        excess = [
            np.where(np.isfinite(wanted), _distance(found, wanted) - _tolerance(node, wanted), 0)
            for node, wanted, found in zip(outputs, expected, results, strict=True)
        ]
        wrong = [beyond > 0 for beyond in excess]
        for seed, sign in [(0, 0), *product(range(_MOST_PAIRS), (1, -1))]:
            if not any(mask.any() for mask in wrong):
                return None
            perturb = partial(_perturb, np.random.default_rng(seed), sign)
            for number, moved in enumerate(evaluate(outputs, arguments, perturb)):
                wrong[number] &= excess[number] > _MARGIN * _distance(moved, expected[number])
    for number, mask in enumerate(wrong):
        if mask.any():
            worst = np.unravel_index(np.where(mask, excess[number], 0).argmax(), mask.shape)
            return (
                f"{np.count_nonzero(mask)} of the {mask.size} elements of result {number} differ "
                f"by more than rounding explains; at {tuple(map(int, worst))} it is "
                f"{results[number][worst]} and should be {expected[number][worst]}"
            )
    return None


def error_bounds(
    outputs: Sequence[Node], arguments: Mapping[int, Any], expected: Sequence[Array]
) -> list[Array]:
    """Say how far rounding may move each element of `expected`, with no result to look at.

    One pair of perturbed evaluations may barely move a float by chance, so it gets the median's
    room too. An integer that either of them changes may be anything.
    """
    bounds = []
    with np.errstate(all="ignore"):
        moves = [np.zeros(wanted.shape) for wanted in expected]
        for sign in () if all(map(_is_plain_transform, outputs)) else (1, -1):
            perturb = partial(_perturb, np.random.default_rng(0), sign)
            for n, moved in enumerate(evaluate(outputs, arguments, perturb)):
                moves[n] = np.maximum(moves[n], _distance(moved, expected[n]))
        for node, wanted, move in zip(outputs, expected, moves, strict=True):
            if node.dtype.scalar.is_float and not node.is_empty:
                bounds.append(_tolerance(node, wanted) + _MARGIN * (move + np.median(move)))
            else:
                bounds.append(np.where(move, np.inf, 0))
    return [np.asarray(bound) for bound in bounds]


def _is_plain_transform(node: Node) -> bool:
    """Tell whether it is a transform of an argument, whose errors `_tolerance` alone bounds."""
    x = node.operation
    return isinstance(x, Transform) and not (x.load or x.spectral or x.store or node.args[0].args)


def _distance(found: Array, wanted: Array) -> Array:
    """Measure how far apart they are. A NaN is infinitely far, and unequal integers at least 1."""
    distance = np.abs(np.subtract(found, wanted, dtype=np.result_type(found, wanted, np.float64)))
    if wanted.dtype.kind in "iu":
        return np.asarray(np.maximum(distance, found != wanted))
    return np.where(np.isnan(distance), np.inf, distance)


def _tolerance(node: Node, wanted: Array) -> Any:
    """Bound the errors of the last operation alone, and of storing its result."""
    if not node.dtype.scalar.is_float or node.is_empty:
        return 0
    size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
    precision, peak = precision_of(node.dtype), size
    if isinstance(node.operation, Transform):
        precision = node.operation.precision
        peak = size.max(node.operation.geometry.axes, keepdims=True)
    bits, lowest, _ = FORMATS[node.dtype.scalar]
    smallest = 2.0**lowest * (size.max() if is_rescaled(node) else 1)
    return _ROUNDINGS * 2.0 ** -FORMATS[precision][0] * peak + 2.0 ** (1 - bits) * (size + smallest)


def _perturb(
    generator: np.random.Generator, sign: int, values: Array, precision: Scalar, size: Any
) -> Array:
    """Add errors that are never near zero, and round to the precision.

    A sign of 0 instead makes zero of all that is within such an error of it, as kernels often do.
    """
    if size is None:
        return rounded(values, precision)
    bits, lowest, highest = FORMATS[precision]
    step = _ROUNDINGS * 2.0**-bits * (size + 2.0**lowest)
    parts = []
    for part in (values.real, values.imag) if np.iscomplexobj(values) else (values,):
        noise = generator.uniform(-0.5, 0.5, values.shape)
        noise = sign * (noise + np.copysign(0.5, noise))
        moved = part + noise * step if sign else np.where(abs(part) < step, 0, part)
        moved = np.where(size == 0, noise * 0, moved)  # of a zero, only the sign is in doubt
        # So near the end of the range, a step on the way may have overflowed.
        parts.append(np.where(size < 2.0 ** (highest - 4), moved, noise * np.inf))
    return rounded(from_parts(*parts) if len(parts) > 1 else parts[0], precision)
