"""What digs do for the default detector, on simulator lanes that it did not learn from.

python -m bench.digs
"""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from sapper.evaluation import roc
from sapper.simulator import SOILS, Radar, Scene, Simulation
from sapper.training.lanes import evaluate_model, find_candidates, prepare_simulation
from sapper_config.detection import DetectorSettings
from sapper_workers.learning.dig_samples import AROUND_ROWS, DigSample
from sapper_workers.learning.online import OnlineLearner
from sapper_workers.learning.safety import compute_margins
from sapper_workers.model.file import load_model

SETTINGS = DetectorSettings(wires=False, anomalies=False)


def simulate_lane(seed, soil, length_m, **scene):
    radar = Radar(samples=128)
    return prepare_simulation(Simulation(length_m, seed, radar, SOILS[soil], Scene(**scene)))


def make_samples(lane, targets, mine):
    rows = lane.geometry, lane.marks["along_m"], lane.scored
    return [DigSample(mine, (t.along_m, t.across_m), *rows).crop(AROUND_ROWS) for t in targets]


def select_samples(samples, alarmed):
    margins = compute_margins([sample.patch for sample in samples], load_model(), SETTINGS)
    return [s for s, margin in zip(samples, margins, strict=True) if (margin >= 0) == alarmed]


def measure_reports(label, samples, later):
    """Print what `samples` teach, on the lane `later`."""
    model, examples, mines, offer = load_model(), {}, {}, None
    learner, start_s = OnlineLearner(model, SETTINGS), time.process_time()
    for number, sample in enumerate(samples):
        result = learner.add_report(model, examples, mines, number, sample)
        model, offer = result.model, result.offer or offer
        examples |= {number: sample} if result.outcome == "learned" else {}
        mines |= {number: sample} if sample.mine else {}
    each_s = (time.process_time() - start_s) / max(len(samples), 1)
    print(f"{label}: {len(examples)} of {len(samples)} learned, {each_s:.1f} s of CPU each")
    models = {"before": load_model(), "after": model} | ({"offered": offer.model} if offer else {})
    for name, one in models.items():
        pd, rate = roc.estimate_operating_point(evaluate_model([later], one, SETTINGS))
        print(f"  {name}: PD {pd.value:.3f} of {len(later.mines)} at {rate.value:.3f} per m2")
    if offer:
        print(f"  the offer says: {offer.summary}", flush=True)


def find_false_alarms(lane):
    def is_false(alarm):
        offsets_m = [(alarm.along_m - m.along_m, alarm.across_m - m.across_m) for m in lane.mines]
        return np.hypot(*np.reshape(offsets_m, (-1, 2)).T).min(initial=np.inf) > 0.5

    peaks = filter(is_false, find_candidates(lane, load_model(), SETTINGS))
    return sorted(peaks, key=lambda alarm: -alarm.score)


def measure():
    slabs, small = {"extras_per_m2": {"slab": 0.06}}, {"mine_types": ("plastic_small",)}
    first, later = (
        simulate_lane(8200, "dirt", 60, **slabs),
        simulate_lane(8201, "dirt", 200, **slabs),
    )
    reports = make_samples(first, [t for t in first.targets if t.type == "slab"], False)
    measure_reports("Slabs as false alarms", select_samples(reports, True)[:8], later)
    reports = select_samples(make_samples(later, later.mines, False), True)[:20]
    measure_reports("Real mines as false alarms", reports, later)
    first = simulate_lane(8300, "gravel", 300, **small)
    later = simulate_lane(8301, "gravel", 300, **small)
    reports = make_samples(first, find_false_alarms(first)[:16], False)
    measure_reports("Gravel's false alarms, then small plastic mines", reports, later)
    reports = select_samples(make_samples(first, first.mines, True), False)[:5]
    measure_reports("Missed small plastic mines in gravel", reports, later)


if __name__ == "__main__":
    with threadpool_limits(1):
        measure()
