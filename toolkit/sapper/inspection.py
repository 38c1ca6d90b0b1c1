"""What a recording is, and what is wrong with it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from sapper.detection import detect
from sapper.exports.summary import format_area_lines
from sapper.formats import ReadOptions, build_recording, channels
from sapper.formats.contents import FileContents
from sapper.recording import Recording
from sapper_config.base import InputError
from sapper_workers.coverage.area import compute_coverage_area

ProgressFactory = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


def inspect_recording(
    contents: FileContents, options: ReadOptions, show_progress: ProgressFactory
) -> dict[str, Any]:
    """Return JSON values, None where unknown. Every trace is checked as the detector checks it."""
    if options.channel is not None:
        contents, options = (
            channels.select_channel(contents, options.channel),
            replace(options, channel=None),
        )
    scan_count, channel_count, samples = contents.scans.shape
    properties: dict[str, Any] = {
        "file": str(contents.files[0]),
        "format": contents.format,
        "header": {name: text for name, text in contents.metadata.items() if text},
        "scans": scan_count,
        "channels": channel_count,
        "samples": samples,
        "type": contents.scans.dtype.name,
        "sample_interval_ns": options.sample_interval_ns or contents.sample_interval_ns,
        "step_m": options.step_m or contents.step_m,
        "scans_per_s": contents.scans_per_s,
        **dict.fromkeys(("length_m", "channel_across_m", "pulse_ghz", "bounce_ns", "first_fix")),
        "coverage": [],
    }
    valid_fixes = contents.fixes[
        np.isfinite(contents.fixes["latitude"] + contents.fixes["longitude"])
    ]
    properties["fixes"] = len(valid_fixes)
    if len(valid_fixes):
        properties["first_fix"] = valid_fixes[["latitude", "longitude"]][0].tolist()
    try:
        recording = build_recording(contents, options, load=False)
    except InputError as error:
        cause = str(error).removeprefix(f"{contents.files[0]}: ")
        return properties | {"problems": [*contents.warnings, cause]}
    return properties | _measure_recording(recording, show_progress)


def _measure_recording(recording: Recording, show_progress: ProgressFactory) -> dict[str, Any]:
    with show_progress("Checking traces", len(recording.scans)) as advance:
        result = detect(recording, "energy", progress=advance)
    calibration, geometry = result.calibration, recording.geometry
    area = compute_coverage_area(result.coverage, geometry)
    return {
        "step_m": geometry.scan_spacing_m,
        "length_m": recording.length_m,
        "channel_across_m": geometry.channel_across_m,
        "pulse_ghz": calibration and calibration.pulse_ghz,
        "bounce_ns": calibration and calibration.bounce_ns,
        "coverage": [line.strip() for line in format_area_lines(area, geometry.channels)],
        "problems": [
            *result.warnings,
            *([] if calibration else ["no channel shows a steady echo"]),
        ],
    }


def format_inspection(properties: dict[str, Any]) -> list[str]:
    """Return the result of `inspect_recording` as lines of text."""
    rows = [("format", properties["format"]), *properties["header"].items()]
    shape = "{scans} scans x {channels} channels x {samples} samples of {type}"
    rows.append(("shape", shape.format_map(properties).replace(" 1 channels", " 1 channel")))
    if interval_ns := properties["sample_interval_ns"]:
        window_ns = interval_ns * properties["samples"]
        rows.append(("time", f"{window_ns:.5g} ns, a sample every {interval_ns:.4g} ns"))
    if properties["length_m"]:
        rows.append(
            ("along", "{length_m:.2f} m, a scan every {step_m:.4g} m".format_map(properties))
        )
    if properties["scans_per_s"]:
        rows.append(("trigger", f"a clock, {properties['scans_per_s']:g} scans a second"))
    if properties["channels"] > 1 and (across_m := properties["channel_across_m"]):
        rows.append(("across", f"{min(across_m):.2f} to {max(across_m):.2f} m"))
    if properties["pulse_ghz"]:
        measured = "a pulse of {pulse_ghz:.3g} GHz, the ground bounce at {bounce_ns:.3g} ns"
        rows.append(("measured", measured.format_map(properties)))
    first = properties["first_fix"]
    rows.append(
        (
            "fixes",
            f"{properties['fixes']}, from {first[0]:.6f}, {first[1]:.6f}" if first else "none",
        )
    )
    rows += [("" if n else "coverage", line) for n, line in enumerate(properties["coverage"])]
    rows += [("problem", problem) for problem in properties["problems"]]
    return [properties["file"], *(f"  {name:<11}{text}" for name, text in rows)]
