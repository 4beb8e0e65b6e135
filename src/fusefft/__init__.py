"""FFTs that write their own kernels: SciPy's interface on CUDA, OpenCL, HIP and the CPU.

The module is also a back end for SciPy: ``scipy.fft.set_backend(fusefft)``.
"""

from fusefft.api import scipy_backend as _scipy_backend
from fusefft.api.complex_transforms import fft, fft2, fftn, ifft, ifft2, ifftn
from fusefft.api.devices import devices
from fusefft.api.distributed.arrays import Brick, DistributedArray, distribute
from fusefft.api.fast_lengths import next_fast_len, prev_fast_len
from fusefft.api.filters import fftconvolve, fftfilter
from fusefft.api.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from fusefft.api.plans import plan
from fusefft.api.ranges import value_range
from fusefft.api.real_transforms import (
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
from fusefft.api.trig_transforms import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from fusefft.api.views import Pairs, Planar, Table
from fusefft.errors import DeviceError, RangeError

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
    "value_range",
]

__ua_domain__ = _scipy_backend.DOMAIN
__ua_function__ = _scipy_backend.serve
