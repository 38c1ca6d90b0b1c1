"""Checks and locates dig reports against the journal."""

import numpy as np

from sapper_config.base import InputError
from sapper_config.position import PositionSettings
from sapper_daemon.storage.capture import convert_to_geometry
from sapper_daemon.storage.journal import Journal
from sapper_daemon.storage.reader import add_fixes
from sapper_protocol.outbound import Dig, Lane
from sapper_workers.position.track import Track

MARGIN_M = 1.0  # around the driven ground, within which a missed mine can be reported
FIX_WINDOW_M = 200.0  # fixes further from a position do not affect its coordinates


def list_active_digs(journal: Journal, lane: str) -> list[Dig]:
    """Return the digs that have not been withdrawn, oldest first."""
    withdrawn = {withdrawal.dig for withdrawal in journal.get_events("withdrawal", lane)}
    return [dig for dig in journal.get_events("dig", lane) if dig.seq not in withdrawn]


def check_missed_position(
    journal: Journal, lane: Lane, along_m: float, across_m: float, array_m: float | None
) -> None:
    """Raise `InputError` off the driven ground. `array_m` is where an open lane has reached."""
    extents_m = journal.read(lambda reader: reader.read_coverage_extent(lane.lane)) or {}
    driven_m = [array_m or 0.0, *(end_m for extent_m in extents_m.values() for end_m in extent_m)]
    for name, value_m, span_m in (
        ("along_m", along_m, driven_m),
        ("across_m", across_m, lane.geometry.channel_across_m),
    ):
        low_m, high_m = min(span_m) - MARGIN_M, max(span_m) + MARGIN_M
        if not low_m <= value_m <= high_m:
            raise InputError(
                f"{name} must be between {low_m:.2f} and {high_m:.2f} on lane {lane.lane}; "
                f"got {value_m:g}"
            )


def locate_missed_mine(
    journal: Journal, lane: Lane, along_m: float, across_m: float
) -> dict[str, float]:
    """Return the coordinate fields of a `Dig`, or none if there are no fixes there."""
    fixes = journal.read(lambda reader: reader.read_fixes(lane.lane))
    if fixes is None:
        return {}
    track = Track(PositionSettings(**lane.settings["position"]), convert_to_geometry(lane.geometry))
    add_fixes(track, fixes[np.abs(fixes[:, 0] - along_m) <= FIX_WINDOW_M])
    coordinates = track.locate_point(along_m, across_m)
    return coordinates._asdict() if coordinates else {}
