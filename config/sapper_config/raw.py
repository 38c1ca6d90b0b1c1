"""The layout of an acquisition box's stream of fixed-size frames, one frame a scan."""

import re
from typing import Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from sapper_config.base import StrictModel

IntegerDtype = Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NumericDtype = Literal[IntegerDtype, "float32", "float64"]

MAX_FRAME_BYTES = 8 << 20


class CounterField(StrictModel):
    """Where in the frame the box numbers its scans. The count may wrap around."""

    offset: int = Field(ge=0)
    dtype: IntegerDtype = "uint32"


class OdometerField(StrictModel):
    """Where in the frame the odometer is. An integer count may wrap around."""

    offset: int = Field(ge=0)
    dtype: NumericDtype = "int32"
    metres_per_unit: float = 1.0


class RawSettings(StrictModel):
    """A frame is a header, then a trace for each channel, then a trailer."""

    source: str = Field(min_length=1)
    """tcp://HOST:PORT, or the path of a Unix socket, a FIFO or a growing file."""
    channels: int = Field(17, ge=1)
    samples: int = Field(512, ge=1)
    dtype: NumericDtype = "int16"
    byte_order: Literal["little", "big"] = "little"
    interleaved: bool = False
    """True if the frame holds each sample of all channels before the next sample."""
    header_bytes: int = Field(0, ge=0)
    trace_header_bytes: int = Field(0, ge=0)
    trailer_bytes: int = Field(0, ge=0)
    sync: str = Field("", pattern=r"^( *[0-9A-Fa-f]{2})* *$")
    """The bytes that start every frame, in hex. They let a stream be resynchronised."""
    counter: CounterField | None = None
    odometer: OdometerField | None = None
    trigger: Literal["distance", "time"] = Field("distance", repr=False)
    """A box triggered by distance is silent while the vehicle stands. For `time`, a fault."""
    sample_interval_ns: float = 15 / 512
    scan_spacing_m: float = 0.075
    channel_spacing_m: float = Field(3 / 17, gt=0)
    channel_across_m: tuple[float, ...] | None = None
    """Each channel's position, if they are not evenly spaced from 0."""

    @property
    def trace_bytes(self) -> int:
        return self.trace_header_bytes + self.samples * np.dtype(self.dtype).itemsize

    @property
    def frame_bytes(self) -> int:
        return self.header_bytes + self.channels * self.trace_bytes + self.trailer_bytes

    @property
    def across_m(self) -> tuple[float, ...]:
        even = (channel * self.channel_spacing_m for channel in range(self.channels))
        return self.channel_across_m or tuple(even)

    @field_validator("source")
    @classmethod
    def _validate_source(cls, source: str) -> str:
        found = re.fullmatch(r"tcp://[^/\s]+:([0-9]{1,5})", source)
        if "://" in source and not (found and 0 < int(found[1]) < 65536):
            raise ValueError(f"must be tcp://HOST:PORT or a path; got {source!r}")
        return source

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if self.frame_bytes > MAX_FRAME_BYTES:
            raise ValueError(f"a frame of {self.frame_bytes} bytes: the limit is {MAX_FRAME_BYTES}")
        if self.channel_across_m is not None and len(self.channel_across_m) != self.channels:
            raise ValueError(f"channel_across_m must hold {self.channels} positions")
        if self.interleaved and self.trace_header_bytes:
            raise ValueError("interleaved frames have no trace headers")
        if len(bytes.fromhex(self.sync)) > self.header_bytes:
            raise ValueError("sync is longer than header_bytes")
        if self.odometer and not self.odometer.metres_per_unit:
            raise ValueError("odometer.metres_per_unit must not be 0")
        trailer = self.frame_bytes - self.trailer_bytes
        header = self.header_bytes + self.trace_header_bytes
        for name, field in (("counter", self.counter), ("odometer", self.odometer)):
            if field:
                end = field.offset + np.dtype(field.dtype).itemsize
                if end > header and not trailer <= field.offset < end <= self.frame_bytes:
                    raise ValueError(f"{name} lies outside the frame's header and trailer")
        return self
