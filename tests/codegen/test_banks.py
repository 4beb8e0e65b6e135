"""The accesses to a tile that kernels really make are free of bank conflicts."""

import numpy as np
import pytest
from support.problems import make_case

from fusefft.codegen.gpu.kernels import generate
from fusefft.ir.evaluate import evaluate
from fusefft.ir.memory import Space
from fusefft.ir.node import walk
from fusefft.ir.statements import THREAD, flattened
from fusefft.model.schedule import LineGroup, Schedule, Staging
from fusefft.planning.planner import plan_problem
from fusefft.runtime.targets import TARGETS

H100 = TARGETS["sm_90"][1]


@pytest.mark.parametrize(
    ("name", "lengths", "radices"),
    [
        ("fft", (2048,), ((16, 16, 8),)),
        ("filter", (3072,), ((16, 16, 12),)),
        ("filter", (64, 128), ((8, 8), (16, 8))),
    ],
)
def test_half_a_warp_reads_sixteen_different_banks(name, lengths, radices):
    axes = range(1, len(lengths) + 1)
    (pass_,) = plan_problem(
        make_case(name, (64, *lengths), axes, dtype=np.float32).problem, H100
    ).passes
    by_length = {np.prod(each): each for each in radices}
    in_order = dict.fromkeys(
        by_length[op.length] for op in pass_.operations if hasattr(op, "length")
    )
    schedule = Schedule(Staging(tuple(in_order)), (LineGroup(pass_.batch, 1),), 128)
    statements = flattened(generate(pass_, schedule, H100).kernel.body)
    nodes = walk(root for statement in statements for root in statement.expressions())
    positions = [n.args[0] for n in nodes if n.op == "load" and n.data[0].space is Space.SHARED]
    found = evaluate(positions, lambda node, _: np.arange(16) * (node.data[0] == THREAD))
    assert {len(set(each // 2 % 16)) for each in found} == {16}
