import tracemalloc

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.signal import hilbert
from scipy.spatial.distance import pdist

from sapper.simulator import ANTENNAS, SOILS, TYPES, Radar, Scene, Simulation, draw_lane, item
from sapper.simulator.draws import draw_radar
from sapper_config.base import InputError

IDEAL = Radar(
    channels=1, noise=0, ringing=0, coupling=0, gain_spread=0, delay_spread_ns=0, jitter_ns=0,
    heave_m=0, offset_m=0, samples=1024,
)  # fmt: skip
FLAT = SOILS["dirt"].model_copy(update={"roughness_m": 0, "mottling": 0, "subgrade_reflection": 0})


def quiet(*items, soil=FLAT):
    lane = Simulation(3, 0, IDEAL, soil, Scene(0, clutter=0, items=items))
    return lane.scans()[:, 0].astype(float)


def echo(name, **fields):
    return quiet(item(name, 1.5, 0.18, tilt_deg=0, **fields)) - quiet()


def arrival_ns(trace):
    return np.average(np.arange(1024), weights=trace**2) * 15 / 1024 - IDEAL.time_zero_ns


def test_scans_depend_on_the_seed_and_not_on_how_they_are_asked_for():
    whole = Simulation(12, 3).scans()
    assert whole.shape == (160, 17, 512)
    again = Simulation(12, 3)
    assert np.array_equal(again.scans(101, 150), whole[101:150])
    assert np.array_equal(np.concatenate([scans for scans, _ in again.batches(7)]), whole)
    assert np.array_equal(again.recording().scans[40:90], whole[40:90])
    assert not np.array_equal(Simulation(12, 4).scans(0, 5), whole[:5])


def test_the_bounce_has_the_time_and_strength_that_fresnel_gives():
    dry, wet = (quiet(soil=FLAT.model_copy(update={"permittivity": e}))[0] for e in (4, 16))
    assert arrival_ns(dry) == pytest.approx(2 * 0.24 / 0.2998, abs=0.02)
    assert wet.max() / dry.max() == pytest.approx((3 / 5) / (1 / 3), rel=0.01)


@pytest.mark.parametrize("scans_past", [0, 3, 6])
def test_echoes_follow_the_quickest_refracted_path(scans_past):
    speck = echo("scrap_metal", radius_m=0.02, aspect=1, height_m=0, depth_m=0.15)
    range_m = scans_past * 0.075
    quickest = minimize_scalar(
        lambda x: np.hypot(range_m - x, 0.24) + FLAT.index * np.hypot(x, 0.15), (0, 0.1)
    )
    assert arrival_ns(speck[20 + scans_past]) == pytest.approx(2 * quickest.fun / 0.2998, abs=0.02)


def test_plastic_is_weaker_than_metal_of_opposite_sign_and_echoes_from_its_floor():
    shape = {"radius_m": 0.15, "depth_m": 0.08, "height_m": 0.11, "gap_m": 0}
    metal, plastic = (echo(name, **shape)[20] for name in ("metal_large", "plastic_large"))
    assert -0.3 < metal @ plastic / (metal @ metal) < -0.1
    floor = abs(metal).argmax() + round(2 * 0.11 * 2.9**0.5 / 0.2998 * 1024 / 15)
    assert abs(hilbert(plastic))[floor] > 0.4 * abs(plastic).max()


def test_a_wire_along_the_track_is_unseen():
    assert abs(echo("wire", bearing_deg=90)).max() > 100
    assert abs(echo("wire", bearing_deg=0)).max() <= 1


@pytest.mark.parametrize("name", TYPES)
def test_every_type_echoes_where_its_truth_says(name):
    energy = (echo(name, bearing_deg=90) ** 2).sum(axis=1)
    assert np.average(np.arange(40) * 0.075, weights=energy) == pytest.approx(1.5, abs=0.08)


def test_a_curved_wire_keeps_its_length_and_reports_its_ends():
    wire = item("curved_wire", 5, 1.5, radius_m=1, bend_deg=90, bearing_deg=90)
    assert np.hypot(*np.diff(wire.compute_path_m(200), axis=0).T).sum() == pytest.approx(
        2, rel=1e-3
    )
    ends = wire.to_target()
    assert ends.end_across_m - ends.across_m == pytest.approx(2**0.5 * 4 / np.pi)


def test_random_mines_are_apart_and_past_the_lead_in():
    mines = [t for t in Simulation(300).truth() if t.kind == "mine"]
    assert len(mines) == pytest.approx(0.14 * 900, rel=0.15)
    assert pdist([(t.along_m, t.across_m) for t in mines]).min() >= 1
    assert min(t.along_m for t in mines) >= 3.5
    assert not any(t.kind == "mine" for t in Simulation(100, scene=Scene(0)).truth())


def test_soil_changes_where_asked():
    scene = Scene(0, clutter=0, later_soil=SOILS["clay"], change_at_m=10)
    same, changed = (Simulation(20, 0, IDEAL, SOILS["sand"], s).scans() for s in (None, scene))
    ratio = changed.max(axis=(1, 2)) / same.max(axis=(1, 2))
    assert np.median(ratio[:110]) == pytest.approx(1, abs=0.05)
    assert np.median(ratio[160:]) > 1.6


def test_the_far_end_of_a_long_drive_takes_little_memory_and_looks_like_the_start():
    lane = Simulation(20_000)
    first = lane.scans(0, 200).std()
    tracemalloc.start()
    deviations = [lane.scans(n, n + 200).std(dtype="f4") for n in range(265_000, 266_000, 200)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert np.mean(deviations) == pytest.approx(first, rel=0.15)


@pytest.mark.parametrize(
    "radar",
    [
        Radar(channels=1, samples=16, step_m=0.6),
        Radar(channels=40, channel_spacing_m=0.05, samples=333, step_m=0.02, height_m=0),
        Radar(channels=2, pulse_ghz=0.25, window_ns=100, time_zero_ns=10),
    ],
)
def test_any_shape_of_radar(radar):
    scans = Simulation(1.2, radar=radar).scans()
    assert scans.shape == (round(1.2 / radar.step_m), radar.channels, radar.samples)
    assert 50 < abs(scans).max() < 32767


def test_training_draws_leave_out_the_reporting_antennas_and_the_unknown_objects():
    radars = [draw_radar(np.random.default_rng(seed)) for seed in range(500)]
    assert min(abs(r.height_m - ANTENNAS["low"].height_m) for r in radars) > 0.029
    assert max(r.beam_deg for r in radars) < ANTENNAS["wide"].beam_deg - 20
    assert min(r.pulse_order for r in radars) >= ANTENNAS["monocycle"].pulse_order + 1
    types = {t.type for seed in range(10) for t in draw_lane(seed).truth()}
    assert "plastic_small" in types and not types & {"jerrycan", "shell", "slab"}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Simulation(float("nan")),
        lambda: Simulation(0),
        lambda: Simulation(seed=-1),
        lambda: Scene(mines_per_m2=-1),
        lambda: Scene(extras_per_m2={"anvil": 0.1}),
    ],
)
def test_impossible_lanes_are_refused(make):
    with pytest.raises(InputError):
        make()
