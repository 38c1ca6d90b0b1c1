"""Training examples: the features of some ground, and how a mine in such ground scored."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sapper.training.lanes import LabelledRecording
from sapper.training.sensitivity.drives import Drive, draw_drive
from sapper.training.sensitivity.lanes import (
    Twin,
    is_like_reference,
    load_twin,
    prepare_mine_lane,
    record_twin,
)
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.channel_stage import ChannelBank, Preprocessor
from sapper_workers.coverage.predictor import CAUSES
from sapper_workers.coverage.statistics import BLOCK_ROWS
from sapper_workers.coverage.window import WINDOW_LAG, FeatureExtractor
from sapper_workers.detectors.registry import get_detector
from sapper_workers.grid.gridder import Gridder
from sapper_workers.model.file import Model
from sapper_workers.records import F32, F64, I64, Geometry, Reason, Rows, Scored

_HALO_M = 0.25
_LANE_RANGE_M, _TWIN_RANGE_M, _FAULT_EDGE_RANGE_M = 1.8, 0.6, 0.2
_SAMPLES_PER_MINE = 4
_CONTROL_QUANTILE = 0.97
_DRIVES_PER_RADAR = 4


class Examples(NamedTuple):
    features: F32  # [example, 3 * statistic]
    peaks: F32  # [example, detector]: the mine's score
    controls: F32  # [example, detector]: a score that the ground around it reaches by chance
    depths_m: F32
    radii_m: F32
    causes: I64  # index in CAUSES
    scale_errors: F32  # absolute log2 of the odometer's scale


class _Blocks(NamedTuple):
    along_m: F64  # [block]
    vectors: F32  # [block, channel, 3 * statistic]; NaN where there are none


def _process_scans(
    scans: F32, geometry: Geometry, stage: Preprocessor
) -> tuple[NDArray[np.void], Scored]:
    gridder, odometer_m = (
        Gridder(geometry),
        np.arange(len(scans), dtype=float) * geometry.scan_spacing_m,
    )
    parts = [gridder.push(scans, odometer_m), gridder.finish()]
    marks, traces, reasons = Rows(*map(np.concatenate, zip(*parts, strict=True)))
    values, reasons = stage.push(traces, reasons)
    # Scoring the warm-up rows, which stand for no ground, would take a third of the time.
    first = max(int(np.argmax(~np.isnan(marks["along_m"]))) - 8, 0)
    return marks[first:], Scored(values[first:], reasons[first:])


def _extract_blocks(geometry: Geometry, marks: NDArray[np.void], scored: Scored) -> _Blocks:
    vectors, valid, _ = FeatureExtractor(geometry).push(marks, *scored)
    vectors[~valid] = np.nan
    centres = np.arange(len(vectors)) * BLOCK_ROWS + BLOCK_ROWS + 1 - WINDOW_LAG
    along_m = np.where(centres >= 0, marks["along_m"][centres.clip(0)], np.nan)
    return _Blocks(along_m, vectors.reshape(*valid.shape, -1))


def _run_drive(
    drive: Drive, model: Model, detectors: Sequence[str]
) -> tuple[F64, F32, list[_Blocks]]:
    """Return row positions, scores [row, channel, detector], and the blocks of each lane."""
    geometry, settings = drive.geometry, DetectorSettings()
    marks, scored = _process_scans(
        drive.scans[0], geometry, ChannelBank(model, settings, geometry.channels)
    )
    score_maps = [
        np.roll(spec.create(geometry, model).compute_scores(*scored), -spec.lag, 0)
        for spec in map(get_detector, detectors)
    ]
    blocks = [_extract_blocks(geometry, marks, scored)]
    for scans in drive.scans[1:]:
        stage = Preprocessor(settings, geometry.channels)
        blocks.append(_extract_blocks(geometry, *_process_scans(scans, geometry, stage)))
    return marks["along_m"], np.stack(score_maps, -1), blocks


def _collect_examples(
    drive: Drive, model: Model, detectors: Sequence[str], random: np.random.Generator
) -> list[tuple[Any, ...]]:
    """Return rows of `Examples` for each mine that is like the reference mine.

    Sensitivity is a claim about ground with no mine in it. Most features therefore come from the
    twin or from beside the mine, where they cannot show whether it was found.
    """
    along_m, scores, blocks = _run_drive(drive, model, detectors)
    across_m, spacing_m = np.array(drive.geometry.channel_across_m), drive.geometry.scan_spacing_m
    mines = [target for target in drive.targets if target.kind == "mine"]
    along_gaps = (along_m[:, None] - np.array([mine.along_m for mine in mines])) / drive.scale
    across_gaps = across_m[:, None] - np.array([mine.across_m for mine in mines])
    distances_m = np.hypot(along_gaps[:, None], across_gaps)  # [row, channel, mine]
    is_clear = distances_m.min(2, initial=np.inf) > 2 * _HALO_M
    range_m = _TWIN_RANGE_M if len(blocks) > 1 else _LANE_RANGE_M
    size = 2 * round((range_m + 0.8) / spacing_m) + 1
    is_edge = ndimage.maximum_filter1d(drive.faulty, size, 0) > ndimage.minimum_filter1d(
        drive.faulty, size, 0
    )
    examples = []
    for index, mine in enumerate(mines):
        channel, scan = int(np.abs(across_gaps[:, index]).argmin()), round(mine.along_m / spacing_m)
        is_inside = 3 < scan < len(drive.faulty) - 4 and abs(across_gaps[channel, index]) < 0.17
        if not (
            is_inside
            and is_like_reference(mine)
            and (halo := distances_m[..., index] < _HALO_M).any()
        ):
            continue
        nearby = scores[is_clear & (distances_m[..., index] < 2)]
        control = (
            np.sort(nearby, 0)[int(_CONTROL_QUANTILE * len(nearby))]
            if len(nearby) > 30
            else scores.min((0, 1))
        )
        cause = CAUSES.index(drive.cause if drive.faulty[scan, channel] else Reason.CLUTTER)
        labels = (
            scores[halo].max(0),
            control,
            mine.depth_m,
            mine.radius_m,
            cause,
            abs(np.log2(drive.scale)),
        )
        reach_m = _FAULT_EDGE_RANGE_M if is_edge[scan, channel] else range_m
        for source in (blocks[0], *[blocks[-1]] * (_SAMPLES_PER_MINE - 1)):
            vectors = source.vectors[np.abs(source.along_m - mine.along_m) < reach_m, channel]
            if len(vectors := vectors[~np.isnan(vectors[:, 0])]):
                examples.append((vectors[random.integers(len(vectors))], *labels))
    return examples


def _run_lane(
    model: Model,
    lane: LabelledRecording | Twin,
    detectors: Sequence[str],
    drive_count: int,
    seed: list[int],
) -> list[tuple[Any, ...]]:
    """Return the examples of `drive_count` drives over one lane. A twin gets several radars."""
    random, examples = np.random.default_rng(seed), []
    first: Any
    second: Any
    first, second = lane
    if isinstance(first, tuple):
        sources = load_twin((first, second))
    else:
        prepared = prepare_mine_lane([first], second)
    for index in range(drive_count):
        if isinstance(first, tuple) and index % _DRIVES_PER_RADAR == 0:
            recordings = record_twin(sources, int(random.integers(1 << 62)), (44, 62))
            prepared = prepare_mine_lane(recordings, first[1])
        examples += _collect_examples(draw_drive(prepared, random), model, detectors, random)
    return examples


def generate_examples(
    model: Model,
    lanes: Sequence[LabelledRecording | Twin],
    detectors: Sequence[str],
    drive_count: int,
    seed: int = 0,
    jobs: int = 1,
) -> Examples:
    """Run about `drive_count` random drives, shared evenly among `lanes`, in `jobs` processes."""
    count = max(round(drive_count / len(lanes)), 1)
    tasks = [(model, lane, detectors, count, [seed, index]) for index, lane in enumerate(lanes)]
    if jobs > 1:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("forkserver")) as pool:
            results = list(pool.map(_run_lane, *zip(*tasks, strict=True)))
    else:
        results = [_run_lane(*task) for task in tasks]
    if not (rows := [row for result in results for row in result]):
        raise InputError("sensitivity needs lanes with buried plastic mines of 19 to 34 cm")
    features, peaks, controls, depths_m, radii_m, causes, errors = zip(*rows, strict=True)
    floats = [np.array(c, np.float32) for c in (features, peaks, controls, depths_m, radii_m)]
    return Examples._make([*floats, np.array(causes), np.array(errors, np.float32)])
