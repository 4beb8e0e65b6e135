"""Checks a distributed call's arguments on one rank, before it speaks to the others."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fusefft.arrays.autograd import refuse_gradients
from fusefft.arrays.operands import Operand, operand_of
from fusefft.arrays.overlap import aliasing_of
from fusefft.distributed.boxes import Box, Distribution, Site
from fusefft.distributed.group import SINGLE_PROCESS, ProcessGroup, Terms
from fusefft.graph.geometry import Request
from fusefft.graph.keywords import CALLBACKS, parse_keywords
from fusefft.graph.nodes import Graph, Node
from fusefft.jit.arguments import NumberArgument, TableArgument, number_from
from fusefft.jit.environment import host_device, is_checking
from fusefft.jit.options import arguments_of
from fusefft.jit.tracing import trace_call
from fusefft.model.problem import Aliasing
from fusefft.runtime.device import Stream
from fusefft.sharded.bricks import Bricks, DistributedSpec, bricks_of, spec_of
from fusefft.sharded.devices import number_of
from fusefft.sharded.operands import DistributedOperand, distributed_operand

OUT_LAYOUTS = ("transposed", "same", "slab", "pencil")


class TracedCall(NamedTuple):
    """What a distributed call computes, and where. It holds no array.

    Attributes:
        device: The user's `device=`.
        host_device: Where bricks on the host are transformed.
    """

    graph: Graph
    device: Any
    host_device: Any
    out_layout: str
    gives_factor: bool

    @property
    def node(self) -> Node:
        return self.graph.outputs[0]


class DistributedArguments(NamedTuple):
    """What changes from one run of a compiled call to the next.

    Attributes:
        given: All arguments by position: distributed operands, numbers, and None for the unused.
        parameters: The arrays among the callbacks' parameters, by slot.
    """

    given: Sequence[Any]
    target: DistributedOperand | None
    parameters: Mapping[int, DistributedOperand]

    @classmethod
    def of(cls, node: Node, given: Sequence[Any], has_out: bool) -> DistributedArguments:
        by_slot = {slot: given[arg.operation.position] for slot, arg in node.parameters.items()}
        arrays = {slot: x for slot, x in by_slot.items() if isinstance(x, DistributedOperand)}
        return cls(given, given[-1] if has_out else None, arrays)

    @property
    def source(self) -> DistributedOperand:
        source: DistributedOperand = self.given[0]
        return source

    @property
    def arrays(self) -> list[DistributedOperand]:
        return [self.source, *([self.target] if self.target else []), *self.parameters.values()]

    @property
    def operands(self) -> list[Operand]:
        return [brick for array in self.arrays for brick in array.filled.values()]

    @property
    def key(self) -> Hashable:
        group = self.source.spec.group
        return group.rank, group.size, self.target is None, *[array.key for array in self.arrays]

    def aliasing(self) -> tuple[Aliasing, frozenset[int]]:
        """Find how `out` relates to the input, and the slots of the parameters that it meets."""
        if self.target is None:
            return Aliasing.NONE, frozenset()
        inputs, outputs = self.source.filled, self.target.filled
        if any(brick.overlaps_itself for brick in outputs.values()):
            raise ValueError("out overlaps itself: some of its elements share memory")
        if any(first.meets(second) for first, second in combinations(outputs.values(), 2)):
            raise ValueError("out overlaps itself: two of its bricks share memory")

        def meetings(bricks: Mapping[int, Operand]) -> set[tuple[int, int]]:
            return {(n, m) for n in bricks for m in outputs if bricks[n].meets(outputs[m])}

        met = frozenset(slot for slot, array in self.parameters.items() if meetings(array.filled))
        shared = meetings(inputs)
        if not shared:
            return Aliasing.NONE, met
        is_paired = shared == {(n, n) for n in outputs} and all(
            aliasing_of(inputs[n].placed, outputs[n].placed) is Aliasing.SAME_START for n in outputs
        )
        return Aliasing.SAME_START if is_paired else Aliasing.OTHER, met


def adopt(arguments: Sequence[Any], has_out: bool, stream: Stream = None) -> list[Any]:
    """Turn the arrays among a call's arguments into operands. A whole one is a single brick."""
    x, out = arguments[0], arguments[-1]
    if not isinstance(x, Bricks):
        raise TypeError(f"the input must be a DistributedArray, not {type(x).__name__}")
    if has_out and not isinstance(out, Bricks):
        raise TypeError(f"out must be a DistributedArray like the input, not {type(out).__name__}")
    group, given = spec_of(x).group, []
    for position, argument in enumerate(arguments):
        is_out = has_out and position == len(arguments) - 1
        if argument is not None and not isinstance(argument, NumberArgument):
            argument = _operand(argument, group, stream, is_out)
        given.append(argument)
    return given


