"""Stands in for a scalar argument while a fused function runs, and for arithmetic among such."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusefft.graph import operations
from fusefft.graph.dtypes import dtype_of
from fusefft.jit.arguments import as_number
from fusefft.jit.traced.array import (
    BINARY_OPERATORS,
    PYTHON_NUMBERS,
    TracedArray,
    contains_traced,
    traced,
)
from fusefft.jit.traced.storage import Storage
from fusefft.jit.traced.trace import (
    Formula,
    ScalarAt,
    conjugate,
    current_trace,
    user_line,
)
from fusefft.jit.tracing import input_node


class TracedScalar(TracedArray):
    """A scalar argument, or a function of such arguments alone, which the host computes.

    So Python's numbers keep their own rules and all their digits, and no kernel needs double
    precision for them.

    Attributes:
        example: Its value in the call that is traced, which settles its type.
    """

    def __init__(self, position: int, label: str, example: Any) -> None:
        self.position, self.example = position, example
        dtype, argument = np.asarray(example).dtype, as_number(example)
        self.number = input_node(position, label, argument and argument.spec)
        current_trace().inputs.append(self.number)
        super().__init__(Storage(operations.cast(self.number, dtype_of(dtype))), (), is_scalar=True)

    def _part(self, name: str) -> TracedArray:
        return on_host(getattr(np, name), self)

    def astype(self, dtype: Any, *, copy: bool = True) -> TracedArray:
        return on_host(np.dtype(dtype).type, self)

    def conjugate(self) -> Any:
        return on_host(conjugate, self)

    conj = conjugate


def is_on_host(item: Any) -> bool:
    is_scalar_array = type(item) is np.ndarray and not item.ndim
    return is_scalar_array or isinstance(item, (TracedScalar, np.generic, *PYTHON_NUMBERS))


def on_host(function: Callable[..., Any], *items: Any) -> TracedScalar:
    """Have the host apply a function to scalars, in every call."""
    trace, items = current_trace(), tuple(x[()] if type(x) is np.ndarray else x for x in items)
    operands = [ScalarAt(traced(x).position) if contains_traced(x) else x for x in items]
    example = function(*(x.example if contains_traced(x) else x for x in items))
    trace.formulas.append(Formula(function, operands, type(example)))
    return TracedScalar(
        trace.count + len(trace.formulas) - 1, f"a scalar at {user_line()}", example
    )


def example_of(item: Any) -> Any:
    """Give what `np.result_type` must see of it: a number of Python's, or else a dtype."""
    item = item.example if isinstance(item, TracedScalar) else item
    return item if type(item) in PYTHON_NUMBERS else item.dtype


def _among_scalars(name: str, function: Any, order: int = 1) -> Callable[..., Any]:
    numpys = getattr(NDArrayOperatorsMixin, name)
    return lambda *items: (
        on_host(function, *items[::order]) if all(map(is_on_host, items)) else numpys(*items)
    )


def _define_operators() -> None:
    for op in BINARY_OPERATORS:
        reflected = _among_scalars(f"__r{op}__", getattr(operator, f"__{op}__"), order=-1)
        setattr(TracedScalar, f"__r{op}__", reflected)
    for op in (
        *BINARY_OPERATORS,
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
        "neg",
        "pos",
        "abs",
        "invert",
    ):
        name = f"__{op}__"
        setattr(TracedScalar, name, _among_scalars(name, getattr(operator, name)))


_define_operators()
