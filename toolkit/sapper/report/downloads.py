"""The files that the console offers, written by the code of `sapper export` and `sapper report`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from sapper import exports
from sapper.report.document import render_report
from sapper.report.lane import ReportDetails, ReportLane
from sapper.state import LaneState, fetch_lane_details
from sapper_config.base import InputError
from sapper_protocol import Console, NoAnswer

DOWNLOAD_FILES = (
    "report.html",
    *("alarms.csv", "alarms.xlsx", "alarms.geojson", "alarms.kml", "alarms.gpkg"),
    *("alarms.shp.zip", "alarms.cot.zip", "merged.csv", "coverage.csv"),
)
DISCONNECTED_WARNING = (
    "The console had no connection to the daemon, so this may lack the latest alarms, "
    "the radar pictures and the coverage's coordinates."
)


def render_download(
    file_name: str,
    lanes: Sequence[LaneState],
    client: Console | None,
    details: ReportDetails | None = None,
) -> tuple[bytes, list[str]]:
    """Return the file's content, and the warnings that the user must be shown.

    `lanes` are modified, so pass copies. `client` is None while the daemon is unreachable.
    """
    if file_name not in DOWNLOAD_FILES:
        raise InputError(f"the console exports {', '.join(DOWNLOAD_FILES)}; got {file_name!r}")
    if not lanes:
        raise InputError("there is no lane to export yet")
    is_report = file_name == "report.html"
    warnings = [] if _fetch_details(client, lanes, is_report) else [DISCONNECTED_WARNING]
    if is_report:
        for lane in lanes:
            lane.notes += warnings
        page = render_report([ReportLane(lane) for lane in lanes], details)
        return page.encode(errors="replace"), warnings
    benchmark = details.benchmark if details else None
    with tempfile.TemporaryDirectory(prefix="sapper-download-") as directory:
        path = Path(directory, file_name)
        if path.stem == "coverage":
            notes = exports.write_coverage(path, lanes, benchmark=benchmark)
        else:
            is_merged = path.stem == "merged"
            notes = exports.write_alarms(path, lanes, merge=is_merged, benchmark=benchmark)
        return path.read_bytes(), warnings + [note.removeprefix(f"{path}: ") for note in notes]


def _fetch_details(client: Console | None, lanes: Sequence[LaneState], evidence: bool) -> bool:
    """Return whether the daemon answered every request."""
    if client is None:
        return False
    try:
        for lane in lanes:
            fetch_lane_details(client, lane, evidence)
    except NoAnswer:
        return False
    return True
