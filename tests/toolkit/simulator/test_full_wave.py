"""The full-wave solver against closed forms, and against the lanes that were made with it."""

import numpy as np
import pytest
from scipy.signal import hilbert

from sapper.simulator import SOILS, Radar, Scene, Simulation, item, yee, yee_solver
from sapper.simulator.full_wave import solve
from sapper.simulator.radar import LIGHT_M_PER_NS, PLATE_COUNTS
from sapper_config.base import InputError

FLAWS = "coupling noise ringing gain_spread delay_spread_ns jitter_ns heave_m"
IDEAL = Radar(channels=1, staggered=False, pulse_ghz=0.8, **dict.fromkeys(FLAWS.split(), 0))
TIME_NS = np.arange(IDEAL.samples) * IDEAL.geometry.sample_interval_ns - IDEAL.time_zero_ns


def trace(*items, radar=IDEAL, **soil):
    level = {"roughness_m": 0, "mottling": 0, "subgrade_reflection": 0, "loss_db_per_m": 0}
    ground = SOILS["dirt"].model_copy(update=level | soil)
    drive = Simulation(0.075, 0, radar, ground, Scene(0, clutter=0, items=items))
    return solve(drive).scans[0, 0].astype(float)


def echo(samples):
    envelope = abs(hilbert(samples))
    return TIME_NS[envelope.argmax()], envelope.max()


def test_a_dipole_in_air_has_hertzs_field_and_the_walls_are_silent():
    air = yee.create_air((2 * yee.SIDE_CELLS, 40, yee.ALONG_CELLS))
    box = yee.Box(20, [0], False, 7.0, air)
    ((heard,),) = yee_solver.solve_boxes(box, air, np.zeros((1, 2), int))
    ghz, range_m = np.array([0.5, 0.8, 1.2]), 20 * yee.CELL_M
    waves, k = np.exp(-2j * np.pi * np.outer(box.time_ns, ghz)), 2 * np.pi * ghz / LIGHT_M_PER_NS
    moment = (
        yee.compute_source(box.time_ns) @ waves / (2j * np.pi * ghz * yee.TICK_NS) * yee.CELL_M**3
    )
    near = k**2 / range_m - 1j * k / range_m**2 - 1 / range_m**3
    exact = -moment * near * np.exp(-1j * k * range_m) / (4 * np.pi)
    np.testing.assert_allclose(heard @ waves, exact, rtol=0.1)
    assert abs(heard[box.time_ns > 3.5]).max() < 0.01 * abs(heard).max()


@pytest.mark.parametrize("permittivity", [4, 9])
def test_level_ground_reflects_as_fresnel_says(permittivity):
    time_ns, strength = echo(trace(permittivity=permittivity))
    index = permittivity**0.5
    assert time_ns == pytest.approx(np.hypot(0.48, 0.09) / LIGHT_M_PER_NS, abs=0.06)
    assert strength == pytest.approx(PLATE_COUNTS * (index - 1) / (index + 1), rel=0.1)


def test_a_buried_plate_comes_late_and_faint_by_the_soils_index_and_loss():
    def plate(depth_m, **soil):
        fields = {"shape": "box", "radius_m": 0.4, "tilt_deg": 0, "bearing_deg": 0}
        buried = item("metal_large", 0, 0.18, depth_m=depth_m, **fields)
        return echo(trace(buried, permittivity=4, **soil) - trace(permittivity=4, **soil))

    assert plate(0.18)[0] - plate(0.12)[0] == pytest.approx(0.24 / LIGHT_M_PER_NS, abs=0.06)
    lost_db = 20 * np.log10(plate(0.18)[1] / plate(0.18, loss_db_per_m=20)[1])
    assert lost_db == pytest.approx(2 * 0.18 * 20, rel=0.12)


def test_a_wire_echoes_most_when_it_lies_along_the_dipoles():
    wires = (item("wire", 0, 0.18, bearing_deg=bearing) for bearing in (90, 45, 0))
    across, slanted, along = (echo(trace(wire) - trace())[1] for wire in wires)
    assert across > along
    assert slanted > along
    assert across > 0.03 * PLATE_COUNTS


def test_polarisation_along_the_track_favours_wires_along_it():
    radar = IDEAL.model_copy(update={"polarisation": "along"})
    wires = (item("wire", 0, 0.18, bearing_deg=bearing) for bearing in (90, 0))
    across, along = (echo(trace(wire, radar=radar) - trace(radar=radar))[1] for wire in wires)
    assert along > across


def test_dispersive_soil_attenuates_as_debye_says():
    def measure_echoes(depth_m):
        plate = item("metal_large", 0, 0.18, depth_m=depth_m, shape="box", radius_m=0.4, tilt_deg=0)
        return [
            echo(trace(plate, **soil) - trace(**soil))[1]
            for soil in ({"permittivity": 6, "dispersion": share} for share in (0, 0.3))
        ]

    (shallow, shallow_lossy), (deep, deep_lossy) = map(measure_echoes, (0.12, 0.24))
    index = np.sqrt(6 - 1.5 + 1.5 / (1 + 2j * np.pi * 0.8 * yee.DEBYE_NS))
    expected_nepers = -index.imag * 2 * np.pi * 0.8 / LIGHT_M_PER_NS * 2 * 0.12
    nepers = np.log(deep / deep_lossy * shallow_lossy / shallow)
    assert nepers == pytest.approx(expected_nepers, rel=0.15)


def test_a_mine_on_the_surface_echoes_before_the_ground():
    mine = item("metal_large", 0, 0.18, depth_m=-0.09, height_m=0.09, radius_m=0.4, tilt_deg=0)
    assert echo(trace())[0] - echo(trace(mine))[0] == pytest.approx(0.6, abs=0.12)


def test_a_radar_that_does_not_fit_the_grid_is_refused():
    with pytest.raises(InputError, match=r"channel_spacing_m must be a multiple .* got 0\.2"):
        solve(Simulation(1, radar=Radar(channel_spacing_m=0.2)))
