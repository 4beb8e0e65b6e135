"""Holds the value that a traced array shares with its views, and keeps track of writes to it.

Nodes never change, so a write gives the Storage a new node, which all the views then see.
"""

from __future__ import annotations

from typing import NoReturn

from fusefft.graph.nodes import Node
from fusefft.jit.traced.trace import current_trace, refuse, refuse_leak, user_line


class Storage:
    """What an array and all its views hold at present.

    Attributes:
        position: That of the argument, if it is one.
        twins: The memories that NumPy may have made one with this, depending on what is not known
            here. After a write to one of them the others cannot be used.
        widened_at: The line where a narrower value became this one of double precision.
        has_history: Whether PyTorch's autograd would have recorded how it was computed.
    """

    has_history = False

    def __init__(self, node: Node, position: int | None = None) -> None:
        self.trace, self._node, self.position = current_trace(), node, position
        self.twins = [self]
        self._lost_at: str | None = None
        self.widened_at: str | None = None

    @property
    def node(self) -> Node:
        if self.trace is not current_trace():
            refuse_leak()
        if self._lost_at:
            _refuse_doubtful_view(self._lost_at)
        return self._node

    def write(self, node: Node) -> None:
        for twin in self.twins:
            if twin is not self:
                twin._lost_at = user_line()
                if twin.position is not None:
                    _refuse_doubtful_view(twin._lost_at)
        if self.position is not None:
            self.trace.written.add(self.position)
        self._node = node


def _refuse_doubtful_view(line: str) -> NoReturn:
    refuse(
        "a write where NumPy may have made either a view or a copy",
        "add .copy() after the reshape, ravel or indexing, or assign to a slice of the original",
        line,
    )
