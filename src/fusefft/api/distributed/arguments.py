"""A distributed call's arguments, checked on one rank before it speaks to the others."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

from fusefft.api.arrays.operands import Operand, operand_of
from fusefft.api.call import target_of
from fusefft.api.distributed.arrays import DistributedArray
from fusefft.api.distributed.parameters import given_parameters
from fusefft.api.distributed.spreads import Held, described, held, spread_of
from fusefft.api.handover import refuse_gradients
from fusefft.api.options import Settings, settle_options
from fusefft.api.overlap import aliasing_of
from fusefft.api.parameters import Parameter, bind
from fusefft.api.specification import ROLES, Specification, specify
from fusefft.distributed.group import Terms
from fusefft.graph.geometry import Request
from fusefft.ir.names import parameter_name
from fusefft.model.problem import Aliasing
from fusefft.runtime.device import Stream

OUT_LAYOUTS = ("transposed", "same", "slab", "pencil")


class Intent(NamedTuple):
    """What a call computes and where its result is to lie. It holds no array."""

    specification: Specification
    settings: Settings
    out_layout: str


class Arrays(NamedTuple):
    """What changes from one run of a prepared call to the next.

    Attributes:
        parameters, numbers: The arrays by slot, and the scalars as kernel arguments.
    """

    source: Held
    target: Held | None
    parameters: Mapping[int, Held]
    numbers: Mapping[str, Any]

    @property
    def all_held(self) -> list[Held]:
        return [self.source, *([self.target] if self.target else []), *self.parameters.values()]

    @property
    def operands(self) -> list[Operand]:
        return [brick for array in self.all_held for brick in array.filled.values()]

    def forms(self) -> Hashable:
        """All that a prepared call depends on. The team itself stays out of the cache."""
        team = self.source.spread.team
        return team.rank, team.size, self.target is None, *[array.key for array in self.all_held]

    def aliasing(self) -> tuple[Aliasing, frozenset[int]]:
        """How `out` relates to the input, as for a schedule, and the parameters that it meets."""
        if self.target is None:
            return Aliasing.NONE, frozenset()
        inputs, outputs = self.source.filled, self.target.filled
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


def adopt_all(
    x: Any, out: Any, params: Any, stream: Stream = None
) -> tuple[Held, Held | None, dict[str, Parameter]]:
    if not isinstance(x, DistributedArray):
        raise TypeError(f"the input must be a DistributedArray, not {type(x).__name__}")
    if out is not None and not isinstance(out, DistributedArray):
        raise TypeError(f"out must be a DistributedArray like the input, not {type(out).__name__}")
    team = spread_of(x).team
    if out is not None and spread_of(out).team is not team:
        raise ValueError("out has another communicator than the input")
    given = list(params.values()) if isinstance(params, Mapping) else []
    spread_out = [value for value in (x, out, *given) if isinstance(value, DistributedArray)]
    bricks = tuple(brick.array for array in spread_out for brick in array.bricks)
    refuse_gradients(bricks, None, params, "a distributed transform")
    adopt = partial(operand_of, stream=stream)
    target = None if out is None else held(out, partial(target_of, stream=stream))
    return held(x, adopt), target, given_parameters(params, team, adopt)


def bound(
    specification: Specification, source: Held, target: Held | None, given: Mapping[str, Parameter]
) -> Arrays:
    parameters: Any
    parameters, numbers = bind(specification.bindings, given)
    return Arrays(source, target, parameters, numbers)


def describe(
    request: Request, inputs: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[Intent, float, Arrays, dict[str, Parameter]]:
    """The number is the user's `scale`."""
    if len(inputs) > 1:
        raise TypeError("fftconvolve takes no DistributedArray; use fftfilter with a spectrum")
    options = dict(options)
    out_layout = options.pop("out_layout", None)
    if out_layout not in (None, *OUT_LAYOUTS):
        known = ", ".join(f'"{name}"' for name in OUT_LAYOUTS)
        raise ValueError(f"out_layout must be one of {known}, not {out_layout!r}")
    if out_layout not in (None, "transposed") and options.get("out") is not None:
        raise ValueError("out has its own bricks, so out_layout cannot be given with it")
    settings, scale = settle_options(request.function, options)
    source, target, given = adopt_all(inputs[0], options.get("out"), options.get("params"))
    whole = source.spread.distribution.shape, source.spread.element
    specification = specify(request, (whole,), settings, scale, options, given)
    intent = Intent(specification, settings, out_layout or "transposed")
    return intent, scale, bound(specification, source, target, given), given


def terms_of(intent: Intent, scale: float, arrays: Arrays) -> Terms:
    """All that decides what is sent, or what the result is. A callback counts by its trace."""
    specification, settings, out_layout = intent
    geometry = specification.geometry
    terms = {
        "the function": f"{'inverse ' * geometry.inverse}{geometry.kind} transform",
        "the input": described(arrays.source.spread),
        "the axes": str(geometry.axes),
        "the lengths": str(geometry.lengths),
        "the norm": f"the factor {geometry.factor}",
        "the arguments": str((geometry.trig_type, geometry.orthogonalize, geometry.center)),
        "scale": "auto" if settings.auto_scale else str(scale if settings.scaled else None),
        "on_overflow": "raise" if settings.raises else "ignore",
        "out": described(arrays.target.spread) if arrays.target else "none",
        "the gaps in out": str(arrays.target and not arrays.target.spread.is_gapless),
        "out_dtype": str(settings.stored),
        "out_layout": out_layout,
        **{f"the callback {role}": str(getattr(specification, role)) for role in ROLES},
    }
    for name, slot, kind, _ in specification.bindings:
        if kind.shape is None:
            real, imag = (arrays.numbers[parameter_name(slot, part)] for part in (False, True))
            exact = arrays.numbers.get(parameter_name(slot + 1), real)
            terms[f"the parameter {name!r}"] = str(complex(real, imag) if imag else exact)
        else:
            spread = arrays.parameters[slot].spread
            is_shared = spread.team is arrays.source.spread.team
            whole = f"{spread.element} of shape {kind.shape}"
            terms[f"the parameter {name!r}"] = described(spread) if is_shared else whole
    return terms
