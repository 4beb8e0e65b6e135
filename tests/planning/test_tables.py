"""The planner's bounds on the memory for tables hold, and are at most twice what is taken."""

import json
import sys
import tracemalloc

import pytest

from fusefft.algorithms.bluestein import Chirp
from fusefft.algorithms.fourstep import Twiddle
from fusefft.algorithms.rader import RaderIn
from fusefft.codegen.gpu.kernels import generate
from fusefft.engine.build import build
from fusefft.engine.tables import Tables
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem
from fusefft.planning.planner import plan_problem
from fusefft.planning.tables import table_memory
from fusefft.render.c import render
from fusefft.runtime.cpu import cpu_device
from fusefft.runtime.targets import TARGETS

H100 = TARGETS["sm_90"][1]
SINGLE, DOUBLE = Scalar.FLOAT32, Scalar.FLOAT64

TABLE_SLACK, HOST_SLACK = 2 << 20, 12 << 20
"""What the bounds may add for tables of roots. Only a long convolution's tables are larger."""


def problem_of(length, precision, batch=1):
    layout = Layout.contiguous((batch, length), precision, is_complex=True)
    return Problem(Kind.COMPLEX, layout, layout, precision, (1,), (length,))


def traced(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def check(plan, limits, marker, table_bytes, peak):
    operations = [operation for pass_ in plan.passes for operation in pass_.operations]
    assert any(isinstance(operation, marker) for operation in operations)
    bound, slack = table_memory(plan, limits), marker is not Chirp
    assert table_bytes <= bound.table_bytes <= 2 * table_bytes + slack * TABLE_SLACK
    assert peak <= bound.host_peak_bytes <= 2 * peak + HOST_SLACK


@pytest.mark.parametrize(
    ("length", "batch", "precision", "marker"),
    [
        (500_009, 1, SINGLE, Chirp),
        (200_003, 1, DOUBLE, Chirp),
        (2017, 4096, DOUBLE, RaderIn),
        (7681, 4096, SINGLE, RaderIn),
        (2**22, 1, DOUBLE, Twiddle),
        (3**14, 1, SINGLE, Twiddle),
    ],
)
def test_on_a_gpu(length, batch, precision, marker):
    plan, tables = plan_problem(problem_of(length, precision, batch), H100), Tables()
    sources = [render(generate(s.pass_, s.schedule, H100).kernel, "cuda") for s in plan.scheduled]
    packed = (tables.packed(each.tables, each.table_bytes, precision) for each in sources)
    blocks, peak = traced(lambda: [each.contents() for each in packed])
    check(plan, H100, marker, sum(map(len, blocks)), peak)


@pytest.mark.parametrize(
    ("length", "precision", "marker"),
    [(500_009, SINGLE, Chirp), (200_003, DOUBLE, Chirp), (2**22, DOUBLE, Twiddle)],
)
def test_on_the_cpu(length, precision, marker, monkeypatch):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", "")  # or the second build would find its tables there
    problem, device = problem_of(length, precision), cpu_device()
    build(problem, device)  # so that the compiler's own memory is not counted
    executable, peak = traced(lambda: build(problem, device))
    check(plan_problem(problem, device.limits), device.limits, marker, executable.table_bytes, peak)


RESIDENT = """
import json, pathlib, re
from test_tables import *

def resident(name):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(name + r":\\s*(\\d+)", status)[1])

device, problem = cpu_device(), problem_of(600_011, DOUBLE)
build(problem_of(1009, DOUBLE), device)
before = resident("VmRSS")
build(problem, device)
bound = table_memory(plan_problem(problem, device.limits), device.limits)
print(json.dumps([resident("VmHWM") - before, bound.host_peak_bytes]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident memory from /proc")
def test_the_host_bound_covers_the_work_arrays_of_numpys_fft(python, request):
    """tracemalloc does not see those, though they are most of a convolution's peak."""
    folder = f"import sys; sys.path.append({str(request.path.parent)!r})"
    # Otherwise huge pages, and the freed blocks that malloc keeps, add up to 30 MB by chance.
    exact = {"MALLOC_MMAP_THRESHOLD_": 1 << 17, "NUMPY_MADVISE_HUGEPAGE": 0}
    exact["FUSEFFT_CACHE_DIR"] = ""  # so that the first build pages the compiler in
    grown, bound = json.loads(python("-c", folder + RESIDENT, **exact).stdout)
    assert grown <= bound <= 2 * grown
