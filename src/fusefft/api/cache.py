"""The functions' cache of prepared calls, bounded by their number and by their tables' bytes.

Reading takes no lock: an entry notes when it was last used, and storing one evicts by those notes.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from fusefft.model.problem import Problem
from fusefft.runtime.device import Device

if TYPE_CHECKING:
    from fusefft.engine.executable import Executable

MOST_ENTRIES = 512
MOST_TABLE_BYTES = 512 * 2**20

tick = itertools.count().__next__

_storing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from another thread
    os.register_at_fork(
        before=_storing.acquire, after_in_parent=_storing.release, after_in_child=_storing.release
    )


def may_share_tuning(first: Problem, second: Problem) -> bool:
    """One tuning record serves problems that differ in scale, alignment and the like."""
    return (first.lengths, first.source.shape) == (second.lengths, second.source.shape)


class Entry(Protocol):
    last_used: int

    @property
    def tables(self) -> dict[int, int]:
        """The bytes of each executable's tables, by its `id`."""

    def holds(self, problem: Problem) -> bool: ...


class Cache:
    """The newest entry stays even if its tables alone pass the bound."""

    def __init__(self, most_entries: int) -> None:
        self.most_entries = most_entries
        self.entries: dict[Hashable, Any] = {}

    def get(self, key: Hashable) -> Any:
        entry = self.entries.get(key)
        if entry is not None:
            entry.last_used = tick()
        return entry

    def put(self, key: Hashable, entry: Entry) -> None:
        with _storing:
            entry.last_used = tick()
            self.entries[key] = entry
            while len(self.entries) > self.most_entries or self._too_large_beside(entry):
                others = [item for item in self.entries.items() if item[1] is not entry]
                del self.entries[min(others, key=lambda item: item[1].last_used)[0]]

    @property
    def table_bytes(self) -> int:
        tables: dict[int, int] = {}
        for entry in list(self.entries.values()):
            tables.update(entry.tables)
        return sum(tables.values())

    def _too_large_beside(self, entry: Entry) -> bool:
        return self.table_bytes > max(MOST_TABLE_BYTES, sum(entry.tables.values()))

    def drop(self, problem: Problem | None = None) -> None:
        """Forget what a new tuning record for this problem could change, or everything."""
        with _storing:
            for key, entry in list(self.entries.items()):
                if problem is None or entry.holds(problem):
                    del self.entries[key]


CALLS = Cache(MOST_ENTRIES)

_executables: WeakValueDictionary[tuple[Problem, Device], Executable] = WeakValueDictionary()
"""Lets calls and plans that come to the same problem share its code. It keeps nothing alive."""


def executable_for(
    problem: Problem, device: Device, effort: str, admit: Callable[[int], None]
) -> Executable:
    from fusefft.engine.build import build

    executable = _executables.get((problem, device)) if effort == "estimate" else None
    if executable is not None:
        admit(executable.workspace_bytes)
        return executable
    executable = build(problem, device, effort, admit)
    with _storing:
        if effort == "estimate":
            return _executables.setdefault((problem, device), executable)
        CALLS.drop(problem)
        for key in [key for key in _executables if may_share_tuning(key[0], problem)]:
            _executables.pop(key, None)
        _executables[problem, device] = executable
    return executable
