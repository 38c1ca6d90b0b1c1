import pytest

from sapper.evaluation.wires import score_wires
from sapper.formats.truth import Target
from sapper_workers.records import Alarm


def make_alarm(along_m, across_m, bearing_deg=90, kind="wire", **more):
    return Alarm(1, 1, kind, along_m, across_m, 1, 1, 0, "m", bearing_deg=bearing_deg, **more)


def test_wires_are_found_within_30_cm_of_their_length():
    truth = [
        Target("wire", "", 5, 2, 0, None, 5, 1),
        Target("wire", "", 10, 1, 0, None, 12, 1),
        Target("wire", "", 20, 1, 0, None, 20, 2),
    ]
    alarms = [
        make_alarm(5.29, 1.5, 96),
        make_alarm(5, 1),
        make_alarm(11, 1, 178),
        make_alarm(20, 2.31),
    ]
    alarms += [make_alarm(20, 1.5, candidate=True), make_alarm(20, 1.5, kind="mine")]
    assert score_wires([(alarms, truth)]) == pytest.approx((3, 2, 2, 1, 4, 1, 1))
