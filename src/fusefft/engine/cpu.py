"""Loads a pass for the CPU, and runs a program's passes on one thread or on several."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fusefft.counters import COUNTERS
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.cpu_blueprint import CpuBlueprint, blueprint_for
from fusefft.engine.records import callback_digests
from fusefft.engine.tables import PackedTables, Tables, load
from fusefft.model.passes import Pass
from fusefft.model.problem import Problem
from fusefft.model.sizes import Sizes, evaluated
from fusefft.render import llvm_driver
from fusefft.render.llvm import ENTRY
from fusefft.runtime.cpu.compiler import Code
from fusefft.runtime.cpu.threads import THREAD_SCRATCH, UNLIMITED, scratch, share
from fusefft.runtime.device import Argument, Device, Launch, Run, Stream
from fusefft.runtime.host import HostArray
from fusefft.runtime.launcher import SCRATCH, DriverFunctions, native_launcher

IDLE_ROUTINES = 256
"""How many compiled routines stay loaded when no plan uses them."""

# Nanoseconds of work: that pay for waking a thread, that it takes at least at a time, and between
# two looks at the signals.
_THREAD_WORK = 25_000
_CLAIM_WORK = 5_000
_SIGNAL_WORK = 10_000_000


def load_pass(pass_: Pass, problem: Problem, device: Device, tables: Tables) -> LoadedPass:
    blueprint = blueprint_for(pass_, callback_digests(problem), device.limits, tables)
    return LoadedPass(blueprint, device, len(pass_.item), pass_.follows)


def link(launches: Sequence[Launch], formats: Mapping[Hashable, str]) -> Run:
    """Make the function that runs these launches.

    It takes one native call, unless a pass is shared among threads, or is so long that it has to
    come back to Python on the way for Ctrl-C to be heard.
    """
    runs: list[list[Launch]] = []
    for launch in launches:
        if runs and launch.kernel.follows:
            runs[-1].append(launch)
        else:
            runs.append([launch])
    joined = [_item_by_item(each) if len(each) > 1 else each[0] for each in runs]
    call = native_launcher(joined, formats, DriverFunctions())
    kernels: list[LoadedPass] = [launch.kernel for launch in launches]
    scratch_bytes = max((kernel.scratch_bytes for kernel in kernels), default=0)
    is_brief = sum(kernel.work for kernel in kernels) <= _SIGNAL_WORK

    def run(values: list[Any], stream: Stream, workers: int) -> None:
        if is_brief and workers == 1:
            nbytes, address = THREAD_SCRATCH.place
            call(address if nbytes >= scratch_bytes else scratch(scratch_bytes).address, values)
            return
        by_key = dict(zip(formats, values, strict=True))
        for together, apart in zip(joined, runs, strict=True):
            is_even = together.blocks % workers == 0 or together.blocks >= 4 * workers
            for kernel, _, arguments in [together] if is_even else apart:
                given = arguments[len(kernel.on_one_thread) :]
                kernel.share([argument.evaluate(by_key) for argument in given], workers)

    return run


def _item_by_item(launches: Sequence[Launch]) -> Launch:
    """Make one launch, whose tiles are the items of several passes."""
    kernels: list[LoadedPass] = [launch.kernel for launch in launches]
    items, calls, arguments, words = kernels[0].items, [], list[Argument](), []
    for kernel, tiles, given in launches:
        place = llvm_driver.FIRST_COORDINATE_SLOT + 1 + len(arguments)
        calls.append((0, [kernel.native[0], place, tiles // items]))
        words.append(kernel.words_with((tiles // items, tiles // items)))
        run = words[-1].ctypes.data, 1, 0, 0, 1
        arguments += *(Argument("q", None, word) for word in run), *given[len(run) :]
    blueprint = CpuBlueprint(
        "",
        [llvm_driver.ITEM_SOURCE],
        [[items, 0, 0]],
        calls,
        [],
        [("", argument.letter) for argument in arguments],
        max(kernel.scratch_bytes for kernel in kernels),
        sum(kernel.work for kernel in kernels) // items,
        PackedTables(),
    )
    whole = LoadedPass(blueprint, kernels[0].device).at({}).launches[0].kernel
    whole.owners = words
    return Launch(whole, items, [*whole.on_one_thread, *arguments])


@lru_cache(maxsize=IDLE_ROUTINES)
def _loaded(source: str, device: Device) -> tuple[str, Code]:
    """Load a routine. The text comes back too, so that all plans share one copy of it."""
    return source, Code(device.compile(source), ENTRY)


class LoadedPass:
    """A pass's routines and tables, with the words that tell `llvm_driver` how to call them.

    Attributes:
        item_axes, follows: How many of the grid's last axes count items, and as in `Pass`.
        work: The estimated nanoseconds of one run on one thread.
        on_one_thread: The words that precede the run's values when no other thread helps.
    """

    owners: object

    def __init__(
        self, blueprint: CpuBlueprint, device: Device, item_axes: int = 0, follows: bool = False
    ) -> None:
        self.device, self.item_axes, self.follows = device, item_axes, follows
        self.routines = [_loaded(source, device) for source in blueprint.sources]
        self.scratch_bytes = blueprint.scratch_bytes
        self._tile_loop = _loaded(llvm_driver.SOURCE, device)[1]
        self.native = self._tile_loop.address, 1, 0
        letters = "".join(letter for _, letter in blueprint.values)
        self._pack = struct.Struct(llvm_driver.RUN_FORMAT + letters).pack
        self.tables = load(blueprint.tables, device)
        work = blueprint.tile_work
        self._claims = max(1, _CLAIM_WORK // work), max(1, _SIGNAL_WORK // work)
        self._blueprint, self._grid = (
            blueprint._replace(tables=PackedTables(), sources=[]),
            blueprint.grid,
        )
        self._steps = np.array(
            self._step_words([code.address for _, code in self.routines], self.tables.address),
            np.int64,
        )

    def at(self, sizes: Sizes) -> CompiledPass:
        """Make the pass for some sizes. Its launch is a copy of this object that knows its grid."""
        kernel, blueprint = object.__new__(LoadedPass), self._blueprint
        vars(kernel).update(vars(self))
        kernel._set_grid([[evaluated(each, sizes) for each in axis] for axis in blueprint.grid])
        values = [
            Argument(letter, None, evaluated(name, sizes))
            if isinstance(name, list) or name in sizes
            else Argument.of(name, letter)
            for name, letter in blueprint.values
        ]
        launch = Launch(kernel, kernel.tiles, [*kernel.on_one_thread, *values])
        explanation = f"{blueprint.explanation}; {kernel.tiles} tiles for the threads to share"
        sources = [text for text, _ in self.routines]
        return CompiledPass([launch], explanation, sources, kernel, self.tables.nbytes)

    def _set_grid(self, grid: list[Any]) -> None:
        self._grid, self.tiles = grid, math.prod(axis[0] for axis in grid)
        self.work = self.tiles * self._blueprint.tile_work
        self.most_threads = max(1, min(self.tiles, self.work // _THREAD_WORK))
        self.items = math.prod(axis[0] for axis in grid[len(grid) - self.item_axes :])
        self._words = self.words_with(self._claims)
        self._address = self._words.__array_interface__["data"][0]
        self.on_one_thread = [
            Argument("q", None, self._address),
            Argument("q", None, 1),
            Argument.of(SCRATCH, "q"),
            Argument("q", None, 0),
            Argument("q", None, UNLIMITED),
        ]

    def words(self, routines: Sequence[Any], tables: Any) -> list[Any]:
        """List the pass's words, for its routines and its tables at these addresses."""
        return self._head_words(self._claims) + self._step_words(routines, tables)

    def words_with(self, claims: tuple[int, int]) -> HostArray:
        """Return the pass's words, with the fewest and the most tiles to a claim."""
        return np.concatenate([self._head_words(claims), self._steps])

    def _head_words(self, claims: tuple[int, int]) -> list[int]:
        counts = len(self._blueprint.values), len(self._blueprint.calls)
        return llvm_driver.head_words(self.tiles, claims, self._grid, *counts)

    def _step_words(self, routines: Sequence[Any], tables: Any) -> list[Any]:
        calls = [(routines[n], list(words)) for n, words in self._blueprint.calls]
        for call, word in self._blueprint.table_words:
            calls[call][1][word] = tables + calls[call][1][word]
        return llvm_driver.step_words(calls)

    def share(self, values: Sequence[Any], workers: int) -> None:
        """Run the pass on up to `workers` threads."""
        threads, between_signals = min(workers, self.most_threads), self._claims[1]

        def run(tile: int, counter: int) -> bytes:
            return self._pack(self._address, threads, tile, counter, between_signals, *values)

        COUNTERS.launches += 1
        share(self._tile_loop.address, run, self.scratch_bytes, threads)
