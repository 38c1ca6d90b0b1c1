"""The systems under test: detectors with their models, alarm lists, and a journal's alarms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sapper.evaluation.sources import SourceLane, assign_alarms
from sapper.formats import ReadOptions, open_recording
from sapper.formats.alarm_list import AlarmList
from sapper.recording import compute_scans_hash
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.records import Alarm

if TYPE_CHECKING:
    from sapper.detection import Progress
    from sapper_workers.model.file import Model

SHIPPED_MODEL = "shipped"
TRAINING_HASHES = "training/lane_hashes"


@dataclass
class System:
    name: str
    alarms_by_lane: Sequence[Sequence[Alarm]]
    kind: str = "mine"
    """The kind of alarm that its ROC is drawn from."""
    has_latency: bool = True
    warnings: list[str] = field(default_factory=list)


def load_alarm_list(path: Path, lanes: Sequence[SourceLane], threshold: float | None) -> System:
    alarm_list = AlarmList(path)
    alarms_by_lane, warnings = assign_alarms(alarm_list, lanes)
    if threshold is not None and alarm_list.has_scores:
        alarms_by_lane = [
            [replace(a, candidate=a.score < threshold) if a.kind == "mine" else a for a in alarms]
            for alarms in alarms_by_lane
        ]
    kind = _infer_kind(alarms_by_lane)
    warnings = [f"{path}: {warning}" for warning in warnings]
    return System(path.stem, alarms_by_lane, kind, alarm_list.has_latency, warnings)


def load_journalled_alarms(lanes: Sequence[SourceLane]) -> System:
    """Return the alarms that the daemon published. It keeps no candidates under its threshold."""
    from sapper_workers.model.file import load_model

    journals = [lane.journal for lane in lanes if lane.journal]
    names = {journal.settings.get("detector", {}).get("name", "default") for journal in journals}
    alarms_by_lane = [[state.alarm for state in journal.list_alarms()] for journal in journals]
    system = System("+".join(sorted(names)), alarms_by_lane, _infer_kind(alarms_by_lane))
    if changed := [journal.id for journal in journals if journal.model_changes]:
        system.warnings.append(f"the model changed during lane {changed[0]}")
    shipped = load_model()
    if any(journal.model == shipped.name for journal in journals):
        captured = [lane for lane in lanes if lane.path.is_dir()]
        system.warnings += check_training_overlap(shipped, captured, ReadOptions())
    return system


def load_models(paths: Sequence[Path | None]) -> dict[str, Model]:
    """Return models by a short, unique label. None and the word `shipped` mean the shipped one."""
    from sapper_workers.model.file import load_model

    stems = [path.stem if path else SHIPPED_MODEL for path in paths]
    return {
        stem if stems.count(stem) == 1 else str(path): load_model(
            None if str(path) == SHIPPED_MODEL and not Path(SHIPPED_MODEL).is_file() else path
        )
        for path, stem in zip(paths, stems, strict=True)
    }


def run_detector(
    name: str,
    lanes: Sequence[SourceLane],
    options: ReadOptions,
    settings: DetectorSettings,
    jobs: int | None,
    progress: Progress,
    **detect_options: Any,
) -> System:
    """Run a detector on each lane's recording, with the candidates under its threshold."""
    from sapper.detection import detect_many
    from sapper_workers.detectors.registry import get_detector

    if pruned := [lane for lane in lanes if lane.journal and not lane.path.is_dir()]:
        raise InputError(f"lane {pruned[0].name} has no capture to run a detector on")
    paths = [lane.path for lane in lanes]
    results = detect_many(
        paths, vars(options), jobs, progress, all=True, settings=settings, **detect_options
    )
    for lane, result in zip(lanes, results, strict=True):
        lane.warnings += [warning for warning in result.warnings if warning not in lane.warnings]
    return System(
        name, [result.alarms for result in results], get_detector(settings.name).alarm_kind
    )


def check_training_overlap(
    model: Model, lanes: Sequence[SourceLane], options: ReadOptions
) -> Iterator[str]:
    """Yield a warning if `model` was fitted on the scans of any of `lanes`, under any name."""
    known = {row.tobytes() for row in model.arrays.get(TRAINING_HASHES, ())}
    seen = [
        lane.name
        for lane in (lanes if known else ())
        if compute_scans_hash(open_recording(lane.path, options).scans) in known
    ]
    if seen:
        names = ", ".join(seen[:5]) + (f" and {len(seen) - 5} more" if len(seen) > 5 else "")
        yield f"model {model.name} was trained on {names}, so its figures are optimistic"


def _infer_kind(alarms_by_lane: Sequence[Sequence[Alarm]]) -> str:
    """A detector that raises nothing but anomalies is scored on those."""
    kinds = {alarm.kind for alarms in alarms_by_lane for alarm in alarms}
    return "anomaly" if kinds == {"anomaly"} else "mine"
