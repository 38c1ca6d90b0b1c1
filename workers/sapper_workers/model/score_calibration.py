"""What a detector's scores mean: how often each is false, and how likely a mine is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.model.file import RATES_PER_M2, Model


class ScoreCalibration(NamedTuple):
    threshold: float
    """The lowest score that raises an alarm."""
    floor: float
    """The lowest score that is listed as a candidate."""
    slope: float
    offset: float

    def compute_confidence(self, score: ArrayLike) -> Any:
        """Return the fraction of training peaks with this `score` that were mines."""
        return 0.5 + 0.5 * np.tanh(np.multiply(score, 0.5 * self.slope) + 0.5 * self.offset)


def read_calibration(
    part: Mapping[str, NDArray[Any]], threshold: float | None = None
) -> ScoreCalibration:
    threshold = float(part["threshold"]) if threshold is None else threshold
    slope, offset = part["logistic"].tolist()
    return ScoreCalibration(threshold, min(float(part["thresholds"][-1]), threshold), slope, offset)


def get_calibration(model: Model, settings: DetectorSettings) -> ScoreCalibration:
    """Return the calibration of the detector in `settings`, at the threshold that they set."""
    part = model.get_part(f"scale-{settings.name}")
    if not part:
        raise InputError(f"the model {model.name} was not trained for the {settings.name} detector")
    threshold = settings.threshold
    if settings.false_alarms_per_m2 is not None:
        rate = np.log(settings.false_alarms_per_m2)
        threshold = float(np.interp(rate, np.log(RATES_PER_M2), part["thresholds"]))
    return read_calibration(part, threshold)
