"""The ground that is scored in a lane, and the truth on it.

A position in a lane is the complex number `along_m` + i `across_m`.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sapper.evaluation.matching import SWATH_MARGIN_M
from sapper.formats.positions import C128
from sapper.formats.survey import LaneFrame
from sapper.formats.truth import Target, TruthFile
from sapper.recording import Recording
from sapper_config.base import InputError
from sapper_workers.records import Geometry

type Span = tuple[float, float]

UNLIMITED: Span = (-math.inf, math.inf)
MAX_SITE_M = 1000.0
"""Truth that is all further than this from a lane is not that lane's."""
MAX_FIX_ERROR_M = 0.2
"""Above this RMS error, a lane's fixes often put a mine outside its alarm's halo."""


@dataclass(frozen=True)
class Swath:
    """The rectangle that the array passed over."""

    along_m: Span
    across_m: Span

    @classmethod
    def from_geometry(cls, geometry: Geometry, along_m: Span) -> Self:
        across_m = geometry.channel_across_m
        return cls(along_m, (min(across_m) - SWATH_MARGIN_M, max(across_m) + SWATH_MARGIN_M))

    @classmethod
    def from_recording(cls, recording: Recording) -> Self:
        odometer_m, half_step_m = recording.odometer_m, recording.geometry.scan_spacing_m / 2
        along_m = (float(odometer_m.min()) - half_step_m, float(odometer_m.max()) + half_step_m)
        return cls.from_geometry(recording.geometry, along_m)

    @property
    def corners(self) -> C128:
        indices = ((0, 0), (1, 0), (1, 1), (0, 1))
        return np.array([complex(self.along_m[i], self.across_m[j]) for i, j in indices])

    def measure_distance_m(self, along_m: float, across_m: float) -> float:
        """Return how far a point lies outside; 0 inside."""
        spans = ((along_m, self.along_m), (across_m, self.across_m))
        return math.hypot(*(max(low - x, x - high, 0) for x, (low, high) in spans))

    def describe(self) -> str:
        return "{:.1f} to {:.1f} m along and {:.1f} to {:.1f} m across".format(
            *self.along_m, *self.across_m
        )


@dataclass(frozen=True)
class LaneTruth:
    targets: list[Target]
    """Those that are scored."""
    area_m2: float
    unscored: list[Target] = field(default_factory=list)
    """An alarm on one of these mines or wires is neither a hit nor a false alarm."""
    boundary: C128 | None = None
    warnings: list[str] = field(default_factory=list)

    def contains(self, points: C128) -> NDArray[np.bool_]:
        if self.boundary is None:
            return np.ones(len(points), bool)
        return _is_inside_polygon(points, self.boundary)


def place_truth(
    truth_file: TruthFile,
    frame: LaneFrame,
    swath: Swath,
    lane_names: Collection[str] = (),
    limits_m: Span = UNLIMITED,
) -> LaneTruth:
    """Return what is scored in one lane: inside the file's boundary, and `limits_m` along it.

    A mine that the array never passed over counts as missed only inside the file's boundary. The
    area is that which is both driven and inside.
    """
    located = truth_file.locate_targets(frame, lane_names)
    targets = [target for target in located if math.isfinite(target.along_m)]
    warnings = []
    if count := sum(t.kind == "mine" and math.isnan(t.along_m) for t in located):
        raise InputError(
            f"{truth_file.path}: {count} mines lie where the lane has no fixes, so they cannot be "
            "scored: give their along_m and across_m"
        )
    if truth_file.uses_coordinates and frame.fix_error_m > MAX_FIX_ERROR_M:
        warnings.append(
            f"its fixes have an RMS error of {frame.fix_error_m:.2f} m, which moves the surveyed "
            "truth by as much: use RTK fixes, or a larger --halo-m"
        )
    stated = boundary = truth_file.locate_boundary(frame, lane_names)
    if limits_m != UNLIMITED:
        everywhere = Swath((-1e8, 1e8), (-1e4, 1e4)).corners
        boundary = _clip_polygon(
            everywhere if stated is None else stated, Swath(limits_m, UNLIMITED)
        )
    area_m2 = _compute_polygon_area(
        swath.corners if boundary is None else _clip_polygon(boundary, swath)
    )
    if not area_m2 > 0:
        raise InputError(
            f"{truth_file.path}: the scored boundary lies off the lane, which covers "
            f"{swath.describe()}"
        )

    truth = LaneTruth([], area_m2, [], boundary, warnings)
    undriven = []
    for target, is_inside in zip(targets, truth.contains(_compute_centres(targets)), strict=True):
        is_driven = target.kind != "mine" or is_under_array(target, swath)
        undriven += [target] * bool(is_inside and not is_driven)
        is_scored = is_inside and (is_driven or stated is not None)
        (truth.targets if is_scored else truth.unscored).append(target)
    mines = [target for target in targets if target.kind == "mine"]
    if mines and min(swath.measure_distance_m(t.along_m, t.across_m) for t in mines) > MAX_SITE_M:
        raise InputError(f"{truth_file.path}: {describe_undriven_mines(mines, swath)}")
    if undriven:
        outcome = "are not scored" if stated is None else "count as missed, inside the boundary"
        warnings.append(f"{describe_undriven_mines(undriven, swath)}, and {outcome}")
    return truth


