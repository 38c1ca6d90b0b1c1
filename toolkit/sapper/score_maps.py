"""The detector's intermediate results as arrays: the preprocessed cube and the score maps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sapper.detection import override_settings, resolve_model
from sapper.formats import Source
from sapper.recording import Recording
from sapper.streaming import (
    RecordingInput,
    get_background_scans,
    iterate_batches,
    resolve_recording,
)
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_workers import layout
from sapper_workers.alarms.history import RowHistory
from sapper_workers.alarms.peaks import NO_SCORE
from sapper_workers.alarms.runner import score_rows
from sapper_workers.channel_stage import ChannelBank, Preprocessor
from sapper_workers.detectors.registry import (
    DEFAULT,
    get_detector,
    list_detector_names,
)
from sapper_workers.grid.gridder import Gridder
from sapper_workers.kernels.row_buffer import CHUNK_ROWS
from sapper_workers.model.file import Model
from sapper_workers.records import F32, F64, UNUSABLE, Rows, Scored


@dataclass(frozen=True, repr=False)
class Cube:
    """A lane after resampling, alignment and background subtraction. Rows are in driving order."""

    residual: F32
    """[row, channel, sample], in units of the ground bounce's amplitude."""
    spread: F32
    """[row, channel, sample]: the residual's running standard deviation."""
    usable: NDArray[np.bool_]
    """[row, channel]: whether the trace passed the checks. The others have a zero residual."""
    along_m: F64
    """[row]"""
    across_m: F64
    """[channel]"""
    time_ns: F64
    """[sample], from the ground bounce."""

    def __repr__(self) -> str:
        return "<Cube: {} rows, {} channels, {} samples>".format(*self.residual.shape)


def preprocess(
    recording: RecordingInput,
    *,
    settings: DetectorSettings | None = None,
    profile: RadarProfile | None = None,
    background: RecordingInput | None = None,
) -> Cube:
    """Return what the detectors see of `recording`. The arguments are those of `detect`."""
    recording = resolve_recording(recording)
    preprocessor = Preprocessor(override_settings(settings), recording.geometry.channels)
    parts = []
    for marks, traces, reasons in _iterate_rows(recording, profile, background):
        scored, is_ground = preprocessor.push(traces, reasons), ~np.isnan(marks["along_m"])
        residual, spread = (
            scored.values[is_ground, :, c] for c in (layout.RESIDUAL, layout.SPREAD)
        )
        parts.append((residual, spread, scored.reasons[is_ground] < UNUSABLE, marks[is_ground]))
    residual, spread, usable, marks = map(np.concatenate, zip(*parts, strict=True))
    time_ns = (np.arange(layout.DEPTH) + layout.TOP - layout.BOUNCE) * marks["interval_ns"][-1]
    across_m = np.array(recording.geometry.channel_across_m)
    return Cube(residual, spread, usable, marks["along_m"].copy(), across_m, time_ns)


def compute_score_maps(
    recording: RecordingInput,
    detectors: str | Iterable[str] | None = None,
    model: Model | Source | None = None,
    *,
    settings: DetectorSettings | None = None,
    profile: RadarProfile | None = None,
    background: RecordingInput | None = None,
) -> dict[str, F32]:
    """Return each detector's scores [row, channel] on the grid of `preprocess`; NaN if unscored.

    `detectors` defaults to all that `model` is trained for, and all installed ones.
    """
    recording, settings = resolve_recording(recording), override_settings(settings, DEFAULT.name)
    geometry, model = recording.geometry, resolve_model(model, settings)
    names = [detectors] if isinstance(detectors, str) else detectors
    specs = [get_detector(name) for name in (list_detector_names() if names is None else names)]
    untrained = [spec for spec in specs if not all(map(model.get_part, spec.model_parts))]
    if untrained and names is not None:
        raise InputError(f"the model was not trained for the {untrained[0].name} detector")
    running = {spec: spec.create(geometry, model) for spec in specs if spec not in untrained}
    maps: dict[str, list[F32]] = {spec.name: [] for spec in running}
    bank, history = ChannelBank(model, settings, geometry.channels), RowHistory(geometry)

    def add_rows(marks: NDArray[np.void], scored: Scored) -> None:
        rows = history.append(marks, scored)
        for spec, detector in running.items():
            scores, stop = score_rows(spec, detector, history, rows).scores, history.stop - spec.lag
            is_ground = ~np.isnan(history.marks.get_rows(stop - len(marks), stop)["along_m"])
            maps[spec.name].append(np.where(scores > NO_SCORE, scores, np.nan)[is_ground])

    for marks, traces, reasons in _iterate_rows(recording, profile, background):
        add_rows(marks, bank.push(traces, reasons))
    add_rows(*history.create_padding(layout.PAD_ROWS))
    return {name: np.concatenate(parts) for name, parts in maps.items()}


def _iterate_rows(
    recording: Recording, profile: RadarProfile | None, background: RecordingInput | None
) -> Iterator[Rows]:
    """Iterate over the gridded rows, at most `CHUNK_ROWS` at a time."""

    def split_rows(rows: Rows) -> Iterator[Rows]:
        for start in range(0, len(rows.marks), CHUNK_ROWS):
            yield Rows._make(part[start : start + CHUNK_ROWS] for part in rows)

    gridder = Gridder(recording.geometry, profile)
    if primer := get_background_scans(recording, background):
        yield from split_rows(gridder.prime(*primer))
    for batch in iterate_batches(recording):
        yield from split_rows(gridder.push(batch.scans, batch.odometer_m, batch.fixes))
    yield from split_rows(gridder.finish())
