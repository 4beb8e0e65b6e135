"""Finds how much more memory this process may use, from what Linux tells of its limits."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

UNLIMITED = 2**62

_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, of which version 2 names none: the limit, the use, and the statistics' prefix."""


def free_host_bytes(root: Path = Path("/")) -> int:
    """Return the least room under the machine's memory, `ulimit` and the control groups."""
    if sys.platform != "linux":
        return UNLIMITED
    machine = _figures(root / "proc/meminfo")
    swap = 1024 * machine.get("SwapFree:", 0)
    available = 1024 * machine.get("MemAvailable:", UNLIMITED) + swap
    return max(0, min(UNLIMITED, available, *_under_ulimit(root), *_under_cgroups(root, swap)))


def _under_ulimit(root: Path) -> Iterator[int]:
    import resource  # Windows has none

    for kind, figure in (resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - 1024 * _figures(root / "proc/self/status").get(figure, 0)


def _under_cgroups(root: Path, free_swap: int) -> Iterator[int]:
    """Yield the room in the process's group and in each above it. Cached files count as free."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, use_file, prefix = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in own, *own.parents:
            folder = root / "sys/fs/cgroup" / controller / group
            if (limit := _number(folder / limit_file, UNLIMITED)) < UNLIMITED:
                figures = _figures(folder / "memory.stat")
                cached = sum(
                    figures.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive")
                )
                swap = _number(folder / "memory.swap.max", UNLIMITED)
                swap -= _number(folder / "memory.swap.current", 0)
                yield limit - _number(folder / use_file, 0) + cached + min(swap, free_swap)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(path: Path, default: int) -> int:
    text = _text(path).strip()
    return int(text) if text.isdecimal() else default


def _figures(path: Path) -> dict[str, int]:
    """Read a file whose lines each hold a name and then a number."""
    rows = map(str.split, _text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
