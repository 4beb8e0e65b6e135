"""The hit path: runs a compiled graph on the arrays and numbers of one call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fusefft.arrays.host_scratch import borrow
from fusefft.arrays.library import Allocator, ArraySpec, Library
from fusefft.arrays.operands import operand_of
from fusefft.arrays.staging import StagedArray, is_staged
from fusefft.arrays.streams import ordered
from fusefft.engine.executable import Executable
from fusefft.graph.nodes import Graph, in_order
from fusefft.jit.cache import tick
from fusefft.jit.environment import default_workers
from fusefft.jit.linking import LinkedProgram
from fusefft.jit.memory import out_of_memory
from fusefft.jit.numbers import single_reads
from fusefft.jit.signature import Signature
from fusefft.jit.variants import Variants
from fusefft.jit.workspaces import aligned_start
from fusefft.runtime.device import Address, Device, Stream


class CompiledGraph:
    """A graph that is ready to run on any arguments of its signature. It holds no user's array.

    Attributes:
        default_device: The name of the default device, if that is what chose the device.
        buffer_bytes: What a call allocates on the device for its results and for host arrays.
    """

    default_device: str | None = None
    buffer_bytes = 0
    last_used = 0

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        variants: Variants,
        allocators: Sequence[Allocator],
    ) -> None:
        self.graph, self.signature, self._variants = graph, signature, variants
        specs, slots, device = signature.arrays, signature.slots, signature.device
        self._is_direct = signature.is_direct
        self._near = [
            (first, second, near.start, near.stop) for first, second, near in variants.near
        ]
        self._by_distances = variants.by_distances
        self._allocators = self._own_allocators = allocators
        if is_staged(specs[signature.lead], device):
            self._allocators = [partial(_stage, spec, device) for spec in signature.results]
        self._lacks_workspace = signature.workspace is None
        self._lead = slots[signature.lead].start
        # The first array on the device gives its library's stream and scratch.
        resident = next((position for position, spec in specs.items() if spec.device), None)
        self._library = None if resident is None else specs[resident].library
        self._resident = slots[resident or 0].start
        self._numbers = [
            (slots[read.position].start, *read.safe_range, read)
            for read in single_reads(in_order(graph.outputs))
        ]
        self._written = [
            (specs[position].library.before_write, slot, signature.labels[position])
            for position in signature.overwritten
            if type(specs[position].library).before_write is not Library.before_write
            for slot in range(slots[position].start, slots[position].stop)
        ]

    @property
    def executables(self) -> list[Executable]:
        programs = list(self._variants.by_overlaps.values())
        return [executable for linked in programs for executable in linked.executables]

    def program_for(self, values: list[Any]) -> LinkedProgram:
        """Find or compile the program for arrays at these addresses, without running it."""
        return self._variants.find(self.signature.positions(values))

    def run(
        self,
        arrays: list[Any],
        values: list[Any],
        workers: int | None,
        stream: Stream = None,
        positions: list[Any] | None = None,
    ) -> list[Any]:
        """Queue the work. Return the new results, and then any factor from checking overflow.

        `arrays` and `values` are from `flatten`, and the run adds values of its own. `positions`
        is for `_run_indirectly`, which comes back here once everything is on one stream.
        """
        if positions is None and not self._is_direct:
            return self._run_indirectly(arrays, values, workers, stream)
        at = positions or values
        distances: tuple[int, ...] = ()
        for first, second, lowest, end in self._near:
            if lowest <= (distance := at[second] - at[first]) < end:
                distances += first, second, distance
        linked = self._by_distances.get(distances) or self._variants.find(at)
        if stream is None:
            if self._library is not None:
                stream = self._library.stream(arrays[self._resident])
        elif positions is None and (
            self._allocators or (linked.workspace_bytes and self._lacks_workspace)
        ):
            # The library's allocator has to be told of a named stream.
            return self._run_indirectly(arrays, values, workers, stream)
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
            needed = self.buffer_bytes + linked.workspace_bytes
            raise out_of_memory(self.signature.device, needed) from error
        for before_write, slot, label in self._written:
            if not before_write(arrays[slot]):
                raise ValueError(f"{label} is read-only")
        workers = 1 if linked.program.is_serial else workers or default_workers()
        if linked.watched:
            results.append(linked.run_watched(values, stream, workers))
        else:
            linked.program.run(values, stream, workers)
        return results

    def _scratch(
        self,
        nbytes: int,
        arrays: list[Any],
        values: list[Any],
        positions: list[Any],
        stream: Stream,
    ) -> tuple[object, Address]:
        signature = self.signature
        if signature.workspace is not None:
            spec, slot = (
                signature.specs[signature.workspace],
                signature.slots[signature.workspace].start,
            )
            return None, values[slot] + aligned_start(spec, positions[slot], nbytes)
        if self._library is not None:
            return self._library.scratch(nbytes, arrays[self._resident], stream)
        device = signature.device
        memory = borrow(nbytes) if device.limits.is_cpu else device.allocate(nbytes, stream)
        return memory, memory.address

    def _run_indirectly(
        self, arrays: list[Any], values: list[Any], workers: int | None, named: Stream
    ) -> list[Any]:
        """Run with the arrays' streams put in order, and host arrays copied there and back."""
        signature, device = self.signature, self.signature.device
        operands = {p: signature.operand(p, arrays, values) for p in signature.arrays}
        positions, copies = signature.positions(values), {}
        with ordered(device, list(operands.values()), named) as stream:
            for position in signature.staged:
                copies[position] = copy = StagedArray(signature.specs[position], device, stream)
                values[signature.slots[position]] = copy.addresses
                if position in signature.read:
                    copy.upload(operands[position].addresses)
            results = self.run(arrays, values, workers, stream, positions)
            for number, allocate in enumerate(self._own_allocators):
                if isinstance(copy := results[number], StagedArray):
                    results[number], address = allocate(arrays[self._lead], None)
                    copy.download([address])
                elif signature.results[number].device is not None:
                    spec, (array,), _ = operand_of(results[number], stream)
                    spec.library.release(array, device, stream)
            for position in signature.written:
                spec, parts, addresses = operands[position]
                if position in copies:
                    copies[position].download(addresses)
                for part in parts:
                    spec.library.after_write(part)
        return results


def _stage(spec: ArraySpec, device: Device, like: Any, stream: Stream) -> tuple[Any, Address]:
    """Allocate a result that is bound for the host, where the kernels can write it."""
    copy = StagedArray(spec, device, stream)
    return copy, copy.addresses[0]
