"""The objects that `plan` returns: handles on a graph that was traced once."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from sys import modules
from typing import Any, NoReturn, Self

import numpy as np

from fusefft.arrays.autograd import is_compiling, outside_graph, watching
from fusefft.arrays.library import ArraySpec
from fusefft.arrays.operands import UNWATCHED
from fusefft.arrays.streams import stream_on
from fusefft.engine.executable import Executable, explain
from fusefft.errors import DeviceError
from fusefft.graph.keywords import parse_keywords
from fusefft.graph.nodes import Graph, Node
from fusefft.graph.transforms import check_spelling
from fusefft.jit.arguments import NUMBER_TYPES, NumberArgument, NumberSpec, flatten
from fusefft.jit.cache import Cache
from fusefft.jit.compile import compile_graph, plan_for_target
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.explanation import pass_traffic
from fusefft.jit.handlers import FRAMEWORKS, Invocation, watched_arrays
from fusefft.jit.numpy_shortcut import Shortcut, shortcut
from fusefft.jit.options import arguments_of, as_parameter, check_params, factor_in
from fusefft.jit.signature import Signature
from fusefft.jit.tracing import trace_call
from fusefft.runtime.fork import delaying_forks

MOST_VARIANTS = 32


class Immutable:
    """What all plans share: a copy is the plan itself."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a plan holds loaded code and cannot be pickled; make it again instead")


class Plan(Immutable):
    """A graph that is compiled for example arguments, and runs on any that are like them.

    The examples fix neither alignment, overlap, nor whether there is an `out` or a workspace, so
    the graph is compiled again for those when they are met.

    Args:
        graph: Its targets are positions among the `specs`, which end with any examples of `out`.
        count: How many arguments come before those.
        leading: The positions of the arrays that choose the device.
        target: The name of an absent device to plan for instead.
    """

    _workers: int | None

    def __init__(
        self,
        name: str,
        graph: Graph,
        specs: Sequence[Any],
        values: list[Any],
        count: int,
        leading: Iterable[int],
        device: Any,
        effort: str,
        target: str | None,
    ) -> None:
        self._name, self._count, self._leading = name, count, list(leading)
        self._target = target
        if target:
            device = None if any(specs[position].device for position in self._leading) else "cpu"
        self._example = compile_graph(Signature(graph, specs, self._leading, device), effort)
        self._device = self._example.signature.device
        positions = self._example.signature.positions(values)
        self._positions = [x if isinstance(x, int | float) else 0 for x in positions]
        self._variants = Cache(MOST_VARIANTS)
        self._entries = self._variants.entries
        self._executables: Sequence[Executable]
        if target:
            planned = plan_for_target(self._example.signature, values, target)
            self._executables, self._workspace_bytes = planned
        else:
            linked = self._example.program_for(values)
            self._executables, self._workspace_bytes = linked.executables, linked.workspace_bytes
            self._variants.put(specs, self._example)
        self._passes = [compiled for each in self._executables for compiled in each.compiled_passes]

    def __repr__(self) -> str:
        return f"<plan of {self._name} on {self._target or self._device}, {self.passes} passes>"

    @property
    def workspace_bytes(self) -> int:
        """The scratch that a call needs. With `out` and `workspace`, a call allocates nothing."""
        return self._workspace_bytes

    @property
    def passes(self) -> int:
        """The trips through the device's main memory."""
        return len(self._passes)

    @property
    def traffic_bytes(self) -> int:
        """What the passes are expected to read from main memory and to write to it."""
        traffic = {each: sum(pass_traffic(each)) for each in dict.fromkeys(self._executables)}
        return sum(traffic[each] for each in self._executables)

    @property
    def exchanges(self) -> int:
        """How often the data is redistributed, which only a distributed plan does."""
        return 0

    def explain(self) -> str:
        """Describe each pass, with its algorithm, radices, tile and threads."""
        return explain(self._passes) or "no pass: the result is empty"

    def sources(self) -> list[str]:
        """List the text of the generated kernels."""
        return [source for compiled in self._passes for source in compiled.sources]

    def export(self, folder: str | os.PathLike[str], name: str) -> None:
        """Write the plan as a C library, which needs neither Python nor fusefft.

        Args:
            folder: It gets the header, the sources, a CMake file and an example program. Only an
                earlier export's own files are replaced; any other is a FileExistsError.
            name: A C identifier, with which the names of the library and its functions begin.
        """
        self._export(folder, name, None)

    @delaying_forks()
    def _export(self, folder: Any, name: str, starts: Mapping[Hashable, int] | None) -> None:
        from fusefft.jit.export.plans import export

        signature, options = self._example.signature, (self._target, self._workers)
        export(folder, name, signature, self._positions, *options, self._formulas(), starts)

    def _formulas(self) -> Mapping[int, Any]:
        """Give those of the scalars that the host computes, by position."""
        return {}

    @delaying_forks()
    def _miss(self, specs: tuple[Any, ...]) -> CompiledGraph:
        """Compile for the arguments, then an `out` or None for each result, then a workspace."""
        if self._target:
            raise DeviceError(
                f"this plan is for an absent {self._target}, so it explains itself but cannot run; "
                "plan without target= on a machine that has the device"
            )
        graph, signature = self._example.signature.graph, self._example.signature
        for node in graph.inputs:
            check_argument(node, specs[node.operation.position], signature.specs)
        targets: list[int | None] = []
        position = self._count
        for target in signature.targets:
            if target < self._count:  # an argument that is updated
                targets.append(target)
                continue
            has_out = position < len(specs) and specs[position] is not None
            if has_out:
                check_match("out", specs[position], signature.specs[target])
            targets.append(position if has_out else None)
            position += 1
        workspace = position if position < len(specs) else None
        graph = graph._replace(targets=tuple(targets))
        compiled = compile_graph(Signature(graph, specs, self._leading, self._device, workspace))
        self._variants.put(specs, compiled)
        return compiled


