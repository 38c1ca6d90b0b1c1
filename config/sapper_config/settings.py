"""The daemon's settings. A flag overrides the environment, which overrides the file."""

import difflib
import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from sapper_config.base import InputError, StrictModel
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_config.position import CotSettings, PositionSettings
from sapper_config.raw import RawSettings
from sapper_config.vehicle import Vehicle

MAX_FILE_BYTES = 1 << 20
MAX_WORKERS = 64
EXAMPLE_PATH = Path(__file__).with_name("example.toml")

# In a file, these are relative to the file's directory.
_PATH_SETTINGS = (("state_dir",), ("keys",), ("detector", "model"), ("raw", "source"))


class Limits(StrictModel):
    capture_mb: int = Field(4096, ge=64)
    """The disk space for captures. The oldest are deleted first."""
    quiet_s: float = Field(0.6, ge=0.1, le=60)
    """A radar that has sent nothing for this long is a fault."""
    lane_timeout_s: float = Field(10.0, ge=1)
    """After this long its lane is closed. It opens again if the radar resumes."""
    max_lag_s: float = Field(5.0, ge=0.1, le=60)
    """Live scans that have waited this long are shed, and their ground reported."""
    hang_s: float = Field(1.0, ge=0.5, le=60)
    """A process that has made no progress for this long is restarted."""
    restarts_per_minute: int = Field(10, ge=0)
    """The daemon exits if this is exceeded."""


def get_default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given)
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "sapper").expanduser()


def split_host(text: str) -> tuple[str, int]:
    result = re.fullmatch(r"\[?([^\[\]/\s]+?)\]?:([0-9]{1,5})", text)
    if not result or not 0 < int(result[2]) < 65536:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return "0.0.0.0" if result[1] == "*" else result[1], int(result[2])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Settings(StrictModel):
    address: str = "tcp://127.0.0.1:7470"
    keys: Path | None = None
    """A directory made by `sapper keys`. With it, every client needs a listed key."""
    state_dir: Path = Field(default_factory=get_default_state_dir)
    workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    metrics: str | None = None
    """HOST:PORT at which to serve Prometheus metrics."""
    learn: bool = True
    """Whether reported digs change the model."""
    detector: DetectorSettings = DetectorSettings()
    radar: RadarProfile = RadarProfile()
    position: PositionSettings = PositionSettings()
    cot: CotSettings = CotSettings()
    vehicle: Vehicle = Vehicle()
    raw: RawSettings | None = None
    limits: Limits = Limits()

    @field_validator("metrics")
    @classmethod
    def _check_metrics_address(cls, metrics: str | None) -> str | None:
        if metrics is not None:
            split_host(metrics)
        return metrics

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.address.startswith("ipc://") and not self.address.startswith("ipc://@"):
            return self
        if not self.address.startswith("tcp://"):
            raise ValueError(f"address {self.address!r} is neither tcp://HOST:PORT nor ipc://PATH")
        host, _ = split_host(self.address.removeprefix("tcp://"))
        if not is_loopback(host) and self.keys is None:
            raise ValueError(
                f"address {self.address} can be reached from other machines, so it needs keys: "
                "make them with `sapper keys`, and name their directory with --keys"
            )
        return self


class _Environment(BaseSettings, Settings):
    model_config = SettingsConfigDict(
        env_prefix="SAPPER_", env_nested_delimiter="__", env_ignore_empty=True, defer_build=True
    )


def load_settings(path: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given. A group's flags come as a dict."""
    try:
        layers = [
            _read_settings_file(path) if path else {},
            EnvSettingsSource(_Environment)(),
            flags,
        ]
    except SettingsError as error:
        name = re.search(r'"(\w+)"', str(error))
        group = f"SAPPER_{name[1].upper()}" if name else "SAPPER_GROUP"
        raise InputError(f"{group} is a group of settings: set one as {group}__NAME") from None
    values: dict[str, Any] = {}
    for layer in layers:
        _merge_layer(values, layer)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(_format_error(error, path, layers)) from None


def _read_settings_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES} bytes: is it a settings file?")
        values = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; it holds a no-break space, which looks like a space" if "\xa0" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not text.strip():
        raise InputError(f"{path} is empty")
    for *groups, name in _PATH_SETTINGS:
        table = values.get(groups[0]) if groups else values
        given = table.get(name) if isinstance(table, dict) else None
        if table and given and isinstance(given, str) and "://" not in given:
            table[name] = str(path.parent / os.path.expanduser(given))  # noqa: PTH111
    return values


def _merge_layer(values: dict[str, Any], layer: dict[str, Any]) -> None:
    for name, value in layer.items():
        if isinstance(value, dict):
            if isinstance(group := values.setdefault(name, {}), dict):
                _merge_layer(group, value)
        elif value is not None:
            values[name] = value


def _format_error(error: ValidationError, path: Path | None, layers: list[dict[str, Any]]) -> str:
    first = error.errors()[0]
    location = [part for part in first["loc"] if isinstance(part, str)]
    text = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        text = "no such setting"
        known = {name.rpartition(".")[2]: name for name in list_setting_names()} | {
            name.rpartition(".")[2]: name
            for name in list_setting_names()
            if name.split(".")[:-1] == location[:-1]
        }
        for suggestion in difflib.get_close_matches(location[-1].lower(), known, 1):
            text += f"; did you mean {known[suggestion]}?"
    elif not isinstance(first["input"], dict):
        text += f" (it is {first['input']!r:.60})"
    origin = "settings"
    for label, layer in zip((str(path), "environment", "option"), layers, strict=True):
        value: Any = layer
        for part in location:
            value = value.get(part) if isinstance(value, dict) else None
        if location and value is not None:
            origin = label
    return " ".join(": ".join(filter(None, (origin, ".".join(location), text))).split())


def list_setting_names(group: type[BaseModel] = Settings) -> list[str]:
    """The dotted name of every setting and group."""
    result = []
    for name, field in group.model_fields.items():
        result.append(name)
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, StrictModel):
                result += [f"{name}.{inner}" for inner in list_setting_names(annotation)]
    return result
