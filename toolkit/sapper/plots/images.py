"""A lane of any length as arrays of a few thousand columns, built in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sapper.detection import Detection
from sapper.recording import Array, Recording
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.grid.gridder import Gridder
from sapper_workers.kernels.row_buffer import CHUNK_ROWS
from sapper_workers.layout import BOUNCE, DEPTH, RESIDUAL, SPREAD, STEP_M, TOP
from sapper_workers.model.file import Model
from sapper_workers.records import F32, F64, UNUSABLE, Rows

MAX_COLUMNS = 1500
MAX_SAMPLES = 1024
SURFACE = BOUNCE - TOP


class ColumnRaster:
    """Even columns over a span. Each keeps the strongest item that fell in it; NaN if none did."""

    def __init__(self, span_m: tuple[float, float], step_m: float, shape: Sequence[int]) -> None:
        self.step_m = max(step_m, (span_m[1] - span_m[0]) / MAX_COLUMNS)
        self._first, last = (round(end_m / self.step_m) for end_m in span_m)
        self.values: F32 = np.full((last - self._first + 1, *shape), np.nan, np.float32)
        self._strength = np.full((len(self.values), shape[0]), -np.inf)

    @property
    def edges_m(self) -> F64:
        return (self._first - 0.5 + np.arange(len(self.values) + 1)) * self.step_m

    def add_rows(self, along_m: F64, values: Array, strength: Array) -> None:
        """`values` is [row, channel, ...], and `strength` [row, channel]."""
        columns = np.round(along_m / self.step_m) - self._first
        inside = np.flatnonzero((columns >= 0) & (columns < len(self.values)))
        indices, strength = columns[inside].astype(int), strength[inside]
        np.fmax.at(self._strength, indices, strength)
        rows, channels = np.nonzero(strength == self._strength[indices])
        self.values[indices[rows], channels] = values[inside[rows], channels]


@dataclass
class LaneImages:
    channels: list[int]
    """The channels whose B-scans are kept."""
    recorded: ColumnRaster  # [column, kept channel, sample]
    residual: ColumnRaster  # [column, kept channel, depth], over its running spread at that depth
    plan: ColumnRaster  # [column, channel]: RMS of that under the surface


def build_images(
    recording: Recording,
    result: Detection,
    model: Model,
    profile: RadarProfile,
    span_m: tuple[float, float],
    channels: list[int],
    progress: Callable[[int], object],
) -> LaneImages:
    geometry = recording.geometry
    step_m = result.calibration.step_m if result.calibration else STEP_M
    sample_stride = -(-geometry.samples // MAX_SAMPLES)
    samples = len(range(0, geometry.samples, sample_stride))
    images = LaneImages(
        channels,
        ColumnRaster(span_m, geometry.scan_spacing_m, (len(channels), samples)),
        ColumnRaster(span_m, step_m, (len(channels), DEPTH)),
        ColumnRaster(span_m, step_m, (geometry.channels,)),
    )
    gridder = Gridder(geometry, profile)
    bank = ChannelBank(model, DetectorSettings(name="energy"), geometry.channels)

    def add_rows(rows: Rows) -> None:
        values, reasons = bank.push(rows.traces, rows.reasons)
        residual = values[..., RESIDUAL] / np.maximum(values[..., SPREAD], 1e-9)
        strength = np.sqrt(np.mean(residual[..., SURFACE:] ** 2, axis=-1))
        strength[reasons >= UNUSABLE] = np.nan
        along_m = rows.marks["along_m"]
        images.plan.add_rows(along_m, strength, strength)
        images.residual.add_rows(along_m, residual[:, channels], strength[:, channels])

    for scans, odometer_m in recording.iter_batches(CHUNK_ROWS):
        with np.errstate(over="ignore"):
            shown = scans[:, channels, ::sample_stride].astype(np.float32)
        images.recorded.add_rows(odometer_m, shown, np.zeros(shown.shape[:2]))
        add_rows(gridder.push(scans, odometer_m))
        progress(len(scans))
    add_rows(gridder.finish())
    return images
