"""Fills in the templates, and writes the files without overwriting anything of the user's."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

MANIFEST = "fusefft-export.sha256"
"""Lists what export wrote, as `sha256sum` does, so that a later export may replace just that."""

_TAKEN = """
    auto bool break case char const continue default do double else enum extern float for goto if
    inline int long register restrict return short signed sizeof static struct switch typedef union
    unsigned void volatile while  all clean help install package test  c dl m
    debug general optimized interface private properties public
    alloca complex cuda dlfcn endian features math omp stddef stdint stdio stdlib string strings
    tgmath time windows
"""
"""C's keywords, CMake's own words, and libraries and headers that the library's would hide."""


def check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise ValueError(f"name must be a C identifier of up to 128 characters, not {name!r}")
    if name.lower() in _TAKEN.split():
        raise ValueError(f"the name {name!r} is taken by C, its libraries or CMake; choose another")


def filled(template: str, **fields: object) -> str:
    text = files(__package__).joinpath("templates", template).read_text(encoding="utf-8")
    return re.sub(r"@(\w+)@", lambda found: str(fields[found[1]]), text)


def entries(rows: Iterable[Iterable[object]]) -> str:
    """Write the initializers of an array of structures, each with a comma after it."""
    return "".join(f"\n    {{{', '.join(map(str, row))}}}," for row in rows)


def as_words(contents: bytes) -> str:
    """Write bytes, and at least one zero after them, as 64-bit numbers, which compile quickly."""
    words = list(map(hex, np.frombuffer(contents + bytes(8 - len(contents) % 8), "<u8").tolist()))
    return ",\n    ".join(",".join(words[n : n + 5]) for n in range(0, len(words), 5))


def blob(name: str, contents: bytes) -> str:
    return f"static _Alignas(256) const uint64_t {name}[] = {{\n    {as_words(contents)}}};\n"


def write_files(folder: Path, name: str, contents: Mapping[str, str | bytes]) -> None:
    """Write the files, with `name` in the place of NAME, and delete those of an earlier export."""

    def named(text: str) -> str:
        return re.sub(r"\bNAME(?![A-Za-z0-9])", name, text)

    new = {
        named(file): x if isinstance(x, bytes) else named(x).encode()
        for file, x in contents.items()
    }
    manifest, earlier = folder / MANIFEST, _earlier_files(folder)
    if earlier and f"{name}.h" not in earlier:
        raise FileExistsError(f"{folder} holds an export of another name; use another folder")
    for path in (folder / file for file in (*new, MANIFEST)):
        if path.is_symlink() or (
            path.exists() and path != manifest and not _is_ours(path, earlier)
        ):
            raise FileExistsError(f"export would overwrite {path}, which it did not write as it is")
    folder.mkdir(parents=True, exist_ok=True)
    for path in list(folder.iterdir()):
        if _is_ours(path, earlier):
            path.unlink()
    manifest.write_text("".join(f"{_digest(new[file])}  {file}\n" for file in new))
    for file in new:
        (folder / file).write_bytes(new[file])


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _earlier_files(folder: Path) -> dict[str, str]:
    """Read the digest of each file that the last export wrote."""
    manifest = folder / MANIFEST
    if not manifest.exists():
        return {}
    text = manifest.read_text(errors="replace")
    if not re.fullmatch(r"([0-9a-f]{64}  \S+\n)+", text):
        raise FileExistsError(f"export would overwrite {manifest}, which it did not write as it is")
    return {file: digest for digest, file in map(str.split, text.splitlines())}


def _is_ours(path: Path, earlier: Mapping[str, str]) -> bool:
    is_listed = path.name in earlier and path.is_file() and not path.is_symlink()
    return is_listed and _digest(path.read_bytes()) == earlier[path.name]
