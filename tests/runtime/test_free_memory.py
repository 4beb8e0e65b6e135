"""The host's free memory is the least that the machine, ulimit and the control groups leave."""

import sys

import pytest

from fusefft.runtime.free_memory import free_host_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells its limits")

MIB = 1 << 20
V2, V1 = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"
UNDER_ULIMIT = """
import resource, numpy, pytest, fusefft
from fusefft.runtime.cpu import cpu_device
fusefft.fft(numpy.ones(4))
x = numpy.empty((64, 1 << 20), numpy.complex64)
used = 1024 * int(open("/proc/self/status").read().split("{figure}:")[1].split()[0])
resource.setrlimit(resource.{kind}, (used + (300 << 20), resource.RLIM_INFINITY))
assert 280 << 20 < cpu_device().free_bytes() <= 301 << 20
with pytest.raises(MemoryError, match="are free"):
    fusefft.fft(x)
"""


@pytest.mark.parametrize(
    ("files", "mebibytes"),
    [
        ({}, 1010),
        ({"proc/self/cgroup": "0::/job", V2 + "job/memory.max": "max"}, 1010),
        ({"proc/self/cgroup": "0::/", V2 + "memory.max": 99 * MIB, V2 + "memory.swap.max": 0}, 99),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                V2 + "job/step/memory.max": 900 * MIB,
                V2 + "job/memory.max": 500 * MIB,
                V2 + "job/memory.current": 400 * MIB,
                V2 + "job/memory.stat": f"anon 1\nactive_file {20 * MIB}\ninactive_file {MIB}",
            },
            500 - 400 + 21 + 10,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/not/mounted/here",
                V1 + "memory.limit_in_bytes": 300 * MIB,
                V1 + "memory.usage_in_bytes": 200 * MIB,
                V1 + "memory.stat": f"inactive_file 1\ntotal_inactive_file {50 * MIB}",
            },
            300 - 200 + 50 + 10,
        ),
    ],
    ids=["none", "unlimited", "container", "a parent's limit", "version 1"],
)
def test_control_groups(tmp_path, files, mebibytes):
    files = files | {"proc/meminfo": "MemAvailable: 1024000 kB\nSwapFree: 10240 kB"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert free_host_bytes(tmp_path) == mebibytes * MIB


@pytest.mark.parametrize(("kind", "figure"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_ulimit(python, kind, figure):
    python("-c", UNDER_ULIMIT.format(kind=kind, figure=figure))
