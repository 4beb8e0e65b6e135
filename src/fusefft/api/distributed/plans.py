"""A distributed call made ahead of time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from fusefft.api.arrays.library import Form
from fusefft.api.arrays.operands import operand_of
from fusefft.api.cache import Cache
from fusefft.api.dispatch import Invocation
from fusefft.api.distributed.arguments import Arrays, adopt_all, bound, describe, terms_of
from fusefft.api.distributed.preparing import course_of, prepare
from fusefft.api.distributed.running import Launch, workspace_needs
from fusefft.api.distributed.spreads import Held, Spread, spread_of
from fusefft.api.parameters import ExampleParameters
from fusefft.api.planned import MOST_VARIANTS, Immutable, check_match, stream_on
from fusefft.distributed.commands import LocalTransform, traffic
from fusefft.distributed.stage import Stage
from fusefft.engine.executable import Executable
from fusefft.runtime.device import Stream


class _Example(NamedTuple):
    spread: Spread
    forms: Mapping[int, Form]

    @classmethod
    def of(cls, array: Held) -> _Example:
        return cls(array.spread, {number: brick.form for number, brick in array.filled.items()})

    def check(self, what: str, array: Held) -> None:
        ours, theirs = self.spread.distribution, array.spread.distribution
        is_alike = (ours.boxes, ours.owners) == (theirs.boxes, theirs.owners)
        is_alike &= array.spread.team is self.spread.team
        if not is_alike or array.spread.element != self.spread.element:
            raise ValueError(
                f"{what} does not match the plan's example: it is {array.spread.element} of shape "
                f"{theirs.shape}, and must be {self.spread.element} of shape {ours.shape} in the "
                "same bricks, on the same devices and communicator"
            )
        for number, form in self.forms.items():
            check_match(f"a brick of {what}", array.bricks[number], form)


class DistributedPlan(Immutable):
    """A planned transform or `fftfilter` of a DistributedArray. Its figures are this process's."""

    def __init__(self, invocation: Invocation, effort: str) -> None:
        request, inputs, self._workers, options = invocation
        self._name, self._team = request.function, spread_of(inputs[0]).team
        with self._team.agreement("plan") as terms:
            self._intent, self._scale, arrays, given = describe(request, inputs, options)
            terms |= terms_of(self._intent, self._scale, arrays)
            aliasing = arrays.aliasing()
            course = course_of(self._intent, arrays)
            self._prepared = prepared = prepare(self._intent, course, arrays, aliasing, effort)
        self._source = _Example.of(arrays.source)
        self._arrays = {slot: _Example.of(array) for slot, array in arrays.parameters.items()}
        self._parameters = ExampleParameters(self._intent.specification.bindings, given)
        if arrays.target:
            self._result = _Example.of(arrays.target)
        else:
            self._result = _Example(Spread(self._team, *course[1:]), {})
        self._variants = Cache(MOST_VARIANTS)
        self._variants.put((arrays.forms(), aliasing), prepared)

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
        with ExitStack() as stack:
            with self._team.agreement("a transform") as terms:
                own_stream = None if stream is None else self._stream(stream)
                arrays = self._checked(x, out, params, own_stream)
                terms |= terms_of(self._intent, self._scale, arrays) | self._prepared.course.terms()
                aliasing = arrays.aliasing()
                key = arrays.forms(), aliasing
                prepared = self._variants.get(key)
                if prepared is None:
                    prepared = prepare(self._intent, self._prepared.course, arrays, aliasing)
                    self._variants.put(key, prepared)
                listed = workspace if isinstance(workspace, list | tuple) else [workspace]
                scratch = [operand_of(w, own_stream, True) for w in listed if w is not None]
                launch = Launch(stack, prepared, arrays, out, own_stream, scratch)
            return launch.run(self._scale, self._workers)

    def _stream(self, stream: Any) -> Stream:
        devices = set(self._prepared.execution.devices.values())
        if len(devices) > 1:
            raise ValueError("a plan on several devices takes no stream; it uses each brick's own")
        return stream_on(devices.pop(), stream)

    def _checked(self, x: Any, out: Any, params: Any, stream: Stream) -> Arrays:
        source, target, given = adopt_all(x, out, params, stream)
        self._source.check("the input", source)
        if target is not None:
            self._result.check("out", target)
        given, specification = self._parameters.completed(given), self._intent.specification
        for name, slot, _, _ in specification.bindings:
            if slot in self._arrays:
                self._arrays[slot].check(f"the parameter {name!r}", given[name].value)
        # Arrays with equal bricks may know other devices, which the plan's route does not.
        return bound(specification, source._replace(spread=self._source.spread), target, given)

    @property
    def exchanges(self) -> int:
        """How often the data is redistributed."""
        return sum(stage.exchange is not None for stage in self._prepared.course.stages)

    @property
    def workspace_bytes(self) -> int:
        """The scratch that a call needs on the device that needs the most."""
        return max(workspace_needs(self._prepared).values(), default=0)

    @property
    def passes(self) -> int:
        """The trips that the transforms make through a device's memory, exchanges apart."""
        stages = self._prepared.course.stages
        return sum(max((built.passes for built in self._built(s)), default=0) for s in stages)

    def sources(self) -> list[str]:
        """The text of the generated kernels."""
        executables = self._prepared.execution.executables.values()
        return list(dict.fromkeys(source for built in executables for source in built.sources()))

    def explain(self) -> str:
        """Each exchange, with its messages and bytes, and the passes between them."""
        return "\n".join(self._lines()) or "no pass: there is nothing to compute here"

    def _lines(self) -> Iterator[str]:
        exchanges = 0
        for stage in self._prepared.course.stages:
            if stage.exchange is not None:
                exchanges += 1
                sent = traffic(self._prepared.execution.commands, self._team.rank, stage)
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
        execution = self._prepared.execution
        return [
            execution.executables[number]
            for number, step in enumerate(execution.commands)
            if isinstance(step, LocalTransform) and step.stage is stage
        ]
