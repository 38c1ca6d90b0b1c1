"""Lays a lane along a winding road on the globe, and reports a GNSS receiver's fixes on it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pynmea2
from numpy.typing import ArrayLike, NDArray
from pyproj import Geod

from sapper.formats.sidecars import format_scan_marker
from sapper.recording import SCAN_FIX
from sapper_config.base import InputError
from sapper_workers.records import F64

NODE_M = 0.25
MARGIN_M = 10.0
"""The road runs on this far past the lane's ends."""


@dataclass(frozen=True)
class Road:
    length_m: float
    latitude: float
    longitude: float
    heading_deg: float = 30.0
    """At the first scan, clockwise from north."""
    swing_deg: float = 35.0
    """The road winds this far to either side of that heading."""
    bend_m: float = 120.0
    """From one right-hand bend to the next."""

    def __post_init__(self) -> None:
        if not (abs(self.latitude) <= 90 and abs(self.longitude) <= 180):
            raise InputError(f"{self.latitude:g}, {self.longitude:g} is no latitude and longitude")

    def _compute_direction(self, along_m: F64) -> NDArray[np.complex128]:
        """Places and directions are north plus i times east, so i turns to the right."""
        heading_deg = self.heading_deg + self.swing_deg * np.sin(2 * np.pi * along_m / self.bend_m)
        return np.exp(1j * np.radians(heading_deg))

    @cached_property
    def _nodes(self) -> tuple[F64, NDArray[np.complex128]]:
        along_m = np.arange(-MARGIN_M, self.length_m + MARGIN_M, NODE_M)
        place = np.cumsum(self._compute_direction(along_m - NODE_M / 2)) * NODE_M
        return along_m, place - place[round(MARGIN_M / NODE_M)]

    def locate(self, along_m: ArrayLike, right_m: ArrayLike = 0.0) -> tuple[F64, F64]:
        """Latitude and longitude of points `right_m` from the line under the array's middle."""
        along = np.atleast_1d(np.asarray(along_m, float))
        place = np.interp(along, *self._nodes) + 1j * self._compute_direction(along) * np.asarray(
            right_m
        )
        start = np.full(len(along), self.longitude), np.full(len(along), self.latitude)
        longitude, latitude, _ = Geod(ellps="WGS84").fwd(*start, np.angle(place, True), abs(place))
        return latitude, longitude

    def compute_fixes(
        self, step_m: float, speed_kmh: float = 9, hertz: float = 10, latency_s: float = 0
    ) -> NDArray[np.void]:
        """Exact fixes of an antenna over the array's middle, each arriving `latency_s` late."""
        speed = speed_kmh / 3.6
        time_s = np.arange(math.floor(self.length_m / speed * hertz) + 1) / hertz
        fixes = np.full(len(time_s), np.nan, SCAN_FIX)
        fixes["scan"], fixes["time_s"], fixes["error_m"] = time_s * speed / step_m, time_s, 0.02
        fixes["past_m"] = 0
        fixes["latitude"], fixes["longitude"] = self.locate((time_s - latency_s) * speed)
        return fixes


def _format_angle(degrees: float, digits: int, letters: str) -> tuple[str, str]:
    whole, minutes = divmod(round(abs(degrees) * 60e7), 600_000_000)
    return f"{whole:0{digits}d}{minutes / 1e7:010.7f}", letters[degrees < 0]


def format_nmea(fixes: NDArray[np.void]) -> Iterator[str]:
    """The lines of a sidecar: the scan at which each fix arrived, then its GGA sentence."""
    for scan, time_s, latitude, longitude in fixes[
        ["scan", "time_s", "latitude", "longitude"]
    ].tolist():
        minutes, hundredths = divmod(round(time_s * 100), 6000)
        clock = f"{minutes // 60 % 24:02d}{minutes % 60:02d}{hundredths / 100:05.2f}"
        place = (*_format_angle(latitude, 2, "NS"), *_format_angle(longitude, 3, "EW"))
        rtk = ("4", "14", "0.7", "100.0", "M", "0.0", "M", "1.0", "0000")
        yield format_scan_marker(scan).strip()
        yield str(pynmea2.GGA("GP", "GGA", (clock, *place, *rtk)))
