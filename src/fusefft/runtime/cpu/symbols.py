"""Finds the outside functions that an object file calls, before it is loaded.

LLVM's loader gives a function that it cannot find the address 0, and reports nothing. The names
come from the object file, not from the source, since the compiler adds calls of its own.
"""

from __future__ import annotations

import struct

import llvmlite.binding as llvm

from fusefft.errors import DeviceError

_OTHER_NAMES = {"hypotf": "_hypotf"}
"""What the C library of Windows exports under another name."""

_ELF_SYMBOL_TABLE = _MACH_O_SYMBOL_TABLE = 2


def resolve(code: bytes) -> None:
    """Make sure that the loader will find all that `code` calls, or raise DeviceError."""
    for name in undefined_symbols(code):
        if not llvm.address_of_symbol(name):
            address = name in _OTHER_NAMES and llvm.address_of_symbol(_OTHER_NAMES[name])
            if not address:
                raise DeviceError(f"the CPU's code calls {name}, which no library here provides")
            llvm.add_symbol(name, address)


def undefined_symbols(code: bytes) -> list[str]:
    """List them for a 64-bit object file: Mach-O on macOS, and ELF elsewhere, Windows included."""
    if code.startswith(b"\x7fELF\x02"):
        return [name for name in _in_elf(code) if name != "_GLOBAL_OFFSET_TABLE_"]
    if code.startswith(b"\xcf\xfa\xed\xfe"):
        return [name.removeprefix("_") for name in _in_mach_o(code)]
    raise DeviceError("the CPU back end needs a 64-bit system that loads ELF or Mach-O code")


def _in_elf(code: bytes) -> list[str]:
    start, size, count = struct.unpack_from("=Q10xHH", code, 40)
    sections = [struct.unpack_from("=4xI16xQQI", code, start + size * n) for n in range(count)]
    return [
        _string(code, sections[strings][1] + name)
        for kind, offset, nbytes, strings in sections
        if kind == _ELF_SYMBOL_TABLE
        for name, section in struct.iter_unpack("=I2xH16x", code[offset : offset + nbytes])
        if name and not section
    ]


def _in_mach_o(code: bytes) -> list[str]:
    command = 32
    for _ in range(struct.unpack_from("<I", code, 16)[0]):
        kind, size = struct.unpack_from("<II", code, command)
        if kind == _MACH_O_SYMBOL_TABLE:
            offset, count, strings = struct.unpack_from("<III", code, command + 8)
            symbols = struct.iter_unpack("<IxB10x", code[offset : offset + 16 * count])
            return [_string(code, strings + name) for name, section in symbols if not section]
        command += size
    return []


def _string(code: bytes, start: int) -> str:
    return code[start : code.index(b"\0", start)].decode()
