"""Splitting and numbering the frames of an acquisition box."""

import struct
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sapper_config.raw import RawSettings
from sapper_daemon.ingest.raw_frames import FrameParser, build_scan_runs
from sapper_daemon.ingest.raw_sequence import FrameSequencer

SYNC = bytes.fromhex("a55ac33c")
LAYOUT = {
    "source": "box", "channels": 2, "samples": 4, "byte_order": "big", "header_bytes": 8,
    "sync": SYNC.hex(), "counter": {"offset": 4, "dtype": "uint16"},
    "odometer": {"offset": 6, "dtype": "uint16", "metres_per_unit": 0.001},
}  # fmt: skip
SCANS = np.arange(8000).reshape(1000, 2, 4)


def build_frame(index, counter=None, odometer_mm=None):
    """By default both fields wrap around within the first few frames."""
    counter = 65_533 + index if counter is None else counter
    odometer_mm = 65_400 + 75 * index if odometer_mm is None else odometer_mm
    fields = struct.pack(">HH", counter % 65_536, odometer_mm % 65_536)
    return SYNC + fields + SCANS[index].astype(">i2").tobytes()


def parse_connections(*connections, **layout):
    """Returns each scan's index, number and position, and each connection's continuation."""
    raw = RawSettings(**LAYOUT | layout)
    sequencer, scans, continuations = FrameSequencer(raw), [], []
    for chunks in connections:
        parser = FrameParser(raw)
        frames = [frame for chunk in chunks for frame in sequencer.push(parser.push(chunk))]
        for first, run, odometer_m in build_scan_runs(raw, [*frames, *sequencer.flush()]):
            indices = run[:, 0, 0] // 8
            assert (run == SCANS[indices]).all()
            positions_m = [np.nan] * len(run) if odometer_m is None else odometer_m
            scans += zip(indices, range(first, first + len(run)), positions_m, strict=True)
        continuations.append(sequencer.continuation)
        sequencer.end_connection()
    return np.array(scans).T, continuations


def assert_scans_in_position(scans, expected_indices, tolerance_m=1e-6):
    indices, numbers, positions_m = scans
    assert indices.tolist() == numbers.tolist() == list(expected_indices)
    if not np.isnan(positions_m).all():
        assert positions_m - positions_m[0] == pytest.approx(0.075 * indices, abs=tolerance_m)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 220), max_size=8))
def test_frames_are_the_same_however_the_stream_is_split(cuts):
    indices = [0, 1, 2, 3, 4, 5, 7, 8, 9]
    stream = b"junk" + b"".join(map(build_frame, indices))
    chunks = [stream[start:stop] for start, stop in pairwise([0, *sorted(cuts), 999])]
    assert_scans_in_position(parse_connections(chunks)[0], indices)


@pytest.mark.parametrize("layout", [{}, {"counter": None, "odometer": None}])
def test_a_frame_that_lost_bytes_is_dropped_and_keeps_its_number(layout):
    frames = [build_frame(n)[: -5 if n == 4 else None] for n in range(8)]
    scans, _ = parse_connections([b"".join(frames)], **layout)
    assert_scans_in_position(scans, [0, 1, 2, 3, 5, 6, 7])


def test_interleaved_samples_and_trace_headers():
    bare = {"header_bytes": 0, "sync": "", "counter": None, "odometer": None}
    interleaved = SCANS[:9].transpose(0, 2, 1).astype(">i2").tobytes()
    assert_scans_in_position(
        parse_connections([interleaved], interleaved=True, **bare)[0], range(9)
    )
    padded = np.pad(SCANS[:9], ((0, 0), (0, 0), (3, 0))).astype(">i2").tobytes()
    assert_scans_in_position(parse_connections([padded], trace_header_bytes=6, **bare)[0], range(9))


@pytest.mark.parametrize("layout", [{}, {"odometer": None}, {"counter": None}])
@pytest.mark.parametrize("corrupt_indices", [[0], [1], [9], [9, 10], [9, 11]])
def test_no_flipped_header_bit_moves_a_scan(layout, corrupt_indices):
    for bit in range(32, 64):
        frames = [bytearray(build_frame(n)) for n in range(20)]
        for index in corrupt_indices:
            frames[index][bit // 8] ^= 1 << bit % 8
        scans, _ = parse_connections(frames, **layout)
        assert_scans_in_position(scans, range(20), tolerance_m=0.26)


@pytest.mark.parametrize(
    "indices",
    [np.r_[0:9, 73:80], np.r_[0:9, 10:30:2, 30:34], np.r_[0:9, 8:15], np.r_[0:9, 4:15]],
    ids=["leap", "every other", "repeat", "resend"],
)
def test_real_losses_and_repeats_are_confirmed(indices):
    scans, _ = parse_connections(map(build_frame, indices))
    assert_scans_in_position(scans, np.unique(indices))


def test_regular_frames_are_not_delayed_and_a_reversal_is_kept():
    raw = RawSettings(**LAYOUT)
    parser, sequencer = FrameParser(raw), FrameSequencer(raw)
    positions_mm = 75 * np.r_[0:10, 8:0:-1]
    released = [
        [frame.position.ticks for frame in sequencer.push(parser.push(build_frame(n, n, mm)))]
        for n, mm in enumerate(positions_mm)
    ]
    assert [ticks for part in released for ticks in part] == positions_mm.tolist()
    assert [len(part) for part in released[5:10]] == [1] * 5


@pytest.mark.parametrize("counter", [5, None], ids=["stuck", "reset"])
def test_a_stuck_or_reset_counter_loses_no_scan(counter):
    frames = [build_frame(n, n if n < 6 else counter or n - 6) for n in range(20)]
    scans, _ = parse_connections([*frames, build_frame(20)])
    assert_scans_in_position(scans[:, :17], range(17))


@pytest.mark.parametrize("layout", [{}, {"odometer": None}, {"counter": None}])
@pytest.mark.parametrize(("resume", "continuation"), [(50, "seamless"), (250, "gap")])
def test_numbering_continues_across_a_reconnection(layout, resume, continuation):
    first, second = range(50), range(resume, resume + 9)
    scans, found = parse_connections(map(build_frame, first), map(build_frame, second), **layout)
    assert found == ["reset", continuation]
    assert_scans_in_position(scans, [*first, *second])


def test_the_counter_unwraps_an_odometer_that_wrapped_during_the_outage():
    scans, _ = parse_connections(map(build_frame, range(9)), map(build_frame, range(900, 909)))
    assert_scans_in_position(scans, [*range(9), *range(900, 909)])


@pytest.mark.parametrize(("odometer_mm", "continuation"), [(0, "reset"), (15_000, "gap")])
def test_a_box_that_restarts_its_counter_continues_only_if_its_odometer_does(
    odometer_mm, continuation
):
    before = [build_frame(n, n, 75 * n) for n in range(50)]
    after = [build_frame(200 + n, n, odometer_mm + 75 * n) for n in range(9)]
    scans, found = parse_connections(before, after)
    assert found[1] == continuation and scans[1, 50] == (200 if odometer_mm else 0)
