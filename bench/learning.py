"""What `sapper adapt` does for each detector, on lanes that it did not learn from.

python -m bench.learning
"""

import time

import numpy as np
from bench.claims import print_comparison
from bench.digs import simulate_lane
from threadpoolctl import threadpool_limits

from sapper.evaluation import roc
from sapper.evaluation.matching import pool_matches
from sapper.simulator import SOILS
from sapper.training import site
from sapper.training.lanes import evaluate_model
from sapper.training.scales import UNCALIBRATED
from sapper_config.detection import DetectorSettings
from sapper_workers.model.file import load_model


def measure_adaptation(label, sites):
    """`sites` yields calibration lanes and test lanes. Each site has its own threshold."""
    print(label)
    base, times_s, results = load_model(), [], {"default": ([], []), "hmm": ([], [])}
    for calibration, test in sites:
        start_s = time.process_time()
        models = base, site.adapt_model(base, calibration).model
        times_s.append(time.process_time() - start_s)
        for name, sides in results.items():
            settings = DetectorSettings(name=name, wires=False, anomalies=False)
            for model, side in zip(models, sides, strict=True):
                uncalibrated = model.replace_part(f"scale-{name}", UNCALIBRATED)
                side.append(evaluate_model(test, uncalibrated, settings))
    for name, sides in results.items():
        print_comparison(name, *sides)
        pairs = zip(*([roc.compute_mean_pd(run) for run in side] for side in sides), strict=True)
        print(f"    mean PD by site: {', '.join(f'{old:.2f} to {new:.2f}' for old, new in pairs)}")
    mine_count = len(pool_matches(results["hmm"][0]).mines)
    print(f"  {mine_count} test mines; {np.mean(times_s):.1f} s of CPU a site", flush=True)


def measure_simulator():
    scenes = [(soil, {}) for soil in SOILS] + [("dirt", {"extras_per_m2": {"slab": 0.05}})]
    sites = (
        (
            [simulate_lane(8000 + n, soil, 50, **scene)],
            [simulate_lane(8100 + n, soil, 150, **scene)],
        )
        for n, (soil, scene) in enumerate(scenes)
    )
    measure_adaptation("50 m of each of the simulator's soils, and of dirt with slabs", sites)


if __name__ == "__main__":
    with threadpool_limits(1):
        measure_simulator()
