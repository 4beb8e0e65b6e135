"""Identifies the code that generates kernels, for cache keys that stand in for its output."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

_GENERATOR = ("algorithms", "codegen", "engine", "ir", "model", "planning", "render")


@cache
def generator_digest() -> str:
    """A version number would miss a checkout's edits."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(p for name in _GENERATOR for p in (root / name).rglob("*.*")):
        if path.suffix in (".py", ".json"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
