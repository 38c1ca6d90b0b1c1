"""Cursor-on-Target files: an ATAK data package, or all events in one XML document."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from sapper.exports.containers import create_archive
from sapper.exports.dataset import Dataset
from sapper_config.position import CotSettings
from sapper_daemon.fusion.cot_events import MarkerLane, build_event, encode_event, sanitize_xml_text


def write_data_package(path: Path, dataset: Dataset) -> None:
    """Write each event to a file of its own, since ATAK imports only one event from a file."""
    _write_package(path, _build_events(dataset))


def write_events(path: Path, dataset: Dataset) -> None:
    _write_document(path, _build_events(dataset))


def write_events_and_package(path: Path, dataset: Dataset) -> None:
    """Write the document of all events, and beside it the package that ATAK imports whole."""
    events = _build_events(dataset)
    _write_document(path, events)
    _write_package(path.with_name(f"{path.name}.zip"), events)
    dataset.add_warning(f"for ATAK use {path.name}.zip: it imports only one event of a .cot file")


def _build_events(dataset: Dataset) -> list[Element]:
    now, stale_hours, events = datetime.now(UTC), CotSettings().stale_hours, []
    for (lane, marker), row in dataset.findings:
        described = MarkerLane(
            lane.id, lane.name, lane.source, str(row["lane_state"]), lane.opened_time
        )
        if (event := build_event(described, marker, now, stale_hours)) is not None:
            events.append(event)
    if omitted_count := len(dataset.findings) - len(events):
        dataset.add_warning(
            f"{omitted_count} of {len(dataset.findings)} alarms have no coordinates "
            "and are left out: use CSV"
        )
    return events


def _write_document(path: Path, events: list[Element]) -> None:
    root = Element("events")
    root.extend(events)
    path.write_bytes(encode_event(root) + b"\n")


def _write_package(path: Path, events: list[Element]) -> None:
    uids = [event.attrib["uid"] for event in events]
    manifest = Element("MissionPackageManifest", version="2")
    configuration = SubElement(manifest, "Configuration")
    for name, value in (
        ("uid", f"sapper-{hashlib.sha256(' '.join(uids).encode()).hexdigest()[:24]}"),
        ("name", sanitize_xml_text(path.stem)),
        ("onReceiveImport", "true"),
        ("onReceiveDelete", "false"),
    ):
        SubElement(configuration, "Parameter", name=name, value=value)
    contents = SubElement(manifest, "Contents")
    with create_archive(path) as package:
        for uid, event in zip(uids, events, strict=True):
            entry = f"{uid}/{uid}.cot"
            content = SubElement(contents, "Content", ignore="false", zipEntry=entry)
            SubElement(content, "Parameter", name="uid", value=uid)
            SubElement(content, "Parameter", name="isCoT", value="true")
            # ATAK recognises an event by `<point` in its first 256 characters.
            package.writestr(entry, encode_event(event, declaration=False))
        package.writestr("MANIFEST/manifest.xml", encode_event(manifest))
