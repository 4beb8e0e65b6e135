"""Chooses what a thread loads and computes before the first store of a round."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from fusefft.algorithms.elementwise import Unroll
from fusefft.algorithms.stages import Step
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Real
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Element
from fusefft.model.passes import Pass
from fusefft.model.schedule import EARLY_LOAD_BYTES


def needed_loads(loaded: Sequence[Expr], elements: Sequence[Element]) -> list[Expr]:
    """Return the loads that the elements depend on. Padding is asked for, but not used."""
    used = set(walk(part for e in elements for part in (e.value.real, e.value.imag)))
    return [node for node in walk(loaded) if node.op == "load" and node in used]


def updated_loads(elements: Sequence[Element], pass_: Pass) -> list[Expr]:
    """Return the loads of what the stores overwrite. A thread may store an element twice."""
    slots = enumerate(pass_.parameters)
    names = {parameter_name(slot) for slot, layout in slots if layout and layout.is_updated}
    nodes = walk(part for e in elements for part in (e.value.real, e.value.imag)) if names else ()
    return [node for node in nodes if node.op == "load" and node.data[0].name in names]


def early_values(step: Step, elements: Sequence[Element], precision: Scalar) -> list[Expr]:
    """List what to compute before the first store, in an order that the compiler would miss."""
    parts = [part for element in elements for part in (element.value.real, element.value.imag)]
    if isinstance(step.anchor, Unroll):  # side by side, so that a shared read is soon done with
        trees = [walk([part]) for part in parts]
        return [node for nodes in zip_longest(*trees) for node in nodes if node is not None]
    nodes = list(walk(parts))
    reads = [node for node in nodes if node.op == "load" and node.data[0].is_read_only]
    # No load is moved ahead of the branches in double precision's division and functions.
    has_branches = any(
        isinstance(node, Real)
        and (node.data in ("sin", "cos") or (node.precision or precision) is Scalar.FLOAT64)
        for node in nodes
        if node.op in ("div", "call")
    )
    return reads if has_branches and len(reads) * precision.size <= EARLY_LOAD_BYTES else []
