"""Orders a body's arithmetic so as to keep few values alive.

A butterfly's values fill the registers. LLVM keeps close to the order that it is given, and
depth-first order would leave a - b for long after a + b, with both operands spilled meanwhile.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Real


def fused_parts(node: Expr) -> tuple[int, Expr] | None:
    """Find which argument of a sum is a constant multiple, if one is, and give the other."""
    if node.op in ("add", "sub") and type(node) is Real:
        for place in (1, 0):
            product = node.args[place]
            if product.op == "mul" and product.args[1].op == "const":
                return place, node.args[1 - place]
    return None


class InstructionOrder:
    """Hands out the reals under `roots`, each once, and after its operands."""

    def __init__(self, roots: Sequence[Expr], nodes: Sequence[Expr], fuses: bool) -> None:
        """`nodes` is `walk(roots)`. If it `fuses`, the products in `fused_parts` are left out."""
        needed = {*roots, *(arg for n in nodes if not isinstance(n, Real) for arg in n.args)}
        self._operands: dict[Expr, Sequence[Expr]] = {}
        self._waiting: dict[Expr, list[Expr]] = defaultdict(list)
        self._done: set[Expr] = set()
        for node in reversed(nodes):
            if isinstance(node, Real) and (node in needed or node in self._waiting):
                args = node.args
                if fuses and (fused := fused_parts(node)):
                    args = args[fused[0]].args[0], fused[1]
                reals = (arg for arg in args if isinstance(arg, Real) and arg.op != "const")
                self._operands[node] = list(dict.fromkeys(reals))
                for operand in self._operands[node]:
                    self._waiting[operand].append(node)

    def up_to(self, wanted: Iterable[Expr]) -> Iterator[Expr]:
        """Yield all that `wanted` needs, and with it whatever is the last use of a value."""
        for node in walk(wanted, self._done.__contains__):
            if node in self._operands:
                yield from self._with_last_uses(node)

    def _with_last_uses(self, first: Expr) -> Iterator[Expr]:
        stack = [first]
        while stack:
            node = stack.pop()
            if node in self._done:
                continue
            self._done.add(node)
            yield node
            for operand in self._operands[node]:
                self._waiting[operand].remove(node)
            for value in (node, *self._operands[node]):
                users = self._waiting[value]
                if len(users) == 1 and self._done.issuperset(self._operands[users[0]]):
                    stack.append(users[0])
