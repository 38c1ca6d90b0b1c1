"""The whole detector in one process: what ingest, the workers and fusion do between them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_workers.alarms.association_stage import AssociationStage
from sapper_workers.array_stage import ArrayStage
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.detectors.columns import HMM
from sapper_workers.detectors.registry import DEFAULT
from sapper_workers.grid.gridder import Gridder
from sapper_workers.kernels.row_buffer import CHUNK_ROWS
from sapper_workers.model.file import Model
from sapper_workers.records import F64, DetectionUpdate, Geometry, Rows
from sapper_workers.state import preserve_state

_TEST_OBJECT_M = 4.5, 0.33


class Pipeline:
    """One lane through the gridder and the channel, array and association stages."""

    def __init__(
        self,
        geometry: Geometry,
        model: Model,
        settings: DetectorSettings,
        profile: RadarProfile | None = None,
        candidates: bool = False,
    ) -> None:
        self.gridder = Gridder(geometry, profile)
        self.positions_m: F64 = np.empty(0)
        """As `Gridder.positions_m`, for the last `push`."""
        self._bank = ChannelBank(model, settings, geometry.channels)
        self._array = ArrayStage(geometry, model, settings, candidates)
        self._association = AssociationStage()

    def prime(self, scans: NDArray[Any], odometer_m: F64) -> None:
        """Learn the calibration and background from other scans, before the first `push`."""
        self._process_rows(self.gridder.prime(scans, odometer_m))

    def push(
        self, scans: NDArray[Any], odometer_m: F64, fixes: F64 | None = None
    ) -> DetectionUpdate:
        """Take `scans` [scan, channel, sample]. `fixes` are as for `Gridder.push`."""
        update, self.positions_m = DetectionUpdate(), np.empty(len(scans))
        for start in range(0, len(scans), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            part_fixes = None if fixes is None else fixes[part]
            rows = self.gridder.push(scans[part], odometer_m[part], part_fixes)
            self.positions_m[part] = self.gridder.positions_m
            update.extend(self._process_rows(rows))
        return update

    def flush(self) -> DetectionUpdate:
        """Raise unsettled alarms on the scans so far, as when the vehicle stops."""
        with preserve_state(self.gridder), preserve_state(self._bank):
            rows = self.gridder.finish()
            scored = self._bank.push(rows.traces, rows.reasons)
        update = self._association.push(self._array.flush(rows.marks, scored))
        update.coverage.clear()
        return update

    def finish(self) -> DetectionUpdate:
        update = self._process_rows(self.gridder.finish())
        update.extend(self._association.push(self._array.finish()))
        update.extend(self._association.finish())
        return update

    def _process_rows(self, rows: Rows) -> DetectionUpdate:
        scored = self._bank.push(rows.traces, rows.reasons)
        return self._association.push(self._array.push(rows.marks, scored))


def _build_test_lane() -> tuple[Geometry, F64]:
    """Return six metres of noisy ground, with a flat-topped hyperbola at `_TEST_OBJECT_M`."""
    geometry = Geometry(96, 0.125, 0.075, (0.0, 0.165, 0.33, 0.495, 0.66))
    random = np.random.default_rng(0)
    along_m, across_m = np.meshgrid(np.arange(80) * 0.075, geometry.channel_across_m, indexing="ij")
    distance_m = np.hypot(along_m - _TEST_OBJECT_M[0], across_m - _TEST_OBJECT_M[1])[..., None]

    def compute_ricker(delay_ns: Any) -> Any:
        phase = (np.pi * (np.arange(96) * 0.125 - delay_ns)) ** 2
        return (1 - 2 * phase) * np.exp(-phase)

    ground_ns = 3.5 + random.normal(0, 0.05, distance_m.shape)
    delay_ns = 1.3 + (np.hypot(0.3, np.maximum(distance_m - 0.05, 0)) - 0.3) / 0.15
    echo = 0.9 * np.exp(-((distance_m / 0.24) ** 2)) * compute_ricker(ground_ns + delay_ns)
    scans = compute_ricker(ground_ns) + echo + 0.5 * compute_ricker(2.0)
    return geometry, scans + random.normal(0, 0.01, scans.shape)


def run_self_test(model: Model) -> None:
    """Load every kernel, and check that each detector ranks a known object first."""
    geometry, scans = _build_test_lane()
    for name in (DEFAULT.name, HMM.name):
        pipeline = Pipeline(geometry, model, DetectorSettings(name=name), candidates=True)
        update = pipeline.push(scans, np.arange(len(scans), dtype=float) * geometry.scan_spacing_m)
        update.extend(pipeline.finish())
        mines = (alarm for alarm in update.alarms + update.candidates if alarm.kind == "mine")
        best = max(mines, key=lambda alarm: alarm.score, default=None)
        if best is None or math.dist((best.along_m, best.across_m), _TEST_OBJECT_M) > 0.25:
            raise RuntimeError(f"self-test failed: the {name} detector missed a known object")
        if not any(stretch.sensitivity is not None for stretch in update.coverage):
            raise RuntimeError("self-test failed: valid traces were given no sensitivity")
