"""The step, the channels' offsets and the fixes, from the coordinates in SEG-Y trace headers."""

from typing import NamedTuple

import numpy as np

from sapper.formats.contents import FileContents
from sapper.formats.positions import C128, project_from_plane, project_to_plane
from sapper.recording import SCAN_FIX, Array
from sapper_workers.records import F64, I64

COORDINATE_FIELDS = {
    "scalar": (71, "i2"),
    "units": (89, "i2"),
    **{"source_x": (73, "i4"), "source_y": (77, "i4")},
    **{"group_x": (81, "i4"), "group_y": (85, "i4")},
    **{"cdp_x": (181, "i4"), "cdp_y": (185, "i4")},
    # sapper's own files also hold exact lane positions.
    **{"along": (197, "i4"), "across": (225, "i4")},
    # Radar Systems (Zond) stores floats instead.
    **{"float_x": (73, "f4"), "float_y": (77, "f4")},
    **{"double_x": (183, "f8"), "double_y": (191, "f8")},
}
ARC_SECONDS, DECIMAL_DEGREES, DEGREES_MINUTES_SECONDS = 2, 3, 4  # codes of coordinate units
LANE_POSITION_LABEL = "BYTES 197 AND 225: POSITION ALONG AND ACROSS THE LANE, IN 0.1 MM"
LANE_POSITION_SCALE = 10_000
DEGREE_M = 111_000
MAX_STEP_ARC_MINUTES = 0.001
MAX_LOCAL_M = 1e4
"""Among coordinates further than this from the origin, 0, 0 means that there is none."""


class Coordinates(NamedTuple):
    points_m: C128
    """[scan, channel] in a plane; NaN where there is none."""
    resolution_m: float
    geographic: C128 | None = None
    """[scan, channel] of longitude + i latitude."""
    is_lane_frame: bool = False
    """Whether `points_m` are `along_m` + i `across_m`."""


def decode_coordinates(fields: Array, unit_m: float, text_header: str) -> Coordinates:
    """Return the traces' positions from the `COORDINATE_FIELDS` [scan, channel] that move."""
    with np.errstate(all="ignore"):
        if LANE_POSITION_LABEL in text_header:
            points_m = (fields["along"] + 1j * fields["across"]) / LANE_POSITION_SCALE
            geographic = _decode_standard(fields, unit_m, ("source",)).geographic
            return Coordinates(points_m, 1 / LANE_POSITION_SCALE, geographic, True)
        if _has_zond_layout(fields, text_header):
            return _decode_zond(fields, unit_m)
        return _decode_standard(fields, unit_m, ("cdp", "source", "group"))


