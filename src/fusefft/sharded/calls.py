"""Runs a transform or filter of a distributed array, as a plain call."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from fusefft.graph.geometry import Request
from fusefft.jit.cache import CALLS
from fusefft.sharded.arguments import terms_of, trace
from fusefft.sharded.bricks import spec_of
from fusefft.sharded.compile import compile_route, route_of
from fusefft.sharded.run import RankRun


def handle(
    request: tuple[Any, ...], inputs: tuple[Any, ...], workers: int | None, options: dict[str, Any]
) -> Any:
    with ExitStack() as stack:
        with spec_of(inputs[0]).group.agreement("a transform") as terms:
            call, arguments = trace(Request(*request), inputs, options)
            terms |= terms_of(call, arguments)
            aliasing = arguments.aliasing()
            key = call, arguments.key, aliasing
            compiled = CALLS.get(key)
            if compiled is None:
                compiled = compile_route(call, route_of(call, arguments), arguments, aliasing)
                CALLS.put(key, compiled)
            terms |= compiled.route.terms()
            run = RankRun(stack, compiled, arguments, type(inputs[0]), options.get("out"))
        return run.complete(workers)
