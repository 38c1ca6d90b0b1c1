"""The wire finder behind the detector interface."""

from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.interface import Detector, DetectorInput, DetectorOutput, DetectorSpec
from sapper_workers.detectors.wires.energy_map import MAP_LAG
from sapper_workers.detectors.wires.finder import CANDIDATE_MARGIN, MIN_CHANNELS, WireFinder
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import Geometry


class WireDetector(Detector):
    """Its score map is the energy map, and its objects are wires and wire candidates."""

    STATE = ("_finder",)

    def __init__(self, geometry: Geometry, model: Model) -> None:
        self._finder = WireFinder(geometry, model.get_part("wires"))

    def push(self, rows: DetectorInput) -> DetectorOutput:
        strengths, wires = self._finder.push(rows.marks, rows.values)
        return DetectorOutput(strengths, objects=wires)

    def set_model(self, model: Model) -> None:
        self._finder.load_weights(model.get_part("wires"))

    def count_pending_rows(self) -> int:
        return self._finder.count_pending_rows()


WIRES = DetectorSpec("wire", WireDetector, lag=MAP_LAG, alarm_kind="wire", model_parts=("wires",))


def calibrate_wires(
    geometry: Geometry, model: Model, settings: DetectorSettings
) -> ScoreCalibration | None:
    part = model.get_part("wires")
    if not (settings.wires and part) or len(set(geometry.channel_across_m)) < MIN_CHANNELS:
        return None
    threshold = float(part["threshold"])
    return ScoreCalibration(threshold, threshold - CANDIDATE_MARGIN, 1.0, 0.0)
