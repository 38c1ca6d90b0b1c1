"""A state directory written by release 0.1 opens whole.

`state-1.tar.xz` holds what that release's daemon wrote for a simulated 14 m lane: the journal with
its write-ahead log, a capture, two digs and keys. It also holds the release's own CSV exports. The
two models are stored beside it.
"""

import csv
import shutil
import sqlite3
import tarfile
from pathlib import Path

import pytest
from tests.support.daemon import Daemon, Listener
from tests.support.journal import read_lane_record

import sapper
from sapper_daemon.learner.dig_store import DigStore
from sapper_daemon.storage import schema
from sapper_daemon.storage.lifecycle import prepare_journal
from sapper_daemon.storage.reader import JournalReader

STORED = Path(__file__).parents[2] / "stored"
MODELS = {"a9e7d65eda": STORED / "model-2.npz", "ca4ab12fe6": STORED / "model-2-adapted.npz"}
LANE = "road-20270108T134610-859f0a"


@pytest.fixture
def state_dir(tmp_path):
    with tarfile.open(STORED / "state-1.tar.xz") as archive:
        archive.extractall(tmp_path)
    for name, path in MODELS.items():
        shutil.copy(path, tmp_path / "state" / "models" / f"{name}.npz")
    return tmp_path / "state"


def assert_rows_match(records, path, columns):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(records) == 5
    for row, record in zip(rows, records, strict=True):
        for column, tolerance in columns.items():
            assert getattr(record, column) == pytest.approx(float(row[column]), abs=tolerance)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_the_journal_reads_the_same_before_and_after_migration(state_dir, is_migrated):
    if is_migrated:
        assert prepare_journal(state_dir) is None
    with JournalReader(state_dir) as reader:
        lane, events = read_lane_record(reader, LANE), reader.read_lane_events(LANE)
        fixes = reader.read_fixes(LANE)
        assert all(reader.read_evidence(alarm.id) for alarm in lane.alarms)
    columns = {"id": 0, "along_m": 1e-4, "score": 1e-6, "latitude": 1e-9, "depth_m": 1e-3}
    assert_rows_match(lane.alarms, state_dir.parent / "alarms.csv", columns)
    assert_rows_match(
        lane.coverage, state_dir.parent / "coverage.csv", {"channel": 0, "to_m": 1e-4}
    )
    assert {(s.state, s.sensitivity) for s in lane.coverage} == {("examined", None)}
    assert len(fixes) and not lane.incomplete
    commands = [
        (event.type, event.by.removesuffix(" (tablet)")) for event in events if hasattr(event, "by")
    ]
    assert commands == [
        ("acknowledgement", "driver"), ("dig", "deminer"), ("dig", "deminer"),
        ("withdrawal", "deminer"),
    ]  # fmt: skip
    database = sqlite3.connect(state_dir / schema.FILE)
    assert schema.read_version(database, state_dir) == (schema.VERSION if is_migrated else 1)
    database.close()


def test_the_capture_gives_the_journalled_alarms_and_the_digs_load(state_dir):
    detection = sapper.detect(state_dir / "captures" / LANE, model=MODELS["a9e7d65eda"])
    columns = {"along_m": 0.02, "across_m": 0.02, "latitude": 1e-6, "longitude": 1e-6}
    assert_rows_match(detection.alarms, state_dir.parent / "alarms.csv", columns)
    with JournalReader(state_dir) as reader:
        assert list(DigStore(state_dir).load_samples(reader.read_events("dig"))) == [25, 27]


def test_the_daemon_continues_with_its_keys_model_history_and_numbering(state_dir):
    directory = state_dir.parent
    settings = f'keys = "{directory / "keys"}"\ndetector.model = "{MODELS["a9e7d65eda"]}"'
    with (
        Daemon(directory, settings=settings, key=directory / "tablet.key") as daemon,
        Listener(daemon.address, daemon.key) as console,
    ):
        assert console.wait_for_message("model").name == daemon.get_status().model == "ca4ab12fe6"
        assert {alarm.id for alarm in console.find_messages("alarm")} == {1, 2, 3, 4, 5}
        assert daemon.connect_console().acknowledge(3).lane == LANE
        replayed = daemon.send_lane(sapper.read(state_dir / "captures" / LANE))
        assert min(alarm.id for alarm in replayed.alarms) == 6
