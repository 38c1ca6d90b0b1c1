"""Setting the autoencoder's threshold, which needs no PyTorch."""

from collections.abc import Sequence

import numpy as np

from sapper.evaluation.matching import Matches, match_alarms, pool_matches
from sapper.evaluation.wires import HALO_M, compute_distance_m
from sapper.training.lanes import PreparedLane, find_candidates
from sapper.training.scales import UNCALIBRATED, fit_score_calibration, fit_thresholds
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.autoencoder.detector import AUTOENCODER
from sapper_workers.model.file import Model

MIN_AREA_M2 = 30
"""Less ground has too few peaks to show how they thin out."""
_SCALE = f"scale-{AUTOENCODER.name}"


def match_anomalies(model: Model, lanes: Sequence[PreparedLane]) -> Matches:
    """Every peak of the autoencoder's map against the lanes' mines. A wire is no false alarm."""
    model, settings = (
        model.replace_part(_SCALE, UNCALIBRATED),
        DetectorSettings(name=AUTOENCODER.name),
    )
    matches = []
    for lane in lanes:
        found = find_candidates(lane, model, settings)
        for wire in (target for target in lane.targets if target.kind == "wire"):
            found = [a for a in found if compute_distance_m(wire, a.along_m, a.across_m) > HALO_M]
        matches.append(match_alarms(found, lane.targets, lane.area_m2, kinds=("anomaly",)))
    return pool_matches(matches)


def fit_threshold(model: Model, lanes: Sequence[PreparedLane]) -> Model:
    """Thresholds and confidence, from lanes that hold mines."""
    return model.replace_part(
        _SCALE, fit_score_calibration(match_anomalies(model, lanes), AUTOENCODER.name)
    )


def check_area(model: Model, lanes: Sequence[PreparedLane]) -> None:
    if not model.get_part("autoencoder"):
        raise InputError(f"the model {model.name} has no autoencoder")
    if (area_m2 := sum(lane.area_m2 for lane in lanes)) < MIN_AREA_M2:
        raise InputError(
            f"{area_m2:.0f} m2 of ground is too little for the autoencoder: give {MIN_AREA_M2}"
        )


def reset_threshold(model: Model, lanes: Sequence[PreparedLane]) -> Model:
    """Thresholds from a site's ground, which need hold no mine. Confidence moves with them."""
    check_area(model, lanes)
    old, new = (
        model.get_part(_SCALE),
        fit_thresholds(match_anomalies(model, lanes), AUTOENCODER.name),
    )
    slope, offset = old["logistic"]
    logistic = np.array([slope, offset - slope * (new["threshold"] - old["threshold"])])
    return model.replace_part(_SCALE, new | {"logistic": logistic})
