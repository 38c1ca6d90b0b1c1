import os
import shutil
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from tests.support.journal import SHAPE

import sapper
from sapper_config.base import InputError
from sapper_daemon.storage import segment
from sapper_daemon.storage.capture import Capture
from sapper_daemon.storage.recorder import CaptureRecorder, ScanBlock
from sapper_protocol.codec import encode
from sapper_protocol.inbound import Open

LANE = Open(lane="a", source="live", geometry=SHAPE, dtype="int16")
FRAME_BYTES = segment.build_frame_dtype(LANE).itemsize
SCANS = np.arange(1000 * 32, dtype=np.int16).reshape(1000, 2, 16)


def build_marks(odometer_m):
    marks = np.zeros(len(odometer_m), segment.MARK)
    marks["number"], marks["odometer_m"] = range(len(marks)), odometer_m
    marks["fix_m"], marks["tag"] = np.nan, segment.TAG
    return marks


def create_recorder(state_dir):
    """Its cap is eight segments of 100 frames."""
    return CaptureRecorder(state_dir / "captures", 8 * 100 * FRAME_BYTES)


def record_lane(state_dir, odometer_m, lane_id="a"):
    recorder, marks = create_recorder(state_dir), build_marks(odometer_m)
    for start in range(0, len(marks), 70):
        part = slice(start, min(start + 70, len(marks)))
        lane = LANE.model_copy(update={"lane": lane_id})
        recorder.append(lane, 0.0, ScanBlock(marks[part], SCANS[part], 0.0))
    recorder.close_segment()
    return recorder


def write_version_1_segment(state_dir, odometer_m):
    frames, message = np.zeros(len(odometer_m), segment.build_frame_dtype(LANE, 1)), encode(LANE)
    frames["scan"], frames["mark"] = SCANS[: len(frames)], build_marks(odometer_m)
    (directory := state_dir / "captures" / "a").mkdir(parents=True)
    header = struct.pack("<8sIId", b"SAPSCANS", 1, len(message), 0) + message
    (directory / "000000000000.scans").write_bytes(header + frames.tobytes())


def test_the_oldest_segments_are_deleted_at_the_cap_also_after_a_restart(tmp_path):
    assert not record_lane(tmp_path, np.arange(1000) * 0.1).take_early_deletion_count()
    capture = Capture(tmp_path / "captures" / "a")
    assert 600 <= len(capture) < 800
    assert (capture.read_scans(0, len(capture)) == SCANS[-len(capture) :]).all()
    record_lane(tmp_path, np.arange(900) * 0.1, "b")
    assert [path.name for path in (tmp_path / "captures").iterdir()] == ["b"]
    assert sum(p.stat().st_size for p in tmp_path.glob("captures/*/*")) <= 800 * FRAME_BYTES


def test_pruning_ignores_file_times(tmp_path):
    for lane_id in "zy":
        record_lane(tmp_path, np.arange(300) * 0.1, lane_id)
    for index, path in enumerate(sorted(tmp_path.glob("captures/y/*"))):
        os.utime(path, (100 - index, 100 - index))  # a clock that lost its time
    record_lane(tmp_path, np.arange(500) * 0.1, "x")
    assert not (tmp_path / "captures" / "z").exists()
    assert Capture(tmp_path / "captures" / "y").read_marks()["number"][[0, -1]].tolist() == [
        100,
        299,
    ]


def test_deletions_for_low_disk_space_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    assert record_lane(tmp_path, np.arange(500) * 0.1).take_early_deletion_count() == 2


