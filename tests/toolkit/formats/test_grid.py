"""Parallel lines as one lane."""

from dataclasses import replace

import numpy as np
import pytest
from tests.support.daemon import read_lane
from tests.support.radar_files import count_reproduced_alarms, write_dt1, write_npz

import sapper
from sapper.cli.grid import grid
from sapper.formats.lane import write_lane
from sapper.formats.positions import project_from_plane, project_to_plane
from sapper.recording import SCAN_FIX, Recording
from sapper_config.base import InputError

LANE = read_lane()
SCANS = LANE.scans[:160, :5]


def write_lines(directory, lines):
    interval_ns = LANE.geometry.sample_interval_ns
    return [
        write_npz(
            directory / f"line{n}.npz", x, scan_spacing_m=0.075, sample_interval_ns=interval_ns
        )
        for n, x in enumerate(lines, 1)
    ]


def build_box(paths, line_spacing_m=0.165, **options):
    grid(sorted(paths), line_spacing_m, paths[0].with_name("box.npz"), **options)
    return sapper.read(paths[0].with_name("box.npz"))


def test_a_full_wave_lane_cut_into_17_zigzag_lines_keeps_its_alarms(tmp_path):
    paths = write_lines(tmp_path, [LANE.scans[:: (-1) ** n, n] for n in range(17)])
    with pytest.raises(InputError, match="--zigzag"):
        build_box(paths)
    box = build_box(paths, zigzag=True)
    np.testing.assert_array_equal(box.scans, LANE.scans)
    first_m = LANE.geometry.channel_across_m[0]
    alarms = [replace(a, across_m=a.across_m + first_m) for a in sapper.detect(box).alarms]
    expected = sapper.detect(LANE).alarms
    assert count_reproduced_alarms(expected, alarms) >= 0.95 * len(expected) > 10


def test_lines_in_one_direction_need_no_option_and_a_wrong_one_is_questioned(tmp_path, capsys):
    paths = write_lines(tmp_path, SCANS.swapaxes(0, 1))
    np.testing.assert_array_equal(build_box(paths).scans, SCANS)
    build_box(paths, zigzag=True)
    assert "walked in one direction" in capsys.readouterr().err


@pytest.mark.parametrize("short_at", ["near end", "far end"])
def test_a_short_reversed_line_goes_where_it_matches_its_neighbours(tmp_path, short_at):
    missing = slice(0, 12) if short_at == "near end" else slice(148, None)
    lines = [SCANS[:: (-1) ** n, n] for n in range(5)]
    lines[1] = np.delete(SCANS[:, 1], missing, axis=0)[::-1]
    expected = SCANS.copy()
    expected[missing, 1] = 0
    np.testing.assert_array_equal(
        build_box(write_lines(tmp_path, lines), zigzag=True).scans, expected
    )


@pytest.mark.parametrize("zigzag", [None, True])
def test_stated_starts_and_directions_are_obeyed(tmp_path, zigzag):
    spans = [(6, 160), (0, 150), (20, 140)]
    expected, paths = np.zeros_like(SCANS[:, :3]), []
    for n, (start, stop) in enumerate(spans):
        expected[start:stop, n] = SCANS[start:stop, n]
        position = {"step": 0.075 * (-1) ** n, "start": 0.075 * (stop - 1 if n % 2 else start)}
        paths.append(
            write_dt1(tmp_path / f"{n}.dt1", SCANS[start:stop, n][:: (-1) ** n], **position)
        )
    np.testing.assert_array_equal(build_box(paths, zigzag=zigzag).scans, expected)


def test_starts_can_be_given(tmp_path):
    paths = write_lines(tmp_path, [SCANS[:, 0], SCANS[10:150, 1][::-1]])
    box = build_box(paths, zigzag=True, starts_m=f"0,{149 * 0.075}")
    np.testing.assert_array_equal(box.scans[10:150], SCANS[10:150, :2])
    with pytest.raises(InputError, match="3 positions for 2 lines"):
        build_box(paths, starts_m="0,1,2")


@pytest.mark.parametrize("side", [1, -1])
def test_precise_fixes_place_the_lines_and_the_box_on_the_map(tmp_path, side):
    origin, paths = (48.0, 37.0), []
    for n in range(4):  # northward, with the next line to the east if `side` is 1
        indices = np.arange(4 * n, 160)[:: (-1) ** n]
        fixes = np.full(len(indices), np.nan, SCAN_FIX)
        fixes["scan"], fixes["past_m"], fixes["error_m"] = np.arange(len(indices)), 0, 0.02
        points_m = side * 0.5 * n + 0.075j * indices
        fixes["latitude"], fixes["longitude"] = project_from_plane(points_m, origin)
        paths.append(tmp_path / f"{n}.npz")
        line = Recording.from_array(SCANS[indices, n], 0.117, 0.075)
        write_lane(paths[-1], replace(line, fixes=fixes))
    box = build_box(paths, 0.5)
    np.testing.assert_array_equal(box.scans[12:], SCANS[12:, :4])
    track = box.build_track()
    last_m = box.geometry.channel_across_m[3]
    latitude, longitude, _ = track.compute_coordinates(
        track.compute_poses(np.array([6.0])), last_m
    ).T
    assert project_to_plane(latitude, longitude, origin) == pytest.approx(side * 1.5 + 6j, abs=0.02)
