"""GeoJSON and KML, written one feature at a time."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from sapper.exports.dataset import Dataset, Feature, Layer
from sapper.exports.rows import Row
from sapper.exports.styles import COLOURS
from sapper.exports.tables import open_text_file
from sapper_daemon.fusion.cot_events import sanitize_xml_text

_LAYER_PROPERTIES = {"alarms": "alarm", "wires": "wire", "coverage": "coverage"}
_KML_GEOMETRIES = {
    "Point": "<Point><coordinates>{}</coordinates></Point>",
    "LineString": "<LineString><coordinates>{}</coordinates></LineString>",
    "Polygon": (
        "<Polygon><outerBoundaryIs><LinearRing><coordinates>{}</coordinates>"
        "</LinearRing></outerBoundaryIs></Polygon>"
    ),
}
_KML_OPACITIES = {"IconStyle": "ff", "LineStyle": "ff", "PolyStyle": "66"}


def write_geojson(path: Path, dataset: Dataset) -> None:
    features = ((layer, feature) for layer in dataset.build_layers() for feature in layer.features)
    lanes = json.dumps(dataset.build_lane_table().rows)
    with open_text_file(path) as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for number, (layer, feature) in enumerate(features, 1):
            member = {
                "type": "Feature",
                "id": number,
                "geometry": _build_geojson_geometry(layer, feature),
                "properties": {"layer": _LAYER_PROPERTIES[layer.name], **feature.row},
            }
            file.write(f"{',' * (number > 1)}\n{json.dumps(member)}")
        file.write(f'\n], "lanes": {lanes}}}\n')


def write_kml(path: Path, dataset: Dataset) -> None:
    lanes = (
        f"{lane.name or lane.id} ({lane.source}, {lane.record_state}). {' '.join(lane.warnings)}"
        for lane in dataset.lanes
    )
    with open_text_file(path) as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        file.write('<kml xmlns="http://www.opengis.net/kml/2.2"><Document>\n')
        # A viewer renders a description as HTML, so users' text is escaped for that too.
        description = "<br>".join(map(_escape_text, lanes))
        file.write(f"<description>{escape(description)}</description>\n")
        for name, rgb in COLOURS.items():
            bgr = rgb[4:] + rgb[2:4] + rgb[:2]
            parts = (f"<{tag}><color>{a}{bgr}</color></{tag}>" for tag, a in _KML_OPACITIES.items())
            file.write(f'<Style id="{name}">{"".join(parts)}</Style>\n')
        for layer in dataset.build_layers():
            has_features = False
            for feature in layer.features:
                file.write("" if has_features else f"<Folder><name>{layer.name}</name>\n")
                file.write(_format_placemark(layer, feature))
                has_features = True
            file.write("</Folder>\n" * has_features)
        file.write("</Document></kml>\n")


def _build_geojson_geometry(layer: Layer, feature: Feature) -> dict[str, Any] | None:
    if feature.points is None:
        return None
    points = feature.points.round(9).tolist()
    nested = {"Point": points[0], "LineString": points, "Polygon": [points]}
    return {"type": layer.geometry_type, "coordinates": nested[layer.geometry_type]}


def _choose_style(row: Row) -> str:
    """Neither simulated ground nor an alarm that was dug as harmless looks like a mine."""
    if row["source"] == "simulation" and row.get("state", "examined") == "examined":
        return "simulation"
    if row.get("status") in ("mine", "missed"):
        return "confirmed_mine"
    if row.get("status") in ("false_alarm", "other"):
        return str(row["status"])
    return "candidate" if row.get("candidate") else str(row.get("state", row.get("kind", "wire")))


def _format_placemark(layer: Layer, feature: Feature) -> str:
    data = (_format_data(name, value) for name, value in feature.row.items() if value is not None)
    geometry = ""
    if feature.points is not None:
        coordinates = " ".join(f"{x:.9f},{y:.9f}" for x, y in feature.points.tolist())
        geometry = _KML_GEOMETRIES[layer.geometry_type].format(coordinates)
    return (
        f"<Placemark><name>{_escape_text(feature.label)}</name>"
        f"<styleUrl>#{_choose_style(feature.row)}</styleUrl>"
        f"<ExtendedData>{''.join(data)}</ExtendedData>{geometry}</Placemark>\n"
    )


@lru_cache(maxsize=4096, typed=True)
def _format_data(name: str, value: str | float) -> str:
    text = _escape_text(value) if isinstance(value, str) else json.dumps(value)
    return f"<Data name={quoteattr(name)}><value>{text}</value></Data>"


def _escape_text(text: str) -> str:
    return escape(sanitize_xml_text(text))
