"""The one path that every transform and filter takes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from sys import modules
from typing import Any, NamedTuple

import numpy as np

from fusefft.api import shortcut
from fusefft.api.arrays import foreign_arrays
from fusefft.api.arrays.operands import DIRECT, operand_of
from fusefft.api.cache import CALLS
from fusefft.api.call import Call, hand_back, target_of
from fusefft.api.handover import receiver_of
from fusefft.api.options import Settings, settle_options
from fusefft.api.parameters import bind, parameters_of
from fusefft.api.preparing import prepare
from fusefft.api.running import run
from fusefft.api.settling import Request, settle_workers
from fusefft.api.specification import ROLES, Specification, specify

DESCRIBE_ONLY = "<describe only>"
"""With this option a function returns its Invocation. That is how `plan` reads the arguments."""

_SHORTCUT_OPTIONS = frozenset(("out", "out_dtype", "device", "center", "on_overflow"))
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
        workers = settle_workers(workers)
    if options and options.pop(DESCRIBE_ONLY, False):
        return Invocation(Request(*request), inputs, workers, options)
    if options or type(x) is not np.ndarray or len(inputs) > 1 or "torch._dynamo" in modules:
        receiver = receiver_of(inputs, options)
        if receiver is not None:
            return receiver(request, inputs, workers, options)
    tag: Hashable = request
    out = None
    if options:
        out = options.get("out")
        chosen = [item for item in options.items() if item[0] != "out"]
        tag = (request, *chosen) if options.keys() <= _SHORTCUT_OPTIONS else None
    library = DIRECT.get(type(x))
    if library is not None and tag is not None:
        result = shortcut.attempt(_entries, tag, library, x, out, workers)
        if result is not None:
            return result
    return the_long_way(Request(*request), inputs, workers, options, tag)


def describe(
    request: Request, inputs: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[Specification, Settings, float, Call]:
    """Settle and check all that can be without a device. The number is the user's `scale`."""
    settings, scale = settle_options(request.function, options)
    sources = tuple([operand_of(value) for value in inputs])
    parameters = parameters_of(options.get("params"))
    specification = specify(
        request,
        tuple([(source.form.layout.shape, source.form.element) for source in sources]),
        settings.center,
        {role: options[role] for role in ROLES if options.get(role) is not None},
        {name: parameter.type for name, parameter in parameters.items()},
    )
    call = Call(sources, target_of(options.get("out")), *bind(specification.bindings, parameters))
    return specification, settings, scale, call


def the_long_way(
    request: Request,
    inputs: tuple[Any, ...],
    workers: int | None,
    options: Mapping[str, Any],
    tag: Hashable,
) -> Any:
    specification, settings, scale, call = describe(request, inputs, options)
    if not options and not specification.geometry.axes and len(inputs) == 1:
        form = call.lead.form
        if not form.is_view and form.library is not foreign_arrays.LIBRARY:
            return form.library.copy(call.lead.arrays[0])  # SciPy keeps even an integer dtype
    aliasing = call.aliasing(specification)
    key = specification, settings, call.forms(), aliasing
    prepared = CALLS.get(key)
    if prepared is None:
        prepared = prepare(specification, settings, call, aliasing)
        CALLS.put(key, prepared)
    result, factor = run(prepared, call, scale, workers)
    out = options.get("out")
    if call.target is not None:
        result = out
        hand_back(out, call.target)
    if tag is not None:
        host = settings.host_device if settings.device is None else None
        shortcut.leave(CALLS, tag, inputs[0], out, call, prepared, scale, host)
    return (result, factor) if settings.auto_scale else result
