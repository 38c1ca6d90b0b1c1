"""Alarms' coordinates against a drive whose every point is known."""

import math
from dataclasses import dataclass

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from pyproj import Geod

from sapper_config.position import PositionSettings
from sapper_workers.position.track import Fix, Track
from sapper_workers.records import Alarm, Geometry

GEOD = Geod(ellps="WGS84")
ARRAY = Geometry(128, 0.1, 0.075, (0.0, 1.5, 3.0))
NO_FIX = Fix(math.nan, math.nan)


@dataclass
class Road:
    """The fixed axle's path: it bends each way in turn, down to a radius of 20 m."""

    origin: tuple[float, float] = (48.2, 37.8)
    antenna_ahead_m: float = 0.0

    def __post_init__(self):
        self.s = np.arange(-10, 130, 0.01)
        self.heading = 5.5 + 0.6 * np.sin(self.s / 12)
        step = np.exp(1j * self.heading) * 0.01
        self.path = np.cumsum(step) - step / 2

    def compute_point(self, odometer_m, ahead_m=0.0, right_m=0.0):
        turn = np.exp(1j * np.interp(odometer_m, self.s, self.heading))
        arm = self.antenna_ahead_m + ahead_m + 1j * right_m
        z = np.interp(odometer_m, self.s, self.path) + turn * arm
        longitude, latitude, _ = GEOD.fwd(*self.origin[::-1], np.degrees(np.angle(z)), abs(z))
        return latitude, longitude

    def build_track(self, odometer_m, error_m=0.02, **settings):
        track = Track(PositionSettings(**settings), ARRAY)
        for at_m in odometer_m:
            track.add_fix(at_m, Fix(*self.compute_point(at_m), error_m))
        return track

    def measure_error_m(self, track, along_m, across_m=3.0, raised_at_m=None):
        alarm = track.locate_alarm(build_alarm(along_m, across_m, raised_at_m))
        settings = track.settings
        right_m = settings.array_right_m + across_m - 1.5
        return measure_distance_m(
            alarm, self.compute_point(along_m, settings.array_ahead_m, right_m)
        )


def build_alarm(along_m, across_m=1.5, raised_at_m=None):
    return Alarm(1, 0, "mine", along_m, across_m, 1, 0.5, raised_at_m or along_m + 1, "m")


def measure_distance_m(alarm, point):
    return GEOD.inv(alarm.longitude, alarm.latitude, point[1], point[0])[2]


@pytest.mark.parametrize("origin", [(48, 37), (4, -74), (-12, 17), (-51, -58), (-17, -179.9997)])
@pytest.mark.parametrize("spacing_m", [0.25, 2.5])
def test_a_curved_drive_adds_under_5_cm_anywhere_on_earth(origin, spacing_m):
    road = Road(origin)
    # The stated error is that of a plain receiver; it must not degrade exact fixes.
    track = road.build_track(np.arange(0, 101, spacing_m), 2.5, array_ahead_m=3, array_right_m=-0.4)
    assert max(road.measure_error_m(track, along_m) for along_m in np.arange(1, 99, 4.3)) < 0.05


def test_live_it_needs_no_fix_beyond_the_alarm():
    road, track = Road(), Track(PositionSettings(array_ahead_m=3), ARRAY)
    for at_m in np.arange(0, 80, 0.5):
        track.add_fix(at_m, Fix(*road.compute_point(at_m), 0.02))
        if at_m > 5 and at_m % 4 == 0:
            assert road.measure_error_m(track, at_m + 0.3) < 0.03


def test_an_antenna_ahead_of_the_axle_moves_sideways():
    road, fixes = Road(antenna_ahead_m=2), np.arange(0, 60, 0.25)
    assert road.measure_error_m(road.build_track(fixes, array_ahead_m=3), 37.7) > 0.2
    assert (
        road.measure_error_m(
            road.build_track(fixes, array_ahead_m=3, antenna_ahead_of_axle_m=2), 37.7
        )
        < 0.02
    )


def test_across_may_grow_to_the_left():
    road = Road()
    alarm = road.build_track(np.arange(0, 20, 0.5), across_grows="left").locate_alarm(
        build_alarm(10, 2.5)
    )
    assert measure_distance_m(alarm, road.compute_point(10, right_m=-1)) < 0.01


