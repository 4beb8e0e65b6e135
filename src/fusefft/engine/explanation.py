"""Describes a scheduled pass in words, for `explain`."""

from __future__ import annotations

import math

from fusefft.algorithms.elementwise import Swap
from fusefft.algorithms.stages import distinct_dfts
from fusefft.model.passes import Pass
from fusefft.model.schedule import Queue, Schedule
from fusefft.planning.chain import COPY


def explain_operations(pass_: Pass) -> str:
    """List the operations, but for those that cost no instruction."""
    shown = (op for op in pass_.operations if op != COPY and not isinstance(op, Swap))
    return ", ".join(op.describe() for op in shown) or "copy"


def explain_schedule(pass_: Pass, schedule: Schedule | Queue, shared_bytes: int) -> str:
    if isinstance(schedule, Schedule):
        return f"{_explain(pass_, schedule)}, {shared_bytes} bytes on chip"
    parts = "".join(
        f"\n  - {_explain(*part)}".replace("\n    ", "\n      ") for part in schedule.parts
    )
    return (
        f"a queue of {len(schedule.parts)} parts in one launch, "
        f"each {schedule.lag} items behind the last, {shared_bytes} bytes on chip{parts}"
    )


def _explain(pass_: Pass, schedule: Schedule) -> str:
    staging = schedule.staging
    facts = [
        f"{dft.length} = radices {' x '.join(map(str, radices))}"
        for dft, radices in zip(distinct_dfts(pass_.span.core), staging.radices, strict=True)
        if dft.length > 1
    ]
    facts += ["copied in"] * staging.copy_in + ["copied out"] * staging.copy_out
    facts += ["mirrored butterflies"] * staging.is_mirrored
    facts.append(f"tile of {math.prod(group.width for group in schedule.groups)} lines")
    facts += [f"cluster of {schedule.cluster} blocks"] * (schedule.cluster > 1)
    facts += [f"{schedule.width} neighbours a thread"] * (schedule.width > 1)
    facts.append(f"{schedule.threads} threads, {schedule.blocks} blocks a core")
    ports = f"{pass_.source.name} -> {pass_.target.name}"
    return f"{ports}: {explain_operations(pass_)}\n    {', '.join(facts)}"
