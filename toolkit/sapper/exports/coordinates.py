"""Coordinate columns: WGS 84, MGRS, UTM, and distance and bearing from a benchmark point."""

import math
import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from sapper_config.base import InputError
from sapper_workers.position.pose_fit import get_ellipsoid

if TYPE_CHECKING:
    from pyproj import Proj

GRID_SQUARE_M = 100_000
GRID_COLUMNS = ("mgrs", "utm_zone", "utm_easting_m", "utm_northing_m")
BENCHMARK_COLUMNS = ("benchmark_distance_m", "benchmark_bearing_deg")

_DEGREES = re.compile(r"([+-]?\d+(?:\.\d+)?)\s*[,;\s]\s*([+-]?\d+(?:\.\d+)?)")
_UTM = re.compile(r"(\d{1,2})\s*([NS])[\s,]+(\d+(?:\.\d+)?)[\s,]+(\d+(?:\.\d+)?)", re.IGNORECASE)


class Benchmark(NamedTuple):
    """A surveyed reference point, in WGS 84."""

    latitude: float
    longitude: float


def parse_benchmark(text: str) -> Benchmark:
    """Parse `LATITUDE,LONGITUDE`, UTM (`33N 731713.6 4898509.2`) or MGRS (`33TYJ3171398509`)."""
    import pygeodesy

    text = text.strip()
    try:
        if match := _DEGREES.fullmatch(text):
            latitude, longitude = map(float, match.groups())
        elif match := _UTM.fullmatch(text):
            zone, hemisphere, easting_m, northing_m = match.groups()
            utm = pygeodesy.Utm(int(zone), hemisphere.upper(), float(easting_m), float(northing_m))
            latitude, longitude, *_ = utm.toLatLon(None)
        else:
            latitude, longitude, *_ = pygeodesy.parseMGRS(text.upper()).toLatLon(None)
    except ValueError:
        raise InputError(
            "the benchmark must be LATITUDE,LONGITUDE in decimal degrees, UTM as "
            f"'33N 731713.6 4898509.2', or MGRS as 33TYJ3171398509; got {text!r}"
        ) from None
    if abs(latitude) > 90 or abs(longitude) > 180:
        raise InputError(
            f"the benchmark's latitude must be within ±90 and its longitude ±180; got {text!r}"
        )
    return Benchmark(float(latitude), float(longitude))


def build_grid_fields(
    latitude: float | None, longitude: float | None, benchmark: Benchmark | None
) -> dict[str, str | float | None]:
    """Return `GRID_COLUMNS`, and `BENCHMARK_COLUMNS` if there is a `benchmark`."""
    names = GRID_COLUMNS + (BENCHMARK_COLUMNS if benchmark else ())
    if latitude is None or longitude is None:
        return dict.fromkeys(names)
    # Zone and band boundaries are whole degrees, the Norway and Svalbard exceptions included.
    cell = min(math.floor(latitude), 89), math.floor(longitude + 180) % 360 - 180
    zone, projection = _get_projection(*cell)
    easting_m, northing_m = projection(longitude, latitude)
    column, east_m = divmod(math.floor(easting_m), GRID_SQUARE_M)
    row, north_m = divmod(math.floor(northing_m), GRID_SQUARE_M)
    mgrs = f"{_get_grid_square(*cell, column, row)}{east_m:05d}{north_m:05d}"
    values: list[str | float | None] = [mgrs, zone, round(easting_m, 2), round(northing_m, 2)]
    if benchmark:
        values += measure_from_benchmark(benchmark, latitude, longitude)
    return dict(zip(names, values, strict=True))


def measure_from_benchmark(
    benchmark: Benchmark, latitude: float, longitude: float
) -> tuple[float, float]:
    """Return the geodesic distance in metres, and the bearing in degrees from true north."""
    origin = benchmark.longitude, benchmark.latitude
    bearing_deg, _, distance_m = get_ellipsoid().inv(*origin, longitude, latitude)
    return round(distance_m, 2), round(bearing_deg % 360, 2) % 360


@cache
def _get_projection(south_deg: int, west_deg: int) -> tuple[str, Proj]:
    """Return the zone and the projection of a one-degree cell. Near the poles they are UPS."""
    from pygeodesy import toUtmUps8
    from pyproj import Proj

    centre = toUtmUps8(south_deg + 0.5, west_deg + 0.5)
    epsg = (32600 if centre.hemisphere == "N" else 32700) + (centre.zone or 61)
    return f"{centre.zone or 'UPS '}{centre.hemisphere}", Proj(f"EPSG:{epsg}")


@cache
def _get_grid_square(south_deg: int, west_deg: int, column: int, row: int) -> str:
    """Return an MGRS prefix such as `33TYJ`. PyGeodesy takes 2 ms a point, hence the cache."""
    from pygeodesy import toMgrs, toUtmUps8

    centre = toUtmUps8(south_deg + 0.5, west_deg + 0.5)
    easting_m, northing_m = ((index + 0.5) * GRID_SQUARE_M for index in (column, row))
    square = type(centre)(centre.zone, centre.hemisphere, easting_m, northing_m, band=centre.band)
    return str(toMgrs(square).toStr(sep=""))[:-10]
