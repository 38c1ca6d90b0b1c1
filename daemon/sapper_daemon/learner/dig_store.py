"""Stores the rows around each dig in the state directory, since old captures are deleted."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_config.files import replace_atomically
from sapper_daemon.storage.capture import Capture, convert_to_geometry
from sapper_daemon.storage.dig_reports import MINE_VERDICTS
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import outbound
from sapper_workers.layout import BANDS, BOUNCE_DEVIATIONS, COLUMNS
from sapper_workers.learning.dig_samples import LEAD_M, DigSample, extract_dig_sample
from sapper_workers.learning.labelled_rows import ROWS_AFTER
from sapper_workers.model.file import Part
from sapper_workers.records import Scored

VERSION = 2
"""Version 1 has no `bounce` array, and is read with zeros for it."""


class DigStore:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    def _get_path(self, dig: outbound.Dig) -> Path:
        return self._state_dir / "digs" / f"{dig.seq}.npz"

    def _read_lane(self, dig: outbound.Dig) -> outbound.Lane:
        with JournalReader(self._state_dir) as journal:
            lane: outbound.Lane = journal.read_events("lane", dig.lane)[0]
        return lane

    def was_mine_alarm(self, dig: outbound.Dig) -> bool:
        """Whether `dig` is of an alarm of kind mine."""
        with JournalReader(self._state_dir) as journal:
            alarms = journal.select_events(
                "type = 'alarm' AND id = ? ORDER BY seq DESC LIMIT 1", dig.id
            )
        return any(alarm.kind == "mine" for alarm in alarms)

    def save_sample(self, dig: outbound.Dig) -> None:
        path, directory = self._get_path(dig), self._state_dir / "captures" / dig.lane
        if path.exists():
            return
        if not directory.is_dir():
            raise InputError(f"no scans of lane {dig.lane} are kept")
        capture, settings = Capture(directory), self._read_lane(dig).settings
        mine = dig.verdict in MINE_VERDICTS
        sample = extract_dig_sample(
            capture.geometry,
            *capture.read_scans_around(dig.along_m, LEAD_M, LEAD_M),
            (dig.along_m, dig.across_m),
            mine,
            DetectorSettings(**settings["detector"]),
            RadarProfile(**settings["radar"]),
        )
        if not mine or self.was_mine_alarm(dig):
            sample = sample.crop(ROWS_AFTER)
        path.parent.mkdir(exist_ok=True)
        limit, values = np.finfo(np.float16).max, sample.scored.values
        arrays: Part = {
            "along_m": sample.along_m,
            "reasons": sample.scored.reasons,
            "values": values[..., : BANDS.stop].clip(-limit, limit).astype(np.float16),
            "bounce": values[..., BOUNCE_DEVIATIONS].astype(np.float16),
        }
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, version=VERSION, allow_pickle=False, **arrays)

    def load_samples(self, digs: Iterable[outbound.Dig]) -> dict[int, DigSample]:
        """Return the samples of those `digs` whose scans could be saved."""
        return {dig.seq: self._load_sample(dig) for dig in digs if self._get_path(dig).exists()}

    def _load_sample(self, dig: outbound.Dig) -> DigSample:
        path, geometry = self._get_path(dig), convert_to_geometry(self._read_lane(dig).geometry)
        try:
            with np.load(path) as stored:
                if stored["version"] > VERSION:
                    raise ValueError("it is from a newer sapper")
                along_m, reasons = stored["along_m"], stored["reasons"]
                values = np.zeros((len(along_m), geometry.channels, COLUMNS), np.float32)
                values[..., : BANDS.stop] = stored["values"]
                values[..., BOUNCE_DEVIATIONS] = stored["bounce"] if stored["version"] > 1 else 0
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} cannot be read ({error}): withdraw dig {dig.seq}") from None
        position_m, mine = (dig.along_m, dig.across_m), dig.verdict in MINE_VERDICTS
        return DigSample(mine, position_m, geometry, along_m, Scored(values, reasons))
