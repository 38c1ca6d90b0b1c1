"""Runs one detector over a lane, and turns its output into observations and candidates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from sapper_config.base import InputError
from sapper_workers.alarms import evidence
from sapper_workers.alarms.builder import AlarmBuilder
from sapper_workers.alarms.history import RowHistory
from sapper_workers.alarms.observation import Observation
from sapper_workers.alarms.peaks import Peak, PeakEvent, PeakTracker, mask_scores
from sapper_workers.detectors.interface import Detector, DetectorInput, DetectorOutput, DetectorSpec
from sapper_workers.kernels.row_buffer import KEPT_ROWS
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import F32, Geometry

type Decision = tuple[int, Observation]
"""An observation, after the newest row that it depends on."""


def score_rows(
    spec: DetectorSpec, detector: Detector, history: RowHistory, rows: DetectorInput
) -> DetectorOutput:
    """Push the newest `rows` of `history`, check the scores, and mask those of no usable ground."""
    output = detector.push(rows)
    scores = np.array(output.scores, np.float32, order="C")
    if scores.shape != rows.reasons.shape:
        raise InputError(
            f"the {spec.name} detector returned scores of shape {scores.shape}; "
            f"expected [row, channel] = {rows.reasons.shape}"
        )
    ground = history.stop - spec.lag - len(scores), history.stop - spec.lag
    if not mask_scores(scores, history.marks.get_rows(*ground), history.reasons.get_rows(*ground)):
        raise InputError(f"the {spec.name} detector returned a score that is not a finite number")
    return DetectorOutput(scores, output.auxiliary, output.objects)


class DetectorRunner:
    STATE = ("detector", "tracker")

    def __init__(
        self,
        spec: DetectorSpec,
        calibration: ScoreCalibration,
        geometry: Geometry,
        model: Model,
        history: RowHistory,
        builder: AlarmBuilder,
        *,
        is_companion: bool,
        candidates: bool,
    ) -> None:
        self.spec, self.calibration = spec, calibration
        self.detector = spec.create(geometry, model)
        self.tracker = PeakTracker(geometry, spec, history.marks, evidence.NEEDED_ROWS)
        self.auxiliary: Mapping[str, F32] = {}
        """The detector's other outputs for the last `push`."""
        self._history, self._builder, self._channels = history, builder, geometry.channels
        self._is_companion, self._candidates = is_companion, candidates
        if history.stop:  # a new model added it mid-lane: give it the object under the array
            self.detector.push(history.get_rows(max(history.stop - KEPT_ROWS, 0), history.stop))

    def push(self, rows: DetectorInput) -> list[Decision]:
        """Take the newest `rows` of the history, and return the decisions in row order."""
        output = score_rows(self.spec, self.detector, self._history, rows)
        self.auxiliary = output.auxiliary
        if self.spec.alarm_kind == "wire":
            return list(self._describe_objects(output, self._history.stop - len(rows.marks)))
        lists_candidates = self._candidates and not self._is_companion
        floor = self.calibration.floor if lists_candidates else self.calibration.threshold
        events = self.tracker.push(output, floor)
        return [(event.row, found) for event in events if (found := self._describe_peak(event))]

    def count_pending_rows(self) -> int:
        """Return how many of the newest rows may hold an object that has no observation yet."""
        if self.spec.alarm_kind == "wire":
            return max(self.spec.lag, self.detector.count_pending_rows())
        return self.tracker.settle_rows if self._is_companion else self.spec.lag

    def _describe_objects(self, output: DetectorOutput, first_row: int) -> Iterator[Decision]:
        for index, found in output.objects:
            row, alarm = first_row + index, replace(found, model=self._builder.model_name)
            if not alarm.candidate:
                image = evidence.build_wire_evidence(self._history, alarm, row)
                yield row, Observation("companion", alarm, image)
            elif self._candidates:
                yield row, Observation("companion", alarm)

    def _describe_peak(self, event: PeakEvent) -> Observation | None:
        peak = event.peak
        overtaken = tuple(self._get_peak_id(other) for other in event.overtaken if other.is_raised)
        if event.phase == "rise":
            peak.is_raised = bool(overtaken) or peak.score >= self.calibration.threshold
            if self._is_companion or not peak.is_raised:
                return None
        alarm = self._builder.build_alarm(event, self.spec, self.calibration)
        if alarm.candidate:
            return Observation("settle", alarm) if self._candidates else None
        across_m = self._history.across_m[peak.channel]
        image = evidence.build_evidence(self._history, peak.row, across_m, event.row)
        phase = "companion" if self._is_companion else event.phase
        return Observation(
            phase, alarm, image, self._get_peak_id(peak), overtaken, self.spec.merge_radius_m
        )

    def _get_peak_id(self, peak: Peak) -> int:
        return peak.row * self._channels + peak.channel
