"""The autoencoder behind the detector interface, and its threshold as a companion."""

import numpy as np

from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.autoencoder.reconstruction import LAG, Autoencoder
from sapper_workers.detectors.interface import Detector, DetectorSpec
from sapper_workers.model.file import RATES_PER_M2, Model
from sapper_workers.model.score_calibration import ScoreCalibration, read_calibration
from sapper_workers.records import F32, U8, Geometry

ANOMALY_RATE_PER_M2 = 0.003
"""The highest false-alarm rate that the autoencoder may add as a companion."""
ANOMALY_SHARE = 0.3
"""The same limit, as a fraction of the rate that the settings allow the selected detector."""


class AutoencoderDetector(Detector):
    STATE = ("_autoencoder",)

    def __init__(self, geometry: Geometry, model: Model) -> None:
        self._autoencoder = Autoencoder(geometry, model.get_part("autoencoder"))

    def compute_scores(self, values: F32, reasons: U8) -> F32:
        return self._autoencoder.compute_scores(values, reasons)

    def set_model(self, model: Model) -> None:
        self._autoencoder.load_weights(model.get_part("autoencoder"))


AUTOENCODER = DetectorSpec(
    "autoencoder",
    AutoencoderDetector,
    lag=LAG,
    alarm_kind="anomaly",
    model_parts=("autoencoder",),
    softness=0.5,
)


def compute_anomaly_rate_per_m2(model: Model, settings: DetectorSettings) -> float:
    """Return the false-alarm rate that `settings` allow anomaly companions; 0 turns them off."""
    allowed = settings.false_alarms_per_m2 or np.inf
    if settings.threshold is not None:
        thresholds = model.get_part(f"scale-{settings.name}")["thresholds"]
        log_rates = np.log(RATES_PER_M2)
        allowed = np.exp(np.interp(-settings.threshold, -thresholds, log_rates, left=-np.inf))
    rate = min(ANOMALY_RATE_PER_M2, ANOMALY_SHARE * allowed)
    # Training saw too little ground to set a threshold for a lower rate.
    return float(rate) if settings.anomalies and rate >= RATES_PER_M2[0] else 0.0


def calibrate_autoencoder(
    geometry: Geometry, model: Model, settings: DetectorSettings
) -> ScoreCalibration | None:
    part, rate = model.get_part("scale-autoencoder"), compute_anomaly_rate_per_m2(model, settings)
    if not (rate and part and model.get_part("autoencoder")):
        return None
    log_rates = np.log((rate, ANOMALY_RATE_PER_M2))
    threshold, even_odds = np.interp(log_rates, np.log(RATES_PER_M2), part["thresholds"])
    # Most peaks this high are mines, but not most of those that the mine detector rejects.
    calibration = read_calibration(part, float(threshold))
    return calibration._replace(offset=-calibration.slope * float(even_odds))
