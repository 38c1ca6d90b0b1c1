"""Calibration: carried over, repeated when it was wrong, and based on the measured step."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sapper
from sapper_workers.grid.gridder import Gridder
from sapper_workers.records import Reason, Rows
from sapper_workers.state import capture_state, decode_state, encode_state, restore_state

RECORDING = sapper.read(Path(__file__).parents[3] / "bench/lanes/varied/varied-05.npz")
SCANS, GEOMETRY = RECORDING.scans[:240].astype(np.float32), RECORDING.geometry
ALONG_M = np.arange(len(SCANS)) * 0.075


def push_scans(gridder, scans, odometer_m=ALONG_M, batch_size=1000):
    parts = [
        gridder.push(scans[start : start + batch_size], odometer_m[start : start + batch_size])
        for start in range(0, len(scans), batch_size)
    ]
    return Rows(*(np.concatenate(column) for column in zip(*parts, gridder.finish(), strict=True)))


def get_ground_reasons(rows):
    return {Reason(r) for r in np.unique(rows.reasons[~np.isnan(rows.marks["along_m"])])}


def stow_array(scans):
    """Leave the antenna coupling and noise."""
    coupling = np.median(scans, 0) * (np.arange(GEOMETRY.samples) < 22)
    return coupling + np.random.default_rng(0).normal(0, 10, scans.shape)


def calibrate_on(scans):
    gridder = Gridder(GEOMETRY)
    push_scans(gridder, scans, ALONG_M[: len(scans)])
    return gridder


@pytest.mark.parametrize(
    "fault",
    [
        stow_array,
        lambda scans: np.roll(scans, 30, axis=2),
        lambda scans: scans / 25,
        lambda scans: scans + np.random.default_rng(0).normal(0, 500, scans.shape),
    ],
    ids=["stowed", "raised", "weak", "noisy"],
)
def test_a_bad_first_calibration_is_repeated(fault):
    scans = SCANS.copy()
    scans[:70] = fault(scans[:70])
    gridder, expected = Gridder(GEOMETRY), calibrate_on(SCANS).calibration
    rows = push_scans(gridder, scans)
    assert gridder.calibration.bounce_ns == pytest.approx(expected.bounce_ns, abs=0.3)
    assert gridder.calibration.amplitude == pytest.approx(expected.amplitude, rel=0.2)
    (reset,) = np.flatnonzero((rows.reasons == Reason.RESET).all(1))
    # The scans of the new calibration are examined again, so little sound ground is lost.
    assert np.nanmin(rows.marks["along_m"][reset:]) < ALONG_M[70] + 1.5
    batched = push_scans(Gridder(GEOMETRY), scans, batch_size=7)
    assert [part.tobytes() for part in batched] == [part.tobytes() for part in rows]


def test_a_sound_lane_is_calibrated_once():
    assert Reason.RESET not in push_scans(Gridder(GEOMETRY), SCANS).reasons


def test_a_primed_gridder_holds_no_scans():
    gridder = Gridder(GEOMETRY)
    warm_up = gridder.prime(*calibrate_on(SCANS[:120]).get_recent_scans())
    assert np.isnan(warm_up.marks["along_m"]).all()
    assert (warm_up.reasons == Reason.OK).all(1).sum() >= 80
    rows = gridder.push(SCANS[120:130], ALONG_M[:10])
    assert rows.marks["along_m"] == pytest.approx(ALONG_M[:10])
    assert rows.marks["needed_m"][1:] == pytest.approx(ALONG_M[1:10])


def test_a_wrong_primer_is_replaced_and_its_ground_examined_again():
    gridder = Gridder(GEOMETRY)
    gridder.prime(np.roll(SCANS[:41], 30, axis=2), ALONG_M[:41])
    rows = push_scans(gridder, SCANS)
    (reset,) = np.flatnonzero((rows.reasons == Reason.RESET).all(1))
    assert np.nanmin(rows.marks["along_m"][reset:]) < 0.2


def test_faulty_or_too_few_scans_are_not_carried_over():
    assert calibrate_on(stow_array(SCANS[:60])).get_recent_scans() is None
    assert calibrate_on(np.r_[SCANS[:60], SCANS[60:80] / 25]).get_recent_scans() is None
    assert calibrate_on(SCANS[:20]).get_recent_scans() is None
    gridder = Gridder(GEOMETRY)
    assert not len(gridder.prime(SCANS[:41] * 0, ALONG_M[:41]).marks)
    assert gridder.calibration is None


def test_a_short_line_is_degraded_unless_it_has_a_background():
    rows = push_scans(Gridder(GEOMETRY), SCANS[:19], ALONG_M[:19])
    assert get_ground_reasons(rows) == {Reason.SHORT_LINE}
    gridder = Gridder(GEOMETRY)
    gridder.prime(SCANS[100:119], ALONG_M[:19])
    assert get_ground_reasons(push_scans(gridder, SCANS[:19], ALONG_M[:19])) == {Reason.OK}


@pytest.mark.parametrize(
    ("declared_m", "stride", "expected"),
    [(0.3, 1, Reason.OK), (0.075, 2, Reason.OK), (0.15, 3, Reason.COARSE_STEP)],
)
def test_the_measured_step_counts_and_not_the_declared_one(declared_m, stride, expected):
    gridder = Gridder(replace(GEOMETRY, scan_spacing_m=declared_m))
    assert get_ground_reasons(push_scans(gridder, SCANS[::stride], ALONG_M[::stride])) == {expected}


def test_driving_too_fast_later_in_a_lane_is_a_coarse_step():
    kept = np.r_[:100, 100:160:3, 160:240]
    rows = push_scans(Gridder(GEOMETRY), SCANS[kept], ALONG_M[kept])
    coarse_m = rows.marks["along_m"][rows.reasons[:, 0] == Reason.COARSE_STEP]
    assert (coarse_m[0], coarse_m[-1]) == pytest.approx((7.8, 12.0), abs=0.1)


@pytest.mark.parametrize("split", [0, 20, 60, 100, 165, 200])
def test_a_restored_gridder_continues_identically(split):
    """The splits lie before and after both calibrations, and within an odometer stall."""
    scans, odometer_m = np.r_[stow_array(SCANS[:70]), SCANS[70:]], ALONG_M.copy()
    odometer_m[160:210] = odometer_m[160]
    original, restored = Gridder(GEOMETRY), Gridder(GEOMETRY)
    original.push(scans[:split], odometer_m[:split])
    restore_state(restored, decode_state(encode_state(capture_state(original))))
    expected, actual = (
        push_scans(g, scans[split:], odometer_m[split:]) for g in (original, restored)
    )
    assert [part.tobytes() for part in actual] == [part.tobytes() for part in expected]
    assert restored.calibration == original.calibration
