"""The objects that `plan` returns."""

from __future__ import annotations

from collections.abc import Mapping
from sys import modules
from typing import Any, NoReturn, Self

from fusefft.api import replay, shortcut
from fusefft.api.arrays.gpus import stream_handle
from fusefft.api.arrays.library import Form, place_name
from fusefft.api.arrays.operands import DIRECT, Operand, operand_of
from fusefft.api.cache import Cache
from fusefft.api.call import Call, hand_back, target_of
from fusefft.api.dispatch import Invocation
from fusefft.api.handover import is_compiling, outside_graph, refuse_gradients
from fusefft.api.long_way import describe, remember
from fusefft.api.parameters import ExampleParameters, bind, parameters_of
from fusefft.api.preparing import prepare
from fusefft.api.running import run
from fusefft.runtime.device import Device, Stream

MOST_VARIANTS = 32


class Immutable:
    """What all plans share."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a plan holds loaded code and cannot be pickled; make it again instead")


class _BasePlan(Immutable):
    """The examples fix neither alignment nor overlap, so kernels for others are made when met."""

    def __init__(self, invocation: Invocation, effort: str) -> None:
        request, inputs, self._workers, options = invocation
        specification, settings, self._scale, call = describe(request, inputs, options)
        aliasing = call.aliasing(specification)
        prepared = prepare(specification, settings, call, aliasing, effort)
        self._name = request.function
        self._specification, self._prepared = specification, prepared
        self._settings = settings._replace(
            device=prepared.device,
            stored=settings.stored if call.target is None else prepared.result.element,
        )
        self._sources = [source.form for source in call.sources]
        self._arrays = {slot: array.form for slot, array in call.arrays.items()}
        example = parameters_of(options.get("params"))
        self._parameters = ExampleParameters(specification.bindings, example)
        self._variants = Cache(MOST_VARIANTS)
        self._entries = self._variants.entries
        self._variants.put((call.forms(), aliasing), prepared)

    def __repr__(self) -> str:
        return f"<plan of {self._name} on {self._prepared.device}, {self.passes} passes>"

    @property
    def workspace_bytes(self) -> int:
        """The scratch that a call needs. With `out` and `workspace`, a call allocates nothing."""
        return self._prepared.workspace_bytes

    @property
    def passes(self) -> int:
        """The trips through the device's main memory."""
        return sum(built.passes for built in self._prepared.executables)

    @property
    def exchanges(self) -> int:
        """Only a distributed plan has any."""
        return 0

    def explain(self) -> str:
        """Each pass, with its algorithm, radices, tile and threads."""
        prepared = self._prepared
        if prepared.executable is None:
            return "no pass: the result is empty"
        if prepared.spectrum is None:
            return prepared.executable.explain()
        first, second = prepared.spectrum.explain(), prepared.executable.explain()
        return f"one operand's spectrum:\n{first}\nthe filter of the other:\n{second}"

    def sources(self) -> list[str]:
        """The text of the generated kernels."""
        return [source for built in self._prepared.executables for source in built.sources()]

    def _run(
        self, inputs: tuple[Any, ...], out: Any, params: Any, stream: Stream, workspace: Any
    ) -> Any:
        refuse_gradients(inputs, out, params)
        workers, scale = self._workers, self._scale
        result = replay.attempt(
            self._entries, None, inputs, params, out, workers, scale, stream, workspace
        )
        if result is not None:
            return result
        call = self._checked_call(inputs, out, params, stream)
        aliasing = call.aliasing(self._specification)
        key = call.forms(), aliasing
        prepared = self._variants.get(key)
        if prepared is None:
            prepared = prepare(self._specification, self._settings, call, aliasing)
            self._variants.put(key, prepared)
        scratch = None if workspace is None else operand_of(workspace, stream, is_written=True)
        result, factor = run(prepared, call, scale, workers, stream, scratch)
        if call.target is not None:
            result = out
            hand_back(out, call.target)
        if self._settings.auto_scale:
            return result, factor
        remember(self._variants, None, inputs, params, out, call, prepared, None, scratch)
        return result

    def _checked_call(self, inputs: tuple[Any, ...], out: Any, params: Any, stream: Stream) -> Call:
        sources = tuple([operand_of(value, stream) for value in inputs])
        for source, example in zip(sources, self._sources, strict=True):
            check_match("the input", source, example)
        target = target_of(out, stream)
        if target is not None:
            check_match("out", target, self._prepared.result)
        parameters = self._parameters.completed(parameters_of(params, stream))
        for name, slot, _, _ in self._specification.bindings:
            if slot in self._arrays:
                check_match(f"the parameter {name!r}", parameters[name].value, self._arrays[slot])
        return Call(sources, target, *bind(self._specification.bindings, parameters))


class Plan(_BasePlan):
    """A planned transform or `fftfilter`."""

    def __call__(
        self,
        x: Any,
        out: Any = None,
        params: Mapping[str, Any] | None = None,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        """Run on an array like the example, and return what the function would."""
        if "torch._dynamo" in modules and is_compiling():
            return outside_graph(self, x, out, params, stream, workspace)
        if stream is not None:
            stream = stream_on(self._prepared.device, stream)
        library = DIRECT.get(type(x))
        if library is not None and params is None and workspace is None:
            if library.has_autograd:
                refuse_gradients((x,), out, None)
            result = shortcut.attempt(
                self._entries, None, library, x, out, self._workers, self._scale, stream
            )
            if result is not None:
                return result
        return self._run((x,), out, params, stream, workspace)


class ConvolutionPlan(_BasePlan):
    """A planned `fftconvolve`."""

    def __call__(
        self,
        in1: Any,
        in2: Any,
        out: Any = None,
        params: Mapping[str, Any] | None = None,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        """Run on arrays like the examples, and return what the function would."""
        if is_compiling():
            return outside_graph(self, in1, in2, out, params, stream, workspace)
        if stream is not None:
            stream = stream_on(self._prepared.device, stream)
        return self._run((in1, in2), out, params, stream, workspace)


def stream_on(device: Device, stream: Any) -> Stream:
    if device.dialect in ("cuda", "hip"):
        return stream_handle(stream)
    if device.dialect == "opencl":
        from fusefft.api.arrays.opencl_arrays import checked_queue

        return checked_queue(stream, device)
    raise ValueError("a plan for the CPU takes no stream")


def check_match(what: str, operand: Operand, example: Form) -> None:
    form = operand.form
    if form is not example and (form.outward != example.outward or form.place is not example.place):
        found, expected = _told(form), _told(example)
        difference = "in another context" if found == expected else f"{found}, not {expected}"
        raise ValueError(f"{what} does not match the plan's example: it is {difference}")


def _told(form: Form) -> str:
    layout = form.layout
    strides = tuple(step * layout.scalar.size for step in layout.strides)
    kind = f"planar {form.element}" if layout.is_planar else form.element
    if layout.imag_strides is not None:
        strides += tuple(step * layout.scalar.size for step in layout.imag_strides)
    elif layout.imag_offset not in (None, 1):
        strides += ((layout.imag_offset or 0) * layout.scalar.size,)
    return f"{kind} of shape {layout.shape} and strides {strides} on {place_name(form.place)}"
