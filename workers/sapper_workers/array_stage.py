"""The stage that looks across channels: from scored rows to observations and coverage cells."""

import heapq
from collections.abc import Iterable
from dataclasses import replace
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DetectorSettings
from sapper_workers.alarms.array_output import ArrayOutput, CellRows
from sapper_workers.alarms.builder import AlarmBuilder
from sapper_workers.alarms.history import RowHistory
from sapper_workers.alarms.observation import Observation
from sapper_workers.alarms.runner import Decision, DetectorRunner
from sapper_workers.coverage.cells import REASON_MASK
from sapper_workers.coverage.estimator import CoverageEstimator
from sapper_workers.coverage.runs import build_stretches
from sapper_workers.detectors.interface import DetectorInput, DetectorSpec
from sapper_workers.detectors.registry import calibrate_detector, get_detector
from sapper_workers.kernels.row_buffer import CHUNK_ROWS
from sapper_workers.layout import PAD_ROWS
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import MARK, Geometry, Reason, Scored, Stretch
from sapper_workers.state import preserve_state

WIRE_ECHO_MARGIN = 1.5
"""The most by which a bare wire's anomaly score exceeds the anomaly threshold."""
EXPIRY_ROWS = 2 * PAD_ROWS
"""Rows after a provisional flush by which the detectors have confirmed what they will."""
_IS_BLIND = np.array([reason.state == "not_examined" for reason in Reason])


