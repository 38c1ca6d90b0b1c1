"""Compiling kernels, with a cache that can be stale, damaged or unwritable without harm."""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

faults: list[str] = []
"""What has gone wrong with the cache in this process. Kernels were compiled afresh instead."""


def _record_fault(text: str) -> None:
    if text not in faults:
        faults.append(text)


@functools.cache
def _hash_package(name: str) -> bytes:
    """Hash every source file of the top-level package `name`, or the file of a plain module."""
    path = Path(inspect.getfile(sys.modules[name]))
    sources = sorted(path.parent.rglob("*.py")) if path.name == "__init__.py" else [path]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def _compute_cache_key(function: Callable[..., Any]) -> bytes:
    """Key a kernel on its own package and this one.

    numba checks only the kernel's own file, so it would miss an edit to a callee or a constant.
    """
    modules = function.__module__, __name__
    return b"".join(_hash_package(module.partition(".")[0]) for module in modules)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _compute_cache_key(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged file can raise almost anything
            _record_fault("the kernel cache was damaged, and has been rebuilt")
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        try:
            super().save_overload(signature, data)
        except Exception:
            _record_fault("the kernel cache cannot be written, so each start compiles afresh")


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Any:
    # Full fastmath would make `isnan` false and break minus infinity.
    flags = {"contract", "reassoc"}
    return numba.njit(fastmath=flags, error_model="numpy", nogil=True, **options)(function)


def _compile_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = _compile(function, **options)
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError, OSError, TypeError:  # TypeError: its package has no source file
        _record_fault(
            "no directory for the kernel cache is writable, so each start compiles afresh"
        )
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on its first call, and keep the result for the next process."""
    return _compile_cached(function)


def lean_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates nothing, without reference counting for its array views."""
    return _compile_cached(function, _nrt=False, no_cfunc_wrapper=True)


_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is inlined into lean kernels, and is not callable from Python."""
    return cast(Function, _compile(function, forceinline=True, **_INNER))


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline_kernel`, for a function that is too large or too rarely run to inline."""
    return cast(Function, _compile(function, **_INNER))
