"""Identifies the code that generates kernels, for cache keys that stand in for its output."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

_PACKAGES = ("algorithms", "codegen", "engine", "ir", "model", "planning", "render", "runtime")


@cache
def generator_digest() -> str:
    """Hash the generator's files, since a version number would miss a checkout's edits.

    Where they cannot be read, as in a frozen program, the digest matches no other process's.
    """
    digest = hashlib.sha256()
    try:
        for package in _PACKAGES:
            found = dict(_files(files("fusefft") / package, package))
            if not found.keys() & {f"{package}/__init__.py", f"{package}/__init__.pyc"}:
                raise FileNotFoundError(package)
            for name in sorted(found):
                digest.update(f"{name} {len(found[name])}\n".encode() + found[name])
    except (OSError, ValueError):
        return os.urandom(digest.digest_size).hex()
    return digest.hexdigest()


def _files(folder: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.name.endswith((".py", ".pyc", ".json")):
            yield f"{path}/{entry.name}", entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files(entry, f"{path}/{entry.name}")
