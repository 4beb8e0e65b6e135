"""From a specification and the forms of a call's arrays to its problems, built for a device."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from fusefft.api import cache
from fusefft.api.arrays.library import Allocator, Form
from fusefft.api.call import Call, device_for
from fusefft.api.options import Settings
from fusefft.api.specification import Specification
from fusefft.api.staging import is_staged, layout_on, staged_bytes
from fusefft.graph.dtypes import DType, check_storable, stored_in_out
from fusefft.graph.geometry import Geometry, Shape, check_length, check_out_shape
from fusefft.ir.callback import ELEMENT, Callback
from fusefft.ir.real import ZERO
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout, whole_regions
from fusefft.model.problem import Aliasing, Overflow, Problem
from fusefft.runtime.device import Device

if TYPE_CHECKING:
    from fusefft.engine.executable import Executable

_SERIAL_BELOW = 2**12
"""Points. For less work than this, not even asking for the number of cores pays."""


@dataclass(eq=False)
class Prepared:
    """Everything about a call but its addresses and numbers.

    Attributes:
        result: The form of `out`, or of the array that `allocate` gives.
        executable: None if the result is empty.
        spectrum: A convolution's first transform.
        reserved: The bytes at the start of the workspace, before the executables' own. They hold
            that spectrum, or the zero that stands for an empty input.
    """

    specification: Specification
    device: Device
    result: Form
    allocate: Allocator | None
    executable: Executable | None = None
    spectrum: Executable | None = None
    reserved: int = 0
    buffer_bytes: int = 0
    last_used: int = field(default=0, repr=False)

    @cached_property
    def executables(self) -> list[Executable]:
        return [built for built in (self.spectrum, self.executable) if built is not None]

    @cached_property
    def workspace_bytes(self) -> int:
        return self.reserved + max((built.workspace_bytes for built in self.executables), default=0)

    @cached_property
    def tables(self) -> dict[int, int]:
        return {id(built): built.table_bytes for built in self.executables}

    @cached_property
    def is_serial(self) -> bool:
        geometry = self.specification.geometry
        lines = math.prod(n for axis, n in enumerate(geometry.shape) if axis not in geometry.axes)
        return not self.device.limits.is_cpu or lines * math.prod(geometry.lengths) < _SERIAL_BELOW

    def holds(self, problem: Problem) -> bool:
        return any(cache.may_share_tuning(built.problem, problem) for built in self.executables)

    def out_of_memory(self) -> MemoryError:
        needed = self.buffer_bytes + self.workspace_bytes
        return no_room(self.device, needed, self.device.free_bytes())


def prepare(
    specification: Specification,
    settings: Settings,
    call: Call,
    aliasing: Aliasing,
    effort: str = "estimate",
) -> Prepared:
    device = device_for(call, settings, specification)
    result, allocate = _result(specification, settings, call)
    if 0 in result.layout.shape:
        return Prepared(specification, device, result, allocate)
    forms = [operand.form for operand in (*call.sources, *call.arrays.values())]
    buffers = [
        n for form in (*forms, result) if is_staged(form, device) for n in staged_bytes(form)
    ]
    if allocate is not None and not is_staged(result, device):
        buffers.append(result.layout.nbytes)
    if is_staged(result, device):
        aliasing = Aliasing.NONE
    problem, spectrum, reserved = _problems(specification, settings, call, device, result, aliasing)

    def admit(nbytes: int) -> None:
        _check_room(device, call, [*buffers, reserved + nbytes])

    admit(0)
    check_length(specification.geometry)
    return Prepared(
        specification,
        device,
        result,
        allocate,
        cache.executable_for(problem, device, effort, admit),
        None if spectrum is None else cache.executable_for(spectrum, device, effort, admit),
        reserved,
        sum(buffers),
    )


def _result(
    specification: Specification, settings: Settings, call: Call
) -> tuple[Form, Allocator | None]:
    shape, stored = specification.geometry.shape, settings.stored
    if call.target is not None:
        form = call.target.form
        check_out_shape(form.layout.shape, shape)
        check_storable(stored_in_out(form.element, stored), specification.is_complex)
        return form, None
    lead = call.lead.form
    library = lead.library
    if stored is None:
        computed = DType(specification.precision, specification.is_complex)
        usual = [library.usual(computed, source.form) for source in call.sources]
        stored = max(usual, key=lambda element: element.size)
    check_storable(stored, specification.is_complex)
    layout = Layout.contiguous(shape, *stored)
    if library.has_dtype(stored):
        is_twin = lead.outward == layout and not lead.is_view
        twin = library.twin_allocator() if is_twin else None
        return Form(layout, lead.place, library), twin or library.allocator(
            shape, stored, lead.place
        )
    allocate = library.allocator((*shape, 2), DType(stored.scalar, False), lead.place)
    return Form(layout, lead.place, library, is_view=True), allocate


def problem_of(
    specification: Specification, settings: Settings, source: Layout, target: Layout
) -> Problem:
    """As if nothing overlapped, and every parameter were a scalar."""
    geometry = specification.geometry
    return replace(
        _bare_problem(geometry, source, target, specification.precision),
        scaled=settings.scaled or geometry.factor != 1,
        load=specification.load,
        spectral=specification.spectral,
        store=_store_into(specification, target),
        parameters=(None,) * specification.slot_count,
        overflow=_overflow_of(settings, target.scalar),
    )


def _bare_problem(geometry: Geometry, source: Layout, target: Layout, precision: Scalar) -> Problem:
    return Problem(
        geometry.kind,
        source,
        target,
        precision,
        geometry.axes,
        geometry.lengths,
        geometry.inverse,
        geometry.trig_type,
        geometry.orthogonalize,
        geometry.center,
        geometry.starts,
    )


def _store_into(specification: Specification, target: Layout) -> Callback | None:
    """The `store`, which gives a real result an imaginary part if the target has one."""
    store = specification.store
    if target.is_complex and not specification.is_complex:
        return Callback(ELEMENT.real if store is None else store.real, ZERO)
    return store


def _overflow_of(settings: Settings, stored: Scalar) -> Overflow:
    if not stored.is_narrow:
        return Overflow.IGNORE
    if settings.auto_scale:
        return Overflow.RESCALE
    return Overflow.RAISE if settings.raises else Overflow.IGNORE


def _problems(
    specification: Specification,
    settings: Settings,
    call: Call,
    device: Device,
    result: Form,
    aliasing: Aliasing,
) -> tuple[Problem, Problem | None, int]:
    """The problem, any that comes before it, and the workspace to reserve."""
    geometry, precision, load = specification.geometry, specification.precision, specification.load
    sources = [layout_on(device, operand.form) for operand in call.sources]
    source, target = sources[0], layout_on(device, result)
    parameters: list[Layout | None] = [None] * specification.slot_count
    for slot, array in call.arrays.items():
        if 0 not in array.form.layout.shape:
            parameters[slot] = layout_on(device, array.form)
    first, reserved = None, 0
    if specification.convolution is not None:
        _, spectrum, signal = specification.convolution
        bins = Layout.contiguous(spectrum.shape, precision, spectrum.is_complex)
        first = _bare_problem(spectrum, sources[1 - signal], bins, precision)
        parameters.append(bins)
        reserved = whole_regions(bins.nbytes)
        source = _broadcast(sources[signal], geometry)
    elif 0 in source.shape:  # all of it is padding, on which `load` is not called
        is_complex = source.is_complex if load is None else load.imag is not None
        source, load = _one_zero(source.shape, precision, is_complex), None
        reserved = whole_regions(source.element_bytes)
    problem = problem_of(specification, settings, source, target)
    problem = replace(problem, load=load, parameters=tuple(parameters), aliasing=aliasing)
    return problem, first, reserved


def _broadcast(layout: Layout, geometry: Geometry) -> Layout:
    """As long as the result along every axis that is not transformed."""
    shape = tuple(
        extent if axis in geometry.axes else geometry.shape[axis]
        for axis, extent in enumerate(layout.shape)
    )

    def spread(strides: Shape) -> Shape:
        axes = zip(strides, layout.shape, shape, strict=True)
        return tuple(step if old == new else 0 for step, old, new in axes)

    imag_strides = None if layout.imag_strides is None else spread(layout.imag_strides)
    return replace(layout, shape=shape, strides=spread(layout.strides), imag_strides=imag_strides)


def _one_zero(shape: Shape, precision: Scalar, is_complex: bool) -> Layout:
    layout = Layout.contiguous([max(1, extent) for extent in shape], precision, is_complex)
    return replace(layout, strides=(0,) * len(shape))


def _check_room(device: Device, call: Call, buffers: list[int]) -> None:
    def free_bytes() -> int:
        lead = call.lead
        return device.free_bytes() + lead.form.library.idle_bytes(lead.arrays[0])

    needed = sum(buffers)
    if max(buffers) > device.limits.largest_buffer:
        raise MemoryError(
            f"{no_room(device, needed, free_bytes())}; one buffer takes {max(buffers)} bytes, "
            f"and the device allows {device.limits.largest_buffer}"
        )
    if needed > 2**20 and needed > (free := free_bytes()):  # asking costs more than a small call
        if needed <= free + cache.CALLS.table_bytes:
            cache.CALLS.drop()
        if needed > (free := free_bytes()):
            raise no_room(device, needed, free)


def no_room(device: Device, needed: int, free: int) -> MemoryError:
    return MemoryError(f"this transform needs {needed} bytes on {device}, and {free} are free")
