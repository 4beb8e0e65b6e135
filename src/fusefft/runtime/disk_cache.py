"""Compiled kernels kept between processes.

An entry is one checksummed file, renamed into place, so there are no locks and nothing half
written is ever read. Whatever goes wrong is a miss. The folder is safe to delete at any time.
"""

from __future__ import annotations

import hashlib
import os
import re
import struct
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from fusefft.runtime.device import Binary

FORMAT = "kernels-1"
BUCKETS = 64
BUCKET_BYTES = 16 << 20
"""Each bucket is bounded apart, so that a write need not list the whole cache."""

_REPORT = struct.Struct("<qq")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SMALLEST_FILE = 4096
_ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{64}(\.\w+)?")


def directory() -> Path | None:
    """Return the folder for entries, or None if the cache is turned off."""
    named = os.environ.get("FUSEFFT_CACHE_DIR")
    if named is not None:
        return Path(named) / FORMAT if named else None
    import platformdirs

    return platformdirs.user_cache_path("fusefft", appauthor=False) / FORMAT


def fetch(key_parts: Sequence[str], produce: Callable[[], Binary]) -> Binary:
    """Return the cached binary, or else produce and keep a new one.

    Args:
        key_parts: All that decides the result: source, options, compiler and exact target.
    """
    root = directory()
    if root is None:
        return produce()
    key = hashlib.sha256(b"".join(_checksum(part.encode()) for part in key_parts)).digest()
    path = root / f"{key[0] % BUCKETS:02x}" / key.hex()
    binary = _read(path, key)
    if binary is None:
        binary = produce()
        if len(binary.code) < BUCKET_BYTES // 2:  # or it would clear the bucket, and might not stay
            with suppress(OSError):
                _write(path, key, binary)
                _trim(path.parent)
    return binary


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _read(path: Path, key: bytes) -> Binary | None:
    try:
        with path.open("rb") as file:
            # An entry is code that will run, so another user's is not to be trusted.
            if hasattr(os, "geteuid") and os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            checksum, body = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key + body):
        return None
    with suppress(OSError):
        os.utime(path)
    return Binary(body[_REPORT.size :], *_REPORT.unpack_from(body))


def _write(path: Path, key: bytes, binary: Binary) -> None:
    body = _REPORT.pack(binary.registers, binary.spilled_bytes) + binary.code
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(key + body) + body)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _trim(bucket: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    files = [(p.stat(), p) for p in bucket.iterdir() if _ENTRY_OR_DRAFT.fullmatch(p.name)]
    kept = 0
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns, reverse=True):
        kept += max(status.st_size, _SMALLEST_FILE)
        if kept > BUCKET_BYTES:
            path.unlink(missing_ok=True)
