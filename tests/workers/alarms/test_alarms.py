"""One early alarm for each object, whatever the batches, the split of channels and the radar."""

from dataclasses import replace

import numpy as np
import pytest
from tests.support.detector import (
    INVARIANT_TRANSFORMS,
    LANES,
    load_shipped_model,
    road,
    run_pipeline,
)

import sapper
from sapper_config.detection import DetectorSettings
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.grid.gridder import Gridder
from sapper_workers.model.file import Model
from sapper_workers.pipeline import Pipeline, run_self_test

LANE = sapper.read(LANES / "train" / "gravel-1.npz")
SCANS, GEOMETRY = LANE.scans, LANE.geometry


@pytest.fixture(scope="module")
def plain():
    return run_pipeline(SCANS, GEOMETRY)


@pytest.mark.parametrize("name", ["default", "hmm", "hybrid", "energy"])
def test_batches_change_nothing(name):
    results = [run_pipeline(SCANS[:400], GEOMETRY, batch=size, name=name) for size in (1, 37, 400)]
    assert results[0].alarms
    assert results[0] == results[1] == results[2]


def test_the_split_of_channels_changes_nothing():
    rows = Gridder(GEOMETRY).push(SCANS[:300], LANE.odometer_m[:300])
    together = ChannelBank(load_shipped_model(), DetectorSettings(), 17).push(
        rows.traces, rows.reasons
    )
    apart = ChannelBank(load_shipped_model(), DetectorSettings(), 1).push(
        rows.traces[:, 5:6], rows.reasons[:, 5:6]
    )
    np.testing.assert_array_equal(apart.values[:, 0], together.values[:, 5])


@pytest.mark.parametrize("name", ["default", "hmm"])
@pytest.mark.parametrize("scans", [215, 345, 520])
def test_cutting_a_lane_short_changes_no_settled_alarm(name, scans):
    def list_settled(result):
        return [a for a in result.revisions if a.along_m < (scans - 30) * 0.075]

    short = list_settled(run_pipeline(SCANS[:scans], GEOMETRY, name=name))
    assert short
    assert short == list_settled(run_pipeline(SCANS, GEOMETRY, name=name))


def test_an_alarm_goes_out_early_and_is_revised_until_settled(plain):
    for alarm in (alarm for alarm in plain.alarms if alarm.kind == "mine"):
        revisions = [other for other in plain.revisions if other.id == alarm.id]
        assert [r.revision for r in revisions] == list(range(len(revisions)))
        assert {r.raised_at_m for r in revisions} == {alarm.raised_at_m}
        assert not revisions[0].settled
        assert alarm.settled
        assert {"network", "hmm", "hybrid", "energy"} <= set(alarm.scores)
        assert alarm.raised_at_m - alarm.along_m < 0.6


def test_raised_at_is_the_last_scan_that_the_alarm_needed(plain):
    first = plain.revisions[0]
    needed = round(first.raised_at_m / 0.075)
    pipeline = Pipeline(GEOMETRY, load_shipped_model(), DetectorSettings())
    assert not pipeline.push(SCANS[:needed], LANE.odometer_m[:needed]).alarms
    assert pipeline.push(SCANS[needed][None], LANE.odometer_m[needed][None]).alarms[0] == first


@pytest.mark.parametrize("change", INVARIANT_TRANSFORMS)
def test_another_radar_gives_the_same_alarms(change, plain):
    changed = run_pipeline(*INVARIANT_TRANSFORMS[change](SCANS, GEOMETRY))
    assert np.mean([bool(changed.find_near(a.along_m, a.across_m)) for a in plain.alarms]) >= 0.9
    assert len(changed.alarms) <= len(plain.alarms) + 2


@pytest.mark.parametrize(
    "mines",
    [
        [("metal_large", 6.0, 1.5)],
        [("metal_large", 6.0, 1.5), ("plastic_medium", 6.8, 1.5)],
        [("plastic_large", 6.0, 1.1), ("metal_large", 6.0, 1.9)],
        [("plastic_large", 5.0, 0.15), ("plastic_large", 8.0, 2.85)],
        [("plastic_large", 0.3, 1.5), ("plastic_large", 9.8, 1.0)],
    ],
    ids=["one large", "one behind another", "side by side", "at the edges", "at the ends"],
)
def test_one_alarm_a_mine(mines):
    result = run_pipeline(*road(*mines, length_m=10))
    assert [len(result.find_near(*mine[1:], within_m=0.15)) for mine in mines] == [1] * len(mines)
    assert len(result.alarms) == len(mines)


@pytest.mark.parametrize("dead", [7, 8])
def test_a_dead_channel_beside_or_over_a_mine(dead):
    scans, geometry = road(("plastic_large", 6.0, 1.5), length_m=10)
    scans[:, dead] = 0
    assert len(run_pipeline(scans, geometry).find_near(6.0, 1.5)) == 1


@pytest.mark.parametrize("name", ["default", "hmm"])
def test_an_array_of_one_channel(name):
    scans, geometry = road(("metal_large", 6.0, 1.5), length_m=10)
    result = run_pipeline(scans[:, 8:9], replace(geometry, channel_across_m=(1.5,)), name=name)
    assert len(result.find_near(6.0, 1.5)) == 1


def test_a_dense_array():
    radar = {"channels": 51, "channel_spacing_m": 0.05, "step_m": 0.05, "samples": 416}
    result = run_pipeline(*road(("plastic_medium", 6.0, 1.5), length_m=10, seed=1, **radar))
    assert len(result.find_near(6.0, 1.5, within_m=0.1)) == len(result.alarms) == 1


def test_the_operator_sets_the_rate_of_false_alarms(plain):
    counts = [
        len(run_pipeline(SCANS, GEOMETRY, false_alarms_per_m2=r).alarms) for r in (0.001, 0.1, 0.5)
    ]
    assert counts[0] <= len(plain.alarms) < counts[1] < counts[2]


def test_the_self_test_catches_a_blind_model():
    run_self_test(load_shipped_model())
    blind = Model(
        load_shipped_model().arrays
        | {"network/output": -load_shipped_model().arrays["network/output"]}
    )
    with pytest.raises(RuntimeError, match="self-test"):
        run_self_test(blind)
