"""Distributed arrays out of bricks, out of nothing and out of whole arrays, and back.

All of it is collective, and fails on every rank or on none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from numbers import Integral
from operator import add, index
from typing import Any, NamedTuple

import numpy as np

from fusefft.api.arrays.operands import Operand, operand_of
from fusefft.api.distributed import hosting
from fusefft.api.distributed.arrays import Brick, DistributedArray
from fusefft.api.distributed.placing import local_device, number_of
from fusefft.api.distributed.spreads import Spread, described, held, new_distributed, spread_of
from fusefft.api.environment import host_device
from fusefft.api.handover import refuse_gradients
from fusefft.distributed.boxes import Box, Distribution, Shape, Site, check_tiling
from fusefft.distributed.grids import check_layout, named_layout
from fusefft.distributed.group import SINGLE_PROCESS, ProcessGroup
from fusefft.distributed.regions import is_contiguous
from fusefft.errors import DeviceError
from fusefft.graph.dtypes import COMPLEX32, DType, parse_dtype
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device


def from_bricks(shape: Any, bricks: Any, comm: Any) -> tuple[Spread, tuple[Brick, ...]]:
    team = _team_of(comm)
    with team.agreement("DistributedArray") as terms:
        shape, bricks = _shape(shape), tuple(bricks)
        terms["the shape"] = str(shape)
        operands = [_checked(brick, shape) for brick in bricks]
        own = [_Summary.of(*pair) for pair in zip(bricks, operands, strict=True)]
    devices = {number_of(o.form.place): o.form.place or _cpu() for o in operands}
    return _spread_of(team, shape, team.allgather(own), devices), bricks


def unset(
    shape: Any, dtype: Any, comm: Any, layout: str, device: Any, devices: Any
) -> DistributedArray:
    team = _team_of(comm)
    with team.agreement("DistributedArray.empty") as terms:
        shape, element = _shape(shape), parse_dtype(dtype)
        chosen = _chosen_devices(devices, device, None, team)
        terms |= _layout_terms(shape, element, layout)
    spread = _laid_out(team, shape, element, layout, chosen)
    with team.agreement("DistributedArray.empty"):
        return new_distributed(spread, [])


def cut_up(x: Any, comm: Any, layout: str, devices: Any) -> DistributedArray:
    team = _team_of(comm)
    with team.agreement("distribute") as terms:
        refuse_gradients((x,), None, None, "distribute")
        whole = operand_of(x)
        shape, element = _shape(whole.form.layout.shape), whole.form.element
        chosen = _chosen_devices(devices, None, whole.form.place, team)
        terms |= _layout_terms(shape, element, layout)
    spread = _laid_out(team, shape, element, layout, chosen, _stays_half(whole))
    with team.agreement("distribute"):
        result = new_distributed(spread, [whole])
        for number, brick in held(result).filled.items():
            hosting.fill(brick, spread.distribution.boxes[number], whole)
        return result


def gathered(array: DistributedArray) -> np.ndarray[Any, Any]:
    team, distribution, element, *_ = spread = spread_of(array)
    with team.agreement("gather") as terms:
        terms["the array"] = described(spread)
        whole, bricks = Box.whole(distribution.shape), held(array).bricks
        errands = hosting.errands_to_all(distribution, team)
        fetch = hosting.Fetch(team, distribution, bricks, element, {None: whole}, errands)
    return hosting.values_of(fetch.complete()[None], element)


def range_of(
    array: DistributedArray, value_range: Callable[[Any], tuple[float, float]]
) -> tuple[float, float]:
    spread = spread_of(array)
    with spread.team.agreement("value_range") as terms:
        terms["the array"] = described(spread)
        if 0 in array.shape:
            raise ValueError("an empty array has no smallest and no largest value")
        filled = [brick for brick in array.bricks if all(s.stop > s.start for s in brick.slices)]
        own = [end for brick in filled for end in value_range(brick.array)]
    ends = np.concatenate(spread.team.allgather(own))
    return float(ends.min()), float(ends.max())


class _Summary(NamedTuple):
    """What the other ranks learn of a brick."""

    box: Box
    element: DType
    device: int
    back_end: str
    stays_half: bool
    is_gapless: bool

    @classmethod
    def of(cls, brick: Brick, operand: Operand) -> _Summary:
        form = operand.form
        back_end = "cpu" if form.place is None else form.place.dialect
        box, device = _box(brick.lower, operand), number_of(form.place)
        return cls(
            box, form.element, device, back_end, _stays_half(operand), is_contiguous(form.layout)
        )


def _spread_of(
    team: ProcessGroup, shape: Shape, by_rank: list[list[_Summary]], devices: dict[int, Device]
) -> Spread:
    """Every rank sees the same summaries, and so raises the same errors."""
    bricks = [brick for own in by_rank for brick in own]
    if not bricks:
        raise ValueError("a distributed array needs at least one brick")
    places = tuple(Site(rank, brick.device) for rank, own in enumerate(by_rank) for brick in own)

    def name(number: int) -> str:
        rank = places[number].rank
        own = number - sum(map(len, by_rank[:rank]))
        return f"brick {own}" + f" of rank {rank}" * (team.size > 1)

    filled = [number for number, brick in enumerate(bricks) if brick.box.size] or [0]
    first = bricks[filled[0]]
    for number in filled:
        if bricks[number].element != first.element:
            raise ValueError(
                f"the bricks disagree on the dtype: {name(filled[0])} holds {first.element}, "
                f"and {name(number)} holds {bricks[number].element}"
            )
    sites = places if team.size == 1 else tuple(dict.fromkeys(places))
    if not all(by_rank):
        spare = None if by_rank[team.rank] else _spare_device(first.back_end, team)
        devices |= {} if spare is None else {number_of(spare): spare}
        numbers = team.allgather(number_of(spare))
        idle = [Site(rank, numbers[rank]) for rank, own in enumerate(by_rank) if not own]
        sites = tuple(sorted([*sites, *idle], key=lambda site: site.rank))
    distribution = Distribution(shape, tuple(brick.box for brick in bricks), places, sites)
    check_tiling(distribution, name)
    is_gapless = all(bricks[number].is_gapless for number in filled)
    return Spread(team, distribution, first.element, devices, first.stays_half, is_gapless)


def _spare_device(back_end: str, team: ProcessGroup) -> Device:
    """Where a rank without bricks does its share: on a device like the others', if it has one."""
    try:
        return local_device(back_end, team)
    except DeviceError:
        return _cpu()


