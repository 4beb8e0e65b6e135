"""Joins the executables of a graph's problems into one program."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.executable import Executable
from fusefft.engine.program import Program
from fusefft.graph.lower import CONSTANTS, WORKSPACE, Lowered
from fusefft.model.layout import whole_regions
from fusefft.model.peak import GAIN
from fusefft.model.problem import Overflow
from fusefft.runtime.device import Address, Device, upload_constant


@dataclass(frozen=True, eq=False)
class LinkedProgram:
    """A graph's program. After a call's own values, it takes its workspace if it needs one.

    Attributes:
        watched: The executables that report their peak, each with its offset in the workspace.
        last_pass: That pass alone, if it has to run again once the peak is known.
    """

    program: Program
    lowered: Lowered
    executables: Sequence[Executable]
    workspace_bytes: int
    watched: Sequence[tuple[Executable, int]]
    last_pass: Program | None


def place_workspaces(lowered: Lowered, executables: Sequence[Executable]) -> tuple[list[int], int]:
    """Return where each executable's scratch starts in the workspace, and where that ends."""
    if not any(executable.workspace_bytes for executable in executables):
        return [0] * len(executables), lowered.temporary_bytes
    # The problems take turns with one stretch of the workspace, but a peak must outlast the run.
    unwatched = [e for e in executables if e.problem.overflow is Overflow.IGNORE]
    shared = lowered.temporary_bytes
    end = shared + max((executable.workspace_bytes for executable in unwatched), default=0)
    starts = []
    for executable in executables:
        is_watched = executable.problem.overflow is not Overflow.IGNORE
        starts.append(whole_regions(end) if is_watched else shared)
        end = max(end, starts[-1] + executable.workspace_bytes)
    return starts, end


def bound_passes(
    lowered: Lowered, executables: Sequence[Executable], constants: Address = None
) -> list[CompiledPass]:
    """List all passes, with a call's values, WORKSPACE and CONSTANTS as their arguments' keys.

    Args:
        constants: The address of CONSTANTS, to put in the place of that key.
    """
    passes, starts = [], place_workspaces(lowered, executables)[0]
    is_placed = constants is not None
    for (_, bindings), executable, start in zip(lowered.problems, executables, starts, strict=True):
        bound: dict[Hashable, Any] = {
            name: (None, constants + at) if key == CONSTANTS and is_placed else (key, at)
            for name, (key, at) in bindings.items()
        }
        bound |= {name: (WORKSPACE, start + at) for name, at in executable.regions.items()}
        passes += [compiled.bind(bound) for compiled in executable.compiled_passes]
    return passes


def watched_problems(
    lowered: Lowered, executables: Sequence[Executable]
) -> list[tuple[Executable, int]]:
    """List the executables that report their peak, each with its offset in the workspace."""
    placed = zip(executables, place_workspaces(lowered, executables)[0], strict=True)
    return [(each, at) for each, at in placed if each.problem.overflow is not Overflow.IGNORE]


def link(
    lowered: Lowered,
    executables: Sequence[Executable],
    formats: Mapping[Hashable, str],
    device: Device,
) -> LinkedProgram:
    """Link the executables of the lowered problems. `formats` are those of the call's values."""
    owners: list[object] = [*executables]
    constants = None
    if lowered.constants:
        owners.append(memory := upload_constant(device, np.frombuffer(lowered.constants, np.uint8)))
        constants = memory.address
    passes = bound_passes(lowered, executables, constants)
    watched, end = watched_problems(lowered, executables), place_workspaces(lowered, executables)[1]
    formats = {**formats, WORKSPACE: "q"} if end else formats
    last_pass = None
    if any(problem.overflow is Overflow.RESCALE for problem, _ in lowered.problems):
        formats = {**formats, GAIN: "d"}
        last_pass = Program(device, passes[-1:], formats, owners)
    program = Program(device, passes, formats, owners)
    return LinkedProgram(
        program, lowered._replace(constants=b""), executables, end, watched, last_pass
    )
