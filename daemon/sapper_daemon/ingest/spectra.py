"""Converts a stepped-frequency radar's messages to those of a pulse radar, before admission."""

from sapper_config.base import InputError
from sapper_protocol.codec import Malformed
from sapper_protocol.fields import MAX_MESSAGE_BYTES, Shape
from sapper_protocol.inbound import Background, FromSender, Open, OpenSpectra, Scans
from sapper_protocol.outbound import Refusal
from sapper_workers.grid.spectra import SpectrumTransform

MAX_LANE_COUNT = 8
MAX_TRACE_BYTES = 16 * MAX_MESSAGE_BYTES


class SpectrumConverter:
    def __init__(self) -> None:
        self._lanes: dict[str, tuple[OpenSpectra, SpectrumTransform]] = {}

    def convert_message(
        self, message: FromSender | Background | OpenSpectra
    ) -> FromSender | Background | Refusal:
        """Return the message for admission, or the reply to its sender."""
        if isinstance(message, OpenSpectra):
            return self._convert_open(message)
        if not isinstance(message, Scans | Background) or message.scans.dtype.kind != "c":
            return message
        if message.lane not in self._lanes:  # as after a restart of ingest
            return Refusal(code="not_open", reason="complex scans need `open_spectra` first")
        lane, transform = self._lanes[message.lane]
        shape = (len(lane.geometry.channel_across_m), len(lane.geometry.frequency_ghz))
        if message.scans.shape[1:] != shape:
            raise Malformed(f"spectra must have shape {shape}; got {message.scans.shape[1:]}")
        if 4 * len(message.scans) * shape[0] * transform.samples > MAX_TRACE_BYTES:
            raise Malformed(
                f"a message's traces may take {MAX_TRACE_BYTES} bytes: send fewer scans"
            )
        return message.model_copy(update={"scans": transform.compute_traces(message.scans)})

    def _convert_open(self, message: OpenSpectra) -> Open:
        if (
            message.lane in self._lanes
            and self._lanes[message.lane][0].geometry != message.geometry
        ):
            raise Malformed(f"lane {message.lane} had another geometry: a new lane needs a new id")
        try:
            transform = SpectrumTransform(message.geometry.frequency_ghz)
        except InputError as error:
            raise Malformed(str(error)) from None
        self._lanes.pop(message.lane, None)
        self._lanes[message.lane] = (message, transform)
        if len(self._lanes) > MAX_LANE_COUNT:
            del self._lanes[next(iter(self._lanes))]
        geometry = Shape(
            samples=transform.samples,
            sample_interval_ns=transform.sample_interval_ns,
            scan_spacing_m=message.geometry.scan_spacing_m,
            channel_across_m=message.geometry.channel_across_m,
        )
        fields = message.model_dump(include={"lane", "name", "source", "can_wait"})
        return Open(**fields, geometry=geometry, dtype="float32")
