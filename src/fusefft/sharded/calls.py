"""Runs a transform or filter of a distributed array, as a plain call or as a plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.operands import operand_of
from fusefft.arrays.streams import stream_on
from fusefft.distributed.commands import LocalTransform, traffic
from fusefft.distributed.stage import Stage
from fusefft.engine.executable import Executable
from fusefft.graph.geometry import Request
from fusefft.jit.cache import CALLS, Cache
from fusefft.jit.handlers import Invocation
from fusefft.jit.plan import (
    MOST_VARIANTS,
    ExampleParameters,
    Immutable,
    check_argument,
    check_match,
)
from fusefft.runtime.device import Stream
from fusefft.sharded.arguments import DistributedArguments, adopt, specs_of, terms_of, trace
from fusefft.sharded.bricks import DistributedSpec, spec_of
from fusefft.sharded.compile import compile_route, route_of
from fusefft.sharded.operands import DistributedOperand
from fusefft.sharded.run import RankRun, workspace_needs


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


class _ExampleBricks(NamedTuple):
    """What a plan keeps of an example: its spec, and those of this rank's bricks."""

    spec: DistributedSpec
    bricks: Mapping[int, ArraySpec]

    @classmethod
    def of(cls, array: DistributedOperand) -> _ExampleBricks:
        return cls(array.spec, {number: brick.spec for number, brick in array.filled.items()})

    def check(self, label: str, array: DistributedOperand) -> None:
        ours, theirs = self.spec.distribution, array.spec.distribution
        is_alike = (ours.boxes, ours.owners) == (theirs.boxes, theirs.owners)
        is_alike &= array.spec.group is self.spec.group
        if not is_alike or array.spec.dtype != self.spec.dtype:
            raise ValueError(
                f"{label} does not match the plan's example: it is {array.spec.dtype} of shape "
                f"{theirs.shape}, and must be {self.spec.dtype} of shape {ours.shape} in the "
                "same bricks, on the same devices and communicator"
            )
        for number, spec in self.bricks.items():
            check_match(f"a brick of {label}", array.bricks[number].spec, spec)


class DistributedPlan(Immutable):
    """A planned transform or `fftfilter` of a DistributedArray. Its figures are this process's."""

    def __init__(self, invocation: Invocation, effort: str) -> None:
        request, inputs, self._workers, options = invocation
        self._name, self._group = request.function, spec_of(inputs[0]).group
        with self._group.agreement("plan") as terms:
            self._call, arguments = trace(request, inputs, options)
            terms |= terms_of(self._call, arguments)
            aliasing, route = arguments.aliasing(), route_of(self._call, arguments)
            self._compiled = compile_route(self._call, route, arguments, aliasing, effort)
        given = arguments.given[:-1] if arguments.target else arguments.given
        self._specs = specs_of(given)
        self._examples = {
            position: _ExampleBricks.of(array)
            for position, array in enumerate(given)
            if isinstance(array, DistributedOperand)
        }
        self._parameters = ExampleParameters(self._call.graph, options.get("params"), given[1:], 1)
        self._result = _ExampleBricks(DistributedSpec(self._group, *route[1:]), {})
        if arguments.target:
            self._result = _ExampleBricks.of(arguments.target)
        self._variants = Cache(MOST_VARIANTS)
        self._variants.put((arguments.key, aliasing), self._compiled)

    def __repr__(self) -> str:
        return f"<distributed plan of {self._name}, {self.exchanges} exchanges>"

    def __call__(
        self,
        x: Any,
        out: Any = None,
        params: Mapping[str, Any] | None = None,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        """Run on an array like the example, and return what the function would.

        `stream` needs this process's bricks to be on one device. `workspace` is an array, or a
        list with one for each device.
        """
        call, route = self._call, self._compiled.route
        with ExitStack() as stack:
            with self._group.agreement("a transform") as terms:
                stream = None if stream is None else self._stream(stream)
                arguments = self._arguments(x, out, params, stream)
                terms |= terms_of(call, arguments) | route.terms()
                aliasing = arguments.aliasing()
                compiled = self._variants.get((arguments.key, aliasing))
                if compiled is None:
                    compiled = compile_route(call, route, arguments, aliasing)
                    self._variants.put((arguments.key, aliasing), compiled)
                listed = workspace if isinstance(workspace, list | tuple) else [workspace]
                lent = [operand_of(each, stream, True) for each in listed if each is not None]
                run = RankRun(stack, compiled, arguments, type(x), out, stream, lent)
            return run.complete(self._workers)

    def export(self, folder: Any, name: str) -> None:
        raise TypeError("only a plan on one device can be exported, and this one is distributed")

    def _stream(self, stream: Any) -> Stream:
        devices = set(self._compiled.execution.devices.values())
        if len(devices) > 1:
            raise ValueError("a plan on several devices takes no stream; it uses each brick's own")
        return stream_on(devices.pop(), stream)

    def _arguments(self, x: Any, out: Any, params: Any, stream: Stream) -> DistributedArguments:
        """Check a call's arguments against the examples."""
        has_out = out is not None
        listed = [x, *self._parameters.complete(params), *([out] if has_out else [])]
        given = adopt(listed, has_out, stream)
        specs = specs_of(given)
        for node in self._call.graph.inputs:
            check_argument(node, specs[node.operation.position], self._specs)
            if example := self._examples.get(node.operation.position):
                example.check(node.operation.label, given[node.operation.position])
        if has_out:
            self._result.check("out", given[-1])
        # Arrays with equal bricks may know other devices, which the plan's route does not.
        given[0] = given[0]._replace(spec=self._specs[0])
        return DistributedArguments.of(self._call.node, given, has_out)

    @property
    def exchanges(self) -> int:
        """How often the data is redistributed."""
        return sum(stage.exchange is not None for stage in self._compiled.route.stages)

    @property
    def workspace_bytes(self) -> int:
        """The scratch that a call needs on the device that needs the most."""
        return max(workspace_needs(self._compiled).values(), default=0)

    @property
    def passes(self) -> int:
        """The trips that the transforms make through a device's memory, exchanges apart."""
        stages = self._compiled.route.stages
        return sum(max((built.passes for built in self._built(s)), default=0) for s in stages)

    def sources(self) -> list[str]:
        """List the text of the generated kernels."""
        executables = self._compiled.execution.executables.values()
        return list(dict.fromkeys(source for built in executables for source in built.sources()))

    def explain(self) -> str:
        """Describe each exchange, with its messages and bytes, and the passes between them."""
        return "\n".join(self._lines()) or "no pass: there is nothing to compute here"

    def _lines(self) -> Iterator[str]:
        exchanges = 0
        for stage in self._compiled.route.stages:
            if stage.exchange is not None:
                exchanges += 1
                sent = traffic(self._compiled.execution.commands, self._group.rank, stage)
                largest = max(stage.distribution.boxes, key=lambda box: box.size).shape
                yield (
                    f"exchange {exchanges}: into boxes of up to {largest}; "
                    f"sends {sent.messages} messages, {sent.nbytes} bytes"
                )
            for built in self._built(stage)[:1]:
                shape = built.problem.source.shape
                yield f"axes {stage.problem.axes} of {shape} on {built.device}:"
                yield from (f"  {line}" for line in built.explain().splitlines())

    def _built(self, stage: Stage) -> list[Executable]:
        execution = self._compiled.execution
        return [
            execution.executables[number]
            for number, command in enumerate(execution.commands)
            if isinstance(command, LocalTransform) and command.stage is stage
        ]
