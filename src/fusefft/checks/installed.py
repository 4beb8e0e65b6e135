"""Tells which packages are installed, without importing them."""

from __future__ import annotations

import importlib.metadata
import importlib.util
from functools import cache


@cache
def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


@cache
def own_version() -> str:
    try:
        return importlib.metadata.version("fusefft")
    except importlib.metadata.PackageNotFoundError:  # run from a source tree
        return ""
