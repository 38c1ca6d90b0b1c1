"""Simulated lines saved as other programs save them, against what their maker says is in them."""

import numpy as np
import pytest
from tests.support.radar_files import require_recording

import sapper
from sapper_config.position import PositionSettings

# Scans x channels, length in metres, fixes, and the mines' positions along the line.
EXPECTED = {
    "mala-array.rd3": ((150, 5), 11.25, 0, [5.1, 9.5]),
    "degrees-minutes-seconds.sgy": ((150, 1), 11.25, 150, []),
    "zond.sgy": ((150, 1), 11.25, 150, []),
    "revision-0-spare-bytes.sgy": ((150, 1), 11.25, 0, []),
    "with-gps.DT1": ((150, 1), 11.25, 15, []),
    "free-run.DT1": ((150, 1), 11.25, 15, []),
    "commas.rd3": ((150, 1), 11.25, 15, []),
    "receiver-array.out": ((40, 1), 3, 0, []),
    "project.GPZ": ((150, 1), 11.25, 0, []),
    "simulated-fixes.DZT": ((150, 1), 11.25, 0, []),
    "ibm-float.sgy": ((125, 1), 9.375, 0, []),
    "rev2-trailer.sgy": ((150, 1), 11.25, 0, [3, 7.99]),
    "array-ensembles.sgy": ((64, 3), 4.8, 0, [2.25]),
    "noisy-coordinates.sgy": ((150, 1), 11.25, 0, [3, 7.99]),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_shape_length_fixes_and_mines(name):
    shape, length_m, fix_count, mines_m = EXPECTED[name]
    recording = sapper.read(require_recording(f"made/{name}"))
    assert (recording.scans.shape[:2], len(recording.fixes)) == (shape, fix_count)
    assert recording.length_m == pytest.approx(length_m, abs=0.02)
    if mines_m:
        along_m = np.array([alarm.along_m for alarm in sapper.detect(recording).alarms])
        assert all(abs(along_m - mine_m).min() < 0.1 for mine_m in mines_m)


def test_ibm_float_values():
    scans = sapper.read(require_recording("made/ibm-float.sgy")).scans
    assert scans[5, 0, 30:33].tolist() == [-98, -648, -914]


def test_zigzag_lines_give_one_mine():
    paths = [require_recording(f"made/zigzag-{n}.DT1") for n in range(3)]
    alarms = sapper.detect(sapper.read(paths, channel_spacing_m=0.165)).alarms
    assert [alarm.along_m for alarm in alarms] == pytest.approx([1.49], abs=0.1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("heading-cut-short", [(56.9, 24.1001016)]),
        ("heading-after-position", [(56.9000552, 24.1000115), (56.9000965, 24.1000464)]),
    ],
)
def test_headings_belong_to_their_own_epoch(name, expected):
    path = require_recording(f"made/{name}.npz")
    alarms = sapper.detect(path, position=PositionSettings(array_ahead_m=3.2)).alarms
    found = np.array([(alarm.latitude, alarm.longitude) for alarm in alarms])
    assert all(abs(found - point).max(axis=1).min() < 1e-6 for point in expected)
