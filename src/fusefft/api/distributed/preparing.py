"""From a distributed call's intent and the forms of its arrays to this rank's compiled steps."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from fusefft.api import cache
from fusefft.api.call import check_not_moved
from fusefft.api.distributed.arguments import Arrays, Intent
from fusefft.api.distributed.parameters import Supplies
from fusefft.api.distributed.placing import HOST, local_device
from fusefft.api.distributed.spreads import Held, Spread
from fusefft.api.preparing import no_room, problem_of
from fusefft.api.staging import layout_on
from fusefft.distributed.boxes import Distribution
from fusefft.distributed.execution import Execution
from fusefft.distributed.grids import named_layout, slabs
from fusefft.distributed.group import Terms
from fusefft.distributed.regions import Region, dense_regions
from fusefft.distributed.route import route
from fusefft.distributed.schedule import RankArrays, schedule
from fusefft.distributed.stage import Stage
from fusefft.engine.executable import Executable
from fusefft.graph.dtypes import DType, check_storable, stored_in_out
from fusefft.graph.geometry import check_length, check_out_shape
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Aliasing, Problem
from fusefft.runtime.device import Device

INPUT, OUTPUT = "input", "output"

_measuring = threading.Lock()


class Course(NamedTuple):
    """What must not depend on how one rank's arrays lie in memory, as the others follow it too.

    Attributes:
        stages: None at all if the result is empty.
        distribution, element, devices: The result's.
    """

    stages: Sequence[Stage]
    distribution: Distribution
    element: DType
    devices: Mapping[int, Device]

    def terms(self) -> Terms:
        return {
            "the result": f"{self.element} in the bricks {self.distribution.digest}",
            "the route": str([stage.distribution.digest for stage in self.stages]),
        }


@dataclass(eq=False)
class Prepared:
    """Everything about a call but its addresses and numbers. It holds no communicator."""

    intent: Intent
    course: Course
    supplies: Supplies
    execution: Execution
    last_used: int = field(default=0, repr=False)

    @cached_property
    def tables(self) -> dict[int, int]:
        return {id(built): built.table_bytes for built in self.execution.executables.values()}

    def holds(self, problem: Problem) -> bool:
        executables = self.execution.executables.values()
        return any(cache.may_share_tuning(built.problem, problem) for built in executables)


def course_of(intent: Intent, arrays: Arrays) -> Course:
    specification, source = intent.specification, arrays.source.spread
    shape, out = specification.geometry.shape, arrays.target.spread if arrays.target else None
    check_length(specification.geometry)
    element = _stored(intent, source, out)
    target = out.distribution if out else _named_target(intent, source.distribution)
    if 0 in shape:
        stages, target = [], target or slabs(shape, 0, source.distribution.sites)
    else:
        given = Layout.contiguous(source.distribution.shape, *source.element)
        stored = Layout.contiguous(shape, *element)
        whole = problem_of(specification, intent.settings, given, stored)
        stages = route(whole, source.distribution, target)
    return Course(
        stages, target or stages[-1].results, element, out.devices if out else source.devices
    )


def prepare(
    intent: Intent,
    course: Course,
    arrays: Arrays,
    aliasing: tuple[Aliasing, frozenset[int]],
    effort: str = "estimate",
) -> Prepared:
    """Without a word to the other ranks."""
    specification, source = intent.specification, arrays.source.spread
    (stages, target, element, result_devices), rank = course, source.team.rank
    devices = _devices(intent, arrays, {**source.devices, **result_devices})
    if arrays.target:
        outputs = _regions(OUTPUT, arrays.target, devices)
    else:
        outputs = dense_regions(OUTPUT, target, Layout.contiguous(target.shape, *element), rank)
    needed: Counter[Device] = Counter()
    for region in () if arrays.target else outputs.values():
        needed[devices[region.device]] += region.layout.nbytes

    def admit(device: Device, nbytes: int) -> None:
        _check_room(device, needed[device] + nbytes, arrays)

    def build(problem: Problem, device: Device) -> Executable:
        with _measuring if effort == "measure" else nullcontext():
            return cache.executable_for(problem, device, effort, partial(admit, device))

    for device in needed:
        admit(device, 0)
    tables = frozenset(binding.slot for binding in specification.bindings if binding.type.is_table)
    supplies = Supplies(stages, arrays.parameters, tables, aliasing[1], devices, rank)
    holdings = RankArrays(
        rank,
        source.distribution,
        _regions(INPUT, arrays.source, devices),
        outputs,
        supplies.regions,
        aliasing[0],
        arrays.target is None or arrays.target.spread.is_gapless,
    )
    steps = schedule(stages, holdings) if stages else []
    execution = Execution(steps, devices, list(outputs.values()), build)
    for number, nbytes in execution.workspace_bytes.items():
        admit(devices[number], nbytes)
    return Prepared(intent, course, supplies, execution)


def _stored(intent: Intent, source: Spread, result: Spread | None) -> DType:
    specification, stored = intent.specification, intent.settings.stored
    if result is not None:
        check_out_shape(result.distribution.shape, specification.geometry.shape)
        stored = stored_in_out(result.element, stored)
    if stored is None:
        scalar = Scalar.FLOAT16 if source.stays_half else specification.precision
        stored = DType(scalar, specification.is_complex)
    check_storable(stored, specification.is_complex)
    return stored


def _named_target(intent: Intent, source: Distribution) -> Distribution | None:
    shape, layout = intent.specification.geometry.shape, intent.out_layout
    if layout == "same" and 0 not in source.shape:
        return source.resized(shape)
    return None if layout in ("transposed", "same") else named_layout(layout, shape, source.sites)


def _devices(intent: Intent, arrays: Arrays, holding: dict[int, Device]) -> dict[int, Device]:
    """Where the work on each place's boxes is done. Only the host's are ever copied elsewhere."""
    wanted, team = intent.settings.device, arrays.source.spread.team
    accelerators = [device for number, device in holding.items() if number != HOST]
    for device in accelerators:
        check_not_moved("a brick", device, wanted, partial(local_device, team=team))
    if HOST not in holding:
        return holding
    device = local_device(intent.settings.host_device if wanted is None else wanted, team)
    return {**holding, HOST: next((d for d in accelerators if str(d) == str(device)), device)}


def _regions(role: str, array: Held, devices: Mapping[int, Device]) -> dict[int, Region]:
    distribution, found = array.spread.distribution, {}
    for number, brick in array.filled.items():
        device = distribution.owners[number].device
        layout = layout_on(devices[device], brick.form)
        found[number] = Region.of(distribution.boxes[number], layout, device, (role, number))
    return found


def _check_room(device: Device, needed: int, arrays: Arrays) -> None:
    """An allocation on the host can succeed and yet find no memory when it is written."""
    if needed <= 2**20:  # asking costs more than a small call
        return
    residents = [o for o in arrays.operands if o.form.place is device]
    free = device.free_bytes() + sum(o.form.library.idle_bytes(o.arrays[0]) for o in residents[:1])
    if needed > free:
        raise no_room(device, needed, free)
