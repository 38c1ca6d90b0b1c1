"""Coverage tells the truth, and alarms survive, whatever the radar and the vehicle do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.detector import road, run_pipeline

from sapper_config.base import InputError
from sapper_workers.grid.gridder import Gridder

MINES = ("plastic_large", 6.0, 1.5), ("metal_large", 12.0, 0.84)
SCANS, GEOMETRY = road(*MINES)
ALONG = np.arange(len(SCANS)) * 0.075
RANDOM = np.random.default_rng(0)


def assert_both_mines_found(result):
    assert [len(result.find_near(*mine[1:])) for mine in MINES] == [1, 1]
    assert sum(alarm.kind != "wire" for alarm in result.alarms) == 2


def assert_contiguous(result, from_m, to_m):
    for channel in range(17):
        own = [s for s in result.coverage if s.channel == channel]
        assert own[0].from_m == pytest.approx(from_m, abs=0.076)
        assert own[-1].to_m == pytest.approx(to_m, abs=0.076)
        assert [s.to_m for s in own[:-1]] == [s.from_m for s in own[1:]]


def test_a_sound_lane_is_examined_from_its_first_scan():
    result = run_pipeline(SCANS, GEOMETRY)
    assert_both_mines_found(result)
    assert {s.state for s in result.coverage} == {"examined"}
    assert_contiguous(result, 0, 15)
    assert len(result.coverage) < 3 * 17


def add_spike(traces):
    traces[:, 70] = 30_000
    return traces


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda t: t * 0 + 7, "dead"),
        (lambda t: RANDOM.normal(0, 30, t.shape), "dead"),
        (lambda t: np.where(np.arange(128) == 9, np.nan, t), "non_finite"),
        (lambda t: np.where(np.arange(128) == 127, np.inf, t), "non_finite"),
        (lambda t: t * 0 + SCANS[99, 4], "repeated"),
        (lambda t: (t * 4).clip(-3000, 3000), "saturated"),
        (lambda t: RANDOM.normal(0, 3000, t.shape), "glitch"),
        (add_spike, "glitch"),
        (lambda t: t * 1e30, "glitch"),
        (lambda t: np.roll(t, 50, axis=1), "bounce_lost"),
    ],
)
def test_a_faulty_stretch_is_named_and_the_channel_recovers(fault, reason):
    scans = SCANS.astype(np.float32)
    scans[100:130, 4] = fault(scans[100:130, 4])
    result = run_pipeline(scans, GEOMETRY)
    named = [extent for *extent, name in result.get_reasons(4) if name == reason]
    assert (named[0][0], named[-1][1]) == (7.46, 9.71)
    assert sum(to_m - from_m for from_m, to_m in named) == pytest.approx(2.25)
    # Sensitivity depends on the adjacent rows and channels too.
    assert all(6.5 < from_m < to_m < 12 for from_m, to_m, _ in result.get_reasons(4))
    assert not any(result.get_reasons(channel) for channel in range(17) if abs(channel - 4) > 1)
    assert [len(result.find_near(*mine[1:])) for mine in MINES] == [1, 1]
    if reason not in ("saturated", "bounce_lost"):  # those are still scored
        assert len(result.alarms) == 2


def test_a_channel_of_noise_from_the_start_is_never_examined():
    scans = SCANS.copy()
    scans[:, 3] = RANDOM.normal(0, 1000, scans[:, 3].shape)
    result = run_pipeline(scans, GEOMETRY)
    assert {s.state for s in result.coverage if s.channel == 3} == {"not_examined"}
    assert_both_mines_found(result)


def test_a_channel_that_wakes_late_learns_and_is_then_examined():
    scans = SCANS.copy()
    scans[:60, 4] = 0
    result = run_pipeline(scans, GEOMETRY)
    assert [reason for *_, reason in result.get_reasons(4)] == ["dead", "learning"]
    assert result.get_reasons(4)[-1][1] < 8


def test_a_radar_that_wakes_late_is_measured_then():
    scans = SCANS.copy()
    scans[:50] = 0
    result = run_pipeline(scans, GEOMETRY)
    assert result.get_reasons(0) == [(0, 3.71, "dead")]
    assert_contiguous(result, 0, 15)
    assert_both_mines_found(result)


def test_a_dead_radar_examines_nothing():
    result = run_pipeline(SCANS * 0, GEOMETRY)
    assert result.calibration is None
    assert {(s.state, s.reason) for s in result.coverage} == {("not_examined", "dead")}
    assert_contiguous(result, 0, 15)


def test_a_radar_that_always_clips_is_degraded_and_still_finds_mines():
    result = run_pipeline(SCANS.clip(-1500, 1500), GEOMETRY)
    assert "examined" not in {s.state for s in result.coverage if s.channel == 8}
    assert all(result.find_near(*mine[1:]) for mine in MINES)


@pytest.mark.parametrize(("first", "stop"), [(110, 111), (100, 110), (90, 140)])
def test_lost_scans_are_missing_ground(first, stop):
    kept = np.r_[:first, stop : len(SCANS)]
    result = run_pipeline(SCANS[kept], GEOMETRY, ALONG[kept])
    ((from_m, to_m, reason),) = result.get_reasons(8)
    assert (from_m, to_m) == pytest.approx(((first - 0.5) * 0.075, (stop - 0.5) * 0.075), abs=0.01)
    assert reason == "missing"
    assert_both_mines_found(result)


def test_parking_over_a_mine_changes_nothing():
    order = np.r_[:80, [80] * 500, 80 : len(SCANS)]
    parked, plain = (
        run_pipeline(SCANS[order], GEOMETRY, ALONG[order]),
        run_pipeline(SCANS, GEOMETRY),
    )
    assert parked.revisions == plain.revisions
    assert parked.coverage == plain.coverage


def test_crawling_at_uneven_steps():
    scans, _ = road(*MINES, step_m=0.01)
    picks = np.cumsum(np.random.default_rng(1).integers(1, 11, 400))
    picks = np.r_[0, picks[picks < len(scans)]]
    result = run_pipeline(scans[picks], GEOMETRY, picks * 0.01)
    assert_both_mines_found(result)
    assert {s.state for s in result.coverage} == {"examined"}


def test_meeting_a_mine_again_revises_its_alarm():
    order = np.r_[:120, 118:40:-1, 40 : len(SCANS)]
    result = run_pipeline(SCANS[order], GEOMETRY, ALONG[order])
    assert_both_mines_found(result)
    (once,), (thrice,) = run_pipeline(SCANS, GEOMETRY).find_near(6, 1.5), result.find_near(6, 1.5)
    assert (thrice.id, thrice.raised_at_m) == (once.id, once.raised_at_m)
    assert thrice.revision > once.revision
    assert {s.state for s in result.coverage} == {"examined"}


def test_a_lane_driven_in_reverse():
    result = run_pipeline(SCANS[::-1], GEOMETRY, -ALONG)
    assert (
        len(result.find_near(6.0 - ALONG[-1], 1.5))
        == len(result.find_near(12.0 - ALONG[-1], 0.84))
        == 1
    )
    assert_contiguous(result, -ALONG[-1], 0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0.003, 0.06, 0.075, 0.2, -0.075, -0.5, 3, -40, 900]),
            st.integers(1, 30),
        ),
        min_size=1,
        max_size=6,
    ),
    st.integers(1, 50),
)
def test_any_drive_accounts_for_all_its_ground_in_any_batches(legs, batch):
    odometer_m = np.cumsum(np.r_[0, np.repeat(*zip(*legs, strict=True))])
    scans = SCANS[: len(odometer_m)]
    result = run_pipeline(scans, GEOMETRY, odometer_m, name="energy")
    gridder = Gridder(GEOMETRY)
    gridder.push(scans, odometer_m)
    positions_m = gridder.positions_m
    own = [s for s in result.coverage if s.channel == 0]
    assert [s.to_m for s in own[:-1]] == [s.from_m for s in own[1:]]
    assert own[0].from_m < positions_m.min() + 0.076
    assert own[-1].to_m > positions_m.max() - 0.076
    # No ground counts as examined unless a scan was taken on it.
    for s in own:
        points = np.linspace(s.from_m, s.to_m, 50)
        assert s.state != "examined" or np.abs(points[:, None] - positions_m).min(1).max() < 0.12
    assert run_pipeline(scans, GEOMETRY, odometer_m, batch, name="energy") == result


@pytest.mark.parametrize(
    ("radar", "reason"),
    [
        ({"step_m": 0.3}, "coarse_step"),
        ({"pulse_ghz": 0.25, "window_ns": 60}, "long_wavelength"),
        ({"window_ns": 5.5, "samples": 64}, "short_window"),
    ],
)
def test_a_radar_that_cannot_show_a_mine_says_so(radar, reason):
    result = run_pipeline(*road(**radar))
    assert "examined" not in {s.state for s in result.coverage}
    assert reason in {s.reason for s in result.coverage}
    assert result.calibration.notes


@pytest.mark.parametrize("odometer_m", [np.nan, np.inf, 1e300])
def test_an_impossible_position_is_refused(odometer_m):
    with pytest.raises(InputError, match="odometer"):
        Gridder(GEOMETRY).push(SCANS[:1], np.array([odometer_m]))
