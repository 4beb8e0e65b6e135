"""The shortcut for a call with more to it: views, parameters, a workspace, or two inputs.

The arguments are flattened into a key of their forms and a list of their addresses and numbers. A
call that ran the long way leaves a Replay under that key, which says what kernels call each item of
the list, and which pairs of addresses must stay apart.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fusefft.api.arrays.library import Library
from fusefft.api.arrays.operands import DIRECT, Operand, parts_of
from fusefft.api.cache import Cache, tick
from fusefft.api.environment import default_workers, host_device
from fusefft.api.overlap import touching_distances
from fusefft.api.shortcut import Shortcut
from fusefft.api.views import Pairs, Planar, Table
from fusefft.ir.names import SCALE, SOURCE, TARGET, imag_name, parameter_name
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.runtime.device import Stream

if TYPE_CHECKING:
    from fusefft.api.call import Call
    from fusefft.api.preparing import Prepared

_INEXACT = frozenset((float, complex, np.float32, np.float64, np.complex64, np.complex128))

_OUT, _WORKSPACE = -2, -1
"""Places among the arguments, which are the inputs, the parameters, and then these two."""


class Flat:
    """A call's arguments, if all their arrays are of one library that takes the shortcut.

    Attributes:
        key: None if they are not.
        items: Each array's address, and each scalar's real part, imaginary part and self.
        starts: Where in `items` each argument begins.
    """

    __slots__ = ("items", "key", "library", "like", "starts")

    def __init__(self, inputs: tuple[Any, ...], params: Any, out: Any, workspace: Any) -> None:
        self.key: Hashable = None
        self.like = like = parts_of(inputs[0])[0]
        array_type = type(like)
        library = DIRECT.get(array_type)
        if library is None or not (params is None or type(params) is dict):
            return
        self.library: Library = library
        look = library.look
        key: list[Any] = [library, *params] if params else [library]
        items: list[Any] = []
        starts: list[int] = []
        self.items, self.starts = items, starts
        for value in (*inputs, *(params.values() if params else ()), out, workspace):
            starts.append(len(items))
            kind = type(value)
            if kind is array_type or (value is not None and DIRECT.get(kind) is library):
                form, address = look(value)
                key.append(form)
                items.append(address)
                continue
            key.append(kind)
            if kind is Pairs or kind is Planar or kind is Table:
                for part in (value.real, value.imag) if kind is Planar else (value.array,):
                    if DIRECT.get(type(part)) is not library:
                        return
                    form, address = look(part)
                    key.append(form)
                    items.append(address)
            elif kind in _INEXACT or (kind in (int, bool) and abs(value) < 2**63):
                items += float(value.real), float(value.imag), value
            elif value is not None:
                return
        self.key = (*key, out is not None and items[starts[_OUT]] == items[0])


class Replay(Shortcut):
    """Places are those in `Flat.items`.

    Attributes:
        names, first_names: The place of each argument of the kernels, and of a convolution's first.
        numbers: The scalar parameters that a plan's example gave.
        apart: Two places, and the distances from the first to the second at which they might meet.
    """

    def __init__(self, prepared: Prepared, host: str | None, numbers: Mapping[str, Any]) -> None:
        super().__init__(prepared, host)
        self.numbers = numbers
        self.spectrum, self.reserved = prepared.spectrum, prepared.reserved
        self.spectrum_name = parameter_name(prepared.specification.slot_count)
        self.gives_pairs = prepared.result.is_view
        self.names: list[tuple[str, int]] = []
        self.first_names: list[tuple[str, int]] = []
        self.apart: list[tuple[int, int, range]] = []


def attempt(
    entries: dict[Hashable, Any],
    tag: Hashable,
    inputs: tuple[Any, ...],
    params: Any,
    out: Any,
    workers: int | None,
    scale: float,
    stream: Stream = None,
    workspace: Any = None,
) -> Any:
    """The result, or None if the call has to go the long way."""
    flat = Flat(inputs, params, out, workspace)
    replay: Replay | None = entries.get((tag, flat.key))
    if replay is None or (replay.host_device is not None and replay.host_device != host_device()):
        return None
    library, items = flat.library, flat.items
    for first, second, near in replay.apart:
        if items[second] - items[first] in near:
            return None
    if not library.is_always_writable and not all(
        library.is_writable(part) for part in (*parts_of(out), workspace) if part is not None
    ):
        return None
    needs_scratch = replay.workspace_bytes and workspace is None
    if stream is None:
        stream = library.stream(flat.like)
    elif needs_scratch or out is None:  # the allocator has to be told of a named stream
        return None
    replay.last_used = tick()
    values = {name: items[place] for name, place in replay.names}
    if replay.numbers:
        values = {**replay.numbers, **values}
    values[SCALE] = scale * replay.factor
    result, scratch = out, None if workspace is None else items[-1]
    try:
        if out is None:
            result, values[TARGET] = replay.allocate(flat.like, stream)
        if needs_scratch:
            _owner, scratch = library.scratch(replay.workspace_bytes, flat.like, stream)
    except MemoryError:
        return None
    if out is not None and library.has_autograd:
        for part in parts_of(out):
            library.written(part)
    workers = 1 if replay.is_serial else workers or default_workers()
    if replay.spectrum is not None and scratch is not None:
        first_values = {name: items[place] for name, place in replay.first_names}
        first_values[TARGET] = values[replay.spectrum_name] = scratch
        scratch += replay.reserved
        replay.spectrum.run(first_values, scratch, stream, workers)
    replay.run(values, scratch, stream, workers)
    return Pairs(result) if out is None and replay.gives_pairs else result


def leave(
    cache: Cache,
    tag: Hashable,
    flat: Flat,
    names: list[str],
    call: Call,
    prepared: Prepared,
    host: str | None = None,
    workspace: Operand | None = None,
) -> None:
    """Store the replay of a call that used its arrays where they lay. `names` are of its params."""
    if flat.key is None or prepared.executable is None:
        return
    if prepared.reserved and prepared.spectrum is None:
        return
    is_cpu, specification = prepared.device.limits.is_cpu, prepared.specification
    replay = Replay(prepared, host, call.numbers)
    known = cache.entries.get((tag, flat.key))
    if known is not None and known.host_device == replay.host_device:
        return
    read: list[tuple[int, Operand]] = []
    for number, source in enumerate(call.sources):
        read.append((flat.starts[number], source))
        users = replay.names if number == specification.signal else replay.first_names
        users += _named(SOURCE, *read[-1])
    for name, slot, kind, _ in specification.bindings:
        if name not in names:
            continue
        start = flat.starts[len(call.sources) + names.index(name)]
        if kind.shape is not None:
            read.append((start, call.arrays[slot]))
            replay.names += _named(parameter_name(slot), *read[-1])
        elif flat.starts[len(call.sources) + names.index(name) + 1] - start != 3:
            return  # a scalar that came as an array without axes
        else:
            spellings = parameter_name(slot), parameter_name(slot, True), parameter_name(slot + 1)
            replay.names += zip(spellings, range(start, start + 3), strict=True)
    written = []
    if call.target is not None:
        written.append((flat.starts[_OUT], call.target))
        replay.names += _named(TARGET, *written[-1])
    if workspace is not None:
        if workspace.addresses[0] % WIDEST_ACCESS:
            return
        written.append((flat.starts[_WORKSPACE], workspace))
    for start, operand in read + written:
        if (operand.form.place is None) != is_cpu or operand.addresses[0] != flat.items[start]:
            return
        if operand.addresses[-1] != flat.items[start + len(operand.addresses) - 1]:
            return
    replay.apart = _pairs_to_keep_apart(read, written)
    if call.target is not None and call.target.addresses == call.sources[0].addresses[:1]:
        in_place = 0, flat.starts[_OUT]  # the key tells that
        replay.apart = [pair for pair in replay.apart if pair[:2] != in_place]
    if not any(flat.items[b] - flat.items[a] in near for a, b, near in replay.apart):
        cache.put((tag, flat.key), replay)


def _named(name: str, start: int, operand: Operand) -> list[tuple[str, int]]:
    return [(name, start), (imag_name(name), start + 1)][: len(operand.addresses)]


def _pairs_to_keep_apart(
    read: list[tuple[int, Operand]], written: list[tuple[int, Operand]]
) -> list[tuple[int, int, range]]:
    """Each plane that is written, with every plane before it."""
    planes = [
        (start + number, plane)
        for start, operand in read + written
        for number, plane in enumerate(operand.form.planes)
    ]
    first_written = sum(len(operand.addresses) for _, operand in read)
    return [
        (other_place, place, touching_distances(other, plane))
        for count, (place, plane) in enumerate(planes)
        if count >= first_written
        for other_place, other in planes[:count]
    ]
