"""A smoke test of the CPU back end, for systems that have only the required packages.

`make smoke-windows` and `make smoke-arm` run it under Wine and under qemu.
"""

import sys
import sysconfig
import tempfile

import numpy as np

import fusefft
from fusefft.cli.main import main
from fusefft.ir.real import FUNCTIONS


def calling(function, count):
    return lambda v, w: function(*(v, w)[:count])


def check_every_function():
    """Each may become a call into the C library, which differs from one system to the next."""
    names = FUNCTIONS.keys() - {"erf"}  # which only SciPy offers
    callbacks = {name: calling(getattr(np, name), FUNCTIONS[name]) for name in sorted(names)}
    callbacks["abs of a complex"] = lambda v, w: abs(v + 1j * w)
    callbacks["sine and cosine"] = lambda v, w: np.sin(v * 1e7) ** 2 + np.cos(v * 1e7) ** 2
    for dtype in (np.float32, np.float64):
        x, w = np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 24)).astype(dtype)
        for name, callback in callbacks.items():
            values = x + (name == "acosh")
            found = fusefft.fft(values, load=callback, params={"w": w}, device="cpu")
            wanted = np.fft.fft(callback(values.astype(float), w.astype(float)))
            error = np.linalg.norm(found - wanted)
            assert error <= 16 * np.finfo(dtype).eps * np.linalg.norm(wanted), (name, dtype)
    print(f"{len(callbacks)} functions are right in both precisions", flush=True)


if __name__ == "__main__":
    print(sysconfig.get_platform(), sys.version, flush=True)
    check_every_function()
    with tempfile.TemporaryDirectory() as folder:
        for command in (
            ["doctor", "--side", "256", "--mebibytes", "4", "--repeats", "2", "--in-process"],
            ["verify", "--jobs", "0"],
            ["demo", "--output", f"{folder}/demo.png"],
        ):
            assert main([*command, "--device", "cpu"]) == 0, command
    print("The smoke test passed.")
