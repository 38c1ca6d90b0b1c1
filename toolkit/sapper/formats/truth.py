"""Truth files: what really lies in a lane, with a row for each object, peg and boundary corner."""

import csv
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np

from sapper.formats.positions import C128
from sapper.formats.survey import (
    POSITION_ALIASES,
    POSITION_COLUMNS,
    REFERENCE_COLUMNS,
    LaneFrame,
    Position,
    check_precision,
    parse_position,
    uses_coordinates,
)
from sapper.formats.tables import TableRow, TableSchema, read_table
from sapper.formats.text import escape_cell, find_sidecar
from sapper_config.base import InputError
from sapper_config.files import replace_atomically

TargetKind = Literal["mine", "wire", "clutter"]
ROW_KINDS = ("mine", "wire", "clutter", "peg", "boundary")
MAX_RADIUS_M = 5.0
MAX_DEPTH_M = 10.0
MAX_BOUNDARY_CORNERS = 1000
WRITTEN_NUMBERS = ("along_m", "across_m", "radius_m", "depth_m", "end_along_m", "end_across_m")
SCHEMA = TableSchema(
    [
        *(prefix + name for prefix in ("", "end_") for pair in POSITION_COLUMNS for name in pair),
        *("radius_m", "diameter_m", "depth_m"),
    ],
    ["kind", "type", "name", "id", "lane", *REFERENCE_COLUMNS],
    [("kind", *pair, size) for size in ("radius_m", "diameter_m") for pair in POSITION_COLUMNS],
    POSITION_ALIASES,
)


@dataclass(frozen=True)
class Target:
    """One object in the ground."""

    kind: TargetKind
    type: str
    along_m: float
    across_m: float
    radius_m: float
    depth_m: float | None = None
    """Soil over a mine; the centre of anything else."""
    end_along_m: float | None = None
    """A wire's other end."""
    end_across_m: float | None = None
    name: str = field(default="", compare=False)


class _Row(NamedTuple):
    kind: str
    name: str
    lane: str
    position: Position
    end: Position | None = None
    target: Target | None = None
    """With its position still to be filled in."""


