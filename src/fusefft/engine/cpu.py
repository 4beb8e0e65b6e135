"""Runs a pass on the CPU's threads, as a list of calls to compiled routines."""

from __future__ import annotations

import ctypes
import math
import struct
from functools import lru_cache, partial
from operator import itemgetter

import numpy as np

from fusefft.engine.cpu_blueprint import Blueprint, blueprint_for, describe
from fusefft.engine.launch import Launch, Values
from fusefft.model.passes import Pass
from fusefft.render import llvm_driver as driver
from fusefft.render.llvm import ENTRY
from fusefft.runtime.cpu import threads
from fusefft.runtime.cpu.compiler import Code
from fusefft.runtime.cpu.device import HostMemory
from fusefft.runtime.device import Device, Stream

__all__ = ["describe", "launch_for"]

IDLE_ROUTINES = 256
"""How many compiled routines stay loaded when no plan uses them."""

# Nanoseconds of work: that pay for waking a thread, that it takes at least at a time, and between
# two looks at the signals.
_THREAD_WORK = 60_000
_CLAIM_WORK = 20_000
_SIGNAL_WORK = 10_000_000

_Driver = ctypes.CFUNCTYPE(
    ctypes.c_int, *[ctypes.c_char_p] * 2, ctypes.c_int64, *[ctypes.c_void_p] * 2, ctypes.c_int64
)


def launch_for(step: Pass, device: Device) -> Launch:
    return CpuLaunch(blueprint_for(step, device.limits), device)


@lru_cache(maxsize=IDLE_ROUTINES)
def _loaded(source: str, device: Device) -> tuple[str, Code]:
    """With the one copy of the text that all plans share."""
    return source, Code(device.compile(source), ENTRY)


class CpuLaunch:
    def __init__(self, blueprint: Blueprint, device: Device) -> None:
        self._explanation, self._scratch_bytes = blueprint.explanation, blueprint.scratch_bytes
        self._routines = [_loaded(source, device) for source in blueprint.sources]
        self._driver = _loaded(driver.SOURCE, device)[1]
        self._run = _Driver(self._driver.address)
        self._pick = itemgetter(*(name for name, _ in blueprint.values))
        self._pack = struct.Struct("".join(letter for _, letter in blueprint.values)).pack
        self._tables = HostMemory(len(blueprint.tables))
        self._tables.bytes[:] = np.frombuffer(blueprint.tables, np.uint8)

        tiles, work = math.prod(axis[0] for axis in blueprint.grid), blueprint.tile_work
        claims = max(1, _CLAIM_WORK // work), max(1, _SIGNAL_WORK // work)
        self._tiles_between_signals, self._is_brief = claims[1], tiles <= claims[1]
        self._most_threads = max(1, min(tiles, tiles * work // _THREAD_WORK))

        steps = [(self._routines[n][1].address, list(words)) for n, words in blueprint.steps]
        for step, word in blueprint.table_words:
            steps[step][1][word] += self._tables.address
        words = driver.program_words(tiles, claims, blueprint.grid, len(blueprint.values), steps)
        self._program = struct.pack(f"{len(words)}q", *words)

    @property
    def table_bytes(self) -> int:
        return self._tables.bytes.nbytes + len(self._program)

    def sources(self) -> list[str]:
        return [source for source, _ in self._routines]

    def explain(self) -> str:
        return self._explanation

    def __call__(self, values: Values, stream: Stream, workers: int) -> None:
        packed = self._pack(*self._pick(values))
        if self._is_brief and (workers == 1 or self._most_threads == 1):
            scratch = threads.scratch(self._scratch_bytes)
            self._run(self._program, packed, 1, scratch.address, None, threads.UNLIMITED)
        else:
            count = min(workers, self._most_threads)
            work = partial(self._run, self._program, packed, count)
            threads.share(work, self._scratch_bytes, count, self._tiles_between_signals)
