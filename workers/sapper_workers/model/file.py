"""The model file: one NumPy archive of named numeric arrays, with a version and no pickle."""

import functools
import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sapper_config.base import InputError
from sapper_config.files import replace_atomically
from sapper_workers.model.migrations import derive_implied_arrays
from sapper_workers.model.schema import RATES_PER_M2, Hmm, validate_parts

__all__ = ["RATES_PER_M2", "SHIPPED", "VERSION", "Model", "Part", "load_model"]

VERSION = 3
SHIPPED = Path(__file__).parents[1] / "shipped.npz"
MAX_BYTES = 64 * 2**20
type Part = dict[str, NDArray[Any]]


class Model:
    """Everything that training learns. Arrays are named "part/name", and are read-only."""

    def __init__(self, arrays: Mapping[str, ArrayLike]) -> None:
        self.arrays: Part = {name: np.array(arrays[name], order="C") for name in sorted(arrays)}
        for array in self.arrays.values():
            array.flags.writeable = False

    @functools.cached_property
    def name(self) -> str:
        """A hash of the contents, which a migration does not change."""
        digest, implied = hashlib.sha256(), derive_implied_arrays(self.arrays)
        for name, array in self.arrays.items():
            if name not in implied or not np.array_equal(array, implied[name]):
                digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:10]

    def get_part(self, part: str) -> Part:
        """Return a part's arrays by their short names; empty if the model has no such part."""
        named = ((name.partition("/"), array) for name, array in self.arrays.items())
        return {name: array for (owner, _, name), array in named if owner == part}

    def replace_part(self, part: str, arrays: Mapping[str, ArrayLike]) -> Model:
        kept = {name: a for name, a in self.arrays.items() if not name.startswith(f"{part}/")}
        return Model(kept | {f"{part}/{name}": array for name, array in arrays.items()})

    def get_hmm(self, part: str) -> Hmm:
        """Return the "mine" or the "background" HMM."""
        return Hmm(*(self.arrays[f"{part}/{name}"].astype(np.float64) for name in Hmm._fields))

    def save(self, path: Path | str) -> None:
        with replace_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, version=VERSION, allow_pickle=False, **self.arrays)


def _read_arrays(path: Path) -> Part:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_BYTES // 2**20} MB")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
        }


@functools.cache
def _load_shipped() -> Model:
    return load_model(SHIPPED)


def load_model(path: Path | str | None = None) -> Model:
    """Read, migrate and validate the model file at `path`, or else the shipped one."""
    if path is None:
        return _load_shipped()
    try:
        arrays = _read_arrays(Path(path))
        version = arrays.pop("version", np.empty(0))
        if version.shape or version.dtype.kind != "i":
            raise ValueError("it has no version")
        if version > VERSION:
            raise ValueError(f"it has version {version}, and this sapper reads up to {VERSION}")
        model = Model(arrays if version == VERSION else derive_implied_arrays(arrays) | arrays)
        parts = dict.fromkeys(name.partition("/")[0] for name in model.arrays)
        validate_parts({part: model.get_part(part) for part in parts})
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror or error}") from error
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path} is not a usable model: {error}") from error
    return model
