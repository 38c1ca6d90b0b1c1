import numpy as np
import pynmea2
import pytest
from pyproj import Geod

from sapper.simulator.road import Road, format_nmea

WGS84 = Geod(ellps="WGS84")


@pytest.mark.parametrize("origin", [(48.1, 37.7), (-12.5, 18.2), (4.6, -74.1), (-51.7, -179.9999)])
def test_sentences_trace_the_road_in_every_hemisphere(origin):
    road = Road(100, *origin)
    lines = list(format_nmea(road.compute_fixes(0.075)))
    scans = np.array([float(line.split(",")[1]) for line in lines[::2]])
    fixes = [pynmea2.parse(line, check=True) for line in lines[1::2]]
    north, east = np.array([(fix.latitude, fix.longitude) for fix in fixes]).T
    assert (north[0], east[0]) == pytest.approx(origin, abs=1e-8)
    heading, _, step_m = WGS84.inv(east[:-1], north[:-1], east[1:], north[1:])
    assert step_m == pytest.approx(np.diff(scans) * 0.075, abs=1e-3)
    assert (heading.min(), heading.max()) == pytest.approx((-5, 65), abs=0.3)


def test_right_is_to_the_right_of_travel():
    north, east = Road(10, 0, 0, heading_deg=0).locate([0, 0], [0, 1.5])
    assert WGS84.inv(east[0], north[0], east[1], north[1])[::2] == pytest.approx((90, 1.5))
