"""A fused function, which keeps a plan for each signature that it has met."""

from __future__ import annotations

import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial, update_wrapper
from sys import modules
from types import MethodType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fusefft.arrays.autograd import is_compiling, outside_graph, refuse_gradients, watching
from fusefft.arrays.operands import has_jax_tracer
from fusefft.arrays.streams import stream_on
from fusefft.graph.nodes import Transform, in_order
from fusefft.graph.origins import Origins
from fusefft.jit import trees
from fusefft.jit.arguments import WrittenArgument, as_number, flatten
from fusefft.jit.bindings import CapturedNames
from fusefft.jit.cache import Cache, tick
from fusefft.jit.compile import partitioned
from fusefft.jit.environment import host_device
from fusefft.jit.explanation import fused_passes
from fusefft.jit.handlers import FRAMEWORKS, TRACE
from fusefft.jit.plan import Plan
from fusefft.jit.traced.function import trace_function
from fusefft.jit.traced.spelling import call_as_spelled
from fusefft.jit.traced.trace import refuse
from fusefft.jit.trees import Structure
from fusefft.runtime.fork import delaying_forks

MOST_SIGNATURES = 64

RETRACES = 8
"""How many values of one name it takes for a warning."""

FUSED: WeakValueDictionary[str, Fused] = WeakValueDictionary()
"""All fused functions by their keys, since `torch.compile` can only pass on plain values."""

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Parameters:
    """Splits a call's arguments by the function's signature."""

    def __init__(self, function: Callable[..., Any], static: Iterable[str]) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # a built-in that does not say
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        self.named = self._signature.parameters
        self._positional = [name for name, p in self.named.items() if p.kind in _POSITIONAL]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self.named.values())
        if (unknown := set(static) - self.named.keys()) and not takes_any:
            raise ValueError(f"static names {min(unknown)!r}, which the function does not take")
        self._static = {"self", "cls", *static}

    def split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Structure, list[Any]]:
        """Give the name and structure of each argument, and all the leaves.

        The name of a positional argument is its number.
        """
        if kwargs:
            bound = self._signature.bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        leaves: list[Any] = []
        structure = []
        for key, value in (*enumerate(args), *kwargs.items()):
            try:
                structure.append((key, trees.split(value, leaves, self.name(key) in self._static)))
            except trees.UnknownLeafError as error:
                refuse(
                    f"a {type(error.args[0]).__name__} in the argument {self.name(key)!r}",
                    "pass plain arrays and numbers, in tuples, lists and dicts if you like; "
                    "or, if it never changes, name the argument in static=",
                )
        return tuple(structure), leaves

    def name(self, key: Any) -> Any:
        return self._positional[key] if type(key) is int and key < len(self._positional) else key


class Definition(NamedTuple):
    """A function with the options of `fuse`. `while_tracing` makes the context to trace it in."""

    function: Callable[..., Any]
    static: Sequence[str]
    device: Any
    workers: int | None
    effort: str
    while_tracing: Callable[[], AbstractContextManager[Any]]


