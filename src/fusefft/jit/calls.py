"""Runs a call of a transform or filter on local arrays: it looks the call up, or compiles it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, cast

from fusefft.arrays import foreign_arrays
from fusefft.arrays.library import ArraySpec
from fusefft.arrays.operands import DIRECT
from fusefft.graph.geometry import Request
from fusefft.graph.keywords import parse_keywords
from fusefft.jit.arguments import REAL, NumberArgument, flatten
from fusefft.jit.cache import CALLS
from fusefft.jit.environment import host_device
from fusefft.jit.options import arguments_of, factor_in, key_of
from fusefft.runtime.fork import delaying_forks

_entries = CALLS.entries


def call(request: tuple[Any, ...], inputs: tuple[Any, ...], workers: Any, options: Any) -> Any:
    """Make the call. `request` has the leading fields of a Request, as a tuple is quicker made."""
    options_key: Hashable = ()
    out = scale = spec = None
    if not options:
        if len(inputs) == 1 and (library := DIRECT.get(type(x := inputs[0]))):
            spec, address = library.inspect(x)  # the commonest call is spared `flatten`'s loop
        specs, arrays, values = ((spec,), [x], [address]) if spec else flatten(inputs)
    # The next two are the last branch, spelled out for the commonest options.
    elif (out := options.get("out")) is not None and len(options) == 1:
        options_key = "out", False
        specs, arrays, values = flatten((*inputs, out), len(inputs))
    elif type(scale := options.get("scale")) is float and len(options) == 1:
        options_key = "scale", False
        specs, arrays, values = flatten((*inputs, NumberArgument(REAL, (scale, 0.0, 0))))
    else:
        arguments, options_key = arguments_of(inputs, options), key_of(options)
        specs, arrays, values = flatten(arguments, None if out is None else len(arguments) - 1)
    compiled = _entries.get((request, options_key, specs))
    if compiled is None or (compiled.default_device and compiled.default_device != host_device()):
        compiled = _miss(request, options, options_key, specs, values)
        if compiled is None:  # SciPy keeps even an integer dtype where there is no axis
            return cast(ArraySpec, specs[0]).library.copy(arrays[0])
    results = compiled.run(arrays, values, workers)
    if not options:
        return results[0]
    result = results[0] if out is None else out
    return (result, factor_in(results)) if isinstance(scale, str) else result


@delaying_forks()
def _miss(fields: Any, options: Any, options_key: Any, specs: Any, values: list[Any]) -> Any:
    """Trace and compile a call, or return None if all that it does is to copy its input."""
    from fusefft.jit import resizing, rounding
    from fusefft.jit.compile import compile_graph
    from fusefft.jit.signature import Signature
    from fusefft.jit.tracing import trace_call

    request = Request(*fields)
    key: Hashable = fields, options_key, specs
    family = None if options_key is None else resizing.family_of((fields, options_key), specs)
    compiled: Any = None if options else rounding.rounded_call(request, specs)
    if family and not compiled:
        compiled = resizing.derived(family, specs, values)
    if compiled:
        CALLS.put(key, compiled)
        return compiled

    keywords = parse_keywords(request.function, options)
    graph = trace_call(
        request, keywords, options, specs, options_key if keywords.callbacks else None
    )
    count = 2 if request.function == "fftconvolve" else 1
    is_plain = not specs[0].is_wrapped and specs[0].library is not foreign_arrays.LIBRARY
    if not options and count == 1 and is_plain and not graph.outputs[0].operation.geometry.axes:
        return None
    if options_key is None:  # such a call is traced every time, and is known by its graph
        key = graph, specs, keywords.device, host_device()
        if compiled := CALLS.get(key):
            return compiled
    compiled = compile_graph(Signature(graph, specs, range(count), keywords.device))
    linked = compiled.program_for(values)
    if family:
        resizing.remember(family, compiled, linked)
    CALLS.put(key, compiled)
    return compiled
