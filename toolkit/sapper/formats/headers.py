"""Text headers of `KEY: value` or `KEY = value` lines, as MALA, ImpulseRadar and S&S write them."""

import math
import re
from pathlib import Path

from sapper.formats.text import find_sidecar, read_ascii_lines
from sapper_config.base import InputError

MAX_BYTES = 1 << 20


class TextHeader:
    """The header that lies beside a data file. Keys may come in any order and letter case."""

    def __init__(self, data_path: Path, suffix: str) -> None:
        path = find_sidecar(data_path, suffix)
        if path is None:
            raise InputError(f"its header {data_path.stem}{suffix} is not beside it")
        self.path = path
        self._values: dict[str, list[str]] = {}
        for line in read_ascii_lines(path, MAX_BYTES):
            key, *value = re.split("[:=]", line, maxsplit=1)
            if value and (text := value[0].strip(" \t\"'")):
                self._values.setdefault(" ".join(key.upper().split()), []).append(text)

    def get_text(self, key: str) -> str:
        return self._values.get(key, [""])[0]

    def get_number(self, key: str) -> float | None:
        numbers = {self._parse_number(key, text) for text in self._values.get(key, [])}
        if len(numbers) > 1:
            raise InputError(f"{self.path.name} gives {key} twice, with different values")
        return numbers.pop() if numbers else None

    def get_numbers(self, key: str, count: int) -> tuple[float, ...] | None:
        """Return a list of `count` numbers, separated by spaces, semicolons or commas."""
        text = self.get_text(key)
        if not text:
            return None
        items = [item.strip(",") for item in text.replace(";", " ").split()]
        items = items if len(items) > 1 else text.strip(",").split(",")
        if len(items) < count:
            raise InputError(f"{self.path.name} gives {len(items)} values of {key}, not {count}")
        return tuple(self._parse_number(key, item) for item in items[:count])

    def get_optional_number(self, key: str) -> float | None:
        """Return a number that the traces can be read without, or None if it is damaged."""
        try:
            return self.get_number(key)
        except InputError:
            return None

    def get_integer(self, key: str) -> int:
        value = self.get_number(key)
        if value is None:
            raise InputError(f"{self.path.name} does not give {key}")
        if not value.is_integer():
            raise InputError(f"{self.path.name} gives {key} as {value:g}, not a whole number")
        return int(value)

    def get_metadata(self, **keys: str) -> dict[str, str]:
        return {name: self.get_text(key) for name, key in keys.items() if self.get_text(key)}

    def _parse_number(self, key: str, text: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.path.name} gives {key} as {text[:40]!r}, not a number")
        return value
