"""Tuning records: the winner of a measurement, kept for one problem and one model of device.

A record is a JSON file. Users keep them, so every later release must read each version of the
format; docs/tuning.md describes it.
"""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from fusefft.ir.node import Expr, walk
from fusefft.model.layout import Layout
from fusefft.model.problem import Problem
from fusefft.planning.planner import PlannedProblem
from fusefft.runtime.device import Device

VERSION = 1


def directory() -> Path:
    return _directory(os.environ.get("FUSEFFT_TUNING_DIR"))


@cache
def _directory(named: str | None) -> Path:
    if named:
        return Path(named)
    import platformdirs

    return platformdirs.user_data_path("fusefft", appauthor=False) / "tuning"


def subject(problem: Problem, device: Device) -> dict[str, Any]:
    """What a record is about. It names the file, so it is spelt out and must never change."""
    flattenings = problem.flattenings
    return {
        "device": device.model,
        "dialect": device.dialect,
        "kind": problem.kind.value,
        "precision": problem.precision.value,
        "source": _layout(problem.source),
        "target": _layout(problem.target),
        "axes": problem.axes,
        "lengths": problem.lengths,
        "inverse": problem.inverse,
        "trig_type": problem.trig_type,
        "orthogonalize": problem.orthogonalize,
        "center": problem.center,
        "starts": problem.starts,
        "callbacks": callback_digests(problem),
        "parameters": [layout and _layout(layout) for layout in problem.parameters],
        "aliasing": problem.aliasing.value,
        **({"earlier": [subject(p, device) for p in problem.earlier]} if problem.earlier else {}),
        **({"flattenings": [f[:3] for f in flattenings]} if flattenings else {}),
    }


def callback_digests(problem: Problem) -> list[str | None]:
    combined = [c.positions for each in (*problem.earlier, problem) for c in each.combination]
    digests = [_digest(tuple(each.roots)) if each else None for each in problem.callbacks]
    return [*digests, *map(_digest, combined)]


def _layout(layout: Layout) -> list[Any]:
    imaginary = layout.imag_offset, layout.imag_strides
    return [layout.scalar.value, layout.shape, layout.strides, *imaginary]


@lru_cache(maxsize=64)
def _digest(roots: Sequence[Expr]) -> str:
    numbers: dict[Expr, int] = {node: number for number, node in enumerate(walk(roots))}
    nodes = [[type(n).__name__, n.op, n.data, [numbers[arg] for arg in n.args]] for n in numbers]
    return hashlib.sha256(json.dumps([nodes, [numbers[r] for r in roots]]).encode()).hexdigest()


def path_for(problem: Problem, device: Device) -> Path:
    name = hashlib.sha256(json.dumps(subject(problem, device), sort_keys=True).encode()).hexdigest()
    return directory() / f"{name[:32]}.json"


def read(problem: Problem, device: Device) -> bytes:
    """The record's text; empty if there is none."""
    if not os.access(directory(), os.F_OK):  # naming the file takes longer than a new batch extent
        return b""
    try:
        path = path_for(problem, device)
        return path.read_bytes() if os.access(path, os.F_OK) else b""
    except OSError:
        return b""


def plan_from(text: bytes, problem: Problem, device: Device) -> PlannedProblem | None:
    """The recorded plan; None, with a warning, if the text cannot give one."""
    from fusefft.planning.choices import decode_choices  # most processes never meet a record

    try:
        record = json.loads(text)
        if not isinstance(record, dict) or record.get("version") != VERSION:
            raise ValueError(f"it is not of version {VERSION}; a later release may have written it")
        return decode_choices(problem, device.limits, record.get("choices", {}))
    except ValueError as error:
        where = path_for(problem, device)
        warnings.warn(f"the tuning record {where} is ignored: {error}", RuntimeWarning, 2)
        return None


def write(problem: Problem, device: Device, plan: PlannedProblem, seconds: float) -> bytes:
    """Returns the record's text. It never replaces one that a later release wrote."""
    from fusefft.planning.choices import encode_choices

    record = {
        "version": VERSION,
        "subject": subject(problem, device),
        "seconds": seconds,
        "choices": encode_choices(plan),
    }
    path, text = path_for(problem, device), json.dumps(record).encode()
    if not _is_later(read(problem, device)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.write_bytes(text)
            draft.replace(path)
    return text


def _is_later(text: bytes) -> bool:
    try:
        return bool(json.loads(text)["version"] > VERSION)
    except (ValueError, LookupError, TypeError):
        return False
