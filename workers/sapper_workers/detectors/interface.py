"""What every detector implements, and how it describes itself to the registry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DetectorSettings
from sapper_workers import layout
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import F32, U8, Alarm, Geometry, Kind

_NO_OUTPUTS: Mapping[str, F32] = MappingProxyType({})


class ScoreColumn(NamedTuple):
    """A score that the channel stage writes for each trace."""

    name: str
    column: int
    lag: int


ENERGY_COLUMN = ScoreColumn("energy", layout.ENERGY, layout.ENERGY_LAG)
HMM_COLUMN = ScoreColumn("hmm", layout.HMM, layout.SEQUENCE_LAG)
HYBRID_COLUMN = ScoreColumn("hybrid", layout.HYBRID, layout.SEQUENCE_LAG)


class DetectorInput(NamedTuple):
    """Consecutive rows from the channel stage. The arrays are valid during the call only."""

    marks: NDArray[np.void]  # [row] of MARK
    values: F32  # [row, channel, column]; `layout` names the columns
    reasons: U8  # [row, channel] of Reason
    upstream: Mapping[str, F32] = _NO_OUTPUTS
    """For a companion, the `auxiliary` outputs of the selected detector on these rows."""


class DetectorOutput(NamedTuple):
    """One row for each row pushed, describing the ground `DetectorSpec.lag` rows earlier."""

    scores: F32  # [row, channel]; higher is more suspicious
    auxiliary: Mapping[str, F32] = _NO_OUTPUTS
    """Further maps [row, channel]. Alarms use `depth_m`, `metal` and `lookalike`."""
    objects: Sequence[tuple[int, Alarm]] = ()
    """Extended objects that the detector has outlined itself, each with its deciding row."""


class Detector:
    """One lane's stream of scores. Override `compute_scores`, or `push` for more than scores.

    Results must not depend on how the rows are batched.
    """

    def __init__(self, geometry: Geometry, model: Model) -> None:
        self.geometry = geometry

    @property
    def STATE(self) -> tuple[str, ...]:
        """The attributes that a checkpoint saves: by default, every array and number."""
        types = np.ndarray, np.number, int, float
        return tuple(name for name, value in vars(self).items() if isinstance(value, types))

    def compute_scores(self, values: F32, reasons: U8) -> F32:
        """Return scores [row, channel] for `values` [row, channel, column] and `reasons`."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_scores or push")

    def push(self, rows: DetectorInput) -> DetectorOutput:
        return DetectorOutput(self.compute_scores(rows.values, rows.reasons))

    def set_model(self, model: Model) -> None:
        """Change models between two rows."""

    def count_pending_rows(self) -> int:
        """Return how many of the newest rows may hold an object that is not yet in `objects`."""
        return 0


@dataclass(frozen=True)
class DetectorSpec:
    """A detector's entry in the registry."""

    name: str
    create: Callable[[Geometry, Model], Detector]
    threshold: float | None = None
    """The default threshold, for a detector that has no `scale-NAME` part in the model."""
    lag: int = 0
    """A score describes the ground this many rows before the row that was pushed."""
    alarm_kind: Kind = "mine"
    """Peaks of the scores become mine and anomaly alarms; wires are `DetectorOutput.objects`."""
    stage: Literal["channel", "array"] = "array"
    """Where its computation runs."""
    inputs: tuple[ScoreColumn, ...] = (ENERGY_COLUMN, HMM_COLUMN)
    """The channel stage's scores that are computed for it, and listed with its alarms."""
    model_parts: tuple[str, ...] = ()
    softness: float = 1.0
    """Cells within about this much of a peak's score count toward the alarm's position."""
    min_valley: float | None = None
    """Two peaks 0.28 to 0.42 m apart are two objects if the score dips this much between them."""
    merge_radius_m: float = 0.55
    """As a companion, it raises no anomaly this near to another alarm: a large object's anomaly
    can peak far from its centre."""
    score_label: str | None = None
    """Its key in `Alarm.scores`, if not `name`."""
    companions: tuple[Companion, ...] = ()

    @property
    def score_name(self) -> str:
        return self.score_label or self.name


@dataclass(frozen=True)
class Companion:
    """A detector that runs beside the selected one, and reports what that one does not."""

    spec: DetectorSpec
    calibrate: Callable[[Geometry, Model, DetectorSettings], ScoreCalibration | None]
    """Returns its threshold and confidence curve, or None if it is not to run."""
