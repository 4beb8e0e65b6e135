"""Runs a pass on the CPU's threads, as a list of calls to compiled routines."""

from __future__ import annotations

import ctypes
import math
import struct
from functools import lru_cache
from operator import itemgetter

import numpy as np

from fusefft.engine.cpu_blueprint import Blueprint, blueprint_for, describe
from fusefft.engine.launch import Direct, Launch, Values
from fusefft.ir.names import SCALE, SOURCE, TARGET
from fusefft.model.passes import Pass
from fusefft.render import llvm_driver as driver
from fusefft.render.llvm import ENTRY
from fusefft.runtime.cpu.compiler import Code
from fusefft.runtime.cpu.threads import UNLIMITED, scratch, share
from fusefft.runtime.device import Address, Device, Stream
from fusefft.runtime.host_memory import HostMemory

__all__ = ["describe", "launch_for"]

IDLE_ROUTINES = 256
"""How many compiled routines stay loaded when no plan uses them."""

# Nanoseconds of work: that pay for waking a thread, that it takes at least at a time, and between
# two looks at the signals.
_THREAD_WORK = 60_000
_CLAIM_WORK = 20_000
_SIGNAL_WORK = 10_000_000

_Driver = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)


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
        self._names, letters = zip(*blueprint.values, strict=True)
        self._pick = itemgetter(*self._names)
        self._pack = struct.Struct(driver.RUN_FORMAT + "".join(letters)).pack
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
        self._words = np.array(words, np.int64)
        self._program = self._words.ctypes.data

    @property
    def table_bytes(self) -> int:
        return self._tables.bytes.nbytes + self._words.nbytes

    def sources(self) -> list[str]:
        return [source for source, _ in self._routines]

    def explain(self) -> str:
        return self._explanation

    def direct(self) -> Direct | None:
        names = [SOURCE, TARGET, SCALE]
        if self._most_threads > 1 or not self._is_brief or not set(self._names) <= set(names):
            return None
        pick = itemgetter(*map(names.index, self._names))
        run, pack, program, nbytes = self._run, self._pack, self._program, self._scratch_bytes

        def launch(given: tuple[Address, Address, float], stream: Stream) -> None:
            run(pack(program, 1, scratch(nbytes).address, 0, UNLIMITED, *pick(given)))

        return launch

    def __call__(self, values: Values, stream: Stream, workers: int) -> None:
        count, given = min(workers, self._most_threads), self._pick(values)

        def work(tile: int, counter: int, enough: int) -> int:
            return int(self._run(self._pack(self._program, count, tile, counter, enough, *given)))

        if self._is_brief and count == 1:
            work(scratch(self._scratch_bytes).address, 0, UNLIMITED)
        else:
            share(work, self._scratch_bytes, count, self._tiles_between_signals)
