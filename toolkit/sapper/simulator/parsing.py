"""The simulator's options, as people type them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from pydantic import ValidationError

from sapper.simulator.items import Item, item
from sapper.simulator.radar import ANTENNAS, Radar
from sapper_config.base import InputError

T = TypeVar("T")


def get_preset[T](what: str, name: str, choices: Mapping[str, T]) -> T:
    if name.strip().lower() not in choices:
        raise InputError(f"there is no {what} named {name!r}: choose from {', '.join(choices)}")
    return choices[name.strip().lower()]


def parse_numbers(option: str, texts: Sequence[str], form: str, *counts: int) -> list[float]:
    try:
        values = [float(text) for text in texts]
    except ValueError:
        values = []
    if len(values) not in counts or not all(map(math.isfinite, values)):
        raise InputError(f"{option} takes {form}, with numbers: got {','.join(texts)!r}")
    return values


def _parse_pairs(texts: Iterable[str]) -> dict[str, str]:
    split = (pair.partition("=") for text in texts for pair in text.split(","))
    return {name.strip().lower(): value.strip() for name, _, value in split}


def parse_rates(texts: Iterable[str]) -> dict[str, float]:
    return {
        name: parse_numbers("--scatter", [value], "TYPE=RATE", 1)[0]
        for name, value in _parse_pairs(texts).items()
    }


def parse_item(text: str, seed: int) -> Item:
    name, *rest = text.split(",")
    along_m, across_m, *depth = parse_numbers("--place", rest, "TYPE,ALONG,ACROSS[,DEPTH]", 2, 3)
    fields = {"depth_m": depth[0]} if depth else {}
    return item(name.strip().lower(), along_m, across_m, abs(seed), **fields)


def parse_radar(antenna: str, changes: Iterable[str]) -> Radar:
    values = _parse_pairs(changes)
    for name in values:
        get_preset("radar setting", name, Radar.model_fields)
    try:
        return Radar.model_validate(get_preset("antenna", antenna, ANTENNAS).model_dump() | values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            " ".join(["--radar", *map(str, first["loc"])]) + f": {first['msg']}"
        ) from None
