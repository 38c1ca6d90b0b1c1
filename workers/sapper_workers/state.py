"""A streaming stage's state as named arrays, for checkpoints and provisional flushes.

A stateful class lists the attributes that change while it streams in `STATE`. Their values may be
arrays, scalars, None, objects with state, and tuples, lists or dicts of those with a fixed
structure. A class whose structure varies defines `get_state` and `set_state` instead.
"""

import functools
import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type State = dict[str, NDArray[Any]]

_SOURCE_HASH_KEY = "source_hash"
_SCALAR_SUFFIX = "="


class StateMismatchError(ValueError):
    """A state is damaged, or was captured from another kind of stage or other source code."""


def capture_state(stage: Any, names: Iterable[str] | None = None) -> State:
    """Return a copy of the state of `stage`, or of its attributes `names`."""
    if names is None and hasattr(stage, "get_state"):
        return {name: np.array(array) for name, array in stage.get_state().items()}
    state: State = {}
    for name in stage.STATE if names is None else names:
        _capture_value(getattr(stage, name), name, state)
    return state


def restore_state(
    stage: Any, state: Mapping[str, NDArray[Any]], names: Iterable[str] | None = None
) -> None:
    """Load `state` into a stage that was constructed with the same arguments as its source.

    After a `StateMismatchError`, `stage` is partly restored and must be discarded.
    """
    try:
        if names is None and hasattr(stage, "set_state"):
            stage.set_state(state)
            return
        for name in stage.STATE if names is None else names:
            value = getattr(stage, name)
            if name in state and not _has_same_layout(value, state[name]):
                setattr(stage, name, state[name].copy())
            elif (restored := _restore_value(value, name, state)) is not value:
                setattr(stage, name, restored)
    except KeyError as error:
        raise StateMismatchError(f"the state of {type(stage).__name__} lacks {error}") from error


@contextmanager
def preserve_state(stage: Any) -> Iterator[None]:
    """Restore the state of `stage` on exit."""
    state = capture_state(stage)
    try:
        yield
    finally:
        restore_state(stage, state)


def encode_state(state: Mapping[str, NDArray[Any]]) -> bytes:
    """Return `state` as an .npz archive, stamped with the hash of this package's source."""
    arrays: dict[str, Any] = {**state, _SOURCE_HASH_KEY: np.array(_compute_source_hash())}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def decode_state(data: bytes) -> State:
    """Invert `encode_state`. Kernels check no bounds, so other code's state is refused."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            state = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
    except (ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise StateMismatchError(f"the state is damaged: {error}") from error
    if str(state.pop(_SOURCE_HASH_KEY, "")) != _compute_source_hash():
        raise StateMismatchError("the state was written by another version of sapper")
    return state


def encode_json(value: Any) -> NDArray[np.uint8]:
    """Return scalars, lists and dicts as an array of JSON bytes. Floats keep every bit."""
    return np.frombuffer(json.dumps(value, default=np.generic.item).encode(), np.uint8)


def decode_json(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())


@functools.cache
def _compute_source_hash() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _has_state(value: Any) -> bool:
    return hasattr(value, "get_state") or hasattr(value, "STATE")


def _has_same_layout(value: Any, saved: NDArray[Any]) -> bool:
    return isinstance(value, np.ndarray) and (value.shape, value.dtype) == (
        saved.shape,
        saved.dtype,
    )


def _capture_value(value: Any, path: str, state: State) -> None:
    if isinstance(value, np.ndarray):
        state[path] = value.copy()
    elif _has_state(value):
        state.update({f"{path}/{name}": array for name, array in capture_state(value).items()})
    elif isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not _is_constant(item):
                _capture_value(item, f"{path}/{key}", state)
    elif isinstance(value, bytes):
        state[path + _SCALAR_SUFFIX] = encode_json([value.hex()])
    else:
        state[path + _SCALAR_SUFFIX] = encode_json(value)


def _is_constant(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable


def _restore_value(value: Any, path: str, state: Mapping[str, NDArray[Any]]) -> Any:
    """Restore `value` in place if it is mutable, and return the restored value."""
    if path + _SCALAR_SUFFIX in state:
        scalar = decode_json(state[path + _SCALAR_SUFFIX])
        return bytes.fromhex(scalar[0]) if isinstance(scalar, list) else scalar
    if _has_state(value):
        prefix = f"{path}/"
        own = {key.removeprefix(prefix): a for key, a in state.items() if key.startswith(prefix)}
        restore_state(value, own)
    elif isinstance(value, tuple | list | dict):
        return _restore_items(value, path, state)
    elif not _has_same_layout(value, saved := state[path]):
        raise StateMismatchError(f"{path} has shape {saved.shape}; expected {np.shape(value)}")
    elif _is_constant(value):
        return saved.copy()
    else:
        value[...] = saved
    return value


def _restore_items(container: Any, path: str, state: Mapping[str, NDArray[Any]]) -> Any:
    items = container.items() if isinstance(container, dict) else enumerate(container)
    restored = {
        key: item if _is_constant(item) else _restore_value(item, f"{path}/{key}", state)
        for key, item in items
    }
    if all(container[key] is item for key, item in restored.items()):
        return container
    if isinstance(container, dict):
        return restored
    return getattr(container, "_make", type(container))(restored.values())
