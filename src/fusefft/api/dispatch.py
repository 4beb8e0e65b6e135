"""The one path that every transform and filter takes."""

from __future__ import annotations

from collections.abc import Hashable
from sys import modules
from typing import Any, NamedTuple

from numpy import asarray, float32, float64, ndarray

from fusefft.api import replay, shortcut
from fusefft.api.arrays.operands import DIRECT
from fusefft.api.cache import CALLS
from fusefft.api.environment import settle_workers
from fusefft.api.fingerprints import fingerprint
from fusefft.api.handover import is_compiling, receiver_of, refuse
from fusefft.graph.geometry import Request

DESCRIBE_ONLY = "<describe only>"
"""With this option a function returns its Invocation. That is how `plan` reads the arguments."""

_SCALED = "<scaled>"
_SCALES = frozenset((float, int, float32, float64))
_CALLBACKS = frozenset(("load", "spectral", "store"))
_PLAIN_OPTIONS = frozenset((_SCALED, "out_dtype", "device", "center", "on_overflow"))
_entries = CALLS.entries


class Invocation(NamedTuple):
    """A call of a public function, whichever it was."""

    request: Request
    inputs: tuple[Any, ...]
    workers: int | None
    options: dict[str, Any]


def transform(request: tuple[Any, ...], inputs: tuple[Any, ...], workers: Any, options: Any) -> Any:
    """`request` has the leading fields of a Request, which takes longer to make than a tuple."""
    x = inputs[0]
    if workers is not None and not (type(workers) is int and workers > 0):
        try:
            workers = settle_workers(workers)
        except (TypeError, ValueError) as error:
            refuse(x, error)
    if options and options.pop(DESCRIBE_ONLY, False):
        return Invocation(Request(*request), inputs, workers, options)
    is_bare = type(x) is ndarray and not options and len(inputs) == 1
    if not is_bare or ("torch._dynamo" in modules and is_compiling()):
        receiver = receiver_of(inputs, options)
        if receiver is not None:
            return receiver(request, inputs, workers, options)
        if type(x) is list or type(x) is tuple:  # as an array it can take the shortcut
            inputs = (x := asarray(x), *inputs[1:])
    tag: Hashable = request
    out, params, scale = None, None, 1.0
    if options:
        chosen = options.copy()
        out, params = chosen.pop("out", None), chosen.pop("params", None)
        # Whether an extreme scale fits the precision is for the long way to say.
        if type(chosen.get("scale")) in _SCALES and 1e-18 < abs(chosen["scale"]) < 1e18:
            scale, chosen[_SCALED] = float(chosen.pop("scale")), True
        tag = _tag(request, chosen)
    if tag is not None:
        library = DIRECT.get(type(x))
        if library is not None and params is None and len(inputs) == 1:
            result = shortcut.attempt(_entries, tag, library, x, out, workers, scale)
            if result is not None:
                return result
        result = replay.attempt(_entries, tag, inputs, params, out, workers, scale)
        if result is not None:
            return result
    from fusefft.api.long_way import the_long_way  # not needed to import the package

    return the_long_way(Request(*request), inputs, workers, options, tag)


def _tag(request: tuple[Any, ...], options: dict[str, Any]) -> Hashable:
    """What stands for these arguments in a later call, or None if nothing quick can."""
    tag: list[Hashable] = [request]
    for name, value in options.items():
        if value is not None and name in _CALLBACKS:
            value = fingerprint(value)
            if value is None:
                return None
        elif value is not None and (name not in _PLAIN_OPTIONS or type(value) is list):
            return None
        tag += name, value
    return tuple(tag)
