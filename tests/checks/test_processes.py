"""A case that raises, or kills its process, costs only itself."""

import os

from fusefft.checks import processes
from fusefft.runtime import discovery


def fragile(case, device):
    if case == "exit":
        os._exit(7)
    if case == "raise":
        raise MemoryError("no room")
    return f"{case} on {device}, {os.environ['SETTING']}"


def test_the_run_goes_on():
    cases, cpu = ["first", "exit", "raise", "last"], discovery.find("cpu")
    assert list(processes.run_each(fragile, cases, cpu, 1, {"SETTING": "set"})) == [
        ("first", "first on cpu, set"),
        ("exit", processes.Failure("the process died with status 7")),
        ("raise", processes.Failure("MemoryError: no room", out_of_memory=True)),
        ("last", "last on cpu, set"),
    ]
