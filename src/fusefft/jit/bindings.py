"""Notes what the global and closure names that a function uses are bound to, to see a rebinding."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

LIBRARIES = frozenset({"fusefft", "numpy", "scipy", "torch", "jax", "cupy", "pyopencl"})
"""The packages whose code is not the user's."""

_UNBOUND = object()


class CapturedNames:
    """The names in some callables, and in the user's functions that those can be seen to call."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[CellType, str, Any]] = []
        self._attributes = {"__call__", "__wrapped__"}
        found: dict[int, Any] = {}
        self._home: str | None = None
        pending = list(roots)[::-1]
        while pending:
            while pending:
                if id(value := pending.pop()) not in found:
                    found[id(value)] = value
                    pending += self._visit(value)
            # A helper may be a method or a module's function, under any name that some code uses.
            members = (
                inspect.getattr_static(owner, name, None)
                for owner in found.values()
                for name in (self._attributes if self._is_users(owner) else ["__wrapped__"])
            )
            pending = [each for each in members if callable(each) and id(each) not in found]

    def rebound(self) -> str | None:
        """Find a name that is now bound to another object."""
        for scope, name, value in self._globals:
            if scope.get(name, _UNBOUND) is not value:
                return name
        for cell, name, value in self._cells:
            if _contents(cell) is not value:
                return name
        return None

    def _visit(self, value: Any) -> list[Any]:
        """Note a function's names, and list what else the value leads to."""
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if type(value) in (tuple, list, dict):
            return list(filter(callable, value.values() if type(value) is dict else value))
        if not isinstance(value, FunctionType) or not self._is_users(value):
            return []
        instructions, scope = list(_instructions(value.__code__)), value.__globals__
        self._attributes.update(
            each.argval for each in instructions if each.opname in ("LOAD_ATTR", "LOAD_METHOD")
        )
        names = {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}
        in_globals = [(scope, name, scope.get(name, _UNBOUND)) for name in names]
        cells = zip(value.__closure__ or (), value.__code__.co_freevars, strict=True)
        in_cells = [(cell, name, _contents(cell)) for cell, name in cells]
        self._globals += in_globals
        self._cells += in_cells
        return [value.__defaults__, value.__kwdefaults__, *(b[2] for b in in_globals + in_cells)]

    def _is_users(self, value: Any) -> bool:
        """Tell whether it is from the first package met, or else from no installed one."""
        if isinstance(value, FunctionType):
            name = value.__globals__.get("__name__")
        elif inspect.ismodule(value):
            name = value.__name__
        else:
            name = (value if isinstance(value, type) else type(value)).__module__
        package = str(name).partition(".")[0]
        if package in LIBRARIES or package in sys.stdlib_module_names:
            return False
        self._home = self._home or package
        folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        return package == self._home or {"site-packages", "dist-packages"}.isdisjoint(folders)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
