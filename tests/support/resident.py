"""Arrays that live on a device: NumPy's on the CPU, pyopencl's on OpenCL and CuPy's on a GPU."""

import numpy as np
import pytest

from fusefft.runtime import discovery


def to_device(array, device):
    """A C-contiguous copy."""
    array, found = np.array(array, order="C"), discovery.find(device)
    if found.limits.is_cpu:
        return array
    if found.dialect == "opencl":
        return pytest.importorskip("pyopencl.array").to_device(found.queue, array)
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(found.ordinal):
        return cupy.asarray(array)


def to_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def view(block, shape, dtype, strides, offset=0):
    """Any view of a contiguous array from `to_device`. `strides` and `offset` are in bytes."""
    shape, strides = tuple(shape), tuple(strides)
    if isinstance(block, np.ndarray):
        return np.ndarray(shape, dtype, block, offset, strides)
    if hasattr(block, "queue"):
        return type(block)(
            block.queue, shape, dtype, data=block.base_data, offset=offset, strides=strides
        )
    with block.device:
        return type(block)(shape, dtype, block.data + offset, strides)


class Mirror:
    """A Guarded array's twin on a device, with the same layout and the same guard bytes."""

    def __init__(self, guarded, device):
        self._guarded, self._block = guarded, to_device(guarded.block, device)
        host = guarded.array
        self.array = view(self._block, host.shape, host.dtype, host.strides, guarded.start)

    def fetched(self):
        """The Guarded array, with the bytes that are on the device now."""
        self._guarded.block[...] = to_host(self._block)
        return self._guarded
