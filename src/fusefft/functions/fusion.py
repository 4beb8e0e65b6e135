"""The public decorator that compiles a whole function of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from fusefft.functions.scipy_backend import serving_stand_ins
from fusefft.graph.keywords import parse_device
from fusefft.jit.environment import parse_workers
from fusefft.runtime.fork import delaying_forks


def fuse(
    function: Callable[..., Any] | None = None,
    *,
    static: str | Iterable[str] = (),
    device: Any = None,
    workers: int | None = None,
    effort: str = "estimate",
) -> Any:
    """Compile a NumPy function of arrays, with its transforms and all the work around them.

    The fused function gives the values, shapes and dtypes that `function` gives on NumPy arrays,
    up to rounding, or it raises. It is traced once for each signature, and `plan` takes it too.

    Args:
        function: Any callable. Without it, `fuse` returns a decorator.
        static: The names of arguments whose values are part of the signature, as those of integers
            and strings always are. Python may branch on them, and each new value is traced anew.
        device: Where to compute, if the arrays are on the host.
        workers: The most CPU threads.
        effort: As in `plan`.

    Returns:
        A callable that takes NumPy, CuPy, PyTorch, JAX or pyopencl arrays, and returns the kind
        that it was given.

    Raises:
        TypeError: When it is called, if the function does something that cannot be traced.

    Examples:
        >>> @fusefft.fuse
        ... def peak(x, window):
        ...     return abs(np.fft.rfft(x * window)).argmax(-1)
        >>> peak(np.cos(np.outer([1, 2], np.arange(8)) * np.pi / 4), np.ones(8))
        array([1, 2])
    """
    if function is None:
        return partial(fuse, static=static, device=device, workers=workers, effort=effort)
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}")
    if effort not in ("estimate", "measure"):
        raise ValueError(f'effort must be "estimate" or "measure", not {effort!r}')
    with delaying_forks():
        from fusefft.jit.fuse import Definition, Fused

    names = (static,) if isinstance(static, str) else tuple(static)
    workers = None if workers is None else parse_workers(workers)
    return Fused(
        Definition(function, names, parse_device(device), workers, effort, serving_stand_ins)
    )
