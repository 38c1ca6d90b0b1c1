"""Any detector's alarms, from a CSV table: lane positions or coordinates, and optional scores."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sapper.formats.survey import (
    POSITION_ALIASES,
    POSITION_COLUMNS,
    LaneFrame,
    Position,
    check_precision,
    parse_position,
    uses_coordinates,
)
from sapper.formats.tables import TableRow, TableSchema, read_table
from sapper_config.base import InputError
from sapper_workers.records import Alarm, Kind

SCHEMA = TableSchema(
    [
        *(name for pair in POSITION_COLUMNS[:3] for name in pair),
        *("score", "confidence", "raised_at_m", "bearing_deg"),
    ],
    ["lane", "kind", "status", "candidate", "utm_zone", "name", "id"],
    POSITION_COLUMNS[:3],
    POSITION_ALIASES,
)
_TRUE_CELLS = ("true", "yes", "1", "wahr", "vrai")
_FALSE_CELLS = ("", "false", "no", "0", "falsch", "faux")


class _Row(NamedTuple):
    line_number: int
    lane: str
    position: Position
    score: float | None
    alarm: Alarm
    """With its position still to be filled in."""
    raised_at_m: float | None


class AlarmList:
    """A parsed alarm list. Without scores, all its alarms rank equally."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows = [row for row in read_table(path, SCHEMA, _parse_row) if row]
        positions = [row.position for row in self._rows]
        self.uses_coordinates = uses_coordinates(positions)
        self.lane_names = {row.lane for row in self._rows} - {""}
        self.has_latency = any(row.raised_at_m is not None for row in self._rows)
        unscored = [row for row in self._rows if row.score is None]
        self.has_scores = not unscored
        if 0 < len(unscored) < len(self._rows):
            raise InputError(
                f"{path}: line {unscored[0].line_number} has no score: give all or none"
            )
        if self.lane_names and (rows := [row for row in self._rows if not row.lane]):
            raise InputError(f"{path}: line {rows[0].line_number} names no lane, and others do")
        try:
            check_precision(positions)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def locate_alarms(self, frame: LaneFrame, lane_names: Collection[str] = ()) -> list[Alarm]:
        """Return the alarms in `frame`: all, or those whose `lane` is one of `lane_names`."""
        names = {name.casefold() for name in lane_names}
        rows = [row for row in self._rows if not (names and row.lane) or row.lane in names]
        try:
            points = frame.locate_positions([row.position for row in rows])
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        if len(unlocated := np.flatnonzero(np.isnan(points))):
            line_number = rows[unlocated[0]].line_number
            raise InputError(f"{self.path}: line {line_number}: the lane has no fixes beside it")
        return [
            replace(
                row.alarm,
                along_m=point.real,
                across_m=point.imag,
                raised_at_m=point.real if row.raised_at_m is None else row.raised_at_m,
            )
            for row, point in zip(rows, points.tolist(), strict=True)
        ]


def _parse_row(row: TableRow) -> _Row | None:
    if row.get_text("status").lower() == "missed":
        return None  # a mine that a dig found, and no detector did
    candidate = row.get_text("candidate").lower()
    if candidate not in _TRUE_CELLS + _FALSE_CELLS:
        raise InputError(f"candidate is {candidate[:40]!r}: it must be true or false")
    kinds: dict[str, Kind] = {"anomaly": "anomaly", "wire": "wire"}
    score = row.get_number("score" if "score" in row.cells else "confidence")
    alarm = Alarm(
        id=row.line_number,
        revision=1,
        kind=kinds.get(row.get_text("kind").lower(), "mine"),
        along_m=0,
        across_m=0,
        score=score or 0.0,
        confidence=np.nan,
        raised_at_m=0,
        model="",
        candidate=candidate in _TRUE_CELLS,
        bearing_deg=row.get_number("bearing_deg"),
    )
    lane, position = row.get_text("lane").casefold(), parse_position(row, "an alarm")
    return _Row(row.line_number, lane, position, score, alarm, row.get_number("raised_at_m"))
