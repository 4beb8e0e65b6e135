"""Names who takes the calls that are not run at once: tracers, frameworks, distributed arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from fusefft.arrays.operands import parts_of
from fusefft.graph.geometry import Request
from fusefft.jit.options import check_params

Handler = Callable[[tuple[Any, ...], tuple[Any, ...], int | None, dict[str, Any]], Any]
"""`handle(request, inputs, workers, options)` returns what the user's call returns."""

HANDLERS: dict[type, Handler] = {}
"""The types of input whose calls are handled elsewhere. Each type registers itself."""

REPEATERS: dict[type, Callable[[Any, Any, Any], Any]] = {}
"""By an input's type, `repeat(request, x, workers)`. It returns None for all but a known call."""

FRAMEWORKS: dict[str, Callable[[], Any]] = {}
"""By a framework's name, what imports the module that takes the calls which it has to see."""

UNDER_FUSE: dict[str, Callable[..., Any]] = {}
"""By name, the public functions that check their arguments and then call a fused function."""

TRACE: ContextVar[Any] = ContextVar("trace", default=None)
"""The trace of the fused function that is running on stand-ins, if one is."""


class Invocation(NamedTuple):
    """A call of a public function that has not been made."""

    request: Request
    inputs: tuple[Any, ...]
    workers: int | None
    options: dict[str, Any]


def watched_arrays(inputs: Sequence[Any], out: Any, params: Any) -> tuple[Any, ...]:
    """List all that PyTorch might have to know is used."""
    return (*inputs, out) if params is None else (*inputs, out, *check_params(params).values())


def stand_in_among(inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Find a traced value anywhere in a call, or return None."""
    used = *watched_arrays(inputs, options.get("out"), options.get("params")), options.get("scale")
    parts = (part for each in used for part in parts_of(each))
    return next((part for part in parts if isinstance(part, tuple(HANDLERS))), None)