def is_under_array(target: Target, swath: Swath) -> bool:
    return swath.measure_distance_m(target.along_m, target.across_m) <= target.radius_m


def describe_undriven_mines(mines: Sequence[Target], swath: Swath) -> str:
    """Say where `mines` lie against `swath`, and name the mistake that would explain it."""
    points = _compute_centres(mines)
    nearest = min(mines, key=lambda mine: swath.measure_distance_m(mine.along_m, mine.across_m))
    distance_m = swath.measure_distance_m(nearest.along_m, nearest.across_m)
    if distance_m > MAX_SITE_M:
        where = f"{distance_m / 1000:.0f} km away: check the UTM zone, or for swapped columns"
    elif len(mines) > 1 and not any(
        swath.measure_distance_m(mine.across_m, mine.along_m) for mine in mines
    ):
        where = "along_m and across_m look swapped"
    elif (points.real > swath.along_m[1]).all():
        where = f"beyond its end, up to {points.real.max():.1f} m along"
    else:
        where = f"the nearest at {nearest.along_m:.1f}, {nearest.across_m:.1f}"
    count = "1 mine lies" if len(mines) == 1 else f"{len(mines)} mines lie"
    return f"{count} off the lane ({where}), which covers {swath.describe()}"


def _compute_centres(targets: Sequence[Target]) -> C128:
    starts = np.array([complex(t.along_m, t.across_m) for t in targets], complex)
    ends = [complex(t.end_along_m or 0, t.end_across_m or 0) for t in targets]
    return np.where([t.kind == "wire" for t in targets], (starts + ends) / 2, starts)


def _is_inside_polygon(points: C128, corners: C128) -> NDArray[np.bool_]:
    """Count the edges that a ray from each point crosses."""
    inside = np.zeros(len(points), bool)
    for start, end in zip(corners, np.roll(corners, -1), strict=True):
        if start.real != end.real:
            fraction = (points.real - start.real) / (end.real - start.real)
            straddles = (start.real > points.real) != (end.real > points.real)
            inside ^= straddles & (points.imag < start.imag + fraction * (end.imag - start.imag))
    return inside


def _clip_polygon(corners: C128, rectangle: Swath) -> C128:
    """Return the part of a polygon inside `rectangle` (Sutherland-Hodgman)."""
    for axis, (low, high) in ((1, rectangle.along_m), (1j, rectangle.across_m)):
        for sign, limit in ((1, low), (-1, high)):
            margins = sign * ((corners / axis).real - limit)
            clipped = []
            for index, (corner, margin) in enumerate(zip(corners, margins, strict=True)):
                previous, previous_margin = corners[index - 1], margins[index - 1]
                if (margin >= 0) != (previous_margin >= 0):
                    clipped.append(
                        corner + (previous - corner) * margin / (margin - previous_margin)
                    )
                clipped += [corner] * bool(margin >= 0)
            corners = np.array(clipped, complex)
    return corners


def _compute_polygon_area(corners: C128) -> float:
    return abs(float((corners.conj() * np.roll(corners, -1)).imag.sum())) / 2
