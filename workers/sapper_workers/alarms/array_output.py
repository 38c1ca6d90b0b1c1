"""The message from the array stage to the association stage."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sapper_workers.alarms.observation import Observation
from sapper_workers.coverage.cells import Cells
from sapper_workers.coverage.runs import build_stretches
from sapper_workers.records import F32, F64, MARK, U8, Alarm, Evidence, Stretch
from sapper_workers.state import decode_json, encode_json

_NO_FLOATS, _NO_BYTES = np.empty(0), np.empty(0, np.uint8)
_NO_CELLS, _NO_HEAT = np.empty(0, np.uint16), np.empty((0, 0), np.float32)
_NO_MARKS = np.empty(0, MARK)

type CellRows = tuple[NDArray[np.void], Cells]
"""Marks [row] and their coverage cells [row, channel]."""


@dataclass
class ArrayOutput:
    """What some rows added."""

    observations: list[Observation] = field(default_factory=list)
    decided: CellRows = (_NO_MARKS, _NO_CELLS)
    """Rows whose objects every detector has reported. Gives the examined and degraded ground."""
    blind: CellRows = (_NO_MARKS, _NO_CELLS)
    """Newer rows with unexamined cells. Gives the unexamined ground, which waits for nothing."""
    heat_along_m: F64 = field(default_factory=lambda: _NO_FLOATS)
    heat: F32 = field(default_factory=lambda: _NO_HEAT)
    """The selected detector's confidence [row, channel] at `heat_along_m`."""
    reasons: U8 = field(default_factory=lambda: _NO_BYTES)
    """[channel] of the newest row that stands for ground; empty if there was none."""
    cells: Cells = field(default_factory=lambda: _NO_CELLS)
    """[channel]: likewise, the newest coverage cells."""
    decided_m: float = math.nan
    """Position of the newest row whose mine alarms and cells are out; NaN if there was none."""

    def extend(self, later: ArrayOutput) -> None:
        self.observations += later.observations
        self.decided = _concatenate_rows(self.decided, later.decided)
        self.blind = _concatenate_rows(self.blind, later.blind)
        heat = (self.heat_along_m, self.heat), (later.heat_along_m, later.heat)
        self.heat_along_m, self.heat = _concatenate_rows(*heat)
        self.reasons = later.reasons if len(later.reasons) else self.reasons
        self.cells = later.cells if len(later.cells) else self.cells
        self.decided_m = self.decided_m if math.isnan(later.decided_m) else later.decided_m

    def build_coverage(self) -> list[Stretch]:
        blind = build_stretches(*self.blind) if len(self.blind[0]) else []
        decided = build_stretches(*self.decided) if len(self.decided[0]) else []
        return [
            *(stretch for stretch in decided if stretch.state != "not_examined"),
            *(stretch for stretch in blind if stretch.state == "not_examined"),
        ]

    def to_arrays(self) -> list[NDArray[Any]]:
        """Return the message as arrays of plain numbers."""
        images: list[NDArray[Any]] = []
        observations = [_encode_observation(found, images) for found in self.observations]
        return [
            encode_json(observations) if observations else _NO_BYTES,
            *(self.decided[0].view(np.uint8), self.decided[1]),
            *(self.blind[0].view(np.uint8), self.blind[1]),
            *(self.heat_along_m, self.heat, self.reasons, self.cells),
            np.array([self.decided_m]),
            *images,
        ]

    @classmethod
    def from_arrays(cls, arrays: Sequence[NDArray[Any]]) -> Self:
        # Copies are writable, so kernels see the same types as they do in one process.
        encoded, marks, cells, blind_marks, blind_cells = (array.copy() for array in arrays[:5])
        heat_along_m, heat, reasons, newest_cells, decided_m = arrays[5:10]
        images = iter(arrays[10:])
        fields = decode_json(encoded) if len(encoded) else ()
        return cls(
            [_decode_observation(values, images) for values in fields],
            (marks.view(MARK), cells),
            (blind_marks.view(MARK), blind_cells),
            heat_along_m,
            heat,
            reasons,
            newest_cells,
            float(decided_m[0]),
        )


def _concatenate_rows[A: NDArray[Any], B: NDArray[Any]](
    earlier: tuple[A, B], later: tuple[A, B]
) -> tuple[Any, Any]:
    if not (len(earlier[0]) and len(later[0])):
        return later if len(later[0]) else earlier
    return np.concatenate([earlier[0], later[0]]), np.concatenate([earlier[1], later[1]])


def _encode_observation(observation: Observation, images: list[NDArray[Any]]) -> dict[str, Any]:
    """Return the JSON fields of `observation`, and append its arrays to `images`."""
    fields = observation._asdict()
    if observation.alarm:
        fields["alarm"] = vars(observation.alarm)
    if observation.evidence:
        evidence = fields["evidence"] = dict(vars(observation.evidence))
        images += evidence.pop("along"), evidence.pop("across")
    return fields


def _decode_observation(fields: dict[str, Any], images: Iterator[NDArray[Any]]) -> Observation:
    if alarm := fields["alarm"]:
        fields["alarm"] = Alarm(**alarm | {"ends_m": alarm["ends_m"] and tuple(alarm["ends_m"])})
    if evidence := fields["evidence"]:
        path = {"path": tuple(evidence["path"])}
        fields["evidence"] = Evidence(next(images), next(images), **evidence | path)
    fields["overtaken"] = tuple(fields["overtaken"])
    return Observation(**fields)