def _operand(
    argument: Any, group: ProcessGroup, stream: Stream, is_out: bool
) -> DistributedOperand:
    is_table = isinstance(argument, TableArgument)
    array = argument.array if is_table else argument
    if not isinstance(array, Bricks):
        refuse_gradients("a distributed transform", [array])
        whole = operand_of(array, stream)
        shape, sites = whole.spec.shape, (Site(group.rank, number_of(whole.spec.device)),)
        distribution = Distribution(shape, (Box.whole(shape),), sites, sites)
        dtype = whole.spec.dtype
        spec = DistributedSpec(SINGLE_PROCESS, distribution, dtype, {}, is_table=is_table)
        return DistributedOperand(spec, {0: whole})
    if spec_of(array).group is not group:
        what = "out" if is_out else "a parameter"
        raise ValueError(f"{what} has another communicator than the input")
    refuse_gradients("a distributed transform", [brick.array for brick in bricks_of(array)])
    spec = spec_of(array)._replace(is_table=is_table)
    return distributed_operand(spec, bricks_of(array), stream, is_out)


def specs_of(given: Sequence[Any]) -> list[Any]:
    return [argument and argument.spec for argument in given]


def trace(
    request: Request, inputs: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[TracedCall, DistributedArguments]:
    if len(inputs) > 1:
        raise TypeError("fftconvolve takes no DistributedArray; use fftfilter with a spectrum")
    options, has_out = dict(options), options.get("out") is not None
    out_layout = options.pop("out_layout", None)
    if out_layout not in (None, *OUT_LAYOUTS):
        known = ", ".join(f'"{name}"' for name in OUT_LAYOUTS)
        raise ValueError(f"out_layout must be one of {known}, not {out_layout!r}")
    if out_layout not in (None, "transposed") and has_out:
        raise ValueError("out has its own bricks, so out_layout cannot be given with it")
    keywords = parse_keywords(request.function, options)
    given = adopt(arguments_of(inputs, options), has_out)
    graph = trace_call(request, keywords, options, specs_of(given))
    host = host_device() if keywords.device is None else keywords.device
    gives_factor = isinstance(options.get("scale"), str)
    call = TracedCall(graph, keywords.device, host, out_layout or "transposed", gives_factor)
    return call, DistributedArguments.of(call.node, given, has_out)


def terms_of(call: TracedCall, arguments: DistributedArguments) -> Terms:
    """List all that decides what is sent, or what the result is, for the ranks to compare."""
    transform, source, target = call.node.operation, arguments.source.spec, arguments.target
    geometry = transform.geometry
    terms = {
        "the function": f"{'inverse ' if geometry.inverse else ''}{geometry.kind} transform",
        "the input": str(source),
        "the axes": str(geometry.axes),
        "the lengths": str(geometry.lengths),
        "the norm": f"the factor {geometry.factor}",
        "the arguments": str((geometry.trig_type, geometry.orthogonalize, geometry.center)),
        "precision": str(transform.precision),
        "scale": "auto" if call.gives_factor else "None",
        "out": str(target.spec) if target else "none",
        "the gaps in out": str(target and not target.spec.is_gapless),
        "out_dtype": str(call.node.dtype),
        "on_overflow": str(transform.overflow),
        "out_layout": call.out_layout,
        "FUSEFFT_CHECK": str(is_checking()),
        **{f"the callback {role}": str(getattr(transform, role)) for role in CALLBACKS},
    }
    for node in call.graph.inputs[1:]:
        label, value = node.operation.label, arguments.given[node.operation.position]
        if isinstance(value, NumberArgument):
            terms[label] = str(number_from(value.parts, node.dtype))
        elif value.spec.group is source.group:
            terms[label] = str(value.spec)
        else:
            terms[label] = f"{node.dtype} of shape {node.shape}"
    return terms
