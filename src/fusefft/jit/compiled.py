"""The hit path: runs a compiled graph on the arrays and numbers of one call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from fusefft.arrays.host_scratch import borrow
from fusefft.arrays.library import Library
from fusefft.engine.executable import Executable
from fusefft.graph.lower import Overlaps
from fusefft.graph.nodes import in_order
from fusefft.jit.cache import tick
from fusefft.jit.environment import default_workers, host_device
from fusefft.jit.indirect import allocators_on_device, run_indirectly
from fusefft.jit.linking import LinkedProgram
from fusefft.jit.numbers import single_reads
from fusefft.jit.overflow import run_watched
from fusefft.jit.overlaps import near_pairs, overlaps_of
from fusefft.jit.placement import aligned_start, out_of_memory
from fusefft.jit.signature import Signature
from fusefft.runtime.device import Address, Stream
from fusefft.runtime.fork import delaying_forks

Compiler = Callable[[Signature, Overlaps], LinkedProgram]

_MOST_DISTANCES = 64


class CompiledGraph:
    """A graph that is ready to run on any arguments of its signature. It holds no user's array.

    It has a program for each way in which its arrays are found to overlap.

    Attributes:
        default_device: The name of the default device, if that is what chose the device.
        programs: By `distances`.
    """

    last_used = 0

    def __init__(self, signature: Signature, compile_for: Compiler) -> None:
        self._set_signature(signature, compile_for)
        self.default_device = host_device() if signature.has_default_device else None
        specs, slots, self._is_direct = signature.arrays, signature.slots, signature.is_direct
        self._lead = slots[signature.lead].start
        # The first array on the device gives its library's stream and scratch.
        resident = next((position for position, spec in specs.items() if spec.device), None)
        self._library = None if resident is None else specs[resident].library
        self._resident = slots[resident or 0].start
        self._numbers = [
            (slots[read.position].start, *read.safe_range, read)
            for read in single_reads(in_order(signature.graph.outputs))
        ]
        self._written = [
            (specs[position].library.before_write, slot, signature.labels[position])
            for position in signature.overwritten
            if type(specs[position].library).before_write is not Library.before_write
            for slot in range(slots[position].start, slots[position].stop)
        ]

    def _set_signature(self, signature: Signature, compile_for: Compiler) -> None:
        self.signature, self._compile_for = signature, compile_for
        self._near, self._allocators = near_pairs(signature), allocators_on_device(signature)
        self._by_overlaps: dict[Hashable, LinkedProgram] = {}
        self.programs: dict[Hashable, LinkedProgram] = {}

    def resized(self, signature: Signature, compile_for: Compiler) -> CompiledGraph:
        """Make one for a signature that differs in extents alone. It has no program yet."""
        compiled = object.__new__(CompiledGraph)
        vars(compiled).update(vars(self))
        compiled._set_signature(signature, compile_for)
        return compiled

    @property
    def executables(self) -> list[Executable]:
        programs = *self._by_overlaps.values(), *self.programs.values()
        return [each for linked in dict.fromkeys(programs) for each in linked.executables]

    def distances(self, at: list[Any]) -> tuple[int, ...]:
        """List the pairs of slots that are near each other, each followed by its distance."""
        distances: tuple[int, ...] = ()
        for first, second, lowest, end in self._near:
            if lowest <= (distance := at[second] - at[first]) < end:
                distances += first, second, distance
        return distances

    def program_for(self, values: list[Any]) -> LinkedProgram:
        """Find or compile the program for arrays at these addresses, without running it."""
        at = self.signature.positions(values)
        return self.programs.get(distances := self.distances(at)) or self._miss(distances, at)

    @delaying_forks()
    def _miss(self, distances: tuple[int, ...], positions: list[Any]) -> LinkedProgram:
        overlaps = overlaps_of(self.signature, positions) if distances else {}
        key = frozenset(overlaps.items())
        linked = self._by_overlaps.get(key) or self._compile_for(self.signature, overlaps)
        if len(self.programs) >= _MOST_DISTANCES:
            self.programs.clear()
        self._by_overlaps[key] = self.programs[distances] = linked
        return linked

    def run(
        self, arrays: list[Any], values: list[Any], workers: int | None, stream: Stream = None
    ) -> list[Any]:
        """Queue the work. Return the new results, and then any factor from checking overflow.

        `arrays` and `values` are from `flatten`, and the run adds values of its own.
        """
        # The library's allocator has to be told of a named stream.
        if not self._is_direct or (stream is not None and self._allocates(values)):
            return run_indirectly(self.launch, self.signature, arrays, values, workers, stream)
        if stream is None and self._library is not None:
            stream = self._library.stream(arrays[self._resident])
        return self.launch(arrays, values, workers, stream, values)

    def _allocates(self, values: list[Any]) -> bool:
        if self._allocators or self.signature.workspace is not None:
            return bool(self._allocators)
        distances = self.distances(values)
        return (self.programs.get(distances) or self._miss(distances, values)).workspace_bytes > 0

    def launch(
        self, arrays: list[Any], values: list[Any], workers: Any, stream: Stream, at: list[Any]
    ) -> list[Any]:
        """Run on arrays that are ready on `stream`, and that lie at the positions `at`."""
        distances = self.distances(at) if self._near else ()
        linked = self.programs.get(distances) or self._miss(distances, at)
        self.last_used = tick()
        for slot, smallest, largest, read in self._numbers:
            if not smallest < abs(values[slot]) < largest:
                read.check(values[slot : slot + 2])
        results = []
        try:
            for allocate in self._allocators:
                result, address = allocate(arrays[self._lead], stream)
                results.append(result)
                values.append(address)
            if nbytes := linked.workspace_bytes:
                _owner, address = self._scratch(nbytes, arrays, values, at, stream)
                values.append(address)
        except MemoryError as error:
            needed = sum(self.signature.buffers) + linked.workspace_bytes
            raise out_of_memory(self.signature.device, needed) from error
        for before_write, slot, label in self._written:
            if not before_write(arrays[slot]):
                raise ValueError(f"{label} is read-only")
        workers = 1 if linked.program.is_serial else workers or default_workers()
        if linked.watched:
            results.append(run_watched(linked, values, stream, workers))
        else:
            linked.program.run(values, stream, workers)
        return results

    def _scratch(
        self, nbytes: int, arrays: list[Any], values: list[Any], at: list[Any], stream: Stream
    ) -> tuple[object, Address]:
        signature = self.signature
        if (position := signature.workspace) is not None:
            slot = signature.slots[position].start
            return None, values[slot] + aligned_start(signature.specs[position], at[slot], nbytes)
        if self._library is not None:
            return self._library.scratch(nbytes, arrays[self._resident], stream)
        device = signature.device
        memory = borrow(nbytes) if device.limits.is_cpu else device.allocate(nbytes, stream)
        return memory, memory.address