@pytest.mark.parametrize("zero_count", [0, 3 * FRAME_BYTES])
def test_a_power_cut_loses_only_the_torn_frame(tmp_path, zero_count):
    record_lane(tmp_path, np.arange(250) * 0.1)
    last = max(tmp_path.glob("captures/a/*"))
    last.write_bytes(last.read_bytes()[: -FRAME_BYTES // 2] + bytes(zero_count))
    last.with_stem("000000000300").touch()
    capture = Capture(last.parent)
    assert (capture.read_scans(0, len(capture)) == SCANS[:249]).all() and len(capture.warnings) == 2


DAMAGE = {
    "zeroed tag": lambda data, end: data[: end - 8] + bytes(8) + data[end:],
    "flipped number": lambda data, end: data[: end - 71] + b"\x04" + data[end - 70 :],
    "flipped odometer": lambda data, end: data[: end - 57] + b"\x41" + data[end - 56 :],
    "deleted bytes": lambda data, end: data[: end - 130] + data[end - 123 :],
    "inserted bytes": lambda data, end: data[: end - 130] + b"junk!" + data[end - 130 :],
    "flipped sample": lambda data, end: data[: end - 130] + b"\xff" + data[end - 129 :],
}


@pytest.mark.parametrize(
    ("version", "damage"),
    [(v, d) for v in (1, 2) for d in DAMAGE if (v, d) != (1, "flipped sample")],
)
def test_one_bad_frame_loses_only_that_frame(tmp_path, version, damage):
    (record_lane if version == 2 else write_version_1_segment)(tmp_path, np.arange(100) * 0.1)
    (path,) = tmp_path.glob("captures/a/*")
    data = path.read_bytes()
    end = len(data) - 59 * segment.build_frame_dtype(LANE, version).itemsize  # of frame 40
    path.write_bytes(DAMAGE[damage](data, end))
    recording, expected = sapper.read(path.parent), np.delete(np.arange(100), 40)
    assert (recording.scans[:] == SCANS[expected]).all()
    assert recording.odometer_m == pytest.approx(expected * 0.1)
    assert len(recording.warnings) == 1 and "lacks 1 of its scans" in recording.warnings[0]


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("offset", [0, 9, 20, 60])
def test_a_segment_with_a_damaged_header_is_read_with_that_of_another(tmp_path, index, offset):
    record_lane(tmp_path, np.arange(250) * 0.1)
    path = sorted(tmp_path.glob("captures/a/*"))[index]
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xff", offset)
    capture = Capture(path.parent, verify=True)
    assert (capture.read_scans(0, 250) == SCANS[:250]).all() and len(capture.warnings) == 1


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    record_lane(tmp_path, [0.0] * 70)
    (path,) = tmp_path.glob("captures/a/*")
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 2), struct.pack("<I", 3), 1))
    with pytest.raises(InputError, match="version 3 capture"):
        Capture(path.parent)
    path.write_bytes(b"something else entirely, and long enough")
    with pytest.raises(InputError, match="not a sapper capture"):
        Capture(path)


def test_flushes_and_the_background_are_recorded(tmp_path):
    recorder, marks = create_recorder(tmp_path), build_marks(np.arange(150) * 0.1)
    recorder.record_background("a", SCANS[900:940], np.arange(40) * 0.1)
    for part in (slice(0, 30), slice(30, 100), slice(100, 150)):
        recorder.append(LANE, 0.0, ScanBlock(marks[part], SCANS[part], 0.0))
        recorder.record_flush()
    recording = sapper.read(tmp_path / "captures" / "a")
    assert recording.flush_after == (29, 99, 149) and not recording.warnings
    assert (recording.scans[:] == SCANS[:150]).all()
    for scans, odometer_m in (recording.background, create_recorder(tmp_path).read_background("a")):
        assert (scans == SCANS[900:940]).all() and (odometer_m == np.arange(40) * 0.1).all()


def test_the_warm_up_goes_back_by_distance_and_no_block_spans_the_start(tmp_path):
    recorder = record_lane(tmp_path, np.r_[np.arange(200), [200] * 400, 200:300] * 0.125)
    first = recorder.find_warm_up_start("a", 650, lead_m=12.5)
    blocks = list(recorder.read_blocks("a", first, 650, 690, size=40))
    numbers = np.concatenate([block.marks["number"] for block in blocks])
    assert numbers.tolist() == list(range(149, 690))
    assert (np.concatenate([block.scans for block in blocks]) == SCANS[numbers]).all()
    assert 650 in [block.marks["number"][0] for block in blocks]


def test_the_scans_around_a_position_are_those_of_the_last_pass(tmp_path):
    record_lane(tmp_path, np.r_[0:200, 200:0:-1, 0:50, [50] * 30, 50:150] * 0.125)
    capture = Capture(tmp_path / "captures" / "a")
    scans, positions_m = capture.read_scans_around(6.25, 2, 1)
    assert positions_m.tolist() == [n * 0.125 for n in range(34, 59)]
    assert (scans[0] == SCANS[434]).all()
    with pytest.raises(InputError, match="no scans at 99"):
        capture.read_scans_around(99, 1, 1)
