"""What the check of memory counts, and where tables come from when the driver has none."""

import gc
import sys

import pytest
from support.accuracy import assert_close, random_array, reference

import fusefft
from fusefft.jit.cache import CALLS
from fusefft.runtime import discovery


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is free")
def test_a_long_primes_tables_are_counted_against_a_ulimit(python):
    script = """
import resource, numpy as np, pytest, fusefft
x = np.ones(6_000_011, np.complex128)
fusefft.fft(x[:7])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (700 << 20), resource.RLIM_INFINITY))
with pytest.raises(MemoryError, match=r"needs \\d{10} bytes on cpu, and \\d{9} are free"):
    fusefft.fft(x)
"""
    python("-c", script)


@pytest.mark.huge
@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_librarys_idle_memory_is_no_obstacle(library, is_pinned, gpu, request):
    """A small array that is cut from the cached block keeps all of that from being given back."""
    values = random_array(1_000_003 + 30 * is_pinned + 34 * (library == "cupy"), "c8")
    if library == "torch":
        torch = request.getfixturevalue("cuda_torch")
        release, to_host = torch.cuda.empty_cache, lambda x: x.cpu().numpy()

        def empty(count, dtype="uint8"):
            return torch.empty(count, dtype=getattr(torch, dtype), device="cuda")

        def to_device():
            return empty(len(values), "complex64").copy_(torch.from_numpy(values))
    else:
        cupy = request.getfixturevalue("cupy")
        release, to_host = cupy.get_default_memory_pool().free_all_blocks, cupy.asnumpy

        def empty(count):
            return cupy.empty(count, "uint8")

        def to_device():
            return cupy.asarray(values)

    x = to_device()
    fusefft.fft(x[:8])
    release()
    device = discovery.find(gpu)
    try:
        empty(device.free_bytes() - sum(p.idle_bytes() for p in device.pools) - (16 << 20))
        x = to_device() if is_pinned else x
        _pins = [to_device() for _ in range(4 * is_pinned)]
        assert_close(to_host(fusefft.fft(x)), reference("fft", values))
    finally:
        x = _pins = None
        CALLS.drop()
        gc.collect()
        release()
