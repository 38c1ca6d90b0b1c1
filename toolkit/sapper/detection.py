"""The daemon's detector, run over recordings in this process or on all cores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from sapper.formats import ReadOptions, Source, open_recording
from sapper.process_pool import Progress as Progress
from sapper.process_pool import map_in_processes
from sapper.recording import Recording, RecordingSource
from sapper.streaming import (
    RecordingInput,
    get_background_scans,
    iterate_batches,
    resolve_recording,
)
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_config.position import PositionSettings
from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.detectors.registry import get_detector
from sapper_workers.grid.calibration import Calibration
from sapper_workers.model.file import Model, load_model
from sapper_workers.pipeline import Pipeline
from sapper_workers.position.track import Track
from sapper_workers.records import F64, Alarm, DetectionUpdate, Evidence, Geometry, Stretch


@dataclass(frozen=True, repr=False)
class Detection:
    """What one lane gave. No alarm never means no mine: read `coverage` too."""

    name: str
    alarms: list[Alarm]
    """Each in its latest revision, the superseded left out, in order along the lane."""
    coverage: list[Stretch]
    geometry: Geometry
    length_m: float
    calibration: Calibration | None
    track: Track | None
    warnings: tuple[str, ...]
    evidence: dict[int, Evidence]
    """The radar image behind each alarm, by id, if it was requested."""
    source: RecordingSource = "recording"

    def __repr__(self) -> str:
        return f"<Detection {self.name}: {len(self.alarms)} alarms, {len(self.coverage)} stretches>"


def detect(
    recording: RecordingInput,
    detector: str | None = None,
    model: Model | Source | None = None,
    all: bool = False,
    *,
    threshold: float | None = None,
    false_alarms_per_m2: float | None = None,
    settings: DetectorSettings | None = None,
    profile: RadarProfile | None = None,
    position: PositionSettings | None = None,
    background: RecordingInput | None = None,
    progress: Progress | None = None,
    evidence: bool = False,
) -> Detection:
    """Find the alarms in a recording, or in whatever `sapper.read` takes.

    `detector` is one of `sapper.list_detector_names()`. It, `model`, `threshold` and
    `false_alarms_per_m2` override `settings`. `all` adds the candidates under the threshold.
    `background` is a recording of empty ground by the same radar, to calibrate on first.
    """
    settings = override_settings(settings, detector, threshold, false_alarms_per_m2)
    recording = resolve_recording(recording)
    pipeline = Pipeline(recording.geometry, resolve_model(model, settings), settings, profile, all)
    if primer := get_background_scans(recording, background):
        pipeline.prime(*primer)
        if background is not None and pipeline.gridder.calibration is None:
            raise InputError("the background recording holds no steady radar echo to calibrate on")
    total, positions_m = DetectionUpdate(), np.empty(len(recording.scans))
    for update in _iterate_updates(pipeline, recording, positions_m, progress):
        total.extend(update if evidence else replace(update, evidence={}))

    alarms, calibration = _list_alarms(total), pipeline.gridder.calibration
    warnings = [*recording.warnings, *(calibration.notes if calibration else ())]
    recording = replace(recording, odometer_m=positions_m)
    if track := recording.build_track(position):
        alarms = [track.locate_alarm(alarm) for alarm in alarms]
        if count := track.rejected_fix_count:
            warnings.append(f"{count} GNSS fixes jump against the odometer and are not used")
    return Detection(
        recording.name,
        alarms,
        merge_stretches(total.coverage),
        recording.geometry,
        recording.length_m,
        calibration,
        track,
        tuple(warnings),
        total.evidence,
        recording.source,
    )


def _iterate_updates(
    pipeline: Pipeline, recording: Recording, positions_m: F64, progress: Progress | None
) -> Iterator[DetectionUpdate]:
    """Run the whole recording, and write each scan's corrected position to `positions_m`."""
    start = 0
    for scans, odometer_m, fixes, is_flushed in iterate_batches(recording):
        yield pipeline.push(scans, odometer_m, fixes)
        positions_m[start : start + len(scans)] = pipeline.positions_m
        start += len(scans)
        if is_flushed:
            yield pipeline.flush()
        if progress:
            progress(len(scans))
    yield pipeline.finish()


def _list_alarms(update: DetectionUpdate) -> list[Alarm]:
    """Return the current alarms, and the candidates with ids after theirs, along the lane."""
    latest = {alarm.id: alarm for alarm in update.alarms}
    alarms = [alarm for alarm in latest.values() if alarm.superseded_by is None]
    candidates = enumerate(sorted(update.candidates, key=_get_position), max(latest, default=0) + 1)
    alarms += (replace(candidate, id=alarm_id) for alarm_id, candidate in candidates)
    return sorted(alarms, key=_get_position)


def override_settings(
    settings: DetectorSettings | None,
    detector: str | None = None,
    threshold: float | None = None,
    false_alarms_per_m2: float | None = None,
) -> DetectorSettings:
    values = (settings or DetectorSettings()).model_dump()
    if detector is not None:
        values["name"] = detector
    get_detector(values["name"])
    if threshold is not None or false_alarms_per_m2 is not None:
        values |= {"threshold": threshold, "false_alarms_per_m2": false_alarms_per_m2}
    try:
        return DetectorSettings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join([*map(str, first["loc"]), cause])) from None


def detect_many(
    sources: Sequence[Source | Sequence[Source]],
    read_options: dict[str, Any] | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Detection]:
    """`detect` on each recording, `jobs` at a time (one a core if None), in the order given.

    `read_options` go to `sapper.read` and `options` to `detect`. Lanes get distinct names.
    """
    settings = options.get("settings") or DetectorSettings()
    options["model"] = resolve_model(options.get("model"), settings)
    reading = ReadOptions(**read_options or {})

    def detect_source(source: Source | Sequence[Source], progress: Progress | None) -> Detection:
        return detect(open_recording(source, reading), progress=progress, **options)

    return _disambiguate_names(map_in_processes(detect_source, sources, jobs, progress), sources)


def resolve_model(model: Model | Source | None, settings: DetectorSettings) -> Model:
    if isinstance(model, Model):
        return model
    return load_model(Path(model) if model else settings.model)


def _get_position(alarm: Alarm) -> tuple[float, float]:
    return alarm.along_m, alarm.across_m


def _disambiguate_names(
    results: list[Detection], sources: Sequence[Source | Sequence[Source]]
) -> list[Detection]:
    """Lanes of one name take their paths as names, so that their alarms' ids do not collide."""
    counts = Counter(result.name for result in results)
    return [
        replace(result, name=str(source)) if counts[result.name] > 1 else result
        for result, source in zip(results, sources, strict=True)
    ]