class Fused:
    """What `fusefft.fuse` returns.

    Attributes:
        _sources, _recorders: What PyTorch's operator keeps of the calls that it has run.
    """

    def __init__(self, definition: Definition) -> None:
        update_wrapper(self, definition.function, updated=())
        self._definition = definition
        self._parameters = Parameters(definition.function, definition.static)
        self._entries = Cache(MOST_SIGNATURES)
        self._traced_for: defaultdict[Any, set[int]] | None = defaultdict(set)
        self._sources: dict[Any, Any] = {}
        self._recorders: dict[Any, Any] = {}
        self._name, self._key = _name_of(definition.function), str(tick())
        FUSED[self._key] = self

    def __repr__(self) -> str:
        return f"<fused {self._definition.function!r}>"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_global = getattr(modules.get(self.__module__), name, None) is self
        return name if is_global else (Fused, (self._definition,))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in modules and is_compiling():
            if (calls := FRAMEWORKS["torch"]()).is_plain((args, kwargs)):
                return calls.operate_fused(self._key, args, kwargs)
            return outside_graph(partial(self, *args, **kwargs))
        if TRACE.get() is not None:
            return call_as_spelled(self._definition.function, args, kwargs)
        structure, leaves = self._parameters.split(args, kwargs)
        # The proxies of torch.fx are callable, and so are no leaves.
        if "torch" in modules and watching().is_watched(leaves or args):
            calls = FRAMEWORKS["torch"]()
            if not leaves:
                return calls.call_fused(self, args, kwargs)
            return calls.handle_fused(self, structure, leaves)
        try:
            flat = flatten([_as_argument(leaf) for leaf in leaves])
        except (TypeError, ValueError):  # JAX's tracers always fail, so other calls need not look
            if not has_jax_tracer(leaves):
                raise
            flat = None
        if flat is None:
            names = [self._parameters.name(key) for key, _ in structure]
            call_fused = FRAMEWORKS["jax"]().call_fused
            return call_fused(self._definition, self._entries, structure, names, leaves)
        entry: _Entry | None = self._entries.get((structure, flat[0]))
        rebound = None if entry is None else entry.bindings.rebound()
        if entry is None or rebound or entry.has_other_default_device():
            entry = _Entry(FusedPlan(self._definition, self._parameters, structure, leaves))
            self._entries.put((structure, flat[0]), entry)
            self._note_trace(structure, rebound)
        return entry.plan._run(leaves, flat)

    def _note_trace(self, structure: Structure, rebound: str | None) -> None:
        """Warn, once, of an argument or a captured name that makes for trace after trace."""
        if (seen := self._traced_for) is None:
            return
        if rebound is not None:
            seen[rebound].add(len(seen[rebound]))
        for key, part in structure:
            if (name := self._parameters.name(key)) != "self":
                seen[name].add(hash(part))
        for name, values in seen.items():
            if len(values) >= RETRACES:
                self._traced_for = None
                warnings.warn(
                    f"{_name_of(self._definition.function)} has been traced for {RETRACES} values "
                    f"of {name!r}, and each may compile; a float, a NumPy scalar or an array that "
                    "is passed as an argument can change without that",
                    RuntimeWarning,
                    stacklevel=3,
                )
                return


class _Entry:
    """A plan in a fused function's cache, with what tells whether it still holds."""

    last_used = 0

    def __init__(self, plan: FusedPlan) -> None:
        self.plan, self.executables = plan, plan._executables
        statics = (value for _, part in plan._structure for value in trees.static_values(part))
        self.bindings = CapturedNames([plan._definition.function, *statics])

    def has_other_default_device(self) -> bool:
        chosen = self.plan._example.default_device
        return chosen is not None and chosen != host_device()


def plan_fused(
    fused: Fused, args: Sequence[Any], kwargs: dict[str, Any], effort: str, target: str | None
) -> FusedPlan:
    definition = fused._definition
    definition = definition._replace(effort=effort) if effort == "measure" else definition
    return FusedPlan(definition, fused._parameters, *fused._parameters.split(args, kwargs), target)


