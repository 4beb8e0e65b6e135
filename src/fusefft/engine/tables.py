"""Computes the kernels' constant tables, and loads equal ones, such as an inverse's, once."""

from __future__ import annotations

import hashlib
import json
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from fusefft.algorithms.bluestein import Chirp, ChirpResponse
from fusefft.algorithms.roots import Array
from fusefft.codegen.cpu.roots import Planes
from fusefft.ir.memory import ConstantTable
from fusefft.ir.scalar import Scalar
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Address, Binary, Device, Memory, upload_constant
from fusefft.runtime.host import HostMemory

LONG_SPECTRUM = 1 << 21
"""From this length on, compiling and running our own transform is quicker than NumPy's."""


class PackedTables(NamedTuple):
    """All of one kernel's tables. Equal digests mean equal contents, which may take long to get."""

    digest: str = ""
    nbytes: int = 0
    contents: Callable[[], bytes] = bytes


class Tables:
    """Computes each table once for all of a plan's kernels, which are compiled side by side.

    Args:
        transform: Gives the DFT of a long array of complex128.
    """

    def __init__(self, transform: Callable[[Array], Array] | None = None) -> None:
        self._transform = transform
        self._known: dict[ConstantTable, bytes] = {}
        self._lock = threading.Lock()

    def contents(self, table: ConstantTable, precision: Scalar) -> bytes:
        with self._lock:
            if table not in self._known:
                self._known[table] = self._values(table, precision).tobytes()
            return self._known[table]

    def _values(self, table: ConstantTable, precision: Scalar) -> Array:
        whole = table.table if isinstance(table, Planes) else table
        if not isinstance(whole, ChirpResponse) or whole.count < LONG_SPECTRUM:
            return table.values(precision)
        values = whole.values(precision, self._transform)
        return values if whole is table else np.concatenate([values.real, values.imag])

    def nbytes(self, table: ConstantTable, precision: Scalar) -> int:
        if _is_deferred(table):
            return table.count * 2 * precision.size
        return len(self.contents(table, precision))

    def packed(
        self, places: Sequence[tuple[ConstantTable, int]], nbytes: int, precision: Scalar
    ) -> PackedTables:
        """Pack tables, each from its given byte on."""
        digest = hashlib.sha256(f"{precision} {nbytes} {[at for _, at in places]}".encode())
        for table, _ in places:
            known = repr(table).encode() if _is_deferred(table) else self.contents(table, precision)
            digest.update(known)

        def contents() -> bytes:
            packed = bytearray(nbytes)
            for table, start in places:
                own = self.contents(table, precision)
                packed[start : start + len(own)] = own
            return bytes(packed)

        return PackedTables(digest.hexdigest(), nbytes, contents)


def _is_deferred(table: ConstantTable) -> bool:
    """A convolution's tables are as long as its data, and are not computed if they are loaded."""
    return isinstance(table.table if isinstance(table, Planes) else table, Chirp | ChirpResponse)


@dataclass(frozen=True, eq=False)
class LoadedTables:
    memory: Memory
    address: Address
    nbytes: int


_loaded: WeakValueDictionary[tuple[Device, str], LoadedTables] = WeakValueDictionary()


def load(tables: PackedTables, device: Device) -> LoadedTables:
    """Find the tables on a device, or put them there."""
    if found := _loaded.get(key := (device, tables.digest)):
        return found
    contents = np.frombuffer(tables.contents(), np.uint8)
    memory = upload_constant(device, contents) if tables.nbytes else HostMemory(0)
    return _loaded.setdefault(key, LoadedTables(memory, memory.address, tables.nbytes))


def fetch_with_tables(
    key: Sequence[str], generate: Callable[[], tuple[Any, list[PackedTables]]], most_bytes: int
) -> tuple[Any, list[PackedTables]]:
    """Return data that JSON can hold, with its tables, from the disk cache or from `generate`.

    Tables of over `most_bytes` would crowd kernels out, so they are generated every time.
    """
    fresh = []

    def produce() -> Binary:
        fresh.append(generate())
        data, tables = fresh[0]
        if sum(each.nbytes for each in tables) > most_bytes:
            return Binary(b"")
        head = zlib.compress(json.dumps([data, [each[:2] for each in tables]]).encode(), 1)
        return Binary(b"".join([head, *(each.contents() for each in tables)]))

    kept = disk_cache.fetch(key, produce).code
    if fresh or not kept:
        return fresh[0] if fresh else generate()
    stream = zlib.decompressobj()
    data, heads = json.loads(stream.decompress(kept))
    read = BytesIO(stream.unused_data).read
    return data, [PackedTables(digest, n, partial(bytes, read(n))) for digest, n in heads]
