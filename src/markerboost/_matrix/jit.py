"""The one way to compile a loop."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, overload

import numba


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function on first use: `@kernel`, or `@kernel(fastmath=...)` with numba options.

    It releases the GIL, divides by zero as NumPy does, and checks no bounds. With
    `NUMBA_DISABLE_JIT=1` it stays plain Python.
    """
    if function is None:
        return partial(kernel, **options)
    jit = numba.njit(nogil=True, cache=True, error_model="numpy", **options)
    try:
        return jit(function)
    except RuntimeError:
        # numba found no folder that it may write to. scanpy's import would fail for that too.
        numba.config.CACHE_DIR = folder = tempfile.mkdtemp(prefix="markerboost-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return jit(function)
