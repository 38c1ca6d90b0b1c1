"""Wires at any bearing, traced through the network's `wire` output.

The energy map finds lines within 54 degrees of the cross-track direction. The network marks the
cells over a wire whichever way it runs, if the antennas' polarisation lets it echo at all.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.interface import Detector, DetectorInput, DetectorOutput, DetectorSpec
from sapper_workers.detectors.network.inference import LAG
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import F64, Alarm, Geometry
from sapper_workers.state import State, decode_json, encode_json

MIN_LOGIT = -2.5
"""A cell from this logit up joins a component."""
THRESHOLD = -1.0
"""The least mean logit, over a component's length, that makes it a wire. The network is trained
on few wire cells, so its logits are low. Chosen on simulated validation lanes."""
MIN_LENGTH_M = 0.9
MAX_WIDTH_RATIO = 0.25
"""Of a component's standard deviations across and along its axis."""
LINK_M = 0.4
GAP_ROWS = 4
"""A component that has gained no cell for this many rows is finished."""
REPORT_ROWS = 12
"""An unfinished component is evaluated at this interval, so that a long wire alarms early."""
MAX_ROWS = 4 * REPORT_ROWS
"""A longer component is cut. Association joins the pieces."""

type Cell = list[float]
"""Row, along_m, across_m, logit."""


class WireTracer(Detector):
    def __init__(self, geometry: Geometry, model: Model) -> None:
        self._across_m = geometry.channel_across_m
        self._components: list[list[Cell]] = []
        self._along_m = [math.nan] * LAG
        self._row_count = 0

    def push(self, rows: DetectorInput) -> DetectorOutput:
        logits = rows.upstream.get("wire")
        if logits is None:  # rows from before a change of model
            logits = np.full(rows.reasons.shape, 2 * MIN_LOGIT, np.float32)
        along_m = self._along_m + rows.marks["along_m"].tolist()
        first_row = self._row_count
        wires: list[tuple[int, Alarm]] = []
        self._along_m, self._row_count = along_m[-LAG:], first_row + len(logits)
        for index, peak in enumerate(logits.max(axis=1).tolist()):
            if peak >= MIN_LOGIT and not math.isnan(along_m[index]):
                for across_m, logit in zip(self._across_m, logits[index].tolist(), strict=True):
                    if logit >= MIN_LOGIT:
                        self._add_cell([first_row + index, along_m[index], across_m, logit])
            if self._components:
                raised_at_m = float(rows.marks["needed_m"][index])
                wires += ((index, wire) for wire in self._report(first_row + index, raised_at_m))
        return DetectorOutput(logits, objects=wires)

    def count_pending_rows(self) -> int:
        return LAG + REPORT_ROWS

    def get_state(self) -> State:
        return {"json": encode_json([self._components, self._along_m, self._row_count])}

    def set_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._components, self._along_m, self._row_count = decode_json(state["json"])

    def _add_cell(self, cell: Cell) -> None:
        linked, others = [cell], []
        for cells in self._components:
            if any(math.dist(cell[1:3], other[1:3]) < LINK_M for other in reversed(cells)):
                linked += cells
            else:
                others.append(cells)
        self._components = [*others, sorted(linked)]

    def _report(self, row: int, raised_at_m: float) -> Iterator[Alarm]:
        for cells in list(self._components):
            age = row - cells[0][0] + 1
            is_finished = row - cells[-1][0] >= GAP_ROWS or age >= MAX_ROWS
            if is_finished:
                self._components.remove(cells)
            is_due = is_finished or age % REPORT_ROWS == 0
            if is_due and (wire := _fit_wire(np.array(cells), raised_at_m)):
                yield wire


def _fit_wire(cells: F64, raised_at_m: float) -> Alarm | None:
    """Return the principal axis of `cells` as a wire, if they are long, thin and strong enough."""
    points_m, logits = cells[:, 1:3], cells[:, 3]
    weights = 1 / (1 + np.exp(-logits))
    centre_m = np.average(points_m, axis=0, weights=weights)
    offsets_m = points_m - centre_m
    variances, axes = np.linalg.eigh((offsets_m * weights[:, None]).T @ offsets_m)
    axis = axes[:, 1] if axes[1, 1] >= 0 else -axes[:, 1]
    positions_m = offsets_m @ axis
    if np.ptp(positions_m) < MIN_LENGTH_M or variances[0] > MAX_WIDTH_RATIO**2 * variances[1]:
        return None
    bins = np.floor((positions_m - positions_m.min()) / (LINK_M / 2)).astype(int)
    ridge = np.full(bins.max() + 1, MIN_LOGIT)
    np.maximum.at(ridge, bins, logits)
    if (score := float(ridge.mean())) < THRESHOLD:
        return None
    ends_m = centre_m + np.outer((positions_m.min(), positions_m.max()), axis)
    along_m, across_m = ends_m.mean(axis=0).tolist()
    return Alarm(
        id=0,
        revision=0,
        kind="wire",
        along_m=along_m,
        across_m=across_m,
        score=score,
        confidence=0.5 + 0.5 * math.tanh((score - THRESHOLD) / 2),
        raised_at_m=raised_at_m,
        model="",
        settled=True,
        scores={TRACED_WIRES.name: score},
        ends_m=tuple(ends_m.ravel().tolist()),
        bearing_deg=math.degrees(math.atan2(axis[1], axis[0])),
    )


TRACED_WIRES = DetectorSpec("wire_network", WireTracer, lag=LAG, alarm_kind="wire")


def calibrate_traced_wires(
    geometry: Geometry, model: Model, settings: DetectorSettings
) -> ScoreCalibration | None:
    if not (settings.wires and "head-wire" in model.get_part("network")) or geometry.channels < 3:
        return None
    return ScoreCalibration(THRESHOLD, THRESHOLD, 1.0, -THRESHOLD)
