"""The odometer is checked against the traces and GNSS, and corrected when it is wrong."""

from pathlib import Path

import numpy as np
import pytest

import sapper
from sapper_workers.grid.gridder import Gridder
from sapper_workers.records import Reason

RECORDING = sapper.read(Path(__file__).parents[3] / "bench/lanes/varied/varied-05.npz")
SCANS, GEOMETRY = RECORDING.scans[:260], RECORDING.geometry
TRUE_M = np.arange(len(SCANS)) * 0.075
METRES_PER_DEGREE = 111_195


def run_gridder(scans, odometer_m, fixes=None, batch_size=1000):
    """Return each scan's lane position, and the positions of the rows flagged `odometer`."""
    gridder, positions_m, rows = Gridder(GEOMETRY), [], []
    for start in range(0, len(scans), batch_size):
        part = slice(start, start + batch_size)
        rows.append(gridder.push(scans[part], odometer_m[part], fixes and fixes(part)))
        positions_m += gridder.positions_m.tolist()
    marks, _, reasons = (np.concatenate(c) for c in zip(*rows, gridder.finish(), strict=True))
    flagged_m = marks["along_m"][(reasons == Reason.ODOMETER).any(1)]
    return np.array(positions_m), flagged_m[~np.isnan(flagged_m)]


def create_fixes(north_m, error_m=0.02, interval=3):
    fixes = np.full((len(north_m), 3), np.nan)
    noise_m = np.random.default_rng(0).normal(0, error_m, len(north_m))
    fixes[::interval, 0] = 56.9 + (north_m + noise_m)[::interval] / METRES_PER_DEGREE
    fixes[::interval, 1:] = 24.1, error_m
    return fixes.__getitem__


@pytest.mark.parametrize("catches_up", [False, True])
@pytest.mark.parametrize(("first", "stop"), [(80, 180), (0, 100)])
def test_a_stuck_odometer_is_replaced_by_dead_reckoning(first, stop, catches_up):
    odometer_m = TRUE_M.copy()
    odometer_m[first:stop] = TRUE_M[first]
    odometer_m[stop:] -= 0 if catches_up else TRUE_M[stop - 1] - TRUE_M[first]
    positions_m, flagged_m = run_gridder(SCANS, odometer_m)
    assert positions_m[first + 16 :] == pytest.approx(TRUE_M[first + 16 :], abs=0.16)
    assert flagged_m[[0, -1]] == pytest.approx(TRUE_M[[first + 1, stop - 1]], abs=0.16)
    assert np.diff(flagged_m) == pytest.approx(0.075)
    for actual, expected in zip(
        run_gridder(SCANS, odometer_m, batch_size=1), (positions_m, flagged_m), strict=True
    ):
        assert actual.tolist() == expected.tolist()


def test_a_stall_of_half_a_metre_loses_no_ground():
    odometer_m = TRUE_M - np.clip(TRUE_M - TRUE_M[100], 0, 7 * 0.075)
    positions_m, flagged_m = run_gridder(SCANS, odometer_m)
    assert positions_m[108:] == pytest.approx(TRUE_M[108:])
    assert flagged_m == pytest.approx(TRUE_M[101:108])


@pytest.mark.parametrize("heave_m", [0, 0.002, 0.01, 0.03])
def test_a_vehicle_that_rocks_while_standing_is_no_fault(heave_m):
    random, time_s = np.random.default_rng(1), np.arange(120)[:, None] / 33
    height_m = heave_m * (np.sin(9 * time_s) + np.linspace(-0.5, 0.5, 17) * np.sin(13 * time_s))
    ghz = np.fft.rfftfreq(GEOMETRY.samples, GEOMETRY.sample_interval_ns)
    spectra = np.fft.rfft(SCANS[100]) * np.exp(-2j * np.pi * ghz * height_m[..., None] / 0.15)
    standing = np.fft.irfft(spectra) + random.normal(0, 10, (120, *SCANS.shape[1:]))
    odometer_m = np.insert(TRUE_M, 101, [TRUE_M[100]] * 120)
    positions_m, flagged_m = run_gridder(np.insert(SCANS, 101, standing, 0), odometer_m)
    assert positions_m.tolist() == odometer_m.tolist()
    assert not len(flagged_m)


def test_after_a_reset_the_lane_continues_on_new_ground():
    positions_m, flagged_m = run_gridder(SCANS, np.r_[TRUE_M[:150], TRUE_M[:110]])
    assert positions_m == pytest.approx(TRUE_M)
    assert flagged_m[0] == pytest.approx(TRUE_M[150])


@pytest.mark.parametrize("wild_m", [0, 500])
def test_one_wild_reading_does_not_move_later_ground(wild_m):
    odometer_m = TRUE_M.copy()
    odometer_m[150] = wild_m
    assert run_gridder(SCANS, odometer_m)[0][151:] == pytest.approx(TRUE_M[151:])


@pytest.mark.parametrize("scale", [0.5, 0.7, 1.5, 3.28])
def test_gnss_finds_and_corrects_a_wrong_scale(scale):
    odometer_m = TRUE_M + (scale - 1) * np.clip(TRUE_M - 6, 0, None)
    positions_m, flagged_m = run_gridder(SCANS, odometer_m, create_fixes(TRUE_M))
    assert 6 < flagged_m[0] < 6 + 2.5 * max(scale, 1)
    assert flagged_m[-1] == pytest.approx(positions_m[-1], abs=0.1)
    assert np.diff(positions_m)[-80:].mean() == pytest.approx(0.075, rel=0.1)


@pytest.mark.parametrize(
    "fixes",
    [
        create_fixes(TRUE_M),
        create_fixes(TRUE_M, error_m=1.0, interval=33),
        create_fixes(TRUE_M + 20 * (TRUE_M > 9)),
        create_fixes(TRUE_M * 0, error_m=0),
    ],
    ids=["rtk", "standalone", "jump", "frozen"],
)
def test_a_sound_odometer_is_not_blamed_for_the_receiver(fixes):
    positions_m, flagged_m = run_gridder(SCANS, TRUE_M, fixes)
    assert positions_m.tolist() == TRUE_M.tolist()
    assert not len(flagged_m)
