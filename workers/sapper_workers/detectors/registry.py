"""Every detector that settings can name: the built-in ones, and those of installed packages."""

import functools
from importlib.metadata import EntryPoint, entry_points

from sapper_config.base import InputError
from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings
from sapper_workers.detectors.autoencoder.detector import AUTOENCODER, calibrate_autoencoder
from sapper_workers.detectors.columns import ENERGY, HMM, HYBRID
from sapper_workers.detectors.hyperbola import HYPERBOLA, calibrate_hyperbolas
from sapper_workers.detectors.interface import Companion, DetectorSpec
from sapper_workers.detectors.network.detector import NetworkDetector
from sapper_workers.detectors.network.inference import LAG as NETWORK_LAG
from sapper_workers.detectors.wires.detector import WIRES, calibrate_wires
from sapper_workers.detectors.wires.tracing import TRACED_WIRES, calibrate_traced_wires
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration, get_calibration

ENTRY_POINT_GROUP = "sapper.detectors"
MAX_LAG_ROWS = 16
"""The padding after a lane's last row must outlast a detector's lag and its peaks' settling."""
CANDIDATE_RANGE = 5.0
"""Without a calibration in the model, candidates reach this many `softness` under the threshold."""

DEFAULT = DetectorSpec(
    DEFAULT_DETECTOR,
    NetworkDetector,
    lag=NETWORK_LAG,
    inputs=HYBRID.inputs,
    model_parts=("network",),
    softness=2.0,
    min_valley=1.0,
    score_label="network",
    companions=(
        Companion(AUTOENCODER, calibrate_autoencoder),
        Companion(HYPERBOLA, calibrate_hyperbolas),
        Companion(TRACED_WIRES, calibrate_traced_wires),
        Companion(WIRES, calibrate_wires),
    ),
)
BUILT_IN = {spec.name: spec for spec in (DEFAULT, HMM, HYBRID, AUTOENCODER, ENERGY)}


def list_detector_names() -> list[str]:
    """Return the names that `get_detector` takes, the built-in ones first."""
    installed = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    return list(dict.fromkeys([*BUILT_IN, *installed]))


@functools.cache
def get_detector(name: str) -> DetectorSpec:
    """Return the detector called `name`. An installed one is imported only when it is named."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed = {entry.value: entry for entry in entry_points(group=ENTRY_POINT_GROUP, name=name)}
    if not installed:
        names = ", ".join(list_detector_names())
        raise InputError(f"there is no detector {name!r}: choose from {names}")
    if len(installed) > 1:
        raise InputError(f"the detector {name!r} is registered twice: {' and '.join(installed)}")
    return _load_entry_point(*installed.values())


def calibrate_detector(model: Model, settings: DetectorSettings) -> ScoreCalibration:
    """Return the threshold and confidence curve of the detector that `settings` name."""
    spec = get_detector(settings.name)
    if spec.threshold is None or model.get_part(f"scale-{spec.name}"):
        return get_calibration(model, settings)
    if settings.false_alarms_per_m2 is not None:
        raise InputError(
            f"the model has no false-alarm rates for the {spec.name} detector: "
            "set threshold in place of false_alarms_per_m2"
        )
    threshold = spec.threshold if settings.threshold is None else settings.threshold
    floor = min(threshold, spec.threshold - CANDIDATE_RANGE * spec.softness)
    return ScoreCalibration(threshold, floor, 1 / spec.softness, -spec.threshold / spec.softness)


def _load_entry_point(entry: EntryPoint) -> DetectorSpec:
    label = f"the detector {entry.name!r} ({entry.value})"
    try:
        spec = entry.load()
    except Exception as error:  # another package's import can raise anything
        raise InputError(f"{label} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(spec, DetectorSpec):
        raise InputError(f"{label} must be a DetectorSpec; got {type(spec).__name__}")
    problems = {
        f"name must be {entry.name!r}; got {spec.name!r}": spec.name != entry.name,
        f"lag must be 0 to {MAX_LAG_ROWS}; got {spec.lag}": not 0 <= spec.lag <= MAX_LAG_ROWS,
        f"softness must be positive; got {spec.softness}": not spec.softness > 0,
        "threshold must be set": spec.threshold is None,
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        raise InputError(f"{label}: {problem}")
    return spec
