"""A dig's verdict with the preprocessed rows around it, recomputed from the stored scans."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings, RadarProfile
from sapper_workers.channel_stage import Preprocessor
from sapper_workers.grid.gridder import Gridder
from sapper_workers.grid.neighbours import NEIGHBOUR_SPACING_M
from sapper_workers.learning.labelled_rows import (
    ROWS_AFTER,
    ROWS_BEFORE,
    LabelledRows,
    extract_patch,
)
from sapper_workers.records import F64, UNUSABLE, Geometry, Rows, Scored

LEAD_M = 15.0
"""Scans from this far before a dig restore the preprocessor's state there."""
AROUND_ROWS = 160
"""Rows on each side of a missed mine that are stored as negative examples."""
CLEAR_M = 0.6


@dataclass(frozen=True, eq=False)
class DigSample:
    """What was dug up, and the preprocessed rows around it."""

    mine: bool
    position_m: tuple[float, float]
    geometry: Geometry
    along_m: F64
    scored: Scored

    def crop(self, rows: int) -> DigSample:
        row = int(np.nanargmin(np.abs(self.along_m - self.position_m[0])))
        span = slice(max(row - rows, 0), row + rows + 1)
        scored = Scored(self.scored.values[span], self.scored.reasons[span])
        return replace(self, along_m=self.along_m[span], scored=scored)

    @property
    def patch(self) -> LabelledRows:
        return extract_patch(self.geometry, self.along_m, self.scored, self.position_m, self.mine)

    @property
    def surroundings(self) -> LabelledRows:
        """The ground around the dig, where learning must not add alarms."""
        across_m = np.array(self.geometry.channel_across_m)
        distance_m = np.hypot(
            self.along_m[:, None] - self.position_m[0], across_m - self.position_m[1]
        )
        distance_m[:ROWS_BEFORE] = distance_m[-ROWS_AFTER:] = np.nan
        return LabelledRows(self.geometry, self.scored, [], distance_m > CLEAR_M)


def extract_dig_sample(
    geometry: Geometry,
    scans: NDArray[Any],
    odometer_m: F64,
    position_m: tuple[float, float],
    mine: bool,
    settings: DetectorSettings,
    profile: RadarProfile,
) -> DigSample:
    """Preprocess the raw `scans` of one pass over `position_m`."""
    across_m = np.array(geometry.channel_across_m)
    if np.abs(across_m - position_m[1]).min() > 2 * NEIGHBOUR_SPACING_M:
        raise InputError(
            f"no channel passed over {position_m[1]:.2f} m across: they span "
            f"{across_m.min():.2f} to {across_m.max():.2f} m"
        )
    gridder = Gridder(geometry, profile)
    parts = [gridder.push(scans, odometer_m), gridder.finish()]
    rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
    with_bands = settings.model_copy(update={"name": DEFAULT_DETECTOR})
    values, reasons = Preprocessor(with_bands, geometry.channels).push(rows.traces, rows.reasons)
    along_m = rows.marks["along_m"]
    near = (
        np.hypot(along_m[:, None] - position_m[0], across_m - position_m[1])
        < 3 * NEIGHBOUR_SPACING_M
    )
    if not (reasons[near] < UNUSABLE).any():
        raise InputError("the scans at that position hold no usable trace")
    return DigSample(mine, position_m, geometry, along_m, Scored(values, reasons)).crop(AROUND_ROWS)
