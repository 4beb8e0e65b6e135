"""What NVRTC and hipRTC have in common: the same compiler calls under two spellings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusefft.errors import DeviceError
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary
from fusefft.runtime.driver import Call


@dataclass(frozen=True)
class Compiler:
    """A run-time compiler's functions. Their arguments are NVRTC's.

    Attributes:
        registers, spilled_bytes: Patterns that find these figures in the compiler's log.
    """

    name: str
    file_name: bytes
    create_program: Call
    compile_program: Call
    destroy_program: Call
    log_size: Call
    get_log: Call
    code_size: Call
    get_code: Call
    registers: str
    spilled_bytes: str

    def checked(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        if result[0]:
            raise DeviceError(f"{self.name} failed with {result[0].name}")
        return result[1:]

    def compile(self, source: str, version: str, options: Sequence[str]) -> Binary:
        """Compile through the disk cache. The first option names the target."""
        key = [self.name, version, *options, source]
        return disk_cache.fetch(key, lambda: self._compile(source, options))

    def _compile(self, source: str, options: Sequence[str]) -> Binary:
        text, encoded = source.encode(), [option.encode() for option in options]
        (program,) = self.checked(self.create_program(text, self.file_name, 0, [], []))
        try:
            (status,) = self.compile_program(program, len(encoded), encoded)
            log = self._read(program, self.log_size, self.get_log)
            report = log.rstrip(b"\0").decode(errors="replace")
            if status:
                raise DeviceError(f"{self.name} refused a kernel ({options[0]}): {report[:2000]}")
            return Binary.reported(
                self._read(program, self.code_size, self.get_code),
                re.findall(self.registers, report),
                re.findall(self.spilled_bytes, report),
            )
        finally:
            self.destroy_program(program)

    def _read(self, program: Any, get_size: Call, get: Call) -> bytes:
        (size,) = self.checked(get_size(program))
        buffer = bytearray(size + 1)  # room for a closing zero that the size may not count
        self.checked(get(program, buffer))
        return bytes(buffer[:size])
