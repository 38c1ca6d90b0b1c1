"""A message is one ZeroMQ frame that holds one msgpack map.

The first release's clients reject an unknown message type or enum value, but ignore unknown fields.
Events that they do not know therefore travel as an empty `coverage` event whose `extension` field
holds the real type. That keeps `seq` contiguous for every client.
"""

from typing import Annotated, Any

import msgpack
import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from sapper_protocol.fields import MAX_MESSAGE_BYTES, VERSION, pack_array
from sapper_protocol.outbound import EXTENSION_TYPES, Numbered
from sapper_protocol.transport import LinkError


class Malformed(LinkError):
    """A frame is not a message of this protocol. The text says why, in one line."""


def _to_wire_fields(message: BaseModel) -> dict[str, Any]:
    fields = message.__dict__
    if isinstance(message, Numbered) and message.is_extension:
        envelope = {"type": "coverage", "lane": message.lane or "", "stretches": ()}
        return fields | envelope | {"extension": fields["type"]}
    return fields


def _unwrap_extension(fields: dict[str, Any]) -> None:
    """An extension from a later release stays an empty coverage event."""
    if fields["extension"] in EXTENSION_TYPES and fields.get("type") == "coverage":
        fields.update(type=fields["extension"], lane=fields.get("lane") or None)


def _to_builtin(value: object) -> object:
    if isinstance(value, np.ndarray):
        return pack_array(value)
    if isinstance(value, BaseModel):
        return _to_wire_fields(value)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a message cannot hold a {type(value).__name__}")


def encode(message: BaseModel, **changes: object) -> bytes:
    fields = {"v": VERSION, **_to_wire_fields(message), **changes}
    if fields.get("flush") is False:  # so that a daemon of the first release accepts these scans
        del fields["flush"]
    frame: bytes = msgpack.Packer(default=_to_builtin, buf_size=32768).pack(fields)
    return frame


def format_validation_error(error: ValidationError) -> str:
    """Return the first error in one line of bounded length."""
    first = error.errors(include_url=False, include_input=False)[0]
    location = ".".join(map(str, first["loc"]))
    text = first["msg"].removeprefix("Value error, ")
    return " ".join((f"{location}: {text}" if location else text)[:300].split())


class Decoder[M]:
    """Turns frames into the messages of one union, or raises `Malformed`."""

    def __init__(self, union: Any, max_items: int = 1 << 24) -> None:
        self._adapter: TypeAdapter[M] = TypeAdapter(Annotated[union, Field(discriminator="type")])
        self._max_items = max_items

    def __call__(self, frame: bytes | memoryview) -> M:
        if len(frame) > MAX_MESSAGE_BYTES:
            raise Malformed(f"a message of {len(frame)} bytes: the limit is {MAX_MESSAGE_BYTES}")
        remaining = self._max_items

        def count_items(container: Any) -> Any:
            # A few megabytes of nested empty lists would otherwise take seconds and gigabytes.
            nonlocal remaining
            remaining -= len(container) + 1
            if remaining < 0:
                raise ValueError("too many values")
            return container

        def read_map(fields: dict[str, Any]) -> Any:
            if "extension" in fields:
                _unwrap_extension(fields)
            return count_items(fields)

        try:
            max_length = min(remaining, len(frame))
            fields = msgpack.unpackb(
                frame,
                max_array_len=max_length,
                max_map_len=max_length,
                list_hook=count_items,
                object_hook=read_map,
            )
        except (ValueError, msgpack.UnpackException) as error:
            raise Malformed(f"not msgpack: {str(error)[:100] or type(error).__name__}") from None
        if not isinstance(fields, dict):
            raise Malformed("a message must be a msgpack map")
        version = fields.pop("v", None)
        if version != VERSION:
            received = version if isinstance(version, int) else "missing"
            raise Malformed(f"protocol version {received}: this program supports version {VERSION}")
        if not isinstance(fields.get("type"), str):
            raise Malformed("a message must have a string field `type`")
        try:
            return self._adapter.validate_python(fields)
        except ValidationError as error:
            raise Malformed(format_validation_error(error)) from None