class FusedPlan(Plan):
    """A fused function that is traced and compiled for one signature."""

    def __init__(
        self,
        definition: Definition,
        parameters: Parameters,
        structure: Structure,
        leaves: list[Any],
        target: str | None = None,
    ) -> None:
        self._definition, self._parameters, self._structure = definition, parameters, structure
        function, _, device, self._workers, effort, while_tracing = definition
        names = [parameters.name(key) for key, _ in structure]
        specs = flatten([_as_argument(leaf) for leaf in leaves])[0]
        with while_tracing():
            self._traced = traced = trace_function(function, structure, names, leaves, specs)
        self._is_plain = not (traced.formulas or traced.written)
        arguments = self._arguments(leaves)
        specs, _arrays, values = flatten(arguments)
        name, count = _name_of(function), len(arguments)
        with delaying_forks():
            super().__init__(
                name, traced.graph, specs, values, count, traced.arrays, device, effort, target
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on arguments like the examples, and return what the function would.

        It also takes `out`, nested as the results are, `stream` and `workspace`, unless the
        function has an argument of that name itself.
        """
        if is_compiling():
            return outside_graph(partial(self, *args, **kwargs))
        out, stream, workspace = (
            None if name in self._parameters.named else kwargs.pop(name, None)
            for name in ("out", "stream", "workspace")
        )
        structure, leaves = self._parameters.split(args, kwargs)
        if structure != self._structure:
            key = min((key for key, _ in {*structure} ^ {*self._structure}), key=str, default="")
            raise ValueError(
                f"the argument {self._parameters.name(key)!r} does not match the plan's example: "
                "only the values of arrays and of run-time scalars may differ"
            )
        outs = None if out is None else self._outs(out, leaves)
        is_bare = out is stream is workspace is self._target is None
        if is_bare and "torch" in modules and watching().is_watched(leaves):
            calls, graph = FRAMEWORKS["torch"](), self._traced.graph
            run = partial(calls.run_plan, graph, self._device, self._workers)
            return calls.results_of(self._traced, leaves, self._arguments(leaves), run)
        refuse_gradients("a plan with out=, stream= or workspace=", [*leaves, *(outs or ())])
        stream = None if stream is None else stream_on(self._device, stream)
        arguments = self._arguments(leaves)
        if outs is not None or workspace is not None:
            arguments += outs or [None] * self._traced.graph.targets.count(None)
            arguments += [] if workspace is None else [workspace]
        results = self._launch(flatten(arguments, self._count, stream), stream)
        return self._results(results, leaves) if out is None else out

    def _run(self, leaves: list[Any], flat: Any) -> Any:
        """Run on leaves that are known to fit. `flat` is what `flatten` made of them."""
        flat = flat if self._is_plain else flatten(self._arguments(leaves))
        return self._results(self._launch(flat, None), leaves)

    def explain(self) -> str:
        """Describe each pass with its source lines and bytes, and say why each value is stored."""
        origins = Origins(self._traced.lines)
        outputs = partitioned(self._example.signature, origins, self._target)[0]
        nodes = [
            x for x in in_order(outputs) if isinstance(x.operation, Transform) and not x.is_empty
        ]
        lines = fused_passes(self._executables, [origins[node] for node in nodes])
        notes = (f"note: {note}" for note in self._traced.notes)
        return "\n".join([*lines, *notes]) or super().explain()

    def _formulas(self) -> dict[int, Any]:
        formulas = self._traced.formulas
        return dict(enumerate(formulas, self._count - len(formulas)))

    def _arguments(self, leaves: list[Any]) -> list[Any]:
        """Add the scalars that the host computes, and mark each for `flatten`."""
        values = leaves.copy()
        for formula in self._traced.formulas:
            values.append(formula.evaluate(values))
        arguments = list(map(_as_argument, values))
        for position in self._traced.written:
            arguments[position] = WrittenArgument(leaves[position])
        return arguments

    def _outs(self, out: Any, leaves: list[Any]) -> list[Any]:
        """List the arrays in `out` that stand for new results."""
        arrays: list[Any] = []
        trees.split(out, arrays)
        sources = self._traced.sources
        if len(arrays) != len(sources):
            raise ValueError(
                f"out holds {len(arrays)} arrays, but there are {len(sources)} results"
            )
        pairs = list(zip(arrays, sources, strict=True))
        if any(source is not None and array is not leaves[source] for array, source in pairs):
            raise ValueError("where the function returns an argument that it updates, out must too")
        return [array for array, source in pairs if source is None]

    def _launch(self, flat: Any, stream: Any) -> list[Any]:
        specs, arrays, values = flat
        compiled = self._entries.get(specs) or self._miss(specs)
        results: list[Any] = compiled.run(arrays, values, self._workers, stream)
        return results

    def _results(self, new: list[Any], leaves: list[Any]) -> Any:
        made = iter(new)
        results = (next(made) if at is None else leaves[at] for at in self._traced.sources)
        return trees.join(self._traced.results, results)


def _as_argument(leaf: Any) -> Any:
    return as_number(leaf) if isinstance(leaf, trees.SCALARS) else leaf


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
