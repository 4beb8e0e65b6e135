"""Makes distributed arrays out of bricks, out of nothing and out of whole arrays, and back.

All of it is collective, and fails on every rank or on none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from numbers import Integral
from operator import add, index
from typing import Any, NamedTuple

import numpy as np

from fusefft.arrays.autograd import refuse_gradients
from fusefft.arrays.host_copies import values_of
from fusefft.arrays.operands import Operand, operand_of
from fusefft.distributed.boxes import Box, Distribution, Shape, Site, check_tiling
from fusefft.distributed.grids import check_layout, named_layout
from fusefft.distributed.group import SINGLE_PROCESS, ProcessGroup
from fusefft.distributed.regions import is_contiguous
from fusefft.errors import DeviceError
from fusefft.graph.dtypes import DType, parse_dtype
from fusefft.ir.scalar import Scalar
from fusefft.jit.environment import host_device
from fusefft.runtime.device import Device
from fusefft.sharded.bricks import Brick, Bricks, DistributedSpec, bricks_of, spec_of
from fusefft.sharded.devices import local_device, number_of
from fusefft.sharded.operands import distributed_operand, new_bricks
from fusefft.sharded.transfers import fill, start_gather

Parts = tuple[DistributedSpec, tuple[Brick, ...]]


def from_bricks(shape: Any, bricks: Any, comm: Any) -> Parts:
    group = _group_of(comm)
    with group.agreement("DistributedArray") as terms:
        shape, bricks = _shape(shape), tuple(bricks)
        terms["the shape"] = str(shape)
        operands = [_checked(brick, shape) for brick in bricks]
        own = [_Summary.of(*pair) for pair in zip(bricks, operands, strict=True)]
    devices = {number_of(o.spec.device): o.spec.device or _cpu() for o in operands}
    return _spec_of(group, shape, group.allgather(own), devices), bricks


def empty_array(shape: Any, dtype: Any, comm: Any, layout: str, device: Any, devices: Any) -> Parts:
    group = _group_of(comm)
    with group.agreement("DistributedArray.empty") as terms:
        shape, dtype = _shape(shape), parse_dtype(dtype)
        chosen = _chosen_devices(devices, device, None, group)
        terms |= _layout_terms(shape, dtype, layout)
    spec = _laid_out(group, shape, dtype, layout, chosen)
    with group.agreement("DistributedArray.empty"):
        return spec, new_bricks(spec, [])


def distribute_array(x: Any, comm: Any, layout: str, devices: Any) -> Parts:
    group = _group_of(comm)
    with group.agreement("distribute") as terms:
        refuse_gradients("distribute", [x])
        whole = operand_of(x)
        shape, dtype = _shape(whole.spec.layout.shape), whole.spec.dtype
        chosen = _chosen_devices(devices, None, whole.spec.device, group)
        terms |= _layout_terms(shape, dtype, layout)
    spec = _laid_out(group, shape, dtype, layout, chosen, _stays_half(whole))
    with group.agreement("distribute"):
        bricks = new_bricks(spec, [whole])
        for number, brick in distributed_operand(spec, bricks).filled.items():
            fill(brick, spec.distribution.boxes[number], whole)
        return spec, bricks


def gather_array(array: Bricks) -> np.ndarray[Any, Any]:
    spec = spec_of(array)
    with spec.group.agreement("gather") as terms:
        terms["the array"] = str(spec)
        fetch = start_gather(distributed_operand(spec, bricks_of(array)))
    return values_of(fetch.complete()[None], spec.dtype)


def range_of(
    array: Bricks, value_range: Callable[[Any], tuple[float, float]]
) -> tuple[float, float]:
    spec = spec_of(array)
    with spec.group.agreement("value_range") as terms:
        terms["the array"] = str(spec)
        if 0 in spec.shape:
            raise ValueError("an empty array has no smallest and no largest value")
        filled = [b for b in bricks_of(array) if all(s.stop > s.start for s in b.slices)]
        own = [end for brick in filled for end in value_range(brick.array)]
    ends = np.concatenate(spec.group.allgather(own))
    return float(ends.min()), float(ends.max())


class _Summary(NamedTuple):
    """What the other ranks learn of a brick."""

    box: Box
    dtype: DType
    device: int
    back_end: str
    stays_half: bool
    is_gapless: bool

    @classmethod
    def of(cls, brick: Brick, operand: Operand) -> _Summary:
        spec = operand.spec
        back_end = "cpu" if spec.device is None else spec.device.dialect
        box, device = _box(brick.lower, operand), number_of(spec.device)
        is_gapless = is_contiguous(spec.layout)
        return cls(box, spec.dtype, device, back_end, _stays_half(operand), is_gapless)


def _spec_of(
    group: ProcessGroup, shape: Shape, by_rank: list[list[_Summary]], devices: dict[int, Device]
) -> DistributedSpec:
    """Check the bricks. Every rank sees the same summaries, and so raises the same errors."""
    bricks = [brick for own in by_rank for brick in own]
    if not bricks:
        raise ValueError("a distributed array needs at least one brick")
    owners = tuple(Site(rank, brick.device) for rank, own in enumerate(by_rank) for brick in own)

    def name(number: int) -> str:
        rank = owners[number].rank
        own = number - sum(map(len, by_rank[:rank]))
        return f"brick {own} of rank {rank}" if group.size > 1 else f"brick {own}"

    filled = [number for number, brick in enumerate(bricks) if brick.box.size] or [0]
    first = bricks[filled[0]]
    for number in filled:
        if bricks[number].dtype != first.dtype:
            raise ValueError(
                f"the bricks disagree on the dtype: {name(filled[0])} holds {first.dtype}, "
                f"and {name(number)} holds {bricks[number].dtype}"
            )
    sites = owners if group.size == 1 else tuple(dict.fromkeys(owners))
    if not all(by_rank):
        spare = None if by_rank[group.rank] else _spare_device(first.back_end, group)
        devices |= {} if spare is None else {number_of(spare): spare}
        numbers = group.allgather(number_of(spare))
        idle = [Site(rank, numbers[rank]) for rank, own in enumerate(by_rank) if not own]
        sites = tuple(sorted([*sites, *idle], key=lambda site: site.rank))
    distribution = Distribution(shape, tuple(brick.box for brick in bricks), owners, sites)
    check_tiling(distribution, name)
    is_gapless = all(bricks[number].is_gapless for number in filled)
    return DistributedSpec(group, distribution, first.dtype, devices, first.stays_half, is_gapless)


def _spare_device(back_end: str, group: ProcessGroup) -> Device:
    """Choose where a rank without bricks does its share: on a device like the others', if any."""
    try:
        return local_device(back_end, group)
    except DeviceError:
        return _cpu()


