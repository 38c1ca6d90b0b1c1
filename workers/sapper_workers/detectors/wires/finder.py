"""Classifies the energy map's components, and gives one alarm for each wire."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.wires.components import (
    advance_components,
    count_open_rows,
    create_components,
)
from sapper_workers.detectors.wires.energy_map import create_energy_map
from sapper_workers.detectors.wires.line_fit import fit_line
from sapper_workers.detectors.wires.shape import Shape, describe_component
from sapper_workers.layout import STEP_M
from sapper_workers.records import F32, F64, Alarm, Geometry
from sapper_workers.state import State, capture_state, restore_state

MIN_CHANNELS = 5
CANDIDATE_MARGIN = 5.0
"""How far under the threshold an object is still listed as a candidate."""
CURVATURE_TOLERANCE_M = 0.06
"""A wire whose apexes stray further than this from a line may be curved."""
SAME_M = 0.3
CLUSTERS = {True: 2, False: 3}
"""Gaussians for the wires, and for everything else."""

Arrays = Mapping[str, NDArray[Any]]


def compute_log_odds(clusters: Arrays, features: F64) -> float:
    """Return the log odds of the wires' Gaussian clusters against all the others."""
    white = np.einsum("kf,kfg->kg", features - clusters["means"], clusters["whiteners"])
    density = clusters["log_weights"] - 0.5 * (white * white).sum(axis=1)
    wire = clusters["is_wire"] > 0
    return float(np.logaddexp.reduce(density[wire]) - np.logaddexp.reduce(density[~wire]))


class WireFinder:
    """Takes a lane's rows in batches of any size. `arrays` is the model's part named `wires`."""

    _STATE = ("_components", "_map", "_last_apexes_m")

    def __init__(self, geometry: Geometry, arrays: Arrays) -> None:
        self._arrays = arrays
        self._order = np.argsort(geometry.channel_across_m, kind="stable")
        self._across_m = np.array(geometry.channel_across_m)[self._order]
        self._components = create_components(geometry.channels)
        self._step_m = STEP_M
        self._map = create_energy_map(self._across_m, STEP_M, arrays["filters"])
        self._last_apexes_m = np.empty((2, 0))

    def load_weights(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._map.filters[...] = arrays["filters"]

    def find_shapes(
        self, marks: NDArray[np.void], values: F32, strengths: F32
    ) -> Iterator[tuple[int, Shape]]:
        """Iterate over the components, wire or not, each after the index of its deciding row.

        Writes the energy map of the ground `MAP_LAG` rows back to `strengths` [row, channel].
        """
        along_m, steps_m = marks["along_m"].copy(), marks["step_m"]
        values, index = np.ascontiguousarray(values), 0
        while index < len(marks):
            self._set_step(float(steps_m[index]))  # it changes when the radar is calibrated
            (changes,) = np.nonzero(steps_m[index:] != self._step_m)
            stop = index + changes[0] if len(changes) else len(marks)
            state = self._map, self._components
            while True:
                index = advance_components(
                    *state, along_m[:stop], values, self._order, index, strengths
                )
                if not self._components.counters[1]:
                    break
                yield index - 1, describe_component(*state, self._across_m, self._step_m)

    def push(self, marks: NDArray[np.void], values: F32) -> tuple[F32, list[tuple[int, Alarm]]]:
        """Return the energy map, and the wires and candidates with their deciding rows."""
        wires, threshold = [], float(self._arrays["threshold"])
        strengths = np.empty(values.shape[:2], np.float32)
        for index, shape in self.find_shapes(marks, values, strengths):
            score = compute_log_odds(self._arrays, shape.features)
            if not score >= threshold - CANDIDATE_MARGIN or self._repeats_last(shape):
                continue
            if score >= threshold:
                self._last_apexes_m = np.array([shape.along_m, shape.across_m])
            raised_at_m = float(marks["needed_m"][index])
            wires.append((index, _build_alarm(shape, score, raised_at_m, score < threshold)))
        return strengths, wires

    def count_pending_rows(self) -> int:
        return count_open_rows(self._components)

    def get_state(self) -> State:
        return capture_state(self, self._STATE) | {"step_m": np.array(self._step_m)}

    def set_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._set_step(float(state["step_m"]))
        restore_state(self, state, self._STATE)

    def _set_step(self, step_m: float) -> None:
        if step_m != self._step_m:
            self._step_m = step_m
            self._map = create_energy_map(self._across_m, step_m, self._arrays["filters"])

    def _repeats_last(self, shape: Shape) -> bool:
        """A faint wire can fall into two components, which both trace all of it."""
        along_m, across_m = self._last_apexes_m
        distances_m = np.hypot(shape.along_m[:, None] - along_m, shape.across_m[:, None] - across_m)
        return bool((distances_m.min(axis=1, initial=np.inf) < SAME_M).mean() > 0.5)


def _build_alarm(shape: Shape, score: float, raised_at_m: float, candidate: bool) -> Alarm:
    line = fit_line(shape.across_m, shape.along_m, shape.echo)
    across_m = np.linspace(shape.across_m[0], shape.across_m[-1], 3)
    along_m, slope = line.along_m(across_m), line.slope
    stray_m = np.std(shape.along_m - line.along_m(shape.across_m))
    if stray_m > CURVATURE_TOLERANCE_M and len(set(shape.across_m)) > MIN_CHANNELS:
        arc = np.polynomial.Polynomial.fit(shape.across_m, shape.along_m, 2)
        if np.std(shape.along_m - arc(shape.across_m)) < 0.7 * stray_m:
            along_m = arc(across_m)
            slope = (along_m[2] - along_m[0]) / (across_m[2] - across_m[0])
    (a, middle, b), (left, centre, right) = along_m.tolist(), across_m.tolist()
    return Alarm(
        id=0,
        revision=0,
        kind="wire",
        along_m=middle,
        across_m=centre,
        score=score,
        confidence=0.5 + 0.5 * math.tanh(score / 2),
        raised_at_m=raised_at_m,
        model="",
        settled=True,
        candidate=candidate,
        scores={"wire": score},
        ends_m=(a, left, b, right),
        bearing_deg=math.degrees(math.atan2(1, slope)),
    )