def set_geometry(contents: FileContents, scan_indices: I64, coordinates: Coordinates) -> None:
    points_m, geographic = coordinates.points_m, coordinates.geographic
    centres_m = points_m.mean(axis=1)
    contents.set_positions(scan_indices, centres_m, coordinates.resolution_m)
    if geographic is not None:
        contents.start_point_m = None  # its plane has this file's own origin
        contents.fixes = _build_fixes(scan_indices, geographic)
    if coordinates.is_lane_frame:
        contents.channel_across_m = tuple(points_m[0].imag.round(4).tolist())
        if contents.odometer_m is not None or points_m[0, 0].real or contents.direction != 1:
            contents.odometer_m = np.interp(
                np.arange(len(contents.scans)), scan_indices, centres_m.real
            )
        return
    if points_m.shape[1] == 1 or contents.step_m is None:
        return
    known = np.flatnonzero(np.isfinite(centres_m))
    lag = min(len(known) - 1, max(1, round(1 / contents.step_m)))
    motion = centres_m[known[lag:]] - centres_m[known[:-lag]]
    moving = np.flatnonzero(motion)
    middle = known[moving + lag // 2]
    # Real parts point ahead, and imaginary parts to the left.
    local = (points_m[middle] - centres_m[middle, None]) / np.sign(motion[moving, None])
    ahead_m, right_m = np.median(local.real, axis=0), -np.median(local.imag, axis=0)
    if geographic is None and right_m[-1] < right_m[0]:
        right_m = -right_m  # a local grid's handedness is unknown: keep the channels' order
    if np.ptp(right_m) > 0.01:
        contents.channel_across_m = tuple(np.round(right_m - right_m.min(), 4).tolist())
    if np.ptp(ahead_m) > contents.step_m / 2:
        contents.channel_ahead_m = tuple((ahead_m - ahead_m[0]).tolist())
        contents.fixes["past_m"] = -ahead_m[0]


def _build_fixes(scan_indices: I64, geographic: C128) -> Array:
    """Return a fix for the middle of the array, at each scan where that changes."""
    known = np.flatnonzero(np.isfinite(geographic).all(axis=1))
    known = known[np.diff(geographic[known, 0], prepend=np.nan) != 0]
    fixes = np.full(len(known), np.nan, SCAN_FIX)
    if len(known):
        origin = (geographic[known[0], 0].imag, geographic[known[0], 0].real)
        points_m = project_to_plane(geographic[known].imag, geographic[known].real, origin)
        offsets_m = (points_m - points_m[:, :1])[0]
        edge = np.abs(offsets_m).argmax()
        other_edge = np.abs(offsets_m - offsets_m[edge]).argmax()
        middle_m = points_m[:, [edge, other_edge]].mean(axis=1)
        fixes["latitude"], fixes["longitude"] = project_from_plane(middle_m, origin)
        fixes["scan"], fixes["past_m"] = scan_indices[known], 0
    return fixes


def _decode_standard(fields: Array, unit_m: float, pairs: tuple[str, ...]) -> Coordinates:
    counts = {name: fields[f"{name}_x"] + 1j * fields[f"{name}_y"] for name in pairs}
    moving = [name for name in pairs if (counts[name] != counts[name][0]).any()]
    # An array's CDP may be one point for the whole ensemble.
    spread = [name for name in moving if (counts[name] != counts[name][:, :1]).any()]
    if "cdp" in (spread or moving):
        chosen = ["cdp"]
    else:
        chosen = [name for name in moving if name != "cdp"] or [pairs[-1]]
    scalar = fields["scalar"].astype(float)
    scale = np.maximum(np.abs(scalar), 1) ** np.sign(scalar)
    values: Array = np.array([counts[name] * scale for name in chosen])
    units = int(np.max(fields["units"]))
    is_geographic = units in (ARC_SECONDS, DECIMAL_DEGREES, DEGREES_MINUTES_SECONDS)
    if is_geographic or np.abs(values).max() > MAX_LOCAL_M or _has_null_points(values):
        values[values == 0] = np.nan
    resolution = float(np.median(scale))
    if not is_geographic:
        return Coordinates(np.asarray(values.mean(axis=0) * unit_m, complex), resolution * unit_m)
    if units == DEGREES_MINUTES_SECONDS:
        values = _decode_sexagesimal(values.real, 2) + 1j * _decode_sexagesimal(values.imag, 2)
    degrees = 1 if units == DECIMAL_DEGREES else 1 / 3600
    geographic = np.asarray(values.mean(axis=0), complex) * (degrees if units == ARC_SECONDS else 1)
    return _project_geographic(geographic, resolution * degrees * DEGREE_M)


def _has_null_points(values: C128) -> bool:
    """Whether 0, 0 is far from every other point, as it is where a writer had no position."""
    distances = np.unique(np.abs(values[values != 0]))
    return len(distances) > 2 and bool(distances[0] > 100 * np.diff(distances).max())


def _has_zond_layout(fields: Array, text_header: str) -> bool:
    floats = np.abs(np.array([fields["float_x"], fields["float_y"]], float))
    if not ((floats == 0) | ((floats > 1e-4) & (floats < 1e8))).all():
        return False
    if "RADAR SYSTEMS" in text_header or "ZOND" in text_header or "PRISM" in text_header:
        return True
    # Read as integers, such floats are near 1e9: too large without a divisor, or next to a zero.
    has_divisor = (fields["scalar"] < -1).any()
    starts_at_zero = not floats[:, 0].any()
    doubles_agree = np.allclose(fields["double_y"], fields["float_y"]) and floats[1].any()
    return bool(floats.any() and (not has_divisor or starts_at_zero or doubles_agree))


def _decode_zond(fields: Array, unit_m: float) -> Coordinates:
    """Doubles hold DDMM.mmmm. Floats hold the same or lengths, and integers the wheel's count."""
    floats = fields["float_x"].astype(float) + 1j * fields["float_y"]
    doubles = fields["double_x"] + 1j * fields["double_y"]
    if doubles.any():
        is_angle = np.allclose(floats, doubles)
    else:
        step = np.abs(floats[-1, 0] - floats[0, 0]) / len(floats)
        is_angle = int(np.max(fields["units"])) == ARC_SECONDS and step < MAX_STEP_ARC_MINUTES
    angles = floats if is_angle and not doubles.any() else doubles
    geographic = _decode_sexagesimal(angles.real, 1) + 1j * _decode_sexagesimal(angles.imag, 1)
    geographic[np.abs(angles) < 1e-6] = np.nan
    resolution = float(np.spacing(np.float32(np.abs(floats).max())))
    fixes = _project_geographic(geographic, resolution * DEGREE_M / 60 * (angles is floats))
    if not is_angle and (floats != floats[0]).any():
        return Coordinates(floats * unit_m, resolution * unit_m, fixes.geographic)
    if np.ptp(fields["group_x"]) and not fields["group_y"].any():
        lengths = fields.copy()
        lengths["units"] = 1
        return _decode_standard(lengths, unit_m, ("group",))._replace(geographic=fixes.geographic)
    return fixes


def _decode_sexagesimal(values: F64, subdivisions: int) -> F64:
    """Return degrees from DDMM.mm (one subdivision) or DDMMSS.ss (two); NaN if invalid."""
    rest, degrees = np.round(np.abs(values), 9), np.zeros(values.shape)
    for _ in range(subdivisions):
        rest, sixtieths = np.divmod(rest, 100)
        degrees = np.where(sixtieths <= 60, (degrees + sixtieths) / 60, np.nan)
    return np.asarray(np.copysign(rest + degrees, values))


def _project_geographic(geographic: C128, resolution_m: float) -> Coordinates:
    valid = (np.abs(geographic.real) <= 180) & (np.abs(geographic.imag) <= 90)
    points_m = np.full(geographic.shape, complex(np.nan))
    if not valid.any():
        return Coordinates(points_m, 0)
    first = geographic[valid][0]
    points_m[valid] = project_to_plane(
        geographic.imag[valid], geographic.real[valid], (first.imag, first.real)
    )
    return Coordinates(points_m, resolution_m, np.where(valid, geographic, np.nan))
