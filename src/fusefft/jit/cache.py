"""Keeps compiled calls, bounded by their number and by their tables' bytes.

Reading takes no lock: an entry notes when it was last used, and storing one evicts by those notes.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from fusefft.model.problem import Problem
from fusefft.runtime.fork import delaying_forks

if TYPE_CHECKING:
    from fusefft.engine.executable import Executable

MOST_ENTRIES = 512
MOST_TABLE_BYTES = 512 * 2**20

tick = itertools.count().__next__

_storing = threading.RLock()


class Cached(Protocol):
    last_used: int

    @property
    def executables(self) -> Iterable[Executable]: ...


class Cache:
    """Compiled calls by key. The newest stays even if its tables alone pass the bound."""

    def __init__(self, most_entries: int) -> None:
        self.most_entries = most_entries
        self.entries: dict[Hashable, Any] = {}
        self._most_bytes = 0  # a bound on `table_bytes`, which takes long to count

    def get(self, key: Hashable) -> Any:
        entry = self.entries.get(key)
        if entry is not None:
            entry.last_used = tick()
        return entry

    def put(self, key: Hashable, entry: Cached) -> None:
        with delaying_forks(), _storing:
            entry.last_used = tick()
            self.entries[key] = entry
            self._most_bytes += (own_bytes := _table_bytes([entry]))
            if len(self.entries) > self.most_entries:
                self._evict(len(self.entries) - self.most_entries + self.most_entries // 8)
            if self._most_bytes > MOST_TABLE_BYTES:
                while self.table_bytes > max(MOST_TABLE_BYTES, own_bytes):
                    self._evict(1, entry)
                self._most_bytes = self.table_bytes

    def _evict(self, count: int, kept: Cached | None = None) -> None:
        """Drop the entries used longest ago. Finding them takes as long for many as for one."""
        others = [item for item in self.entries.items() if item[1] is not kept]
        for key, _ in sorted(others, key=lambda item: item[1].last_used)[:count]:
            del self.entries[key]

    @property
    def table_bytes(self) -> int:
        return _table_bytes(list(self.entries.values()))

    def drop(self, problem: Problem | None = None) -> None:
        """Forget what a new tuning record for this problem could change, or else everything."""
        with delaying_forks(), _storing:
            for key, entry in list(self.entries.items()):
                problems = [executable.problem for executable in entry.executables]
                if problem is None or any(_may_share_tuning(p, problem) for p in problems):
                    del self.entries[key]


CALLS = Cache(MOST_ENTRIES)


def _table_bytes(entries: Iterable[Cached]) -> int:
    templates = {executable.template for entry in entries for executable in entry.executables}
    kernels = (kernel for template in templates if template for kernel in template.kernels)
    return sum(tables.nbytes for tables in {kernel.tables for kernel in kernels})


def _may_share_tuning(first: Problem, second: Problem) -> bool:
    """Tell whether one record may serve both, as it does for other scales and alignments."""
    return (first.lengths, first.source.shape) == (second.lengths, second.source.shape)
