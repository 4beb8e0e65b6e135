"""Compiles a distributed call: its route through the exchanges, and this rank's commands."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from fusefft.arrays.staging import layout_on
from fusefft.distributed.boxes import Distribution
from fusefft.distributed.execution import Execution
from fusefft.distributed.grids import named_layout, slabs
from fusefft.distributed.group import Terms
from fusefft.distributed.regions import Region, dense_regions
from fusefft.distributed.route import route
from fusefft.distributed.schedule import RankArrays, schedule
from fusefft.distributed.stage import Stage
from fusefft.engine.executable import Executable
from fusefft.graph.dtypes import DType
from fusefft.graph.geometry import check_length
from fusefft.graph.lower import problem_of
from fusefft.jit.compile import executable_for
from fusefft.jit.environment import is_checking
from fusefft.jit.placement import check_memory, check_not_moved
from fusefft.model.layout import Layout
from fusefft.model.problem import Aliasing, Problem
from fusefft.runtime.device import Device
from fusefft.runtime.fork import delaying_forks
from fusefft.sharded.arguments import DistributedArguments, TracedCall
from fusefft.sharded.devices import HOST, local_device
from fusefft.sharded.operands import DistributedOperand
from fusefft.sharded.parameters import ParameterParts

INPUT, OUTPUT = "input", "output"

_measuring = threading.Lock()


class Route(NamedTuple):
    """The stages that all ranks follow. They must not depend on how one rank's arrays lie.

    Attributes:
        stages: There are none if the result is empty.
        distribution, dtype, devices: The result's.
    """

    stages: Sequence[Stage]
    distribution: Distribution
    dtype: DType
    devices: Mapping[int, Device]

    def terms(self) -> Terms:
        return {
            "the result": f"{self.dtype} in the bricks {self.distribution.digest}",
            "the route": str([stage.distribution.digest for stage in self.stages]),
        }


@dataclass(eq=False)
class CompiledRoute:
    """Everything about a call but its addresses and numbers. It holds no communicator.

    Attributes:
        needs_check: Whether FUSEFFT_CHECK has yet to see a right result from it.
    """

    call: TracedCall
    route: Route
    parts: ParameterParts
    execution: Execution
    needs_check: bool
    last_used: int = 0

    @property
    def executables(self) -> Iterable[Executable]:
        return self.execution.executables.values()


def route_of(call: TracedCall, arguments: DistributedArguments) -> Route:
    node, source = call.node, arguments.source.spec
    out = arguments.target.spec if arguments.target else None
    check_length(node.operation.geometry.lengths)
    target = out.distribution if out else _named_target(call, source.distribution)
    if node.is_empty:
        stages, target = [], target or slabs(node.shape, 0, source.distribution.sites)
    else:
        given = Layout.contiguous(source.shape, *source.dtype)
        whole = problem_of(node, given, node.layout, {})
        stages = route(whole, source.distribution, target)
    return Route(stages, target or stages[-1].results, node.dtype, (out or source).devices)


@delaying_forks()
def compile_route(
    call: TracedCall,
    chosen: Route,
    arguments: DistributedArguments,
    aliasing: tuple[Aliasing, frozenset[int]],
    effort: str = "estimate",
) -> CompiledRoute:
    """Compile this rank's commands, without communicating."""
    source, out = arguments.source.spec, arguments.target
    (stages, target, dtype, result_devices), rank = chosen, source.group.rank
    devices = _devices(call, arguments, {**source.devices, **result_devices})
    if out:
        outputs = _regions(OUTPUT, out, devices)
    else:
        outputs = dense_regions(OUTPUT, target, Layout.contiguous(target.shape, *dtype), rank)
    results: Counter[Device] = Counter()
    for region in () if out else outputs.values():
        results[devices[region.device]] += region.layout.nbytes

    def check(device: Device, nbytes: int) -> None:
        check_memory(device, results[device] + nbytes)

    def build(problem: Problem, device: Device) -> Executable:
        with _measuring if effort == "measure" else nullcontext():
            return executable_for(problem, device, effort, partial(check, device))

    for device in results:
        check(device, 0)
    parts = ParameterParts(stages, arguments.parameters, aliasing[1], devices, rank)
    arrays = RankArrays(
        rank,
        source.distribution,
        _regions(INPUT, arguments.source, devices),
        outputs,
        parts.regions,
        aliasing[0],
        out is None or out.spec.is_gapless,
    )
    commands = schedule(stages, arrays) if stages else []
    execution = Execution(commands, devices, list(outputs.values()), build)
    for number, nbytes in execution.workspace_bytes.items():
        check(devices[number], nbytes)
    return CompiledRoute(call, chosen, parts, execution, is_checking())


def _named_target(call: TracedCall, source: Distribution) -> Distribution | None:
    shape, layout = call.node.shape, call.out_layout
    if layout == "same" and 0 not in source.shape:
        return source.resized(shape)
    return None if layout in ("transposed", "same") else named_layout(layout, shape, source.sites)


def _devices(
    call: TracedCall, arguments: DistributedArguments, holding: dict[int, Device]
) -> dict[int, Device]:
    """Choose where each device's boxes are worked on. Only the host's are copied elsewhere."""
    group = arguments.source.spec.group
    accelerators = [device for number, device in holding.items() if number != HOST]
    for device in accelerators:
        check_not_moved("a brick", device, call.device, partial(local_device, group=group))
    if HOST not in holding:
        return holding
    device = local_device(call.host_device, group)
    return {**holding, HOST: next((d for d in accelerators if str(d) == str(device)), device)}


def _regions(
    role: str, array: DistributedOperand, devices: Mapping[int, Device]
) -> dict[int, Region]:
    distribution, found = array.spec.distribution, {}
    for number, brick in array.filled.items():
        device = distribution.owners[number].device
        layout = layout_on(devices[device], brick.spec)
        found[number] = Region.of(distribution.boxes[number], layout, device, (role, number))
    return found
