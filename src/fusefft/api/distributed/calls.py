"""A transform or filter of a distributed array, as a plain call."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from fusefft.api.cache import CALLS
from fusefft.api.distributed.arguments import describe, terms_of
from fusefft.api.distributed.preparing import course_of, prepare
from fusefft.api.distributed.running import Launch
from fusefft.api.distributed.spreads import spread_of
from fusefft.graph.geometry import Request


def receive(
    request: tuple[Any, ...], inputs: tuple[Any, ...], workers: int | None, options: dict[str, Any]
) -> Any:
    with ExitStack() as stack:
        with spread_of(inputs[0]).team.agreement("a transform") as terms:
            intent, scale, arrays, _ = describe(Request(*request), inputs, options)
            terms |= terms_of(intent, scale, arrays)
            aliasing = arrays.aliasing()
            key = intent, arrays.forms(), aliasing
            prepared = CALLS.get(key)
            if prepared is None:
                prepared = prepare(intent, course_of(intent, arrays), arrays, aliasing)
                CALLS.put(key, prepared)
            terms |= prepared.course.terms()
            launch = Launch(stack, prepared, arrays, options.get("out"))
        return launch.run(scale, workers)
