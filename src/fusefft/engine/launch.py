"""What the two kinds of back end hand to an executable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from fusefft.runtime.device import Address, Stream

Values = Mapping[str, Any]
"""A run's addresses and numbers, under the names that kernels know them by."""

Direct = Callable[[tuple[Address, Address, float], Stream], None]
"""`launch((source, target, scale), stream)`. Whoever keeps one must keep its executable too."""


class Launch(Protocol):
    """One trip through memory, compiled and ready. It is immutable, and owns only its tables."""

    @property
    def table_bytes(self) -> int: ...

    def sources(self) -> list[str]: ...

    def explain(self) -> str: ...

    def direct(self) -> Direct | None:
        """The launch by position, for the smallest calls, if it needs nothing else."""

    def __call__(self, values: Values, stream: Stream, workers: int) -> None: ...
