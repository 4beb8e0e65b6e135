"""Prints the table of messages and bytes in docs/distributed.md, and what planning a row took."""

import sys
import time

from fusefft.distributed.boxes import Site
from fusefft.distributed.forecast import forecast
from fusefft.distributed.grids import named_layout
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

SHAPE = (4096, 4096, 4096)
FIELD = Layout.contiguous(SHAPE, Scalar.FLOAT64, is_complex=False)
SPECTRUM = Layout.contiguous((4096, 4096, 2049), Scalar.FLOAT64, is_complex=True)
PROBLEM = Problem(Kind.REAL, FIELD, SPECTRUM, Scalar.FLOAT64, (0, 1, 2), SHAPE)


def row(layout, ranks):
    sites = tuple(Site(rank, 0) for rank in range(ranks))
    found = forecast(PROBLEM, named_layout(layout, SHAPE, sites))
    sizes = FIELD.nbytes // ranks, found.result.boxes[0].size * 16, *found[3:5]
    cells = [layout, ranks, *found[:3], *(f"{nbytes / 2**20:.0f}" for nbytes in sizes)]
    return "| " + " | ".join(map(str, cells)) + " |"


if __name__ == "__main__":
    for layout in ("slab", "pencil"):
        for ranks in (64, 256, 1024, 4096):
            start = time.process_time()
            print(row(layout, ranks), flush=True)
            print(f"planned in {time.process_time() - start:.2f} s", file=sys.stderr)
