"""Sealing a blind trial's alarms before the truth is opened, and verifying them after.

The seal is the SHA-256 of a manifest that holds the hashes of everything else.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from sapper.detection import detect
from sapper.evaluation.freeze import (
    FREEZE_FILE,
    MODEL_FILE,
    STATE_DIRECTORY,
    Freeze,
    check_file_hash,
    hash_file,
    read_freeze,
    read_manifest,
    write_manifest,
)
from sapper.evaluation.results import write_csv
from sapper.evaluation.sources import SourceLane, open_lanes
from sapper.formats import ReadOptions, open_recording
from sapper.formats.alarm_list import AlarmList
from sapper.formats.survey import LaneFrame
from sapper.recording import Recording, compute_scans_hash
from sapper.state import LaneState
from sapper_config.base import InputError, StrictModel
from sapper_workers.model.file import load_model
from sapper_workers.records import Alarm

SEAL_FILE, ALARMS_FILE = "seal.json", "alarms.csv"
ALARM_COLUMNS = (
    *("id", "kind", "along_m", "across_m", "latitude", "longitude"),
    *("score", "raised_at_m", "bearing_deg"),
)
TOLERANCE = 0.01
"""Of an alarm's position in metres and of its score, since processors round differently."""


class SealedLane(StrictModel):
    name: str
    source: str
    scan_count: int
    scans_sha256: str
    positions_sha256: str
    """Of the geometry, the odometer and the fixes."""
    alarm_count: int
    reproducible: bool
    """Whether the frozen detector raises the same alarms from the stored scans."""


class Seal(StrictModel):
    version: Literal[1] = 1
    sapper_version: str
    time: datetime
    freeze_sha256: str
    model_sha256: str
    settings_sha256: str
    alarms_sha256: str
    sources: list[str]
    """Relative to the trial's directory."""
    read_options: ReadOptions
    lanes: list[SealedLane]


