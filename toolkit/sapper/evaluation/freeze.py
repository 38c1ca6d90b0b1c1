"""Freezing a detector for a blind trial: its model and settings, copied and hashed."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sapper_config.base import InputError, StrictModel
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_config.files import write_atomically
from sapper_config.position import PositionSettings
from sapper_config.settings import Settings
from sapper_workers.model.file import load_model

FREEZE_FILE, MODEL_FILE, SETTINGS_FILE = "freeze.json", "model.npz", "settings.toml"
STATE_DIRECTORY = "state"
MAX_MANIFEST_BYTES = 16 << 20


class Freeze(StrictModel):
    version: Literal[1] = 1
    sapper_version: str
    time: datetime
    model_name: str
    model_sha256: str
    settings_sha256: str
    detector: DetectorSettings
    radar: RadarProfile
    position: PositionSettings


def freeze_trial(directory: Path, settings: Settings) -> Freeze:
    """Write the model and the daemon's settings, with learning off, into a new `directory`."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is not an empty directory: a trial is frozen only once")
    model = load_model(settings.detector.model)
    values = settings.model_dump(mode="json", exclude_none=True)
    values |= {"learn": False, "state_dir": STATE_DIRECTORY}
    values["detector"]["model"] = MODEL_FILE
    if settings.keys:
        values["keys"] = str(settings.keys.resolve())
    if settings.raw and "://" not in settings.raw.source:
        values["raw"]["source"] = str(Path(settings.raw.source).resolve())
    directory.mkdir(parents=True, exist_ok=True)
    model.save(directory / MODEL_FILE)
    write_atomically(directory / SETTINGS_FILE, "".join(_format_toml(values)))
    freeze = Freeze(
        sapper_version=version("sapper"),
        time=datetime.now(UTC),
        model_name=model.name,
        model_sha256=hash_file(directory / MODEL_FILE),
        settings_sha256=hash_file(directory / SETTINGS_FILE),
        detector=settings.detector.model_copy(update={"model": None}),
        radar=settings.radar,
        position=settings.position,
    )
    write_manifest(directory / FREEZE_FILE, freeze)
    return freeze


def read_freeze(directory: Path) -> Freeze:
    """Return a trial's freeze, after checking that its model and settings are unchanged."""
    freeze = read_manifest(directory / FREEZE_FILE, Freeze, "freeze")
    check_file_hash(directory / MODEL_FILE, freeze.model_sha256, "frozen")
    check_file_hash(directory / SETTINGS_FILE, freeze.settings_sha256, "frozen")
    return freeze


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_file_hash(path: Path, expected: str, event: str) -> None:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    if hash_file(path) != expected:
        raise InputError(f"{path} has changed since the trial was {event}")


def write_manifest(path: Path, manifest: BaseModel) -> None:
    write_atomically(path, manifest.model_dump_json(indent=2) + "\n")


def read_manifest[T: BaseModel](path: Path, manifest_type: type[T], command: str) -> T:
    if not path.is_file():
        raise InputError(f"there is no {path}: run `sapper trial {command}` first")
    try:
        with path.open("rb") as file:
            return manifest_type.model_validate_json(file.read(MAX_MANIFEST_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"{path} is damaged, or of a later version ({cause})") from None


def _format_toml(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield a dotted key for each setting. JSON's scalars and lists are valid TOML."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _format_toml(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name} = {json.dumps(value, ensure_ascii=False)}\n"
