"""Applies a function to DTensors: each rank computes its own part of a batch.

Where the graph mixes the elements along a sharded axis, that axis is gathered first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Size
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from fusefft.frameworks.torch.graphs import Function
from fusefft.frameworks.torch.operator import apply
from fusefft.graph.batching import shard_of
from fusefft.jit.traced.views import c_strides


def apply_sharded(function: Function, tensors: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """A plain tensor among the DTensors is taken to be the same on every rank."""
    function = function.source.at(tuple(map(int, function.sizes)))
    mesh = next(x for x in tensors if isinstance(x, DTensor)).device_mesh
    whole = [Replicate()] * mesh.ndim
    tensors = [x if isinstance(x, DTensor) else DTensor.from_local(x, mesh, whole) for x in tensors]
    axes: list[
        Sequence[Any]
    ] = []  # for each dimension of the mesh: the tensors', then the results'
    for dimension in range(mesh.ndim):
        placements = [x.placements[dimension] for x in tensors]
        given = tuple(each.dim if type(each) is Shard else None for each in placements)
        try:
            axes.append(given + shard_of(function.graph, given, 1)[1])
        except ValueError:
            axes.append([None] * (len(tensors) + len(function.results)))

    def placed(number: int, otherwise: Any = Replicate) -> list[Any]:
        return [
            Replicate()
            if not any(a is not None for a in each)
            else otherwise()
            if each[number] is None
            else Shard(each[number])
            for each in axes
        ]

    # Each rank has only its own terms of the gradient of a tensor that all of them use.
    pieces = [
        x.redistribute(mesh, placed(n)).to_local(grad_placements=placed(n, Partial))
        for n, x in enumerate(tensors)
    ]
    local = function
    for each in axes:
        if sizes := [x.shape[a] for x, a in zip(pieces, each, strict=False) if a is not None]:
            local = local.then("shard", tuple(each[: len(tensors)]), int(sizes[0]))
    results = zip(apply(local, pieces, scalars), function.results, strict=True)
    return [
        DTensor.from_local(y, mesh, placed(n), shape=Size(shape), stride=c_strides(tuple(shape)))
        for n, (y, (shape, _)) in enumerate(results, len(tensors))
    ]
