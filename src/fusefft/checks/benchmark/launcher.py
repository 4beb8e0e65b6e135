"""Starts a Python program on several MPI ranks of this machine, which talk through memory."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from fusefft.checks.errors import WrongCallError

_OPEN_MPI = (
    *("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "btl", "^tcp,openib,ofi,uct"),
    *("--mca", "oob_tcp_if_include", "lo", "--mca", "btl_vader_single_copy_mechanism", "none"),
)
_MPICH = ("-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1")


def local_launch(ranks: int, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the command and its environment. An exception on one rank ends them all."""
    search = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    mpiexec = shutil.which("mpiexec", path=search)
    if mpiexec is None:
        raise WrongCallError("there is no mpiexec; install an MPI, such as the mpich wheel")
    version = subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout
    flags = _MPICH if "HYDRA" in version else _OPEN_MPI if "open" in version.lower() else ()
    command = [mpiexec, *flags, "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    return command, {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", **os.environ}