class ExampleParameters:
    """What a plan keeps of the arguments that follow its inputs: their names, and the scalars."""

    def __init__(self, graph: Graph, params: Any, arguments: Sequence[Any], first: int) -> None:
        """`arguments` are the parameters and the scale, and start at the position `first`."""
        self._names = list(params or ())
        self.scalars = [each if isinstance(each, NumberArgument) else None for each in arguments]
        used = {node.operation.position - first for node in graph.inputs}
        self._used = {name: n for n, name in enumerate(self._names) if n in used}

    def complete(self, params: Any) -> list[Any]:
        """List a call's parameters in the example's order, and its scalars for those left out."""
        arguments, params = self.scalars.copy(), check_params(params)
        left_out = []
        for name, number in self._used.items():
            if name in params:
                arguments[number] = as_parameter(name, params[name])
            elif arguments[number] is not None:
                left_out.append(name)
            else:
                raise ValueError(
                    f"the parameter {name!r} is missing: arrays come with every call of a plan"
                )
        if left_out:
            check_spelling(params.keys() - self._names, left_out, "the example's value")
        return arguments


class _FunctionPlan(Plan):
    """The plan of one of the transforms or filters."""

    def __init__(self, invocation: Invocation, effort: str, target: str | None) -> None:
        request, inputs, self._workers, options = invocation
        keywords = parse_keywords(request.function, options)
        arguments = arguments_of(inputs, options)
        count = len(arguments) - (options.get("out") is not None)
        specs, _arrays, values = flatten(arguments, count)
        graph = trace_call(request, keywords, options, specs)
        name, leading = request.function, range(len(inputs))
        super().__init__(
            name, graph, specs, values, count, leading, keywords.device, effort, target
        )
        others = arguments[len(inputs) : count]
        self._parameters = ExampleParameters(graph, options.get("params"), others, len(inputs))
        self._has_parameters = bool(others)
        self._gives_factor = isinstance(options.get("scale"), str)
        self._is_bare = not (self._has_parameters or self._gives_factor)

    def _run(self, arguments: list[Any], out: Any, params: Any, stream: Any, workspace: Any) -> Any:
        used = watched_arrays(arguments, out, params) if "torch" in modules else ()
        if params is not None or self._has_parameters:
            arguments += self._parameters.complete(params)
        if used and watching().is_watched(used):
            if out is stream is workspace is self._target is None and not self._gives_factor:
                graph = self._example.signature.graph
                return FRAMEWORKS["torch"]().run_plan(
                    graph, self._device, self._workers, arguments
                )[0]
            watching().refuse_loss('a plan with out=, stream=, workspace= or scale="auto"', used)
        if stream is not None:
            stream = stream_on(self._device, stream)
        if workspace is not None:
            arguments += out, workspace
        elif out is not None:
            arguments.append(out)
        specs, arrays, values = flatten(arguments, self._count, stream)
        compiled = self._entries.get(specs) or self._miss(specs)
        results = compiled.run(arrays, values, self._workers, stream)
        result = results[0] if out is None else out
        return (result, factor_in(results)) if self._gives_factor else result


class TransformPlan(_FunctionPlan):
    """A planned transform or `fftfilter`."""

    _shortcut: Shortcut | None = None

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
        is_bare = params is stream is workspace is None and self._is_bare
        is_numpy = is_bare and type(x) is type(out) is np.ndarray
        if is_numpy and (again := self._shortcut) and again(x, out):
            return out
        if not (is_bare and type(x) in UNWATCHED and type(out) in UNWATCHED):
            return self._run([x], out, params, stream, workspace)
        specs, arrays, values = flatten((x,) if out is None else (x, out), 1)
        compiled = self._entries.get(specs) or self._miss(specs)
        results = compiled.run(arrays, values, self._workers)
        if is_numpy and not self._shortcut and arrays[0] is x and arrays[1] is out:
            self._shortcut = shortcut(compiled, x, out, self._workers)
        return results[0] if out is None else out


class ConvolutionPlan(_FunctionPlan):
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
        return self._run([in1, in2], out, params, stream, workspace)


def check_argument(node: Node, spec: Any, examples: Sequence[Any]) -> None:
    """Check that an argument can stand for the example that an Input or Number was made from."""
    label, example = node.operation.label, examples[node.operation.position]
    if isinstance(example, NumberSpec):
        example = NumberSpec(node.dtype)  # the callbacks may take a wider type than the example's
        narrower = NUMBER_TYPES[: NUMBER_TYPES.index(node.dtype) + 1]
        if isinstance(spec, NumberSpec) and spec.dtype in narrower:
            return
    elif _kind(spec) == _kind(example):
        if isinstance(spec, ArraySpec):
            check_match(label, spec, example)
        return
    raise ValueError(
        f"{label} does not match the plan's example: it is {_kind(spec)}, not {_kind(example)}"
    )


def check_match(label: str, spec: ArraySpec, example: ArraySpec) -> None:
    if spec.visible_layout != example.visible_layout or spec.device is not example.device:
        is_alike = str(spec) == str(example)
        difference = "in another context" if is_alike else f"{spec}, not {example}"
        raise ValueError(f"{label} does not match the plan's example: it is {difference}")


def _kind(spec: Any) -> str:
    if isinstance(spec, NumberSpec):
        return "a complex number" if spec.dtype.is_complex else f"a scalar of {spec.dtype}"
    return "None" if spec is None else "a Table" if spec.is_table else "an array"
