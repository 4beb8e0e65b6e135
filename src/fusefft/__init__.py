"""FFTs that write their own kernels: SciPy's interface on CUDA, OpenCL, HIP and the CPU.

The module is also a back end for SciPy: ``scipy.fft.set_backend(fusefft)``.
"""

import sys as _sys

from fusefft import signal as signal
from fusefft.arrays.wrappers import Pairs, Planar, Table
from fusefft.errors import DeviceError, RangeError
from fusefft.functions import scipy_backend as _scipy_backend
from fusefft.functions.complex_transforms import fft, fft2, fftn, ifft, ifft2, ifftn
from fusefft.functions.devices import devices
from fusefft.functions.fast_lengths import next_fast_len, prev_fast_len
from fusefft.functions.filters import fftconvolve, fftfilter
from fusefft.functions.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from fusefft.functions.fusion import fuse
from fusefft.functions.hankel import fht, fhtoffset, ifht
from fusefft.functions.plans import plan
from fusefft.functions.ranges import value_range
from fusefft.functions.real_transforms import (
    hfft,
    hfft2,
    hfftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)
from fusefft.functions.trig_transforms import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from fusefft.functions.workers import get_workers, set_workers
from fusefft.sharded.arrays import DistributedArray, distribute
from fusefft.sharded.bricks import Brick

__all__ = [
    "Brick",
    "DeviceError",
    "DistributedArray",
    "Pairs",
    "Planar",
    "RangeError",
    "Table",
    "dct",
    "dctn",
    "devices",
    "distribute",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftconvolve",
    "fftfilter",
    "fftfreq",
    "fftn",
    "fftshift",
    "fht",
    "fhtoffset",
    "fuse",
    "get_workers",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ifht",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "plan",
    "prev_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "set_workers",
    "value_range",
]

__ua_domain__ = _scipy_backend.DOMAIN
__ua_function__ = _scipy_backend.serve

# A pickle names a class by its module. New ones name this one, and the first release's named those.
for _class in (Brick, Pairs, Planar, Table):
    _class.__module__ = __name__
for _name in ("api", "api.views", "api.distributed", "api.distributed.arrays"):
    _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]
