"""Describes a plan's passes: their bytes, and the lines of a fused function that they compute."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fusefft.engine import records
from fusefft.engine.build import planned
from fusefft.engine.executable import Executable
from fusefft.graph.origins import Origin
from fusefft.model.sizes import evaluated, formula


def pass_traffic(executable: Executable) -> list[int]:
    """Count, for each pass, the bytes of every array that it uses. Cached code keeps no plan."""
    problem, device = executable.problem, executable.device
    record = records.read(problem, device)
    plan = records.plan_from(record, problem, device) if record else None
    plan, sizes = (plan, {}) if plan else planned(problem, device.limits)
    first, traffic = plan.passes[0], []
    extents = [(evaluated(formula(n), sizes), first.span.lines[d]) for d, n in first.open_extents]
    true, nominal = (math.prod(extent[side] for extent in extents) for side in (0, 1))
    between = [each.source.layout.distinct_bytes * true // nominal for each in plan.passes[1:]]
    ends = [
        0 if first.source.guide else problem.source.distinct_bytes,
        *between,
        problem.target.distinct_bytes,
    ]
    for pass_, ports in zip(plan.passes, pairwise(ends), strict=True):
        layouts = filter(None, (problem.parameters[slot] for slot in pass_.slots))
        traffic.append(sum(ports) + sum(layout.distinct_bytes for layout in layouts))
    return traffic


def fused_passes(executables: Sequence[Executable], origins: Sequence[Origin]) -> Iterator[str]:
    """Yield the lines of `explain`. Any executables beyond the `origins` copy a result."""
    number, traffic = 0, {each: pass_traffic(each) for each in dict.fromkeys(executables)}
    for at, executable in enumerate(executables):
        origin = origins[at] if at < len(origins) else Origin(())
        yield from (f"# {line}" for line in origin.lines)
        if at >= len(origins):
            yield "# a result waited in the workspace, as its place was still needed"
        for compiled, nbytes in zip(executable.compiled_passes, traffic[executable], strict=False):
            number += 1
            yield f"pass {number}: {compiled.explanation}; {nbytes} bytes"
        if origin.reason:
            yield f"  stored because {origin.reason}"
