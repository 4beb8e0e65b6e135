"""The one path that every transform and filter takes."""

from __future__ import annotations

from collections.abc import Hashable
from sys import modules
from typing import Any, NamedTuple

import numpy as np

from fusefft.api import replay, shortcut
from fusefft.api.arrays.operands import DIRECT
from fusefft.api.cache import CALLS
from fusefft.api.environment import settle_workers
from fusefft.api.fingerprints import fingerprint
from fusefft.api.handover import receiver_of, refuse
from fusefft.api.settling import Request

DESCRIBE_ONLY = "<describe only>"
"""With this option a function returns its Invocation. That is how `plan` reads the arguments."""

_SCALED = "<scaled>"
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
    if workers is not None:
        try:
            workers = settle_workers(workers)
        except (TypeError, ValueError) as error:
            refuse(x, error)
    if options and options.pop(DESCRIBE_ONLY, False):
        return Invocation(Request(*request), inputs, workers, options)
    if options or type(x) is not np.ndarray or len(inputs) > 1 or "torch._dynamo" in modules:
        receiver = receiver_of(inputs, options)
        if receiver is not None:
            return receiver(request, inputs, workers, options)
    tag: Hashable = request
    out, params, scale = None, None, 1.0
    if options:
        chosen = options.copy()
        out, params = chosen.pop("out", None), chosen.pop("params", None)
        # Whether an extreme scale fits the precision is for the long way to say.
        if type(chosen.get("scale")) in (float, int) and 1e-18 < abs(chosen["scale"]) < 1e18:
            scale, chosen[_SCALED] = chosen.pop("scale"), True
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
