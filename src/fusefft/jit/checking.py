"""FUSEFFT_CHECK: compares each program's first run with a plain evaluation on the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from fusefft.arrays.host_copies import to_host
from fusefft.arrays.operands import operand_of
from fusefft.arrays.streams import is_capturing
from fusefft.errors import DeviceError
from fusefft.graph.check import explain_difference
from fusefft.graph.nodes import Graph, Number
from fusefft.jit.arguments import number_from
from fusefft.jit.linking import LinkedProgram
from fusefft.jit.options import factor_in
from fusefft.jit.piecewise import PiecewiseGraph
from fusefft.runtime.device import Stream

_passed: WeakSet[LinkedProgram] = WeakSet()


class CheckedGraph(PiecewiseGraph):
    """A compiled graph that checks each of its programs until it has been right once."""

    def run(
        self, arrays: list[Any], values: list[Any], workers: int | None, stream: Stream = None
    ) -> list[Any]:
        signature, graph = self.signature, self.signature.graph
        if (linked := self.program_for(values)) in _passed:
            return super().run(arrays, values, workers, stream)
        operands = signature.operands(arrays, values)
        streams = [o.spec.library.stream(o.arrays[0]) for o in operands.values() if o.spec.device]
        if any(is_capturing(signature.device, each) for each in (stream, *streams)):
            return super().run(arrays, values, workers, stream)  # nothing is computed yet
        given = {position: to_host(operands[position], stream) for position in signature.read}
        for node in graph.inputs:
            if isinstance(number := node.operation, Number):
                parts = values[signature.slots[number.position]]
                given[number.position] = number_from(parts, node.dtype)
        results = super().run(arrays, values, workers, stream)
        new = (operand_of(result, stream) for result in results)
        found = [to_host(next(new) if t is None else operands[t], stream) for t in graph.targets]
        compare(graph, given, found, factor_in(results), str(signature.device))
        _passed.add(linked)
        return results


def compare(
    graph: Graph, given: Mapping[int, Any], found: Sequence[Any], factor: float, where: str
) -> None:
    """Raise DeviceError unless the graph's outputs, times `factor`, are what was found."""
    if factor != 1:
        found = [np.asarray(each, np.result_type(each, np.float64)) / factor for each in found]
    if difference := explain_difference(graph.outputs, given, found):
        raise DeviceError(
            f"FUSEFFT_CHECK: the result on {where} is wrong: {difference}. "
            "Run `fusefft doctor` to find the cause"
        )
