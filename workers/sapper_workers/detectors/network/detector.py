"""The network behind the detector interface."""

from sapper_workers.detectors.interface import Detector, DetectorInput, DetectorOutput
from sapper_workers.detectors.network.inference import Network
from sapper_workers.model.file import Model
from sapper_workers.records import F32, U8, Geometry


class NetworkDetector(Detector):
    STATE = ("_network",)

    def __init__(self, geometry: Geometry, model: Model) -> None:
        self._network = Network(geometry, model.get_part("network"))

    def compute_scores(self, values: F32, reasons: U8) -> F32:
        return self._network.compute_outputs(values, reasons)["score"]

    def push(self, rows: DetectorInput) -> DetectorOutput:
        outputs = self._network.compute_outputs(rows.values, rows.reasons)
        return DetectorOutput(outputs.pop("score"), outputs)

    def set_model(self, model: Model) -> None:
        self._network.load_weights(model.get_part("network"))
