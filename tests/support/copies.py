"""Runs a transform over no axes, built by hand, so that a test sees the kernels with no API."""

import numpy as np

from fusefft.engine.build import build
from fusefft.ir.names import SOURCE, TARGET, parameter_name
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem


def layout_of(array):
    """Describes a C-contiguous array, or one broadcast from a single element."""
    layout = Layout.contiguous(array.shape, Scalar(array.real.dtype.name), np.iscomplexobj(array))
    strides = tuple(step // layout.scalar.size for step in array.strides)
    return Layout(layout.shape, strides, layout.scalar, imag_offset=layout.imag_offset)


class Copy:
    """`parameters` are arrays or numbers, by slot. `options` are fields of the problem."""

    def __init__(self, device, x, stored, precision, parameters=(), **options):
        self._device, self._memory = device, []
        self._out = np.zeros(x.shape, stored)
        layouts = tuple(layout_of(p) if isinstance(p, np.ndarray) else None for p in parameters)
        options = {"axes": (), "lengths": (), "parameters": layouts, **options}
        problem = Problem(Kind.COMPLEX, layout_of(x), layout_of(self._out), precision, **options)
        self.executable = build(problem, device)
        self._values = {SOURCE: self._uploaded(x), TARGET: self._uploaded(self._out)}
        for slot, (layout, value) in enumerate(zip(layouts, parameters, strict=True)):
            self._values[parameter_name(slot)] = self._uploaded(value) if layout else value
        self._workspace = self._uploaded(np.zeros(self.executable.workspace_bytes + 1, "u1"))

    def _uploaded(self, array):
        self._memory.append(self._device.allocate(array.nbytes))
        self._device.upload(self._memory[-1].address, np.ascontiguousarray(array).view("u1"))
        return self._memory[-1].address

    def _result(self):
        self._device.download(self._out.reshape(-1).view("u1"), self._values[TARGET])
        return self._out

    def run(self):
        self.executable.run(self._values, self._workspace, None)
        return self._result()

    def peak(self):
        return self.executable.run_to_peak(self._values, self._workspace, None)

    def stored_with(self, gain):
        self.executable.store_with_gain(self._values, gain, None)
        return self._result()
