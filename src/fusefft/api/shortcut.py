"""The way from a repeated plain call straight to its launch.

A call that ran the long way leaves a Shortcut under a key of what is cheap to read off its arrays.
A later call with that key is the same call at other addresses, and needs no check but for overlap.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from fusefft.api.arrays.library import Library
from fusefft.api.arrays.operands import DIRECT
from fusefft.api.cache import Cache, tick
from fusefft.api.call import Call
from fusefft.api.options import host_device
from fusefft.api.overlap import touching_distances
from fusefft.api.preparing import Prepared
from fusefft.api.settling import default_workers
from fusefft.api.staging import is_staged
from fusefft.model.problem import SCALE, SOURCE, TARGET
from fusefft.runtime.device import Stream


class Shortcut:
    """The parts of a prepared call that `attempt` needs, each one attribute away.

    Attributes:
        touching: The distances from the input to `out` at which the two might overlap.
        host_device: The default device for host arrays, if the call relied on it.
    """

    def __init__(self, prepared: Prepared, scale: float, touching: range, host: str | None) -> None:
        assert prepared.executable is not None
        self.run = prepared.executable.run
        self.allocate: Any = prepared.allocate
        self.workspace_bytes = prepared.workspace_bytes
        self.is_serial = prepared.is_serial
        self.scale = scale * prepared.specification.geometry.factor
        self.touching = touching
        self.host_device = host
        self.tables, self.holds = prepared.tables, prepared.holds
        self.last_used = 0


def attempt(
    entries: dict[Hashable, Any],
    tag: Hashable,
    library: Library,
    x: Any,
    out: Any,
    workers: int | None,
    stream: Stream = None,
) -> Any:
    """The result, or None if the call has to go the long way."""
    form, source = library.look(x)
    if out is None:
        shortcut = entries.get((tag, library, form))
        if shortcut is None or stream is not None:
            return None
    else:
        if type(out) is not type(x):
            return None
        out_form, target = library.look(out)
        distance = target - source
        shortcut = entries.get((tag, library, form, out_form, not distance))
        if shortcut is None or distance in shortcut.touching or not library.is_writable(out):
            return None
    if shortcut.host_device is not None and shortcut.host_device != host_device():
        return None
    if stream is None:
        stream = library.stream(x)
    elif shortcut.workspace_bytes:
        return None
    shortcut.last_used = tick()
    result, scratch = out, None
    try:
        if out is None:
            result, target = shortcut.allocate(x, stream)
        if shortcut.workspace_bytes:
            _owner, scratch = library.scratch(shortcut.workspace_bytes, x, stream)
    except MemoryError:
        return None
    values = {SOURCE: source, TARGET: target, SCALE: shortcut.scale}
    shortcut.run(values, scratch, stream, 1 if shortcut.is_serial else workers or default_workers())
    if out is not None:
        library.written(out)
    return result


def leave(
    cache: Cache,
    tag: Hashable,
    x: Any,
    out: Any,
    call: Call,
    prepared: Prepared,
    scale: float,
    host: str | None,
) -> None:
    """Store the shortcut for a call without parameters, if its arrays allow one."""
    library, source, target = DIRECT.get(type(x)), call.sources[0], call.target
    if library is None or source.arrays[0] is not x or is_staged(source.form, prepared.device):
        return
    if prepared.executable is None or prepared.reserved or prepared.result.is_view:
        return
    key: tuple[Hashable, ...] = (tag, library, library.look(x)[0])
    touching = range(0)
    if target is not None:
        if type(out) is not type(x) or target.arrays[0] is not out:
            return
        distance = target.addresses[0] - source.addresses[0]
        if distance:
            touching = touching_distances(source.form.planes[0], target.form.planes[0])
        if distance in touching:
            return
        key += (library.look(out)[0], not distance)
    known = cache.entries.get(key)
    host = host if source.form.place is None else None
    if known is None or known.host_device != host:
        cache.put(key, Shortcut(prepared, scale, touching, host))
