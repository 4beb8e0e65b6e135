"""The one use of pyopencl's private names, with a public way round it.

Its public `Program.build` turns any remark of the compiler into a warning, and leaves a file behind
for each failure. That is only a nuisance, so it serves where the private names are gone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

_BareProgram = getattr(getattr(cl, "_cl", None), "_Program", None)


def build_program(context: Any, device: Any, contents: Sequence[Any], options: bytes) -> Any:
    """Build a program for one device. A failure is a `cl.Error` that shows the compiler's log."""
    if _BareProgram is None or not hasattr(_BareProgram, "_build"):
        return cl.Program(context, *contents).build(options.decode(), [device], cache_dir=False)
    program = _BareProgram(context, *contents)
    try:
        program._build(options=options, devices=[device])
    except cl.Error as error:
        log = program.get_build_info(device, cl.program_build_info.LOG)
        raise cl.Error(log or str(error)) from error
    return program