@pytest.mark.parametrize(("latency_s", "min_m", "max_m"), [(0.1, 0, 0.01), (0, 0.2, 0.5)])
def test_latency_is_allowed_for_at_any_speed(latency_s, min_m, max_m):
    def odometer_m(time_s):
        return 2.5 * time_s + 0.05 * time_s**2

    road, track = Road(), Track(PositionSettings(latency_s=latency_s), ARRAY)
    for time_s in np.arange(0, 20, 0.2):
        track.add_fix(
            odometer_m(time_s + 0.1), Fix(*road.compute_point(odometer_m(time_s)), 0.02), time_s
        )
    assert all(min_m <= road.measure_error_m(track, along_m) < max_m for along_m in (3, 20, 60))


def test_the_heading_holds_at_rest_though_the_fix_wanders():
    road, random = Road(), np.random.default_rng(0)
    track = road.build_track(np.arange(0, 20.1, 0.25), array_ahead_m=4)
    held = len(track)
    for jitter in random.normal(0, 1e-5, (300, 2)):
        track.add_fix(20 + random.uniform(-0.01, 0.01), Fix(*road.compute_point(20) + jitter, 1.0))
    assert len(track) == held
    assert road.measure_error_m(track, 19.9) < 0.03


def test_the_heading_holds_in_reverse():
    road = Road()
    track = road.build_track(np.r_[20:30:0.25, 30:5:-0.25], array_ahead_m=4)
    assert all(
        road.measure_error_m(track, at_m, raised_at_m=at_m - 1) < 0.03 for at_m in (7, 19, 25, 29.9)
    )


def test_ground_driven_twice_by_different_paths_has_the_uncertainty_to_match():
    road, track = Road(), Track(PositionSettings(), ARRAY)
    for at_m in np.r_[0:30:0.25]:
        track.add_fix(at_m, Fix(*road.compute_point(at_m), 0.02))
    for at_m in np.r_[30:10:-0.25]:
        track.add_fix(at_m, Fix(*road.compute_point(at_m, right_m=0.01 * (30 - at_m) ** 2), 0.02))
    out, back = (track.locate_alarm(build_alarm(15, 1.5, raised_at_m)) for raised_at_m in (16, 14))
    assert measure_distance_m(out, road.compute_point(15)) < 0.02
    assert measure_distance_m(back, road.compute_point(15, right_m=2.25)) < 0.02
    assert out.uncertainty_m > 2.25


@pytest.mark.parametrize("error_m", [0.02, 0.3, 2.0])
def test_the_uncertainty_covers_the_error_of_noisy_fixes(error_m):
    road, random = Road(), np.random.default_rng(1)
    track = Track(PositionSettings(array_ahead_m=3), ARRAY)
    for at_m in np.arange(0, 110, 0.5):
        track.add_fix(
            at_m, Fix(*road.compute_point(at_m, *random.normal(0, error_m / 2**0.5, 2)), error_m)
        )
    positions_m = np.arange(2, 108, 2.0)
    claimed = np.array(
        [track.locate_alarm(build_alarm(at_m, 3)).uncertainty_m for at_m in positions_m]
    )
    errors_m = np.array([road.measure_error_m(track, at_m) for at_m in positions_m])
    assert (errors_m < claimed).mean() >= 0.95
    assert np.median(claimed) < 3 * error_m + 0.2
    assert np.median(errors_m) < error_m


def test_no_fix_is_none_and_never_a_guess():
    road, track = Road(), Track(PositionSettings(), ARRAY)
    assert track.locate_alarm(build_alarm(1)).latitude is None
    for at_m in np.arange(0, 100, 0.5):
        if at_m < 10 or 30 < at_m < 34:
            track.add_fix(at_m, NO_FIX if at_m > 5 else Fix(0, 0))
        elif not 50 < at_m < 70:  # silence
            track.add_fix(
                at_m, Fix(*road.compute_point(min(at_m, 85)), 0.02)
            )  # and then a frozen receiver
    for along_m in (3, 9, 31, 33, 60, 97, 150):
        alarm = track.locate_alarm(build_alarm(along_m))
        assert (alarm.latitude, alarm.longitude, alarm.uncertainty_m) == (None, None, None)
    assert all(
        road.measure_error_m(track, along_m) < 0.03 for along_m in (10.2, 29.9, 34.1, 49, 72)
    )


