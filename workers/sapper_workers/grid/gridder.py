"""The grid stage: from any radar's scans to checked rows on the detector's grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_config.detection import RadarProfile
from sapper_workers.grid.along_track import AlongTrackResampler
from sapper_workers.grid.calibration import Calibration
from sapper_workers.grid.odometer import OdometerMonitor
from sapper_workers.grid.scan_buffer import ScanBatch, ScanBuffer, compute_max_scans
from sapper_workers.grid.trace_converter import (
    CALIBRATION_DISTANCE_M,
    TraceConverter,
    check_uncalibrated_scans,
    measure_spacing_m,
)
from sapper_workers.grid.warm_up import build_reset_row, build_warm_up_rows
from sapper_workers.layout import STEP_M, WINDOW
from sapper_workers.records import F64, MARK, Geometry, Reason, Rows
from sapper_workers.state import capture_state, restore_state

MIN_CALIBRATION_SCANS = 24
MIN_LINE_M = 2.0
"""On a shorter line a mine can fill half the scans, and become part of the background."""
MAX_PRIMER_M = 6.0
MAX_ODOMETER_M = 1e7
_STREAM_STATE = ("_scan_count", "_min_buffer_step_m", "_odometer", "_buffer", "_resampler")
_CONVERTER_PREFIX = "converter."


class Gridder:
    """Buffers a lane's first metres until it has calibrated on them, and then streams.

    It keeps buffering the newest metres, to calibrate again if the radar's signal changes.
    """

    def __init__(self, geometry: Geometry, profile: RadarProfile | None = None) -> None:
        self.positions_m: F64 = np.empty(0)
        """Lane position of each scan of the last push: its odometer, corrected if faulty."""
        self._geometry, self._profile = geometry, profile or RadarProfile()
        self._max_scans = compute_max_scans(geometry.channels * geometry.samples)
        self._min_buffer_step_m = min(geometry.scan_spacing_m, STEP_M) / 4
        self._scan_count = 0
        self._odometer = OdometerMonitor(geometry)
        self._buffer = ScanBuffer(self._max_scans)
        self._converter: TraceConverter | None = None
        self._resampler = AlongTrackResampler(geometry.channels)
        spacing_m = geometry.scan_spacing_m
        self._resampler.set_grid(max(STEP_M, spacing_m), spacing_m, geometry.sample_interval_ns)

    @property
    def calibration(self) -> Calibration | None:
        return self._converter.calibration if self._converter else None

    def push(self, scans: NDArray[Any], odometer_m: F64, fixes: F64 | None = None) -> Rows:
        """Return the rows that `scans` [scan, channel, sample], of any number type, complete.

        `fixes` is [scan, (latitude, longitude, 1-sigma error in metres)], NaN where unknown.
        """
        batch = self._create_batch(scans, odometer_m, self._scan_count)
        self._scan_count += len(scans)
        parts: list[Rows] = []
        for piece in self._odometer.correct_batch(batch, fixes):
            while len(piece.scans):
                consume = self._stream_scans if self._converter else self._buffer_scans
                piece = piece.select(slice(consume(piece, parts), None))
        self._buffer.copy_views()
        self.positions_m = batch.positions_m
        return self._concatenate_rows(parts)

    def finish(self) -> Rows:
        """Return the remaining rows, and the padding that draws out every lagging score."""
        parts = [] if self._converter or not self._buffer else self._calibrate_on_buffer()
        return self._concatenate_rows([*parts, self._resampler.end_pass()])

    def prime(self, scans: NDArray[Any], odometer_m: F64) -> Rows:
        """Calibrate on other scans of this radar, before the first push. Return warm-up rows.

        If they show no steady echo, `calibration` stays None and there are no rows.
        """
        batch = self._create_batch(scans, odometer_m, 0)
        buffer = ScanBuffer(self._max_scans)
        for index in range(len(scans)):
            self._append_if_moved(buffer, batch, index)
            if abs(buffer.get_position_m(-1) - buffer.get_position_m(0)) >= MAX_PRIMER_M:
                break
        batch = buffer.to_batch() if len(buffer) > 1 else batch.select(slice(self._max_scans))
        if not len(scans) or not (converter := self._calibrate(batch)):
            return self._concatenate_rows([])
        self._set_converter(converter, batch)
        rows = build_warm_up_rows(self._convert_buffered(converter, batch))
        rows.marks["needed_m"] = rows.marks["scan"] = 0
        self._resampler = AlongTrackResampler(self._geometry.channels)
        self._set_converter(converter, batch)
        return rows

    def get_recent_scans(self) -> tuple[NDArray[Any], F64] | None:
        """Return the newest metres' scans and positions for `prime`; None unless they are sound."""
        converter = self._converter
        if not (converter and self._buffer.is_full) or converter.is_drifting:
            return None
        batch = self._buffer.to_batch()
        if converter.is_provisional or batch.estimated.any():
            return None
        return batch.scans, batch.positions_m

    def get_state(self) -> dict[str, NDArray[Any]]:
        arrays = self._converter.to_arrays() if self._converter else {}
        converter = {_CONVERTER_PREFIX + name: array for name, array in arrays.items()}
        return capture_state(self, _STREAM_STATE) | converter

    def set_state(self, state: dict[str, NDArray[Any]]) -> None:
        arrays = {
            name.removeprefix(_CONVERTER_PREFIX): array
            for name, array in state.items()
            if name.startswith(_CONVERTER_PREFIX)
        }
        stream = {name: a for name, a in state.items() if not name.startswith(_CONVERTER_PREFIX)}
        restore_state(self, stream, _STREAM_STATE)
        self._converter = TraceConverter.from_arrays(self._geometry, arrays) if arrays else None

    def _create_batch(self, scans: NDArray[Any], odometer_m: F64, first_number: int) -> ScanBatch:
        positions_m = np.array(odometer_m, np.float64)
        expected = len(positions_m), self._geometry.channels, self._geometry.samples
        if scans.shape != expected:
            raise InputError(
                f"scans have shape {scans.shape}; the lane's geometry needs {expected}"
            )
        if not (np.abs(positions_m) < MAX_ODOMETER_M).all():
            raise InputError(f"an odometer position is not a number under {MAX_ODOMETER_M:.0f} m")
        numbers = np.arange(first_number, first_number + len(scans))
        return ScanBatch(scans, positions_m, numbers, np.zeros(len(scans), np.bool_))

    def _append_if_moved(self, buffer: ScanBuffer, batch: ScanBatch, index: int) -> None:
        last_m = buffer.get_position_m(-1) if buffer else math.inf
        if abs(batch.positions_m.item(index) - last_m) >= self._min_buffer_step_m:
            buffer.append(batch, index)

    def _extend_buffer(self, batch: ScanBatch) -> None:
        positions_m = batch.positions_m
        steps_m = np.abs(positions_m[1:] - positions_m[:-1])
        last_m = self._buffer.get_position_m(-1) if self._buffer else math.inf
        if steps_m.min(initial=abs(positions_m[0] - last_m)) >= self._min_buffer_step_m:
            self._buffer.extend(batch)
            return
        for index in range(len(positions_m)):
            self._append_if_moved(self._buffer, batch, index)

    def _buffer_scans(self, batch: ScanBatch, parts: list[Rows]) -> int:
        """Buffer scans until there are enough to calibrate on. Return the number consumed."""
        buffer = self._buffer
        for index in range(len(batch.scans)):
            self._append_if_moved(buffer, batch, index)
            is_far = (
                abs(buffer.get_position_m(-1) - buffer.get_position_m(0)) >= CALIBRATION_DISTANCE_M
            )
            if buffer.is_full or (is_far and len(buffer) >= MIN_CALIBRATION_SCANS):
                parts += self._calibrate_on_buffer()
                return index + 1
        return len(batch.scans)

    def _stream_scans(self, batch: ScanBatch, parts: list[Rows]) -> int:
        """Convert the first scans of `batch`. Return the number consumed."""
        assert self._converter
        count, has_drifted = self._resample_scans(self._converter, batch, parts, stop_on_drift=True)
        self._extend_buffer(batch.select(slice(count)))
        if has_drifted:
            parts += self._verify_calibration(self._converter)
        return count

    def _resample_scans(
        self, converter: TraceConverter, batch: ScanBatch, parts: list[Rows], stop_on_drift: bool
    ) -> tuple[int, bool]:
        traces, reasons, has_drifted = converter.convert_scans(batch, stop_on_drift)
        _, positions_m, numbers, estimated = batch.select(slice(len(traces)))
        if estimated.any():
            reasons[estimated] = np.maximum(reasons[estimated], Reason.ODOMETER)
        parts += self._resampler.push(traces, reasons, positions_m, numbers)
        return len(traces), has_drifted

    def _calibrate(self, batch: ScanBatch) -> TraceConverter | None:
        return TraceConverter.calibrate(batch, self._geometry, self._profile)

    def _calibrate_on_buffer(self) -> list[Rows]:
        """Calibrate for the first time, and return the buffered scans' rows."""
        batch = self._buffer.to_batch()
        if converter := self._calibrate(batch):
            return self._restart_with(converter, batch)
        self._buffer.keep_newest(0)
        reasons = np.maximum(check_uncalibrated_scans(batch.scans), np.uint8(Reason.DEAD))
        blank = np.zeros((*reasons.shape, WINDOW), np.float32)
        return self._resampler.push(blank, reasons, batch.positions_m, batch.numbers)

    def _verify_calibration(self, converter: TraceConverter) -> list[Rows]:
        """Calibrate on the newest metres. If that is better or different, examine them again."""
        batch = self._buffer.to_batch()
        candidate = self._calibrate(batch) if self._buffer.is_full else None
        if candidate is None or candidate.is_provisional:
            return []
        if not (converter.is_provisional or candidate.differs_from(converter)):
            converter.set_references(batch.scans)
            return []
        last_rows, warm_up, rows = self._restart_with(candidate, batch)
        return [last_rows, build_reset_row(warm_up), warm_up, rows]

    def _restart_with(self, converter: TraceConverter, batch: ScanBatch) -> list[Rows]:
        """Return the end of the last pass, warm-up rows, and the rows of the buffered `batch`."""
        last_rows = self._resampler.end_pass()
        self._set_converter(converter, batch)
        self._extend_buffer(batch)
        rows = self._convert_buffered(converter, batch)
        rows.marks["needed_m"], rows.marks["scan"] = batch.positions_m[-1], batch.numbers[-1]
        warm_up = build_warm_up_rows(rows)
        if np.ptp(batch.positions_m) < MIN_LINE_M:
            np.maximum(rows.reasons, np.uint8(Reason.SHORT_LINE), out=rows.reasons)
        return [last_rows, warm_up, rows]

    def _set_converter(self, converter: TraceConverter, batch: ScanBatch) -> None:
        self._converter, calibration = converter, converter.calibration
        spacing_m = measure_spacing_m(batch.positions_m, self._geometry.scan_spacing_m)
        self._resampler.set_grid(calibration.step_m, spacing_m, calibration.interval_ns)
        # Thinned to about one scan a row, the buffer spans the same distance at any speed.
        self._min_buffer_step_m = 0.7 * calibration.step_m
        scan_count = round(CALIBRATION_DISTANCE_M / max(spacing_m, calibration.step_m))
        self._buffer = ScanBuffer(min(max(scan_count, MIN_CALIBRATION_SCANS), self._max_scans))

    def _convert_buffered(self, converter: TraceConverter, batch: ScanBatch) -> Rows:
        """Return the rows of `batch`, of which there is at least one."""
        parts: list[Rows] = []
        while len(batch.scans):
            count, _ = self._resample_scans(converter, batch, parts, stop_on_drift=False)
            batch = batch.select(slice(count, None))
        rows = self._concatenate_rows(parts)
        has_ground = not np.isnan(rows.marks["along_m"]).all()
        return rows if has_ground else self._concatenate_rows([rows, self._resampler.end_pass()])

    def _concatenate_rows(self, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        channels = self._geometry.channels
        empty = Rows(
            np.empty(0, MARK),
            np.empty((0, channels, WINDOW), np.float32),
            np.empty((0, channels), np.uint8),
        )
        return Rows(*(np.concatenate(column) for column in zip(empty, *parts, strict=True)))
