"""The public list of devices."""

from __future__ import annotations

from fusefft.runtime.device import Device


def devices() -> list[Device]:
    """Every device of every back end and every OpenCL platform, the CPU first.

    ``str(device)`` is its name, such as "cpu", "cuda:0", "hip:0" or "opencl:0.1". Either a device
    or its name can be given as ``device=``.

    Examples:
        >>> str(fusefft.devices()[0])
        'cpu'
    """
    from fusefft.runtime import discovery

    return discovery.devices()
