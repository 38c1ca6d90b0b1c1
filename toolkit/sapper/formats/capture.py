"""The daemon's captures: a lane's directory, or one of its segments."""

from pathlib import Path

import numpy as np

from sapper.formats.contents import FileContents
from sapper.recording import SCAN_FIX, LazyScans
from sapper_daemon.storage.capture import Capture


def read_capture(path: Path) -> FileContents:
    capture = Capture(path, verify=True)
    geometry, marks = capture.geometry, capture.read_marks()
    odometer_m = marks["odometer_m"].copy()
    scans = np.flatnonzero(np.isfinite(marks["fix_m"]))
    fixes = np.empty(len(scans), SCAN_FIX)
    fixes["scan"], fixes["past_m"] = scans, marks["fix_m"][scans] - odometer_m[scans]
    for name in ("time_s", "latitude", "longitude", "error_m", "heading_deg"):
        fixes[name] = marks[name][scans]
    warnings = list(capture.warnings)
    if first := int(marks["number"][0]):
        warnings.append(
            f"it starts {first} scans into its lane; positions count from the lane's first scan"
        )
    shape = (len(capture), geometry.channels, geometry.samples)
    return FileContents(
        "sapper capture",
        LazyScans(shape, capture.read_scans(0, 0).dtype, capture.read_scans),
        geometry.sample_interval_ns,
        geometry.scan_spacing_m,
        geometry.channel_across_m,
        name=capture.lane.lane,
        odometer_m=odometer_m,
        fixes=fixes,
        warnings=warnings,
        source="simulation" if capture.lane.source == "simulation" else "recording",
        flush_after=capture.read_flush_indices(),
        background=capture.read_background(),
        metadata={"source": capture.lane.source, "title": capture.lane.name},
        files=[file for file in capture.files if file != path],
    )
