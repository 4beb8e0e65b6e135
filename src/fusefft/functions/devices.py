"""The public list of devices."""

from __future__ import annotations

from fusefft.runtime.fork import delaying_forks


def devices() -> list[str]:
    """The name of every device of every back end and every OpenCL platform, the CPU first.

    Each, such as "cpu", "cuda:0", "hip:0" or "opencl:0.1", can be given as ``device=``. The command
    ``fusefft devices`` says what they are.

    Examples:
        >>> fusefft.devices()[0]
        'cpu'
    """
    with delaying_forks():
        from fusefft.runtime import discovery

        return [str(device) for device in discovery.devices()]
