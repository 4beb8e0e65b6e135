"""Keeps a GPU plan's blueprints in the disk cache, so that a later process need not plan at all."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import cache
from pathlib import Path

from fusefft.engine.gpu import Blueprint
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary, Entry

Drawn = tuple[Sequence[Blueprint], Mapping[str, int]]
"""A plan's launches, and its workspace's regions."""

_MOST_TABLE_BYTES = 6 << 20
_PLANNER = ("algorithms", "codegen", "engine", "ir", "model", "planning", "render")


@cache
def _planner_digest() -> str:
    """Of the code that draws blueprints: a version number would miss a checkout's edits."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(p for name in _PLANNER for p in (root / name).rglob("*.*")):
        if path.suffix in (".py", ".json"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def fetch(key_parts: Sequence[str], draw: Callable[[], Drawn]) -> Drawn:
    fresh: list[Drawn] = []

    def produce() -> Binary:
        fresh.append(draw())
        return Binary(_packed(*fresh[0]))

    packed = disk_cache.fetch(["blueprints", _planner_digest(), *key_parts], produce).code
    return fresh[0] if fresh else _unpacked(packed) if packed else draw()


def _packed(plans: Sequence[Blueprint], regions: Mapping[str, int]) -> bytes:
    """A line of JSON, then the tables; nothing if they would crowd the kernels out."""
    if sum(len(plan.tables) for plan in plans) > _MOST_TABLE_BYTES:
        return b""
    heads = [{**vars(p), "entry": astuple(p.entry), "tables": len(p.tables)} for p in plans]
    return b"".join([json.dumps([heads, regions]).encode(), b"\n", *(p.tables for p in plans)])


def _unpacked(packed: bytes) -> Drawn:
    line, _, rest = packed.partition(b"\n")
    heads, regions = json.loads(line)
    plans = []
    for head in heads:
        tables, rest = rest[: head["tables"]], rest[head["tables"] :]
        plans.append(Blueprint(**{**head, "entry": Entry(*head["entry"]), "tables": tables}))
    return plans, regions