def _cpu() -> Device:
    return local_device("cpu", SINGLE_PROCESS)


def _team_of(comm: Any) -> ProcessGroup:
    if comm is None:
        return SINGLE_PROCESS
    try:
        from fusefft.distributed.mpi import group_of
    except ImportError as error:
        raise TypeError("comm must be an mpi4py communicator; install fusefft[mpi]") from error
    return group_of(comm)


def _integers(values: Any, name: str) -> Shape:
    try:
        return tuple(map(index, [values] if isinstance(values, Integral) else values))
    except TypeError:
        raise TypeError(f"{name} must be a sequence of integers, not {values!r}") from None


def _shape(values: Any) -> Shape:
    shape = _integers(values, "shape")
    if min(shape, default=-1) < 0 or math.prod(max(n, 1) for n in shape) >= 2**59:
        raise ValueError(
            "a distributed array has at least one axis, no negative extent, and under 2**59 "
            f"elements, unlike the shape {shape}"
        )
    return shape


def _box(lower: Shape, operand: Operand) -> Box:
    return Box(lower, tuple(map(add, lower, operand.form.layout.shape)))


def _checked(brick: Any, shape: Shape) -> Operand:
    if not isinstance(brick, Brick):
        raise TypeError(f"bricks must be fusefft.Brick objects, not {type(brick).__name__}")
    lower, operand = _integers(brick.lower, "a brick's lower"), operand_of(brick.array)
    if not len(lower) == len(operand.form.layout.shape) == len(shape):
        raise ValueError(
            f"the brick at {lower} of shape {operand.form.layout.shape} does not have the "
            f"{len(shape)} axes of the whole array"
        )
    return operand


def _stays_half(operand: Operand) -> bool:
    form = operand.form
    return form.library.usual(DType(Scalar.FLOAT32, is_complex=True), form) == COMPLEX32


def _chosen_devices(
    devices: Any, device: Any, place: Device | None, team: ProcessGroup
) -> list[Device]:
    if devices is None:
        devices = [device if device is not None else place or host_device()]
    elif device is not None:
        raise TypeError("give either device or devices, not both")
    elif isinstance(devices, str) or not isinstance(devices, Iterable):
        raise TypeError(f"devices must be a list of devices, not {devices!r}")
    found = [local_device(name, team) for name in devices]
    if not found:
        raise ValueError("devices must name at least one device")
    # The user's own OpenCL context is on the device of that name too.
    return [place if place and str(place) == str(each) else each for each in found]


def _layout_terms(shape: Shape, element: DType, layout: Any) -> dict[str, str]:
    check_layout(layout)
    return {"the shape": str(shape), "the dtype": str(element), "the layout": layout}


def _laid_out(
    team: ProcessGroup,
    shape: Shape,
    element: DType,
    layout: str,
    devices: list[Device],
    stays_half: bool = False,
) -> Spread:
    numbers = list(map(number_of, devices))
    allgather = team.allgather((numbers, stays_half))
    sites = tuple(Site(rank, n) for rank, (own, _) in enumerate(allgather) for n in own)
    by_number = dict(zip(numbers, devices, strict=True))
    return Spread(team, named_layout(layout, shape, sites), element, by_number, allgather[0][1])