def test_one_fix_gives_a_position_but_only_a_compass_gives_the_side():
    road = Road()
    plain = road.build_track([10], array_ahead_m=3)
    assert (
        plain.locate_alarm(build_alarm(10.5, 3)).uncertainty_m
        > road.measure_error_m(plain, 10.5)
        > 3
    )
    track = Track(PositionSettings(array_ahead_m=3), ARRAY)
    track.add_fix(
        10, Fix(*road.compute_point(10), 0.02, np.degrees(np.interp(10, road.s, road.heading)))
    )
    assert road.measure_error_m(track, 10.1) < 0.03


def test_a_bounded_track_evicts_its_oldest_fixes():
    road, track = Road(), Track(PositionSettings(), ARRAY, keep=40)
    for at_m in np.arange(0, 100, 0.5):
        track.add_fix(at_m, Fix(*road.compute_point(at_m), 0.02))
    assert len(track) <= 40
    assert track.locate_alarm(build_alarm(20)).latitude is None
    assert road.measure_error_m(track, 95) < 0.02


@hypothesis.settings(max_examples=60, derandomize=True, deadline=None, database=None)
@hypothesis.given(
    st.lists(
        st.tuples(
            st.floats(-3, 3),
            st.builds(Fix, st.floats(-91, 91), st.floats(-181, 181), st.floats(), st.floats()),
            st.floats(),
        ),
        max_size=30,
    ),
    st.sampled_from([0, 0.2]),
)
def test_arbitrary_fixes_give_a_position_on_earth_or_none(reports, latency_s):
    track, at_m = Track(PositionSettings(latency_s=latency_s, array_ahead_m=2), ARRAY, keep=8), 0
    for moved_m, fix, time_s in reports:
        track.add_fix(at_m := at_m + moved_m, fix, time_s)
    alarm = track.locate_alarm(build_alarm(at_m))
    assert alarm.latitude is None or (abs(alarm.latitude) <= 90 and 0 < alarm.uncertainty_m < 1e30)


def drive_with_offset(road, spacing_m, from_m, to_m, error_m=0.02, length_m=100):
    """Returns a track whose fixes are 20 m to the right between two positions, and its faults."""
    track, faults = Track(PositionSettings(array_ahead_m=3), ARRAY), {}
    for at_m in np.arange(0, length_m, spacing_m):
        latitude, longitude = road.compute_point(at_m)
        if from_m <= at_m < to_m:
            longitude, latitude, _ = GEOD.fwd(longitude, latitude, 40, 20)
        track.add_fix(at_m, Fix(latitude, longitude, error_m), at_m / 2.5)
        faults[at_m] = track.fault
    return track, faults


@pytest.mark.parametrize("error_m", [0.02, 2.5])
@pytest.mark.parametrize("spacing_m", [0.25, 2.5])
@pytest.mark.parametrize("to_m", [40.1, 50, 100], ids=["one fix", "excursion", "lasting"])
def test_fixes_that_jump_against_the_odometer_give_no_coordinates(spacing_m, to_m, error_m):
    road = Road()
    track, faults = drive_with_offset(road, spacing_m, 40, to_m, error_m)
    assert not faults[37.5] and "against the odometer" in faults[40]
    assert bool(faults[80]) == (to_m == 100)
    for along_m in np.arange(1, 96, 1.3):
        if 40 < along_m < to_m - spacing_m:
            assert track.locate_point(along_m, 3) is None
        elif not 40 - spacing_m < along_m < to_m + spacing_m:
            assert road.measure_error_m(track, along_m) < 0.2


def test_a_first_fix_that_is_far_off_does_not_discredit_the_rest():
    road = Road()
    track, faults = drive_with_offset(road, 0.25, 0, 0.1)
    assert road.measure_error_m(track, 2) < 0.05 and not any(faults.values())


@pytest.mark.parametrize("cause", ["stuck odometer", "half-scale odometer", "frozen receiver"])
def test_steady_fixes_are_not_blamed_for_other_faults(cause):
    road, track = Road(), Track(PositionSettings(), ARRAY)
    for at_m in np.arange(0, 60, 2.5):
        odometer_m = {"stuck odometer": min(at_m, 20), "half-scale odometer": at_m / 2}
        fix_m = 20 if cause == "frozen receiver" and 20 < at_m < 40 else at_m
        track.add_fix(odometer_m.get(cause, at_m), Fix(*road.compute_point(fix_m), 0.02), at_m)
    assert len(track) > 5 and not track.rejected_fix_count