def _cpu() -> Device:
    return local_device("cpu", SINGLE_PROCESS)


def _group_of(comm: Any) -> ProcessGroup:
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
    return Box(lower, tuple(map(add, lower, operand.spec.layout.shape)))


def _checked(brick: Any, shape: Shape) -> Operand:
    if not isinstance(brick, Brick):
        raise TypeError(f"bricks must be fusefft.Brick objects, not {type(brick).__name__}")
    lower, operand = _integers(brick.lower, "a brick's lower"), operand_of(brick.array)
    if not len(lower) == len(operand.spec.layout.shape) == len(shape):
        raise ValueError(
            f"the brick at {lower} of shape {operand.spec.layout.shape} does not have the "
            f"{len(shape)} axes of the whole array"
        )
    return operand


def _stays_half(operand: Operand) -> bool:
    return operand.spec.usual_scalar(Scalar.FLOAT32) is Scalar.FLOAT16


def _chosen_devices(
    devices: Any, device: Any, holder: Device | None, group: ProcessGroup
) -> list[Device]:
    if devices is None:
        devices = [device if device is not None else holder or host_device()]
    elif device is not None:
        raise TypeError("give either device or devices, not both")
    elif isinstance(devices, str) or not isinstance(devices, Iterable):
        raise TypeError(f"devices must be a list of devices, not {devices!r}")
    found = [local_device(name, group) for name in devices]
    if not found:
        raise ValueError("devices must name at least one device")
    # The user's own OpenCL context is on the device of that name too.
    return [holder if holder and str(holder) == str(each) else each for each in found]


def _layout_terms(shape: Shape, dtype: DType, layout: Any) -> dict[str, str]:
    check_layout(layout)
    return {"the shape": str(shape), "the dtype": str(dtype), "the layout": layout}


def _laid_out(
    group: ProcessGroup,
    shape: Shape,
    dtype: DType,
    layout: str,
    devices: list[Device],
    stays_half: bool = False,
) -> DistributedSpec:
    numbers = list(map(number_of, devices))
    by_rank = group.allgather((numbers, stays_half))
    sites = tuple(Site(rank, n) for rank, (own, _) in enumerate(by_rank) for n in own)
    by_number = dict(zip(numbers, devices, strict=True))
    distribution = named_layout(layout, shape, sites)
    return DistributedSpec(group, distribution, dtype, by_number, by_rank[0][1])
