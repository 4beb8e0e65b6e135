"""What the arguments of a compiled graph are, and what is done with each of them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import count
from typing import Any

from fusefft.arrays.library import Allocator, ArraySpec
from fusefft.arrays.operands import Operand
from fusefft.arrays.staging import is_staged, staged_bytes
from fusefft.arrays.wrappers import Pairs
from fusefft.graph.dtypes import DType
from fusefft.graph.nodes import Graph, Input
from fusefft.jit.arguments import slots_of
from fusefft.jit.placement import check_workspace, choose_device, misplaced
from fusefft.model.layout import Layout
from fusefft.runtime.device import Stream


class Signature:
    """A call's arguments by position, checked, with the device on which it runs.

    Args:
        specs: Those from `flatten`. The new results take the positions after them.
        leading: The positions of the arrays that choose the device.
        workspace: The position of the user's workspace.

    Attributes:
        lead: The array whose library allocates the results.
        labels, arrays: The names in errors, and the specs, of the arrays that the call uses.
        targets: Where each of the graph's outputs goes.
        staged: The host arrays that have to be copied to the device, or back.
        buffers: The bytes that a call allocates on the device for those, and for its results.
    """

    def __init__(
        self,
        graph: Graph,
        specs: Sequence[Any],
        leading: Sequence[int],
        wanted_device: Any,
        workspace: int | None = None,
    ) -> None:
        self.graph, self.workspace = graph, workspace
        self.lead = lead = next((p for p in leading if specs[p].device is not None), leading[0])
        self.has_default_device = specs[lead].device is None and wanted_device is None
        inputs = [node.operation for node in graph.inputs if isinstance(node.operation, Input)]
        self.labels = labels = {each.position: each.label for each in inputs}
        self.read = tuple(labels)
        self.written = tuple(target for target in graph.targets if target is not None)
        self.overwritten = self.written if workspace is None else (*self.written, workspace)
        labels |= {target: "out" for target in self.written if target not in labels}
        named = {label: specs[position] for position, label in labels.items()}
        self.device = choose_device(specs[lead], named, wanted_device)
        for position in self.written:
            if specs[position].device is None and specs[lead].device and position not in self.read:
                raise misplaced(labels[position], specs[position], self.device)
        if workspace is not None:
            check_workspace(specs[workspace], self.device)
            labels[workspace] = "workspace"

        # A new result is one more argument, which the call itself supplies.
        outputs = zip(graph.outputs, graph.targets, strict=True)
        new = [_new_result(node.layout, specs[lead]) for node, target in outputs if target is None]
        following = count(len(specs))
        self.targets = [next(following) if target is None else target for target in graph.targets]
        self._set_specs(specs, new)
        self.slots = slots_of(self.specs)

    def _set_specs(self, specs: Sequence[Any], new: Sequence[tuple[ArraySpec, Allocator]]) -> None:
        for position in self.written:
            if specs[position].overlaps_itself:
                raise ValueError(
                    f"{self.labels[position]} overlaps itself: its elements share memory"
                )
        self.arrays: dict[int, ArraySpec] = {p: specs[p] for p in (self.lead, *self.labels)}
        self.staged = [p for p, spec in self.arrays.items() if is_staged(spec, self.device)]
        self.results, self.allocators = [spec for spec, _ in new], [allocate for _, allocate in new]
        self.specs = [*specs, *self.results]
        self.buffers = [n for position in self.staged for n in staged_bytes(specs[position])]
        self.buffers += [spec.layout.nbytes for spec in self.results]

    def resized(self, specs: Sequence[Any]) -> Signature:
        """Make that of a call with another leading extent. It lacks a graph until given one."""
        signature, lead = object.__new__(Signature), specs[self.lead]
        vars(signature).update(vars(self))
        vars(signature).pop("graph", None)
        layouts = [spec.layout.with_extent(specs[0].shape[0]) for spec in self.results]
        signature._set_specs(specs, [_new_result(layout, lead) for layout in layouts])
        return signature

    @property
    def is_direct(self) -> bool:
        """Whether the arrays can be used where they are, on one library's current stream."""
        libraries = {spec.library for spec in self.arrays.values()}
        is_on_one_stream = self.device.limits.is_cpu or (len(libraries) == 1 and not self.staged)
        return is_on_one_stream and all(library.is_direct for library in libraries)

    @cached_property
    def formats(self) -> dict[Hashable, str]:
        """For each slot, the key by which `lower` knows it, and its format in a Program."""
        return {
            (position, part): "q" if isinstance(spec, ArraySpec) or part == 2 else "d"
            for position, (spec, slots) in enumerate(zip(self.specs, self.slots, strict=True))
            for part in range(slots.stop - slots.start)
        }

    def operands(self, arrays: list[Any], values: list[Any]) -> dict[int, Operand]:
        return {
            p: Operand(spec, tuple(arrays[self.slots[p]]), tuple(values[self.slots[p]]))
            for p, spec in self.arrays.items()
        }

    def positions(self, values: list[Any]) -> list[Any]:
        """Replace the addresses among the values by numbers that can be subtracted."""
        positions = values.copy()
        for position, spec in self.arrays.items():
            slots = self.slots[position]
            positions[slots] = map(spec.library.position, values[slots])
        return positions


def _new_result(layout: Layout, lead: ArraySpec) -> tuple[ArraySpec, Allocator]:
    """Describe a result of the lead's library and on its device, and say how to allocate it."""
    library, dtype = lead.library, DType(layout.scalar, layout.is_complex)
    if library.has_dtype(dtype):
        allocate = library.allocator(layout.shape, dtype, lead.device)
        return ArraySpec(layout, lead.device, library), allocate
    parts = library.allocator((*layout.shape, 2), DType(dtype.scalar, False), lead.device)

    def allocate_pairs(like: Any, stream: Stream) -> tuple[Pairs, Any]:
        array, address = parts(like, stream)
        return Pairs(array), address

    return ArraySpec(layout, lead.device, library, is_wrapped=True), allocate_pairs
