"""Areas, merging and the texts of coverage reasons."""

import numpy as np
import pytest

from sapper_workers.coverage.area import compute_coverage_area
from sapper_workers.coverage.cells import DEPTH_SHIFT, LEVEL_SHIFT, decode_cell
from sapper_workers.coverage.faults import find_coverage_faults
from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.coverage.reasons import REASON_DESCRIPTIONS
from sapper_workers.records import Geometry, Reason, Stretch


def create_geometry(*across_m):
    return Geometry(128, 0.1, 0.075, across_m)


def encode_cell(reason, level, depth_steps=0):
    return reason | (level + 1) << LEVEL_SHIFT | depth_steps << DEPTH_SHIFT


def test_ground_between_widely_spaced_channels_is_not_examined():
    coverage = [Stretch(channel, 0, 10, "examined", "ok") for channel in range(3)]
    area = compute_coverage_area(coverage, create_geometry(0, 1, 2))
    assert area.area_m2 == pytest.approx({"examined": 10.5, "degraded": 0, "not_examined": 13})
    assert area.examined_fraction == pytest.approx(10.5 / 23.5)
    assert [patch.reason for patch in area.patches].count("between_channels") == 2


def test_ground_with_no_stretch_is_unreported_up_to_the_last_alarm():
    coverage = [Stretch(0, 0, 4, "examined", "ok"), Stretch(1, 0, 2, "not_examined", "dead")]
    area = compute_coverage_area(coverage, create_geometry(0, 0.2), include_m=[5])
    assert [(p.from_m, p.to_m, p.channels, p.reason) for p in area.patches] == [
        (0, 4, [0], "ok"),
        (0, 2, [1], "dead"),
        (2, 5, [1], "unreported"),
        (4, 5, [0], "unreported"),
    ]
    assert area.total_m2 == pytest.approx(5 * 0.4)


def test_channels_at_one_position_count_their_strip_once():
    coverage = [Stretch(0, 0, 4, "examined", "ok"), Stretch(1, 0, 4, "not_examined", "dead")]
    area = compute_coverage_area(coverage, create_geometry(0, 0))
    assert area.area_m2 == pytest.approx({"examined": 12 / 17, "degraded": 0, "not_examined": 0})


def test_an_empty_lane_has_no_area():
    area = compute_coverage_area([], create_geometry(0, 1))
    assert (area.patches, area.examined_fraction) == ([], 0)


def test_overlapping_passes_keep_the_best_state_and_sensitivity():
    stretches = [
        Stretch(0, 0, 5, "not_examined", "dead"),
        Stretch(0, 2, 3, "examined", "ok", 0.85, 0.1),
        Stretch(0, 3, 4.5, "examined", "ok", 0.85, 0.1),
        Stretch(0, 4, 4.5, "examined", "ok", 0.95, 0.2),
        Stretch(0, 7, 8, "examined", "ok"),
    ]
    assert [(s.from_m, s.to_m, s.reason, s.sensitivity) for s in merge_stretches(stretches)] == [
        (0, 2, "dead", None),
        (2, 4, "ok", 0.85),
        (4, 4.5, "ok", 0.95),
        (4.5, 5, "dead", None),
        (7, 8, "ok", None),
    ]


def test_every_reported_reason_has_a_description():
    reported = {reason.name.lower() for reason in Reason if reason is not Reason.RESET}
    assert REASON_DESCRIPTIONS.keys() == reported | {"unreported", "between_channels"}


def test_cells_decode_to_their_fields():
    assert decode_cell(encode_cell(Reason.OK, 5, 3)) == ("examined", "ok", 0.95, 0.15)
    assert decode_cell(Reason.ODOMETER) == ("not_examined", "odometer", None, None)


@pytest.mark.parametrize(
    ("cell", "count", "expected"),
    [
        (encode_cell(Reason.NOISE, 1), 9, {"sensitivity"}),
        (encode_cell(Reason.NOISE, 1), 8, set()),
        (encode_cell(Reason.CLUTTER, 3), 17, set()),
        (Reason.GLITCH, 16, {"sensitivity"}),
        (Reason.FROZEN, 17, {"sensitivity"}),
        (Reason.ODOMETER, 17, {"odometer"}),
    ],
)
def test_a_loss_on_most_channels_is_a_fault(cell, count, expected):
    cells = np.array([cell] * count + [encode_cell(Reason.OK, 5, 3)] * (17 - count), np.uint16)
    assert find_coverage_faults(cells).keys() == expected
