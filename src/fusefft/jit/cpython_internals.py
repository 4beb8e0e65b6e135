"""Reads the environment through CPython's private dictionary, where there is one.

A call must notice when a variable changes. But `os.environ` raises inside itself when asked for one
that is not set, which takes a fifth of a small call.
"""

from __future__ import annotations

import os
from collections.abc import Callable


def variable_reader(name: str, default: str) -> Callable[[], str]:
    """Make a quick function that reads one variable. An empty one counts as not set."""
    environ = os.environ
    try:
        key, raw = environ.encodekey(name), vars(environ)["_data"]
    except (AttributeError, KeyError, TypeError):  # a program may replace it by a plain dictionary
        return lambda: os.environ.get(name) or default

    def read() -> str:
        if key not in raw and os.environ is environ:
            return default
        return os.environ.get(name) or default

    return read
