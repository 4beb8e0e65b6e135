"""The way from a repeated call on one plain array straight to its launch.

A call that ran the long way leaves a Shortcut under a key of what is cheap to read off its arrays.
A later call with that key is the same call at other addresses, and needs no check but for overlap.
The key starts with a tag, which stands for every argument but the arrays and the value of `scale`.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from fusefft.api.arrays.library import Library
from fusefft.api.arrays.operands import DIRECT
from fusefft.api.cache import Cache, tick
from fusefft.api.environment import default_workers, host_device
from fusefft.api.overlap import touching_distances
from fusefft.ir.names import SCALE, SOURCE, TARGET
from fusefft.runtime.device import Stream

if TYPE_CHECKING:
    from fusefft.api.call import Call
    from fusefft.api.preparing import Prepared


class Shortcut:
    """The parts of a prepared call that `attempt` needs, each one attribute away.

    Attributes:
        near: The distances from the input to `out` at which the two might overlap.
        host_device: The default device for host arrays, if the call relied on it.
    """

    near = range(0)

    def __init__(self, prepared: Prepared, host: str | None) -> None:
        from fusefft.api.running import run_checked

        assert prepared.executable is not None
        executable = prepared.executable
        self.run = partial(run_checked, executable)
        self.allocate: Any = prepared.allocate
        self.workspace_bytes = prepared.workspace_bytes
        self.is_serial = prepared.is_serial
        self.factor = prepared.specification.geometry.factor
        self.is_on_cpu = prepared.device.limits.is_cpu
        self.host_device = host if self.is_on_cpu else None
        self.tables, self.holds = prepared.tables, prepared.holds
        self.last_used = 0


def attempt(
    entries: dict[Hashable, Any],
    tag: Hashable,
    library: Library,
    x: Any,
    out: Any,
    workers: int | None,
    scale: float = 1.0,
    stream: Stream = None,
) -> Any:
    """The result, or None if the call has to go another way."""
    form, source = library.look(x)
    if out is None:
        shortcut = entries.get((tag, library, form))
        if shortcut is None or stream is not None:
            return None
    else:
        if type(out) is not type(x) or not (library.is_always_writable or library.is_writable(out)):
            return None
        out_form, target = library.look(out)
        shortcut = entries.get((tag, library, form, out_form, target == source))
        if shortcut is None or target - source in shortcut.near:
            return None
    if shortcut.is_on_cpu:
        if shortcut.host_device is not None and shortcut.host_device != host_device():
            return None
    elif stream is None:
        stream = library.stream(x)
    elif shortcut.workspace_bytes:  # the allocator has to be told of a named stream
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
    if out is not None and library.has_autograd:
        library.written(out)
    values = {SOURCE: source, TARGET: target, SCALE: scale * shortcut.factor}
    shortcut.run(values, scratch, stream, 1 if shortcut.is_serial else workers or default_workers())
    return result


def leave(
    cache: Cache,
    tag: Hashable,
    x: Any,
    out: Any,
    call: Call,
    prepared: Prepared,
    host: str | None = None,
) -> None:
    """Store the shortcut for a call without parameters, if it is one launch on the arrays given."""
    library, source, target = DIRECT.get(type(x)), call.sources[0], call.target
    is_on_host = source.form.place is None
    if library is None or source.arrays[0] is not x or is_on_host != prepared.device.limits.is_cpu:
        return
    if prepared.executable is None or prepared.reserved:
        return
    shortcut = Shortcut(prepared, host)
    forms: tuple[Hashable, ...] = (library.look(x)[0],)
    if target is not None:
        if type(out) is not type(x) or target.arrays[0] is not out:
            return
        distance = target.addresses[0] - source.addresses[0]
        if distance:
            shortcut.near = touching_distances(source.form.planes[0], target.form.planes[0])
        if distance in shortcut.near:
            return
        forms += (library.look(out)[0], not distance)
    key = (tag, library, *forms)
    known = cache.entries.get(key)
    if known is None or known.host_device != shortcut.host_device:
        cache.put(key, shortcut)
