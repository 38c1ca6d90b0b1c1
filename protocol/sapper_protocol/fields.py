"""The limits of the protocol, and the value types of its messages."""

import math
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, model_validator

VERSION = 1
MAX_MESSAGE_BYTES = 16 << 20
MAX_SCANS_PER_MESSAGE = 4096
MAX_ODOMETER_M = 1e9
MAX_OVERRIDE_M = 50.0

Source = Literal["live", "replay", "simulation"]
SampleType = Literal[
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip
SpectrumType = Literal["complex64", "complex128"]
Right = Literal["watch", "send", "command"]
LaneId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,79}$")]
Count = Annotated[int, Field(ge=0, lt=1 << 53, strict=True)]
Metres = Annotated[float, Field(ge=-MAX_ODOMETER_M, le=MAX_ODOMETER_M)]
Name = Annotated[str, Field(max_length=200)]
Note = Annotated[str, Field(max_length=2000)]
ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,64}$")]
RequestId = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,64}$")]

_WIRE_TYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (*get_args(SampleType), *get_args(SpectrumType))
}
_WIRE_NAMES = {dtype: name for name, dtype in _WIRE_TYPES.items()}


class Inbound(BaseModel):
    """A message to the daemon, which refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, defer_build=True)


class Outbound(BaseModel):
    """A message from the daemon. Clients ignore unknown fields."""

    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True)


def pack_array(array: NDArray[Any]) -> dict[str, Any]:
    name = _WIRE_NAMES.get(array.dtype) or array.dtype.name
    data = np.ascontiguousarray(array, _WIRE_TYPES[name]).reshape(-1).view(np.uint8).data
    return {"dtype": name, "shape": array.shape, "data": data}


def unpack_array(value: object) -> NDArray[Any]:
    match value:
        case np.ndarray():
            return value
        case {"dtype": str(name), "shape": list(shape), "data": bytes(data)}:
            if name not in _WIRE_TYPES:
                raise ValueError(f"dtype must be one of {', '.join(_WIRE_TYPES)}")
            if len(shape) > 3 or not all(type(n) is int and 0 <= n < 1 << 20 for n in shape):
                raise ValueError("shape must have at most 3 dimensions, each from 0 to 1048575")
            if math.prod(shape) * _WIRE_TYPES[name].itemsize != len(data):
                raise ValueError(f"{len(data)} bytes are not {name} of shape {shape}")
            return np.frombuffer(data, _WIRE_TYPES[name]).reshape(shape)
    raise ValueError("an array is a map of dtype, shape and data")


Array = Annotated[NDArray[Any], PlainValidator(unpack_array)]


class Shape(Inbound):
    """The geometry of a lane's scans."""

    model_config = ConfigDict(from_attributes=True)

    samples: Count
    sample_interval_ns: float
    scan_spacing_m: float
    channel_across_m: Annotated[tuple[float, ...], Field(max_length=1024)]


class SpectrumShape(Inbound):
    """The geometry of a stepped-frequency radar's scans. Notched frequencies are omitted."""

    model_config = ConfigDict(from_attributes=True)

    frequency_ghz: Annotated[tuple[float, ...], Field(max_length=32768)]
    scan_spacing_m: float
    channel_across_m: Annotated[tuple[float, ...], Field(max_length=1024)]
    samples: Count | None = None
    """Redundant: if given, it must equal the length of `frequency_ghz`."""

    @model_validator(mode="after")
    def _check_sample_count(self) -> Self:
        if self.samples not in (None, count := len(self.frequency_ghz)):
            raise ValueError(f"samples is {self.samples}, but frequency_ghz has {count} values")
        return self


class ModelOffer(Outbound):
    """A model that raises fewer alarms. It is used only if a person selects it."""

    model: ModelName
    summary: Note
    """One sentence that states its measured cost."""
    figures: dict[str, float] = Field(default_factory=dict)


class Fix(Inbound):
    """The position of the GNSS antenna, in WGS 84."""

    latitude: float | None = Field(ge=-90, le=90)
    """Null while the receiver has no fix."""
    longitude: float | None = Field(ge=-180, le=180)
    scan: float | None = Field(None, ge=0)
    """The number of the scan at which it arrived, perhaps fractional; else its message's last."""
    time_s: float | None = None
    """On any steady clock; the daemon's, on arrival, if left out."""
    heading_deg: float | None = Field(None, ge=0, le=360)
    uncertainty_m: float | None = Field(None, ge=0, le=1e6)
