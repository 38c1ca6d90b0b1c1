"""Driving the detector's plain objects in tests."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.signal import resample

import sapper
from sapper.evaluation.ground import LaneTruth
from sapper.evaluation.lanes import score_alarms
from sapper.evaluation.matching import compute_lane_area_m2
from sapper.simulator import ANTENNAS, SOILS, Radar, Scene, Simulation, item
from sapper_config.detection import DetectorSettings
from sapper_workers.alarms.association_stage import AssociationStage
from sapper_workers.array_stage import ArrayStage
from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.detectors.registry import get_detector
from sapper_workers.model.file import load_model
from sapper_workers.pipeline import Pipeline
from sapper_workers.records import DetectionUpdate, Scored

LANES = Path(__file__).parents[2] / "bench" / "lanes"
load_shipped_model = functools.cache(load_model)


@functools.cache
def load_fixed_model():
    """Return a released model, for tests whose expected alarms must outlast retraining."""
    return load_model(Path(__file__).parents[1] / "stored" / "model-2.npz")


INVARIANT_TRANSFORMS = {  # to a lane of 128 samples in 15 ns, none of which should matter
    "sign": lambda s, g: (-s.astype(np.int32), g),
    "gain": lambda s, g: (s * 1e-3, g),
    "offset": lambda s, g: (s.astype(np.int32) + 20_000, g),
    "samples": lambda s, g: (
        resample(s.astype(np.float32), 512, axis=2),
        replace(g, samples=512, sample_interval_ns=15 / 512),
    ),
    "later": lambda s, g: (np.pad(s, ((0, 0), (0, 0), (13, 0)), "edge")[..., :128], g),
    "earlier": lambda s, g: (np.pad(s, ((0, 0), (0, 0), (0, 13)), "edge")[..., 13:], g),
}


@dataclass
class PipelineResult:
    revisions: list
    coverage: list
    calibration: object

    @property
    def alarms(self):
        latest = {alarm.id: alarm for alarm in self.revisions}
        return [alarm for alarm in latest.values() if alarm.superseded_by is None]

    def find_near(self, along_m, across_m, within_m=0.25):
        return [
            alarm
            for alarm in self.alarms
            if np.hypot(alarm.along_m - along_m, alarm.across_m - across_m) < within_m
        ]

    def get_reasons(self, channel):
        """(from, to, reason) of each stretch that was not fully examined."""
        return [
            (round(s.from_m, 2), round(s.to_m, 2), s.reason)
            for s in self.coverage
            if s.channel == channel and s.state != "examined"
        ]


def run_pipeline(scans, geometry, odometer_m=None, batch=10_000, model=None, **settings):
    if odometer_m is None:
        odometer_m = np.arange(len(scans)) * geometry.scan_spacing_m
    pipeline, found = (
        Pipeline(geometry, model or load_shipped_model(), DetectorSettings(**settings)),
        DetectionUpdate(),
    )
    for at in range(0, len(scans), batch):
        found.extend(pipeline.push(scans[at : at + batch], odometer_m[at : at + batch]))
    found.extend(pipeline.finish())
    return PipelineResult(
        found.alarms, merge_stretches(found.coverage), pipeline.gridder.calibration
    )


def matches(labelled, detector="default", model=None):
    results = [sapper.detect(recording, detector, model, all=True) for recording, _ in labelled]
    truths = [
        LaneTruth(list(truth), compute_lane_area_m2(result.geometry, result.length_m))
        for result, (_, truth) in zip(results, labelled, strict=True)
    ]
    return score_alarms(
        [r.alarms for r in results], truths, get_detector(detector).alarm_kind
    ).matches


def run_stages(lane, model=None, batch=10_000, change=None, known=(), **settings):
    """Run the array and association stages on a scored lane. `change` is (row, new model)."""
    stage = ArrayStage(lane.geometry, model or load_fixed_model(), DetectorSettings(**settings))
    association, update = AssociationStage(known=known), DetectionUpdate()
    for start in range(0, len(lane.marks), batch):
        if change and start == change[0]:
            stage.set_model(change[1])
        part = slice(start, start + batch)
        scored = Scored(*(column[part] for column in lane.scored))
        update.extend(association.push(stage.push(lane.marks[part], scored)))
    update.extend(association.push(stage.finish()))
    update.extend(association.finish())
    return update


def on_antenna(antenna):
    """Recordings and truths of 3 km of all the simulator's soils."""
    radar = ANTENNAS[antenna].model_copy(update={"samples": 128})
    soils = enumerate(4 * [*SOILS.values()])
    drives = [Simulation(150, 9000 + n, radar, soil) for n, soil in soils]
    return [(drive.recording(), drive.truth()) for drive in drives]


def road(*mines, length_m=15, seed=2, **radar):
    """Scans and geometry of a simulated road that holds only these (type, along, across)."""
    scene = Scene(0, clutter=0, items=[item(*mine, depth_m=0.06) for mine in mines])
    simulation = Simulation(length_m, seed, Radar(**{"samples": 128} | radar), scene=scene)
    return simulation.scans(), simulation.geometry
