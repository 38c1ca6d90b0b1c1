"""Alarms and missed mines as Cursor-on-Target events, for the live feed and for exports."""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from sapper_daemon.storage.alarm_register import AlarmState, Status, build_status_fields
from sapper_protocol.outbound import Acknowledgement, Dig
from sapper_workers.records import Alarm

KIND_TYPES = {"mine": "a-s-G-E-X-M", "wire": "a-s-G-E-X", "anomaly": "a-u-G"}
"""Suspected land mine, suspected special equipment, unknown ground object."""
DUG_TYPES = {
    "mine": "a-h-G-E-X-M",
    "missed": "a-h-G-E-X-M",
    "false_alarm": "a-n-G",
    "other": "a-u-G",
}
"""Confirmed land mine, neutral ground object, unknown ground object."""
SIMULATION_TYPE = "b-m-p-s-m"
"""A plain spot marker, which no map draws as a threat."""
DELETION_TYPE = "t-x-d-d"
UNKNOWN_VALUE = "9999999.0"

_GENERATED_LANE_ID = re.compile(r".{1,40}-\d{8}T\d{6}-[0-9a-f]{6}")
_INVALID_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class MarkerLane(NamedTuple):
    """What a marker says of its lane."""

    id: str
    name: str
    source: str
    record_state: str
    opened_time: float | None


class Marker(NamedTuple):
    key: str
    """Unique in its lane."""
    position: Alarm | Dig
    kind: str
    status: Status
    status_event: Acknowledgement | Dig | None
    is_deleted: bool = False


def build_alarm_marker(state: AlarmState) -> Marker:
    alarm, status = state.alarm, state.status
    return Marker(str(alarm.id), alarm, alarm.kind, status, state.status_event, state.is_superseded)


def build_missed_mine_marker(dig: Dig) -> Marker:
    return Marker(f"dig{dig.seq}", dig, "mine", "missed", dig)


def sanitize_xml_text(text: str) -> str:
    """Replace the characters that XML cannot hold even when escaped."""
    return _INVALID_XML.sub("\ufffd", text)


def build_uid(lane: MarkerLane, marker: Marker) -> str:
    """Return a uid that no other site's marker has, and that a revision keeps.

    A generated lane id is unique already. Any other, such as a radar's `FILE____001`, is qualified
    by when the lane opened or, since a recording has no such time, by the marker's coordinates.
    """
    if lane.opened_time is not None and _GENERATED_LANE_ID.fullmatch(lane.id):
        return f"sapper.{lane.id}.{marker.key}"
    position = marker.position
    qualifier = lane.opened_time or f"{position.latitude:.5f},{position.longitude:.5f}"
    digest = hashlib.sha256(f"{lane.id!a} {qualifier}".encode()).hexdigest()[:12]
    return f"sapper.{re.sub(r'[^A-Za-z0-9._-]', '_', lane.id)[-40:]}.{digest}.{marker.key}"


def build_event(
    lane: MarkerLane, marker: Marker, now: datetime, stale_hours: float
) -> Element | None:
    """Return the event that shows or deletes `marker`; None if it has no coordinates."""
    position = marker.position
    if position.latitude is None or position.longitude is None:
        return None
    uid, event_type = build_uid(lane, marker), DUG_TYPES.get(marker.status, KIND_TYPES[marker.kind])
    root = Element("event", version="2.0", uid=uid, type=event_type, how="m-g")
    if lane.source == "simulation":
        root.attrib |= {"type": SIMULATION_TYPE, "opex": "s"}
    for name, hours in (("time", 0), ("start", 0), ("stale", stale_hours)):
        time = (now + timedelta(hours=hours)).astimezone(UTC)
        root.set(name, time.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
    error = UNKNOWN_VALUE if position.uncertainty_m is None else f"{position.uncertainty_m:.2f}"
    coordinates = {"lat": f"{position.latitude:.9f}", "lon": f"{position.longitude:.9f}"}
    SubElement(root, "point", coordinates, hae=UNKNOWN_VALUE, ce=error, le=UNKNOWN_VALUE)
    detail = SubElement(root, "detail")
    if marker.is_deleted:
        SubElement(detail, "link", uid=uid, relation="none", type=root.attrib["type"])
        SubElement(detail, "__forcedelete")
        root.set("type", DELETION_TYPE)
        return root
    fields = {
        "lane": lane.id,
        "lane_name": lane.name,
        "source": lane.source,
        "lane_state": lane.record_state,
        **build_status_fields(marker.status, marker.status_event),
    }
    texts = {
        name: sanitize_xml_text(str(value)) for name, value in fields.items() if value is not None
    }
    SubElement(detail, "contact", callsign=format_label(lane.source, marker))
    SubElement(detail, "remarks").text = _format_remarks(position, texts)
    SubElement(detail, "archive")  # ATAK keeps the marker when it restarts
    SubElement(detail, "sapper", texts)
    return root


def format_label(source: str, marker: Marker) -> str:
    """Return a map label such as `mine 7`, `false alarm 7` or `SIMULATION wire 3 (marked)`."""
    prefix = f"{source.upper()} " if source in ("simulation", "replay") else ""
    is_candidate = isinstance(marker.position, Alarm) and marker.position.candidate
    match marker.status:
        case "missed":
            return f"{prefix}missed mine"
        case "false_alarm":
            return f"{prefix}false alarm {marker.key}"
        case "other":
            return f"{prefix}other object {marker.key}"
        case "mine":
            return f"{prefix}confirmed mine {marker.key}"
        case "open":
            return f"{prefix}{marker.kind}{' candidate' * is_candidate} {marker.key}"
    return f"{prefix}{marker.kind} {marker.key} ({marker.status})"


def encode_event(element: Element, declaration: bool = True) -> bytes:
    return bytes(tostring(element, encoding="utf-8", xml_declaration=declaration))


def _format_remarks(position: Alarm | Dig, texts: dict[str, str]) -> str:
    subject = "Radar alarm" if isinstance(position, Alarm) else "Mine found with no alarm"
    remarks = (
        f"{subject} in lane {texts['lane_name'] or texts['lane']} "
        f"({texts['source']}, {texts['lane_state']}), "
        f"{position.along_m:.2f} m along and {position.across_m:.2f} m across"
    )
    if isinstance(position, Alarm):
        remarks += f"; confidence {position.confidence:.2f}"
    templates = {
        "status": ". Status: {}",
        "status_time": " at {}",
        "status_by": " by {}",
        "found": ". Found: {}",
        "found_depth_m": ". Depth: {} m",
        "status_note": ". Note: {}",
    }
    parts = (template.format(texts[name]) for name, template in templates.items() if name in texts)
    return f"{remarks}{''.join(parts)}."
