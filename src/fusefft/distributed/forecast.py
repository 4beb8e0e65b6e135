"""Counts what one rank would send and hold, from its real schedule, with no device or MPI."""

from __future__ import annotations

from typing import NamedTuple

from fusefft.distributed.arena import arena
from fusefft.distributed.boxes import Distribution
from fusefft.distributed.commands import Command, StartMessages, traffic
from fusefft.distributed.regions import dense_regions
from fusefft.distributed.route import route
from fusefft.distributed.schedule import RankArrays, schedule
from fusefft.model.problem import Problem


class Forecast(NamedTuple):
    """Holds the counts. `buffer_bytes` leaves out the local transforms' own scratch."""

    exchanges: int
    partners: int
    messages: int
    sent_bytes: int
    buffer_bytes: int
    result: Distribution
    commands: list[Command]


def forecast(
    problem: Problem, source: Distribution, target: Distribution | None = None, rank: int = 0
) -> Forecast:
    """Count for a rank with one C-contiguous brick, on device 0, and no array parameters."""
    stages = route(problem, source, target)
    result = stages[-1].results
    inputs = dense_regions("input", source, problem.source, rank)
    outputs = dense_regions("output", result, problem.target, rank)
    commands = schedule(stages, RankArrays(rank, source, inputs, outputs))
    starts = [command for command in commands if isinstance(command, StartMessages)]
    return Forecast(
        sum(stage.exchange is not None for stage in stages),
        len({message.receiver.rank for start in starts for message in start.messages} - {rank}),
        *traffic(commands, rank),
        arena(commands, 0, sum(region.layout.nbytes for region in outputs.values())).nbytes,
        result,
        commands,
    )