class Trial:
    """A frozen trial's directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.freeze: Freeze = read_freeze(directory)
        self.warnings: list[str] = []
        self._model = load_model(directory / MODEL_FILE)

    def seal_alarms(
        self,
        sources: Sequence[Path],
        options: ReadOptions,
        selected: Sequence[str] = (),
    ) -> Seal:
        """Write the alarm list and the manifest. A journal's lanes give the alarms as published."""
        if (self.directory / SEAL_FILE).exists():
            raise InputError(
                f"{self.directory} is already sealed: freeze a new trial for more runs"
            )
        sources = sources or [self.directory / STATE_DIRECTORY]
        lanes = open_lanes(sources, options, self.freeze.position, selected)
        for lane in lanes:
            if lane.journal:
                self._check_journal(lane.journal)
        sealed_lanes, rows = [], []
        for lane in lanes:
            recording = self._open_recording(lane, options)
            detected = self._detect(recording)
            raised = [alarm for alarm in detected if not alarm.candidate]
            if lane.journal:
                raised = [state.alarm for state in lane.journal.list_alarms()]
            reproducible = _have_same_alarms(raised, detected)
            candidates = [replace(alarm, id=0) for alarm in detected if alarm.candidate]
            rows += [
                (lane.name, *(getattr(a, name) for name in ALARM_COLUMNS), str(a.candidate).lower())
                for a in (*raised, *candidates)
            ]
            source = lane.journal.source if lane.journal else recording.source
            sealed_lanes.append(
                SealedLane(
                    name=lane.name,
                    source=source,
                    scan_count=len(recording.scans),
                    scans_sha256=compute_scans_hash(recording.scans).hex(),
                    positions_sha256=_hash_positions(recording),
                    alarm_count=len(raised),
                    reproducible=reproducible,
                )
            )
            self.warnings += [f"{lane.name}: {warning}" for warning in lane.warnings]
        write_csv(self.directory / ALARMS_FILE, ("lane", *ALARM_COLUMNS, "candidate"), rows)
        seal = Seal(
            sapper_version=version("sapper"),
            time=datetime.now(UTC),
            freeze_sha256=hash_file(self.directory / FREEZE_FILE),
            model_sha256=self.freeze.model_sha256,
            settings_sha256=self.freeze.settings_sha256,
            alarms_sha256=hash_file(self.directory / ALARMS_FILE),
            sources=[os.path.relpath(path.resolve(), self.directory.resolve()) for path in sources],
            read_options=options,
            lanes=sealed_lanes,
        )
        write_manifest(self.directory / SEAL_FILE, seal)
        self._warn_of_irreproducible_lanes(seal)
        return seal

    def verify_seal(self, expected: str | None, sources: Sequence[Path] = ()) -> Seal:
        """Raise InputError at the first thing that differs from what was sealed."""
        seal = read_manifest(self.directory / SEAL_FILE, Seal, "seal")
        if expected is not None and expected.strip().lower() != self.compute_seal_hash():
            raise InputError(f"{self.directory / SEAL_FILE} does not have the seal {expected}")
        check_file_hash(self.directory / FREEZE_FILE, seal.freeze_sha256, "sealed")
        check_file_hash(self.directory / ALARMS_FILE, seal.alarms_sha256, "sealed")
        alarm_list = AlarmList(self.directory / ALARMS_FILE)
        sources = sources or [self.directory / source for source in seal.sources]
        recordings = {}
        for lane in open_lanes(sources, seal.read_options, self.freeze.position):
            if lane.path.exists():
                recording = self._open_recording(lane, seal.read_options)
                hashes = compute_scans_hash(recording.scans).hex(), _hash_positions(recording)
                recordings[hashes] = lane
        for sealed in seal.lanes:
            source = recordings.get((sealed.scans_sha256, sealed.positions_sha256))
            if source is None:
                raise InputError(
                    f"the scans or positions of lane {sealed.name} are missing, or have changed "
                    "since the trial was sealed"
                )
            listed = alarm_list.locate_alarms(LaneFrame(), [sealed.name])
            recording = self._open_recording(source, seal.read_options)
            if sealed.reproducible and not _have_same_alarms(listed, self._detect(recording)):
                raise InputError(
                    f"the frozen detector does not give the sealed alarms of lane {sealed.name} "
                    f"(sealed by sapper {seal.sapper_version}; this is {version('sapper')})"
                )
        self._warn_of_irreproducible_lanes(seal)
        return seal

    def compute_seal_hash(self) -> str:
        return hash_file(self.directory / SEAL_FILE)

    def _check_journal(self, lane: LaneState) -> None:
        """Refuse a lane that is still open, or that the frozen detector did not run."""
        if lane.is_open:
            raise InputError(f"lane {lane.id} is still open: end it before sealing")
        if lane.model != self.freeze.model_name or lane.model_changes:
            raise InputError(
                f"lane {lane.id} did not run on the frozen model {self.freeze.model_name} alone: "
                "choose the trial's lanes with --lane"
            )
        frozen = self.freeze.model_dump(mode="json")
        for group in ("detector", "radar", "position"):
            for name, value in frozen[group].items():
                used = lane.settings.get(group, {}).get(name, value)
                if used != value and name not in ("model", "nmea", "baud"):
                    raise InputError(
                        f"lane {lane.id} ran with {group}.{name} = {used}, not the frozen {value}"
                    )

    def _open_recording(self, lane: SourceLane, options: ReadOptions) -> Recording:
        if not lane.path.exists():
            raise InputError(f"lane {lane.name} has no capture, so its scans cannot be hashed")
        return open_recording(lane.path, options)

    def _detect(self, recording: Recording) -> list[Alarm]:
        return detect(
            recording,
            model=self._model,
            all=True,
            settings=self.freeze.detector,
            profile=self.freeze.radar,
            position=self.freeze.position,
        ).alarms

    def _warn_of_irreproducible_lanes(self, seal: Seal) -> None:
        self.warnings += [
            f"{lane.name}: its capture does not give the alarms that were published, as after "
            "shed or lost scans. The published alarms are sealed, and only their hash is verified"
            for lane in seal.lanes
            if not lane.reproducible
        ]


def _hash_positions(recording: Recording) -> str:
    geometry = recording.geometry
    numbers = [geometry.sample_interval_ns, geometry.scan_spacing_m, *geometry.channel_across_m]
    values = np.concatenate([numbers, recording.odometer_m, np.ravel(recording.fixes.tolist())])
    return hashlib.sha256(np.nan_to_num(values).astype("<f8")).hexdigest()


def _have_same_alarms(first: Sequence[Alarm], second: Sequence[Alarm]) -> bool:
    """Whether both raise the same alarms. Candidates do not count."""
    kinds = sorted({alarm.kind for alarm in (*first, *second)})
    points, other_points = (
        [(a.along_m, a.across_m, a.score, kinds.index(a.kind)) for a in alarms if not a.candidate]
        for alarms in (first, second)
    )
    if len(points) != len(other_points) or not points:
        return len(points) == len(other_points)
    return bool(KDTree(points).query(other_points, p=np.inf)[0].max() <= TOLERANCE)
