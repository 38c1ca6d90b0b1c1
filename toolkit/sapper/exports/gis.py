"""GeoPackage and shapefile, written by GDAL."""

import struct
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper.exports.containers import create_archive
from sapper.exports.dataset import Dataset, Feature, Layer
from sapper.exports.rows import BOOLEAN_COLUMNS, INTEGER_COLUMNS, TEXT_COLUMNS, Row

MAX_SHAPEFILE_NAME = 10
MAX_SHAPEFILE_TEXT_BYTES = 254
SHAPEFILE_NAMES = {
    "raised_at_m": "raised_m",
    "uncertainty_m": "uncert_m",
    "velocity_m_per_ns": "velocity",
    "bearing_deg": "bearing",
    "from_along_m": "from_along",
    "from_across_m": "from_acros",
    "to_across_m": "to_across",
    "status_time": "stat_time",
    "status_note": "stat_note",
    "found_depth_m": "found_dep",
    "raised_time": "raised",
    "utm_easting_m": "easting",
    "utm_northing_m": "northing",
    "benchmark_distance_m": "bm_dist_m",
    "benchmark_bearing_deg": "bm_bearing",
    "passes_alarmed": "n_alarmed",
    "passes_examined": "n_examined",
    "passes_degraded": "n_degraded",
    "sensitivity": "sensitiv",
    "first_channel": "first_chan",
    "last_channel": "last_chan",
    "low_across_m": "low_m",
    "high_across_m": "high_m",
}
"""Columns whose names are too long for a shapefile. `score_NAME` becomes `s_NAME`."""
_WKB_TYPES = {"Point": 1, "LineString": 2, "Polygon": 3}
_BATCH_SIZE = 20_000


def write_geopackage(path: Path, dataset: Dataset) -> None:
    # Version 1.2 is the newest that the GDAL of older GIS installations reads without a warning.
    options = {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}}
    for layer in dataset.build_layers():
        for index, features in enumerate(_split_features(layer)):
            arrays = _build_arrays(layer.columns, [feature.row for feature in features])
            _write_features(path, layer, features, arrays, append=index > 0, **options)
    table = dataset.build_lane_table()
    _write_arrays(
        path, None, _build_arrays(table.columns, list(table.rows)), layer="lanes", **options
    )


def write_shapefiles(path: Path, dataset: Dataset) -> None:
    """Write the first layer to `path`, and each other layer to `STEM_LAYER.shp`."""
    for number, layer in enumerate(dataset.build_layers()):
        layer_path = path.with_name(f"{path.stem}_{layer.name}.shp") if number else path
        names = _shorten_names(layer.columns)
        for index, features in enumerate(_split_features(layer)):
            rows = [_truncate_texts(feature.row, dataset) for feature in features]
            arrays = dict(zip(names, _build_arrays(layer.columns, rows).values(), strict=True))
            options = {"driver": "ESRI Shapefile", "layer_options": {"RESIZE": "YES"}}
            _write_features(layer_path, layer, features, arrays, append=index > 0, **options)


def write_zipped_shapefiles(path: Path, dataset: Dataset) -> None:
    write_shapefiles(path.with_suffix(""), dataset)
    files = sorted(path.parent.iterdir())
    with create_archive(path) as archive:
        for file in files:
            archive.write(file, file.name)
            file.unlink()


def _split_features(layer: Layer) -> Iterator[Sequence[Feature]]:
    """Yield batches of features; one empty batch for an empty layer, which is still written."""
    batches = batched(layer.features, _BATCH_SIZE, strict=False)
    yield next(batches, ())
    yield from batches


def _write_features(
    path: Path,
    layer: Layer,
    features: Sequence[Feature],
    arrays: dict[str, np.ma.MaskedArray],
    **options: Any,
) -> None:
    geometries = np.array([_encode_wkb(layer, feature) for feature in features], object)
    options |= {"layer": layer.name, "geometry_type": layer.geometry_type, "crs": "EPSG:4326"}
    _write_arrays(path, geometries, arrays, **options)


def _write_arrays(
    path: Path,
    geometries: NDArray[np.object_] | None,
    arrays: dict[str, np.ma.MaskedArray],
    **options: Any,
) -> None:
    from pyogrio import errors, raw

    values, masks = [a.data for a in arrays.values()], [a.mask for a in arrays.values()]
    try:
        raw.write(str(path), geometries, values, list(arrays), masks, encoding="UTF-8", **options)
    except (errors.DataSourceError, errors.DataLayerError) as error:
        raise OSError(f"cannot write {path.name}: {error}") from None


def _build_arrays(columns: Sequence[str], rows: Sequence[Row]) -> dict[str, np.ma.MaskedArray]:
    """Return each column with its declared type, which an empty column must have too."""
    arrays = {}
    for name in columns:
        values = [row.get(name) for row in rows]
        data: NDArray[Any]
        if name in TEXT_COLUMNS:
            data = np.array([str(v).encode(errors="replace").decode() for v in values], object)
        else:
            dtype = "i8" if name in INTEGER_COLUMNS else "?" if name in BOOLEAN_COLUMNS else "f8"
            data = np.array([value or 0 for value in values], dtype)
        arrays[name] = np.ma.MaskedArray(data, np.array([v is None for v in values], bool))
    return arrays


def _encode_wkb(layer: Layer, feature: Feature) -> bytes | None:
    if feature.points is None:
        return None
    point_count = len(feature.points)
    counts = {"Point": [], "LineString": [point_count], "Polygon": [1, point_count]}
    integers = [_WKB_TYPES[layer.geometry_type], *counts[layer.geometry_type]]
    header = struct.pack(f"<B{len(integers)}I", 1, *integers)
    return header + feature.points.astype("<f8").tobytes()


def _shorten_names(columns: Sequence[str]) -> list[str]:
    names: list[str] = []
    for column in columns:
        name = SHAPEFILE_NAMES.get(column, column.replace("score_", "s_"))[:MAX_SHAPEFILE_NAME]
        names.append(f"{name[:-3]}_{len(names)}" if name in names else name)
    return names


def _truncate_texts(row: Row, dataset: Dataset) -> Row:
    for name in TEXT_COLUMNS.intersection(row):
        encoded = str(row[name]).encode(errors="replace")
        if len(encoded) > MAX_SHAPEFILE_TEXT_BYTES:
            row = row | {name: encoded[:MAX_SHAPEFILE_TEXT_BYTES].decode(errors="ignore")}
            dataset.add_warning(
                f"{name} is cut to a shapefile's {MAX_SHAPEFILE_TEXT_BYTES} bytes: "
                "a GeoPackage holds it whole"
            )
    return row
