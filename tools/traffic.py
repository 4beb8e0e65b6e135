"""Prints what one rank would send and hold, from its real schedule, with no device or MPI."""

from collections import namedtuple

from fusefft.distributed.arena import arena
from fusefft.distributed.boxes import Site
from fusefft.distributed.commands import StartMessages, traffic
from fusefft.distributed.grids import named_layout
from fusefft.distributed.regions import dense_regions
from fusefft.distributed.route import route
from fusefft.distributed.schedule import RankArrays, schedule
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

SHAPE = (4096, 4096, 4096)
FIELD = Layout.contiguous(SHAPE, Scalar.FLOAT64, is_complex=False)
SPECTRUM = Layout.contiguous((4096, 4096, 2049), Scalar.FLOAT64, is_complex=True)
PROBLEM = Problem(Kind.REAL, FIELD, SPECTRUM, Scalar.FLOAT64, (0, 1, 2), SHAPE)

Forecast = namedtuple(
    "Forecast", "exchanges partners messages sent_bytes buffer_bytes result commands"
)
"""`buffer_bytes` leaves out the local transforms' own scratch."""


def forecast(problem, source, target=None, rank=0):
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


def row(layout, ranks):
    sites = tuple(Site(rank, 0) for rank in range(ranks))
    found = forecast(PROBLEM, named_layout(layout, SHAPE, sites))
    sizes = FIELD.nbytes // ranks, found.result.boxes[0].size * 16, *found[3:5]
    cells = [layout, ranks, *found[:3], *(f"{nbytes / 2**20:.0f}" for nbytes in sizes)]
    return "| " + " | ".join(map(str, cells)) + " |"


if __name__ == "__main__":
    for layout in ("slab", "pencil"):
        for ranks in (64, 256, 1024, 4096):
            print(row(layout, ranks), flush=True)
