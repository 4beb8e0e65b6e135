"""The arrays and numbers of one call, checked against each other before anything is written."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fusefft.api.arrays.library import place_name
from fusefft.api.arrays.numpy_arrays import is_addressable
from fusefft.api.arrays.operands import Operand, operand_of, parts_of
from fusefft.api.options import Settings
from fusefft.api.overlap import aliasing_of, any_shared
from fusefft.api.specification import Specification
from fusefft.graph.dtypes import BY_NAME
from fusefft.model.problem import Aliasing
from fusefft.runtime.device import Device, Stream


class Call(NamedTuple):
    """What changes from one run of a prepared call to the next.

    Attributes:
        target: That of `out`, if there is one.
        arrays, numbers: The parameters, as `parameters.bind` gives them.
    """

    sources: tuple[Operand, ...]
    target: Operand | None
    arrays: Mapping[int, Operand]
    numbers: Mapping[str, Any]

    @property
    def operands(self) -> list[Operand]:
        target = [] if self.target is None else [self.target]
        return [*self.sources, *target, *self.arrays.values()]

    @property
    def lead(self) -> Operand:
        """The input whose kind of array, and whose device, the result has."""
        return next((s for s in self.sources if s.form.place is not None), self.sources[0])

    def aliasing(self, specification: Specification) -> Aliasing:
        """A convolution's other operand does not count: it is read before anything is stored."""
        target = self.target
        if target is None:
            return Aliasing.NONE
        if any(map(target.meets, self.arrays.values())):
            return Aliasing.OTHER
        source = self.sources[specification.signal]
        is_near = source.form.place is target.form.place
        return aliasing_of(source.placed, target.placed) if is_near else Aliasing.NONE

    def forms(self) -> Hashable:
        return self.target is None, *[operand.form for operand in self.operands]


def target_of(out: Any, stream: Stream = None) -> Operand | None:
    if out is None:
        return None
    parts = parts_of(out)
    for part in parts:  # the operand may be a copy of it, so the array itself is asked
        if isinstance(part, np.ndarray) and not part.flags.writeable:
            raise ValueError("out is read-only")
        if isinstance(part, np.ndarray) and part.dtype.name not in BY_NAME:
            raise TypeError(
                f"a result is stored in a floating-point type of 16 to 64 bits, not as {part.dtype}"
            )
    target = operand_of(out, stream, is_written=True)
    if not all(map(target.form.library.is_writable, target.arrays)):
        raise ValueError("out is read-only")
    if target.form.overlaps_itself or (
        len(parts) > 1 and any_shared(target.placed[:1], target.placed[1:])
    ):
        raise ValueError("out overlaps itself: some of its elements share memory")
    return target


def hand_back(out: Any, target: Operand) -> None:
    """After a run, bring `out` itself up to date."""
    for part, used in zip(parts_of(out), target.arrays, strict=True):
        if part is not used and isinstance(part, np.ndarray) and not is_addressable(part):
            part[...] = used


def announce_write(target: Operand) -> None:
    """Best before the run, which may raise once it has written."""
    for array in target.arrays:
        target.form.library.written(array)


def device_for(call: Call, settings: Settings, specification: Specification) -> Device:
    """Where to compute. Only arrays on the host are ever copied to get there."""
    from fusefft.runtime.discovery import find

    place, wanted = call.lead.form.place, settings.device
    if place is None:
        device = find(settings.host_device if wanted is None else wanted)
        # Arrays in the user's own OpenCL context are on that device too, and say which context.
        places = [operand.form.place for operand in call.operands]
        device = next((p for p in places if p is not None and str(p) == str(device)), device)
    else:
        device = place
        check_not_moved("the input", place, wanted, find)
    names = {binding.slot: binding.name for binding in specification.bindings}
    for slot, array in call.arrays.items():
        _check_place(f"the parameter {names[slot]!r}", array, device, may_be_host=True)
    for source in call.sources:
        _check_place("an input", source, device, may_be_host=True)
    if call.target is not None:
        _check_place("out", call.target, device, may_be_host=place is None)
    return device


def check_not_moved(what: str, place: Device, wanted: Any, find: Callable[[Any], Device]) -> None:
    """That the user's `device=` can mean the device on which an array already lies."""
    from fusefft.runtime.discovery import is_gpu

    loose_names = (None, place.dialect, "gpu" if is_gpu(place) else None)
    if wanted not in loose_names and str(find(wanted)) != str(place):
        raise ValueError(
            f"{what} lies on {place}, not on the device {wanted} that was asked for; "
            "only host arrays are copied to a device"
        )


def _check_place(what: str, operand: Operand, device: Device, may_be_host: bool) -> None:
    place = operand.form.place
    if place is device or (place is None and may_be_host):
        return
    context = " in another context" if str(place) == str(device) else ""
    raise ValueError(
        f"{what} lies on another device, {place_name(place)}{context}, "
        f"but the transform runs on {device}"
    )
