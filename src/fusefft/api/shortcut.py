"""The way from a repeated plain call straight to its launch.

A call that ran the long way leaves a Shortcut under a key of what is cheap to read off its arrays.
A later call with that key is the same call at other addresses, and needs no check but for overlap.
The key starts with a tag, which stands for every argument but the arrays and the value of `scale`.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from fusefft.api.arrays.library import Library
from fusefft.api.arrays.operands import DIRECT, Operand
from fusefft.api.cache import Cache, tick
from fusefft.api.options import host_device
from fusefft.api.overlap import touching_distances
from fusefft.api.settling import default_workers
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.model.problem import SCALE, SOURCE, TARGET
from fusefft.runtime.device import Stream

if TYPE_CHECKING:
    from fusefft.api.call import Call
    from fusefft.api.preparing import Prepared


class Shortcut:
    """The parts of a prepared call that `attempt` needs, each one attribute away.

    Attributes:
        out_near_x, workspace_near_x, workspace_near_out: The distances from the second array's
            address to the first's at which the two might overlap.
        host_device: The default device for host arrays, if the call relied on it.
    """

    out_near_x = workspace_near_x = workspace_near_out = range(0)

    def __init__(self, prepared: Prepared, host: str | None) -> None:
        assert prepared.executable is not None
        self.run = prepared.executable.run
        self.allocate: Any = prepared.allocate
        self.workspace_bytes = prepared.workspace_bytes
        self.is_serial = prepared.is_serial
        self.factor = prepared.specification.geometry.factor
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
    scale: float = 1.0,
    stream: Stream = None,
    workspace: Any = None,
) -> Any:
    """The result, or None if the call has to go the long way."""
    form, source = library.look(x)
    scratch = None
    if out is None:
        shortcut = entries.get((tag, library, form))
        if shortcut is None or stream is not None or workspace is not None:
            return None
    else:
        if type(out) is not type(x) or not library.is_writable(out):
            return None
        if workspace is not None:
            if type(workspace) is not type(x) or not library.is_writable(workspace):
                return None
            workspace_form, scratch = library.look(workspace)
            tag = tag, workspace_form
        out_form, target = library.look(out)
        shortcut = entries.get((tag, library, form, out_form, target == source))
        if shortcut is None or target - source in shortcut.out_near_x:
            return None
        if scratch is not None and (
            scratch - source in shortcut.workspace_near_x
            or scratch - target in shortcut.workspace_near_out
        ):
            return None
    if shortcut.host_device is not None and shortcut.host_device != host_device():
        return None
    needs_scratch = shortcut.workspace_bytes and scratch is None
    if stream is None:
        stream = library.stream(x)
    elif needs_scratch:  # the allocator has to be told of a named stream
        return None
    shortcut.last_used = tick()
    result = out
    try:
        if out is None:
            result, target = shortcut.allocate(x, stream)
        if needs_scratch:
            _owner, scratch = library.scratch(shortcut.workspace_bytes, x, stream)
    except MemoryError:
        return None
    values = {SOURCE: source, TARGET: target, SCALE: scale * shortcut.factor}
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
    host: str | None = None,
    workspace: Operand | None = None,
) -> None:
    """Store the shortcut for a call without parameters, if it is one launch on the arrays given."""
    library, source, target = DIRECT.get(type(x)), call.sources[0], call.target
    is_on_host = source.form.place is None
    if library is None or source.arrays[0] is not x or is_on_host != prepared.device.limits.is_cpu:
        return
    if prepared.executable is None or prepared.spectrum or prepared.reserved:
        return
    if prepared.result.is_view:
        return
    shortcut = Shortcut(prepared, host if is_on_host else None)
    forms: tuple[Hashable, ...] = (library.look(x)[0],)
    if target is not None:
        if type(out) is not type(x) or target.arrays[0] is not out:
            return
        distance = target.addresses[0] - source.addresses[0]
        if distance:
            shortcut.out_near_x = _near(source, target)
        if distance in shortcut.out_near_x:
            return
        forms += (library.look(out)[0], not distance)
        if workspace is not None:
            if workspace.form.library is not library or workspace.addresses[0] % WIDEST_ACCESS:
                return
            shortcut.workspace_near_x = _near(source, workspace)
            shortcut.workspace_near_out = _near(target, workspace)
            tag = tag, library.look(workspace.arrays[0])[0]
    key = (tag, library, *forms)
    known = cache.entries.get(key)
    if known is None or known.host_device != shortcut.host_device:
        cache.put(key, shortcut)


def _near(first: Operand, second: Operand) -> range:
    return touching_distances(first.form.planes[0], second.form.planes[0])
