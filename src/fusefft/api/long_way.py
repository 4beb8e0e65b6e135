"""A call that has no shortcut: it is settled, checked, prepared if it is new, and run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from fusefft.api import replay, shortcut
from fusefft.api.arrays import foreign_arrays
from fusefft.api.arrays.operands import Operand, operand_of
from fusefft.api.cache import CALLS, Cache
from fusefft.api.call import Call, hand_back, target_of
from fusefft.api.options import Settings, settle_options
from fusefft.api.parameters import bind, parameters_of
from fusefft.api.preparing import Prepared, prepare
from fusefft.api.running import run
from fusefft.api.specification import Specification, specify
from fusefft.graph.geometry import Request


def describe(
    request: Request, inputs: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[Specification, Settings, float, Call]:
    """Settle and check all that can be without a device. The number is the user's `scale`."""
    settings, scale = settle_options(request.function, options)
    sources = tuple([operand_of(value) for value in inputs])
    parameters = parameters_of(options.get("params"))
    given = tuple([(source.form.layout.shape, source.form.element) for source in sources])
    specification = specify(request, given, settings, scale, options, parameters)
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
        remember(CALLS, tag, inputs, options.get("params"), out, call, prepared, host)
    return (result, factor) if settings.auto_scale else result


def remember(
    cache: Cache,
    tag: Hashable,
    inputs: tuple[Any, ...],
    params: Any,
    out: Any,
    call: Call,
    prepared: Prepared,
    host: str | None = None,
    workspace: Operand | None = None,
) -> None:
    """Leave the quickest way there is for the next such call."""
    is_simple = len(inputs) == 1 and params is None and workspace is None and not call.numbers
    if is_simple and not (call.lead.form.is_view or prepared.result.is_view):
        shortcut.leave(cache, tag, inputs[0], out, call, prepared, host)
    else:
        flat = replay.Flat(inputs, params, out, workspace and workspace.arrays[0])
        replay.leave(cache, tag, flat, list(params or ()), call, prepared, host, workspace)