class ArrayStage:
    """One lane through the selected detector and its companions."""

    STATE = (
        "_history",
        "_selected",
        "_companions",
        "_estimator",
        "_held_marks",
        "_held_cells",
        "_expiry_row",
    )

    def __init__(
        self, geometry: Geometry, model: Model, settings: DetectorSettings, candidates: bool = False
    ) -> None:
        """With `candidates`, peaks under the threshold are reported too."""
        self._geometry, self._settings, self._candidates = geometry, settings, candidates
        self._model, spec = model, get_detector(settings.name)
        self._history = RowHistory(geometry)
        self._builder = AlarmBuilder(geometry, settings, self._history, spec.inputs, model)
        calibration = calibrate_detector(model, settings)
        self._selected = self._create_runner(spec, calibration, is_companion=False)
        self._companions: dict[str, DetectorRunner] = {}
        self._estimator = CoverageEstimator(geometry, model, settings)
        self._held_marks = np.empty(0, MARK)
        self._held_cells = np.empty((0, geometry.channels), np.uint16)
        self._expiry_row = -1
        self._update_companions()

    def set_model(self, model: Model) -> None:
        """Change models between two rows."""
        if model.name == self._model.name:
            return
        self._selected.calibration = calibrate_detector(model, self._settings)
        self._model = model
        self._selected.detector.set_model(model)
        self._builder.set_model(model)
        self._estimator.set_model(model)
        self._update_companions()

    def push(self, marks: NDArray[np.void], scored: Scored) -> ArrayOutput:
        output = ArrayOutput()
        for start in range(0, len(marks), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            chunk = Scored(scored.values[part], scored.reasons[part])
            output.extend(self._push_chunk(self._history.append(marks[part], chunk)))
        return output

    def finish(self) -> ArrayOutput:
        """Decide everything that is pending."""
        output = self.push(*self._history.create_padding(PAD_ROWS))
        output.extend(ArrayOutput(decided=self._release_rows(len(self._held_marks))))
        return output

    def flush(self, marks: NDArray[np.void], scored: Scored) -> ArrayOutput:
        """Return what the lane would give if it ended with these rows, and then forget them.

        The observations are provisional. So is the coverage, which is not for the record.
        """
        with preserve_state(self):
            output = self.push(marks, scored)
            output.extend(self.finish())
        output.observations = [
            found._replace(phase="provisional", alarm=replace(found.alarm, settled=False))
            for found in output.observations
            if found.alarm and found.alarm.settled and not found.alarm.candidate
        ]
        if output.observations:
            self._expiry_row = self._history.stop + EXPIRY_ROWS
        return output

    def get_pending_coverage(self) -> list[Stretch]:
        """Return the ground that the selected detector has scored, but a companion still holds."""
        count = max(
            len(self._held_marks) - max(self._selected.spec.lag - self._estimator.lag, 0), 0
        )
        return build_stretches(self._held_marks[:count], self._held_cells[:count])

    def _create_runner(
        self, spec: DetectorSpec, calibration: ScoreCalibration, is_companion: bool
    ) -> DetectorRunner:
        shared = self._geometry, self._model, self._history, self._builder
        return DetectorRunner(
            spec, calibration, *shared, is_companion=is_companion, candidates=self._candidates
        )

    def _update_companions(self) -> None:
        """Start, update or stop each companion, as the model and the settings allow."""
        running, self._companions = self._companions, {}
        for companion in self._selected.spec.companions:
            spec = companion.spec
            calibration = companion.calibrate(self._geometry, self._model, self._settings)
            if calibration is None:
                continue
            if runner := running.get(spec.name):
                runner.calibration = calibration
                runner.detector.set_model(self._model)
            self._companions[spec.name] = runner or self._create_runner(spec, calibration, True)
        anomalies = [
            r.calibration for r in self._companions.values() if r.spec.alarm_kind != "wire"
        ]
        limits = [c.compute_confidence(c.threshold + WIRE_ECHO_MARGIN) for c in anomalies]
        self._echo_limit = float(min(limits, default=0.0))

    def _push_chunk(self, rows: DetectorInput) -> ArrayOutput:
        output = ArrayOutput(self._run_detectors(rows))
        self._add_coverage(rows, output)
        stop = self._history.stop - self._selected.spec.lag
        scored = stop - len(rows.marks), stop
        along_m = self._history.marks.get_rows(*scored)["along_m"]
        is_ground = ~np.isnan(along_m)
        scores = self._selected.tracker.get_scores(*scored)[is_ground]
        output.heat_along_m = along_m[is_ground]
        output.heat = np.asarray(self._selected.calibration.compute_confidence(scores), np.float32)
        stop = min(stop, self._history.stop - self._estimator.lag)
        marks = self._history.marks.get_rows(stop - len(rows.marks), stop)
        if len(newest_m := _get_newest(marks, marks["along_m"])):
            output.decided_m = float(newest_m[0])
        output.reasons = _get_newest(rows.marks, rows.reasons)
        return output

    def _run_detectors(self, rows: DetectorInput) -> list[Observation]:
        """Return the observations in the order of their deciding rows.

        Alarm ids and revisions are then the same however the rows were batched.
        """
        queues: list[Iterable[Decision]] = [self._selected.push(rows)]
        rows = rows._replace(upstream=self._selected.auxiliary)
        queues += (runner.push(rows) for runner in self._companions.values())
        if 0 <= self._expiry_row < self._history.stop:
            queues.append([(self._expiry_row, Observation("expire"))])
            self._expiry_row = -1
        if not any(queues):
            return []
        decisions = heapq.merge(*queues, key=itemgetter(0))
        return [found._replace(echo_limit=self._echo_limit) for _, found in decisions]

    def _add_coverage(self, rows: DetectorInput, output: ArrayOutput) -> None:
        """Hold each row's coverage until the slowest detector has reported what lies in it."""
        stop = self._history.stop - self._estimator.lag
        marks = self._history.marks.get_rows(stop - len(rows.marks), stop)
        cells = self._estimator.push(rows.marks, rows.values, rows.reasons)
        output.cells = _get_newest(marks, cells)
        if (is_blind := _IS_BLIND[cells & REASON_MASK]).any():
            blind_rows = is_blind.any(axis=1)
            output.blind = marks[blind_rows], cells[blind_rows]
        self._held_marks = np.concatenate([self._held_marks, marks], dtype=MARK)
        self._held_cells = np.concatenate([self._held_cells, cells])
        runners = self._selected, *self._companions.values()
        pending = max(runner.count_pending_rows() for runner in runners) - self._estimator.lag
        output.decided = self._release_rows(max(len(self._held_marks) - max(pending, 0), 0))

    def _release_rows(self, count: int) -> CellRows:
        marks, cells = self._held_marks, self._held_cells
        self._held_marks, self._held_cells = marks[count:].copy(), cells[count:].copy()
        return marks[:count], cells[:count]


def _get_newest[Item: np.generic](marks: NDArray[np.void], rows: NDArray[Item]) -> NDArray[Item]:
    """Return a copy of the last of `rows` that stands for ground, or an empty array."""
    (ground,) = np.nonzero(~np.isnan(marks["along_m"]))
    newest: NDArray[Item] = rows[ground[-1:]].ravel()
    return newest
