"""Defines expression nodes, which are immutable and unique for their structure.

Two nodes that compute the same thing in the same way are one object. That makes `is` a test of
structural equality, shares common subexpressions, and lets a traced callback be a cache key.
"""

from __future__ import annotations

import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Self, cast

_nodes: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = threading.Lock()


class Expr:
    """One operation `op` on `args`, with constants of its own in `data`.

    `digest` depends on structure alone, not on addresses or hash seeds. Whatever is sorted by it
    comes out alike in every process, so source text is a pure function of the plan.
    """

    __slots__ = ("__weakref__", "args", "data", "digest", "op")
    op: str
    args: tuple[Any, ...]
    data: Any
    digest: int

    @classmethod
    def make(cls, op: str, args: tuple[Expr, ...] = (), data: Any = None) -> Self:
        """Build the node exactly as described, with no simplification."""
        key = (cls, op, args, data)
        node: Self | None = _nodes.get(key)
        if node is not None:
            return node
        fresh = object.__new__(cls)
        fresh.op, fresh.args, fresh.data = op, args, data
        fresh.digest = hash((_checksum(op, data), *[arg.digest for arg in args]))
        fresh._finish()
        with _interning:
            return cast(Self, _nodes.setdefault(key, fresh))

    def _finish(self) -> None:
        """Derive whatever a subclass keeps beside the structure."""

    def with_args(self, args: tuple[Any, ...]) -> Expr:
        """Build the same operation on other arguments."""
        return self.make(self.op, args, self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.make, (self.op, self.args, self.data)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until its kernel runs")

    def __repr__(self) -> str:
        return f"<{self.op} {self.digest & 0xFFFF_FFFF_FFFF_FFFF:016x}>"


@lru_cache(maxsize=4096, typed=True)
def _checksum(op: str, data: Any) -> int:
    return zlib.crc32(f"{op} {data!r}".encode())


def walk(roots: Iterable[Expr], known: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Yield each node under `roots` once, arguments first, leaving out what is `known` already."""
    seen: set[Expr] = set()
    stack: list[tuple[Expr, Iterator[Expr]]] = []
    pending = iter(list(roots))
    while True:
        for node in pending:
            if node not in seen and not (known and known(node)):
                seen.add(node)
                stack.append((node, pending))
                pending = iter(node.args)
                break
        else:
            if not stack:
                return
            node, pending = stack.pop()
            yield node


def rewrite(
    roots: Iterable[Expr], replace: Callable[[Expr, tuple[Any, ...]], Expr | None]
) -> list[Any]:
    """Rebuild `roots`, where `replace(node, rebuilt_args)` may offer a node's substitute."""
    roots = list(roots)
    rebuilt: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple(map(rebuilt.__getitem__, node.args))
        substitute = replace(node, args)
        if substitute is None:
            substitute = node if args == node.args else node.with_args(args)
        rebuilt[node] = substitute
    return [rebuilt[root] for root in roots]
