"""Where fixes come from, how the array sits against the GNSS antenna, and where maps are fed."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from sapper_config.base import StrictModel


def parse_host_and_port(address: str, schemes: tuple[str, ...]) -> tuple[str, int]:
    parts = urlsplit(address)
    if parts.scheme not in schemes or not parts.hostname or not parts.port or parts.path.strip("/"):
        forms = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
        raise ValueError(f"must be {forms}")
    parts.hostname.encode("idna")  # raises a ValueError here, rather than in the feed's thread
    return parts.hostname, parts.port


class PositionSettings(StrictModel):
    """How fixes become alarms' coordinates."""

    nmea: str | None = None
    """The live NMEA feed: tcp://HOST:PORT, or a serial device such as /dev/ttyUSB0."""
    baud: int = Field(4800, ge=300, le=4_000_000)
    """Of a serial device."""
    array_ahead_m: float = Field(0.0, ge=-30, le=30)
    """The lever arm: how far the middle of the array is ahead of the GNSS antenna."""
    array_right_m: float = Field(0.0, ge=-30, le=30)
    """And how far to its right."""
    antenna_ahead_of_axle_m: float = Field(0.0, ge=-30, le=30)
    """How far the GNSS antenna is ahead of the axle that does not steer. It matters in bends."""
    across_grows: Literal["right", "left"] = "right"
    """The side toward which `across_m` grows, facing forward."""
    latency_s: float = Field(0.0, ge=0, le=5)
    """How old a fix is when it arrives."""
    error_m: float = Field(2.5, gt=0, le=1000)
    """RMS horizontal error of fixes that state none."""
    max_gap_m: float = Field(25.0, gt=0, le=1000)
    """Ground further than this from any fix gets no coordinates."""

    @field_validator("nmea")
    @classmethod
    def _validate_nmea(cls, address: str | None) -> str | None:
        if address is not None and not address.startswith("/"):
            parse_host_and_port(address, ("tcp",))
        return address


class CotSettings(StrictModel):
    """The live Cursor-on-Target feed, for ATAK."""

    address: str | None = None
    """udp://HOST:PORT or tcp://HOST:PORT. Nothing is sent unless this is set."""
    stale_hours: float = Field(24 * 365, gt=0, le=1e6)
    """When a map may drop a marker. A mine does not go stale, so the default is a year."""
    repeat_s: float = Field(60.0, ge=0.1)
    """How often every marker is sent again, for maps that joined late or lost a datagram."""

    @field_validator("address")
    @classmethod
    def _validate_address(cls, address: str | None) -> str | None:
        if address is not None:
            parse_host_and_port(address, ("udp", "tcp"))
        return address
