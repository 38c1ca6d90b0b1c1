"""Describes a peak as an alarm: position, scores, confidence, material and depth."""

from dataclasses import replace

import numpy as np

from sapper_config.detection import DetectorSettings
from sapper_workers.alarms import materials
from sapper_workers.alarms.evidence import get_channel_scores
from sapper_workers.alarms.history import RowHistory
from sapper_workers.alarms.peaks import Peak, PeakEvent
from sapper_workers.detectors.interface import DetectorSpec, ScoreColumn
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.layout import RESIDUAL
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import UNUSABLE, Alarm, Geometry, Material

MIN_LOOKALIKE_PENALTY = 0.5
"""The logit penalty from which an alarm is labelled as resembling a dug false alarm."""
VELOCITY_RANGE_M_PER_NS = 0.05, 0.2
"""From saturated clay to dry sand."""
MIN_VELOCITY_DEPTH_M = 0.04
"""Over a shallower mine the delay is too short to give a velocity."""


class AlarmBuilder:
    def __init__(
        self,
        geometry: Geometry,
        settings: DetectorSettings,
        history: RowHistory,
        columns: tuple[ScoreColumn, ...],
        model: Model,
    ) -> None:
        """`columns` are the channel stage's scores that settled alarms list."""
        self._history, self._columns = history, columns
        self._neighbours = find_neighbours(geometry)
        self._soil_velocity = settings.soil_velocity_m_per_ns
        self.set_model(model)

    def set_model(self, model: Model) -> None:
        self.model_name, self._materials = model.name, model.get_part("materials")

    def build_alarm(
        self, event: PeakEvent, spec: DetectorSpec, calibration: ScoreCalibration
    ) -> Alarm:
        peak, is_settled = event.peak, event.phase == "settle"
        scores = get_channel_scores(self._history, peak, self._columns) if is_settled else {}
        penalty = peak.auxiliary.get("lookalike", 0.0)
        alarm = Alarm(
            id=0,
            revision=0,
            kind=spec.alarm_kind,
            along_m=peak.along_m,
            across_m=peak.across_m,
            score=peak.score,
            confidence=float(calibration.compute_confidence(peak.score - penalty)),
            raised_at_m=float(self._history.marks.get_row(event.row)["needed_m"]),
            model=self.model_name,
            settled=is_settled,
            candidate=not peak.is_raised,
            scores=scores | {spec.score_name: peak.score},
            lookalike=penalty >= MIN_LOOKALIKE_PENALTY,
        )
        if is_settled and peak.is_raised and alarm.kind == "mine":
            return self._add_material_and_depth(alarm, peak)
        return alarm

    def _add_material_and_depth(self, alarm: Alarm, peak: Peak) -> Alarm:
        """The detector's own outputs take precedence over the subspace fit's."""
        material, depth_m, velocity = None, peak.auxiliary.get("depth_m"), None
        if self._materials:
            material, delay_ns = self._fit_subspaces(peak)
            if self._soil_velocity or depth_m is None:
                velocity = self._soil_velocity or float(self._materials["velocity_m_per_ns"])
                depth_m = delay_ns * velocity / 2
            elif depth_m >= MIN_VELOCITY_DEPTH_M and delay_ns > 0:
                velocity = round(
                    float(np.clip(2 * depth_m / delay_ns, *VELOCITY_RANGE_M_PER_NS)), 3
                )
        if "metal" in peak.auxiliary:
            material = materials.name_material(peak.auxiliary["metal"])
        depth_m = None if depth_m is None else round(max(depth_m, 0.0), 3)
        return replace(alarm, material=material, depth_m=depth_m, velocity_m_per_ns=velocity)

    def _fit_subspaces(self, peak: Peak) -> tuple[Material, float]:
        """Return the material, and the two-way time from the surface to the mine's top."""
        history = self._history
        row = history.find_row(peak.along_m, peak.row - 2, peak.row + 3)
        rows = history.get_rows(row - materials.HALF_ROWS, row + materials.HALF_ROWS + 1)
        signatures = materials.extract_signatures(
            rows.values[..., RESIDUAL],
            history.find_channel(row, peak.across_m),
            self._neighbours,
            rows.reasons < UNUSABLE,
        )
        material, delay = materials.classify_material(self._materials, signatures)
        return material, delay * float(history.marks.get_row(row)["interval_ns"])
