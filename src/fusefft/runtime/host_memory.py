"""Aligned memory on the host."""

import numpy as np

_ALIGNMENT = 256


class HostMemory:
    def __init__(self, nbytes: int) -> None:
        whole = np.empty(nbytes + _ALIGNMENT, np.uint8)
        start = whole.ctypes.data
        skipped = -start % _ALIGNMENT
        self.bytes = whole[skipped : skipped + nbytes]
        self.address: int = start + skipped
