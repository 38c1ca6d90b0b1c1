"""Depth slices as a north-up GeoTIFF in the lane's UTM zone, with a band for each slice."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import tifffile
from pyproj import Transformer

from sapper.plots.migration import DepthSlices
from sapper_config.base import InputError
from sapper_config.files import replace_atomically
from sapper_workers.coverage.area import compute_channel_edges_m
from sapper_workers.position.track import Track
from sapper_workers.records import F64, Geometry

SOFTWARE = "sapper"
MAX_PIXELS = 4_000_000
"""In a band. A longer lane gets larger pixels, each of which keeps its strongest value."""
CHUNK_POINTS = 1 << 19
PIXEL_SCALE_TAG, TIEPOINT_TAG, GEO_KEYS_TAG = 33550, 33922, 34735
GDAL_METADATA_TAG, GDAL_NODATA_TAG = 42112, 42113


def write_geotiff(path: Path, slices: DepthSlices, geometry: Geometry, track: Track) -> None:
    edges_m = compute_channel_edges_m(geometry)
    poses = track.compute_poses(slices.along_m)
    sides = [track.compute_coordinates(poses, x) for x in (edges_m.min(), edges_m.max())]
    latitude, longitude, _ = np.stack(sides).T
    # With no heading, the track gives the antenna's position for every channel.
    known = np.flatnonzero(np.hypot(np.diff(latitude), np.diff(longitude))[:, 0] > 0)
    if not len(known):
        raise InputError(f"{path}: a GeoTIFF needs fixes, and this ground has none")
    zone = int((longitude[known[0], 0] + 180) // 6) % 60 + 1
    epsg = (32600 if latitude[known[0], 0] >= 0 else 32700) + zone
    transformer = Transformer.from_crs(4326, epsg, always_xy=True)
    east_m, north_m = transformer.transform(longitude[known], latitude[known])
    side_points_m = east_m + 1j * north_m

    margin_m = slices.step_m
    west_m, top_m = east_m.min() - margin_m, north_m.max() + margin_m
    size_m = np.array([np.ptp(north_m), np.ptp(east_m)]) + 2 * margin_m
    pixel_m = max(slices.step_m, float(np.sqrt(size_m.prod() / MAX_PIXELS)))
    raster = np.full((len(slices.amplitude), *(size_m // pixel_m + 1).astype(int)), np.nan, "f4")
    fractions, channels = _sample_across(edges_m, pixel_m)
    along_offsets_m = np.array([-1, 0, 1]) * slices.step_m / 3
    chunk_length = max(1, CHUNK_POINTS // len(fractions))
    for start in range(0, len(known), chunk_length):
        first, last = side_points_m[start : start + chunk_length].T[..., None]
        values = slices.amplitude[:, known[start : start + chunk_length]][..., channels]
        for offset_m in along_offsets_m:
            points_m = first + fractions * (last - first) + 1j * offset_m * np.sign(last - first)
            rows = ((top_m - points_m.imag) // pixel_m).astype(int)
            pixels = rows * raster.shape[2] + ((points_m.real - west_m) // pixel_m).astype(int)
            for band, band_values in zip(raster, values, strict=True):
                np.fmax.at(band.ravel(), pixels.ravel(), band_values.ravel())

    descriptions = "".join(
        f'<Item name="DESCRIPTION" sample="{band}" role="description">'
        f"{top:.3f} to {bottom:.3f} m deep</Item>"
        for band, (top, bottom) in enumerate(pairwise(slices.depth_edges_m))
    )
    # A version header, then: the model is projected; a pixel is an area; the projection.
    geo_keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, epsg)
    with replace_atomically(path) as temporary_path:
        tifffile.imwrite(
            temporary_path,
            raster,
            photometric="minisblack",
            planarconfig="separate",
            compression="zlib",
            software=SOFTWARE,
            metadata=None,
            extratags=[
                (PIXEL_SCALE_TAG, "d", 3, (pixel_m, pixel_m, 0), True),
                (TIEPOINT_TAG, "d", 6, (0, 0, 0, west_m, top_m, 0), True),
                (GEO_KEYS_TAG, "H", len(geo_keys), geo_keys, True),
                (GDAL_METADATA_TAG, "s", 0, f"<GDALMetadata>{descriptions}</GDALMetadata>", True),
                (GDAL_NODATA_TAG, "s", 0, "nan", True),
            ],
        )


def is_own_geotiff(path: Path) -> bool:
    try:
        with tifffile.TiffFile(path) as file:
            return bool(file.pages.first.software == SOFTWARE)
    except OSError, ValueError, IndexError:
        return False


def _sample_across(edges_m: F64, pixel_m: float) -> tuple[F64, np.typing.NDArray[np.intp]]:
    """Return points under half a pixel apart, as fractions of the width, and their channels."""
    counts = np.ceil(2.5 * (edges_m[:, 1] - edges_m[:, 0]) / pixel_m).astype(int).clip(1)
    across_m = np.concatenate(
        [
            low_m + (np.arange(count) + 0.5) / count * (high_m - low_m)
            for (low_m, high_m), count in zip(edges_m, counts, strict=True)
        ]
    )
    return (across_m - edges_m.min()) / np.ptp(edges_m), np.arange(len(counts)).repeat(counts)
