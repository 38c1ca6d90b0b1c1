"""Find buried mines in ground-penetrating radar recordings.

>>> result = sapper.detect(sapper.read("road.dzt"))
>>> result.alarms, result.coverage
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sapper.detection import Detection, detect
    from sapper.formats import read
    from sapper.recording import Recording
    from sapper.score_maps import Cube, compute_score_maps, preprocess
    from sapper_workers.detectors.interface import Detector, DetectorSpec
    from sapper_workers.detectors.registry import list_detector_names

__all__ = [
    "Cube",
    "Detection",
    "Detector",
    "DetectorSpec",
    "Recording",
    "compute_score_maps",
    "detect",
    "list_detector_names",
    "preprocess",
    "read",
]

# Imported on first use, so that the command line starts without NumPy.
_MODULE_BY_NAME = {
    "Cube": "sapper.score_maps",
    "Detection": "sapper.detection",
    "Detector": "sapper_workers.detectors.interface",
    "DetectorSpec": "sapper_workers.detectors.interface",
    "Recording": "sapper.recording",
    "compute_score_maps": "sapper.score_maps",
    "detect": "sapper.detection",
    "list_detector_names": "sapper_workers.detectors.registry",
    "preprocess": "sapper.score_maps",
    "read": "sapper.formats",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'sapper' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)
