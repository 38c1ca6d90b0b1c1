import numpy as np
import pygeodesy
import pytest
from tests.support.events import GEOD

from sapper.exports.coordinates import build_grid_fields, parse_benchmark
from sapper_config.base import InputError

EXCEPTIONS = [
    (60.5, 4.5),
    (78.2, 15.6),
    (0.0, 0.0),
    (-1e-7, -1e-7),
    (-33.9, 179.99999),
    (86, 10),
    (-85, -100),
]


def test_grid_columns_equal_those_of_an_independent_conversion():
    points = np.random.default_rng(0).uniform((-80, -180), (84, 180), (25, 2)).tolist()
    for latitude, longitude in [*EXCEPTIONS, *points]:
        fields, utm = (
            build_grid_fields(latitude, longitude, None),
            pygeodesy.toUtmUps8(latitude, longitude),
        )
        assert fields["mgrs"] == pygeodesy.toMgrs(utm).toStr(sep="")
        assert fields["utm_zone"] == f"{utm.zone or 'UPS '}{utm.hemisphere}"
        position_m = fields["utm_easting_m"], fields["utm_northing_m"]
        assert position_m == pytest.approx((utm.easting, utm.northing), abs=0.006)


@pytest.mark.parametrize(
    "text",
    [
        "44.20299,17.9",
        " 44.20299; 17.9",
        "33N 731713.6 4898509.4",
        "33TYJ3171398509",
        "33t yj 31713 98509",
    ],
)
def test_a_benchmark_is_read_in_each_notation(text):
    benchmark = parse_benchmark(text)
    assert GEOD.inv(benchmark.longitude, benchmark.latitude, 17.9, 44.20299)[2] < 1


@pytest.mark.parametrize("text", ["", "north", "44,2 17,9", "144.2,17.9", "99N 1 2", "33TYJ123"])
def test_a_bad_benchmark_is_refused(text):
    with pytest.raises(InputError, match="benchmark"):
        parse_benchmark(text)
