"""Follows the user's lines through the rewrites of a graph, for `explain`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fusefft.graph.nodes import Node


class Origin(NamedTuple):
    """The lines that a node computes, and why it is stored if it is no result."""

    lines: tuple[str, ...]
    reason: str = ""


class Origins:
    """The origin of each node. Given no `lines`, it has nothing to follow and costs nothing."""

    def __init__(self, lines: Mapping[Node, str] | None = None) -> None:
        self._known = {node: Origin((line,)) for node, line in (lines or {}).items()}

    def __getitem__(self, node: Node) -> Origin:
        return self._known.get(node, Origin(()))

    def inherit(self, node: Node, parents: Iterable[Node]) -> Node:
        """Note that a node does the work of these others, the last of which it stands for."""
        if self._known:
            origins = [self[parent] for parent in parents]
            lines = dict.fromkeys(line for origin in origins for line in origin.lines)
            self._known[node] = Origin(tuple(lines), origins[-1].reason)
        return node

    def stored(self, node: Node, reason: str) -> None:
        """Give the reason why a node goes to memory, unless it has one."""
        if self._known and not self[node].reason:
            self._known[node] = self[node]._replace(reason=reason)
