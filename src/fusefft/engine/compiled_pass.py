"""A pass that is compiled and loaded, on any kind of device."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fusefft.runtime.device import Argument, Entry, Launch

Bindings = Mapping[Hashable, tuple[Hashable | None, Any]]
"""For some keys of a kernel's arguments, the key and the constant that are to replace them."""


@dataclass(frozen=True, eq=False)
class CompiledPass:
    """One trip through memory. It is immutable, so any threads and streams may share it.

    Attributes:
        launches: Usually one. Their arguments' keys are the names that the kernel uses.
        tables: The memory that the launches refer to, which lives as long as this object.
        entry: On a GPU, how its one kernel is launched.
    """

    launches: Sequence[Launch]
    explanation: str
    sources: Sequence[str]
    tables: object
    table_bytes: int
    entry: Entry | None = None

    def bind(self, bindings: Bindings) -> CompiledPass:
        """Make the same pass with its arguments taken from other values, or from constants."""
        launches = [
            Launch(
                kernel,
                blocks,
                [
                    Argument(a.letter, *bindings[a.key]) if a.key in bindings else a
                    for a in arguments
                ],
            )
            for kernel, blocks, arguments in self.launches
        ]
        return CompiledPass(launches, *list(vars(self).values())[1:])
