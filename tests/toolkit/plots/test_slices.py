"""Depth slices focus an object where it lies, in the lane and on the map."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from pyproj import Transformer
from tests.support.radar_files import require_recording

import sapper
from sapper.cli.grid import grid
from sapper.cli.plot import plot
from sapper.formats.lane import write_lane
from sapper.plots.migration import compute_depth_slices
from sapper.recording import SCAN_FIX, Recording
from sapper_config.base import InputError

ALONG_M, ACROSS_M, DEPTH_M = 2.0, 0.2, 0.17


def make_point_target():
    """A direct wave at 2 ns, and the hyperboloid of a point in soil of 0.1 m/ns."""
    along_m, across_m, time_ns = np.ogrid[0:4:0.02, 0:0.85:0.05, 0:14:0.1]
    range_m = np.sqrt((along_m - ALONG_M) ** 2 + (across_m - ACROSS_M) ** 2 + DEPTH_M**2)
    phases = [(np.pi * (time_ns - delay_ns)) ** 2 for delay_ns in (2, 2 + 2 * range_m / 0.1)]
    direct, echo = ((1 - 2 * phase) * np.exp(-phase) for phase in phases)
    scans = direct + 0.1 * echo * DEPTH_M / range_m
    scans += np.random.default_rng(0).normal(0, 1e-3, scans.shape)
    return Recording.from_array(scans, 0.1, 0.02, across_m.ravel())


def migrate(recording):
    calibration = sapper.detect(recording, "energy").calibration
    return compute_depth_slices(recording, calibration, (-0.01, recording.length_m - 0.01))


def test_a_hyperboloid_collapses_to_its_point():
    slices = migrate(make_point_target())
    index, row, channel = np.unravel_index(slices.amplitude.argmax(), slices.amplitude.shape)
    assert slices.depth_edges_m[index] < DEPTH_M < slices.depth_edges_m[index + 1]
    assert (slices.along_m[row], 0.05 * channel) == pytest.approx((ALONG_M, ACROSS_M), abs=0.021)
    assert slices.antenna_height_m == 0
    flanks = slices.amplitude[:, abs(slices.along_m - ALONG_M) > 0.15]
    assert flanks.max() < 0.2 * slices.amplitude.max()


def test_the_geotiff_has_the_point_at_its_coordinates(tmp_path):
    write_lane(tmp_path / "a.npz", make_point_target())
    with pytest.raises(InputError, match="needs fixes"):
        plot([tmp_path / "a.npz"], tmp_path / "a.tif", slices=True)
    start_m, heading = 500_000 + 5_300_000j, np.exp(0.5j)
    points_m = start_m + heading * 0.1 * np.arange(40)
    fixes = np.full(40, np.nan, SCAN_FIX)
    fixes["scan"], fixes["past_m"], fixes["error_m"] = 5 * np.arange(40), 0, 0.01
    to_degrees = Transformer.from_crs(32637, 4326)
    fixes["latitude"], fixes["longitude"] = to_degrees.transform(points_m.real, points_m.imag)
    write_lane(tmp_path / "a.npz", replace(make_point_target(), fixes=fixes))
    plot([tmp_path / "a.npz"], tmp_path / "a.png", slices=True, detector="energy")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        raster, keys = file.asarray(), file.geotiff_metadata
    assert (len(raster), keys["ProjectedCSTypeGeoKey"]) == (8, 32637)
    _, row, column = np.unravel_index(np.nanargmax(raster), raster.shape)
    corner_m = complex(*keys["ModelTiepoint"][3:5])
    peak_m = corner_m + keys["ModelPixelScale"][0] * complex(column + 0.5, -row - 0.5)
    assert abs(peak_m - start_m - heading * complex(ALONG_M, 0.4 - ACROSS_M)) < 0.06


def test_every_line_of_a_real_slab_shows_its_rebars(tmp_path):
    grid(list(require_recording("gssi/slab").iterdir()), 0.1016, tmp_path / "slab.npz")
    slices = migrate(sapper.read(tmp_path / "slab.npz"))
    image = np.nan_to_num(slices.amplitude[1])
    bars_m = 0.36 + 0.305 * np.arange(5)  # model-labelled from the lines' B-scans
    on, between = (abs(slices.along_m[:, None] - x) < 0.05 for x in (bars_m, bars_m - 0.15))
    peaks = np.mean([image[rows].max(axis=0) for rows in on.T], axis=0)
    assert (peaks > 2 * image[between.any(axis=1)].mean(axis=0)).all()