class TruthFile:
    """A parsed truth file, whose positions can be placed in any lane."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._rows = read_table(self.path, SCHEMA, _parse_row)
        positions = [row.position for row in self._rows]
        self.uses_coordinates = uses_coordinates(positions)
        self.lane_names = {row.lane for row in self._rows} - {""}
        self._pegs: dict[str, Position] = {}
        try:
            check_precision(positions)
            for row in self._rows:
                key = row.name.casefold()
                if row.kind == "peg" and self._pegs.setdefault(key, row.position) != row.position:
                    raise InputError(f"two pegs are named {row.name!r}")
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def locate_targets(self, frame: LaneFrame, lane_names: Collection[str] = ()) -> list[Target]:
        """Return the objects in `frame`. One beside a stretch with no fixes has a NaN position."""
        rows = [row for row in self._select_rows(lane_names) if row.target]
        starts = self._locate(frame, [row.position for row in rows])
        ends = iter(self._locate(frame, [row.end for row in rows if row.end is not None]).tolist())
        targets = []
        for row, start in zip(rows, starts.tolist(), strict=True):
            end = None if row.end is None else next(ends)
            targets.append(
                replace(
                    cast(Target, row.target),
                    along_m=start.real,
                    across_m=start.imag,
                    end_along_m=None if end is None else end.real,
                    end_across_m=None if end is None else end.imag,
                )
            )
        return targets

    def locate_boundary(self, frame: LaneFrame, lane_names: Collection[str] = ()) -> C128 | None:
        """Return the scored polygon in `frame`. Two corners are those of a rectangle."""
        corners = [row.position for row in self._select_rows(lane_names) if row.kind == "boundary"]
        if not corners:
            return None
        if not 2 <= len(corners) <= MAX_BOUNDARY_CORNERS:
            raise InputError(
                f"{self.path}: a boundary has 2 to {MAX_BOUNDARY_CORNERS} corners; "
                f"got {len(corners)}"
            )
        points = self._locate(frame, corners)
        if np.isnan(points).any():
            raise InputError(f"{self.path}: the lane has no fixes beside a corner of the boundary")
        if len(corners) == 2:
            return np.asarray(points.real[[0, 1, 1, 0]] + 1j * points.imag[[0, 0, 1, 1]])
        if _has_crossing_edges(points):
            raise InputError(f"{self.path}: the boundary crosses itself: list its corners in order")
        edges = zip(corners, [*corners[1:], corners[0]], strict=True)
        outline = [point for edge in edges for point in frame.interpolate_edge(*edge, self._pegs)]
        points = self._locate(frame, outline)
        return points[np.isfinite(points)]

    def _select_rows(self, lane_names: Collection[str]) -> list[_Row]:
        """A `lane` column matters only in a file that names several lanes."""
        if len(self.lane_names) < 2 or not lane_names:
            return self._rows
        names = {name.casefold() for name in lane_names}
        if not names & self.lane_names:
            raise InputError(f"{self.path}: its lane column never names {' or '.join(lane_names)}")
        return [row for row in self._rows if not row.lane or row.lane in names]

    def _locate(self, frame: LaneFrame, positions: list[Position]) -> C128:
        try:
            return frame.locate_positions(positions, self._pegs)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None


def find_truth_file(lane_path: Path | str) -> Path:
    """Return NAME.truth.csv for the recording NAME.npz, in any letter case."""
    lane_path = Path(lane_path)
    # A directory's name has no extension, and a project's lines have their truth beside it.
    directory = next(filter(Path.is_dir, lane_path.parents), lane_path.parent)
    sibling = directory / (lane_path.name + ".npz" * lane_path.is_dir())
    truth_path = find_sidecar(sibling, ".truth.csv")
    if truth_path is None:
        raise InputError(f"{lane_path}: there is no {sibling.stem}.truth.csv beside it")
    return truth_path


def read_truth(path: Path | str, frame: LaneFrame | None = None) -> list[Target]:
    """Return the objects in a truth file. Coordinates need the `frame` of a lane with fixes."""
    targets = TruthFile(path).locate_targets(frame or LaneFrame())
    return [target for target in targets if np.isfinite(target.along_m)]


def write_truth(path: Path | str, targets: Iterable[Target]) -> None:
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["kind", "type", *WRITTEN_NUMBERS])
        for target in targets:
            numbers = (getattr(target, name) for name in WRITTEN_NUMBERS)
            cells = ("" if number is None else f"{number:.4f}" for number in numbers)
            writer.writerow([target.kind, escape_cell(target.type), *cells])


def _parse_row(row: TableRow) -> _Row:
    kind = row.get_text("kind").lower()
    if kind not in ROW_KINDS:
        raise InputError(f"kind is {kind[:40]!r}: it must be one of {', '.join(ROW_KINDS)}")
    subject, name = f"a {kind}", row.get_text("name") or row.get_text("id")
    parsed = _Row(kind, name, row.get_text("lane").casefold(), parse_position(row, subject))
    if kind == "peg" and not name:
        raise InputError("a peg needs a name")
    if kind in ("peg", "boundary"):
        return parsed
    has_end = any(row.has_value(f"end_{pair[0]}") for pair in POSITION_COLUMNS)
    if has_end and kind != "wire" and row.has_spare_cells:
        raise InputError("it has more cells than the header: put decimal commas in quotes")
    radius_m = row.get_number("radius_m")
    if radius_m is None and (diameter_m := row.get_number("diameter_m")) is not None:
        radius_m = diameter_m / 2
    if radius_m is None:
        radius_m = row.require_number("radius_m", subject) if kind == "mine" else 0.0
    if not 0 <= radius_m <= MAX_RADIUS_M:
        raise InputError(f"radius_m is {radius_m:g}: it must be 0 to {MAX_RADIUS_M:g} metres")
    depth_m = row.get_number("depth_m")
    if abs(depth_m or 0) > MAX_DEPTH_M:
        raise InputError(f"depth_m is {depth_m:g}: it must be under {MAX_DEPTH_M:g} metres")
    target_type = row.get_text("type").lower()
    return parsed._replace(
        end=parse_position(row, subject, "end_") if has_end or kind == "wire" else None,
        target=Target(cast(TargetKind, kind), target_type, 0, 0, radius_m, depth_m, name=name),
    )


def _has_crossing_edges(corners: C128) -> bool:
    edges = np.roll(corners, -1) - corners
    offsets = corners - corners[:, None]
    start_side = (offsets * edges.conj()[:, None]).imag
    end_side = ((offsets + edges) * edges.conj()[:, None]).imag
    straddles = start_side * end_side < -1e-9
    return bool((straddles & straddles.T).any())
