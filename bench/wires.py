"""Wire detection: three prescreeners, three ways to sort objects, and the alarms.

Run with `python bench/wires.py`. All is fitted on training lanes, and reported on the others.
"""

import time
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import sapper
from sapper.evaluation.wires import compute_distance_m, score_wires
from sapper.simulator import SOILS, Scene, Simulation
from sapper.training.lanes import prepare_lane, read_labelled
from sapper.training.wires import label_components, whiten_residuals
from sapper_workers.detectors.wires.finder import WireFinder, compute_log_odds
from sapper_workers.detectors.wires.godec import DEPTHS, ROWS, SPARSE_LEVEL, fit_low_rank
from sapper_workers.model.file import load_model

LANES = Path(__file__).with_name("lanes")


def read_lanes(*patterns):
    return [read_labelled(path) for p in patterns for path in sorted(LANES.glob(f"{p}.npz"))]


def svd(x):
    """Each prescreener gives the low-rank part and the sparse part."""
    u, s, vt = np.linalg.svd(x)
    low = s[0] * np.outer(u[:, 0], vt[0])
    return low, x - low


def robust_pca(x):
    """Principal component pursuit, by the inexact augmented Lagrangian method."""
    weight, mu = max(x.shape) ** -0.5, 1.25 / np.linalg.norm(x, 2)
    sparse, dual = np.zeros_like(x), np.zeros_like(x)
    for _ in range(200):
        u, s, vt = np.linalg.svd(x - sparse + dual / mu)
        low = (u * np.maximum(s - 1 / mu, 0)) @ vt
        rest = x - low + dual / mu
        sparse = np.sign(rest) * np.maximum(abs(rest) - weight / mu, 0)
        dual += mu * (x - low - sparse)
        mu *= 1.5
        if np.linalg.norm(x - low - sparse) < 1e-4 * np.linalg.norm(x):
            break
    return low, sparse


def godec(x):
    weights, trace = np.empty(ROWS, np.float32), np.empty(DEPTHS, np.float32)
    fit_low_rank(x, weights, trace)
    low = np.outer(weights, trace)
    return low, (x - low) * (abs(x - low) >= SPARSE_LEVEL)


def extract_wire_windows(lane):
    """B-scans with a wire in the middle row."""
    for wire in (target for target in lane.targets if target.kind == "wire"):
        for channel, across_m in enumerate(lane.geometry.channel_across_m):
            away_m = [
                compute_distance_m(wire, along_m, across_m) for along_m in lane.marks["along_m"]
            ]
            row = np.nanargmin(away_m)
            if away_m[row] < 0.05:
                yield whiten_residuals(
                    lane.scored.values[row - ROWS // 2 : row + ROWS // 2, channel]
                )


def compare_prescreeners(lane):
    windows = list(extract_wire_windows(lane))
    rows_away = abs(np.arange(ROWS) - ROWS // 2)

    def compute_snr_db(scans):
        energy = (np.array(scans) ** 2).sum(axis=2)
        return 10 * np.log10(energy[:, rows_away <= 2].mean() / energy[:, rows_away >= 8].mean())

    print(
        f"{len(windows)} B-scans of {ROWS} x {DEPTHS}; "
        f"unfiltered SNR {compute_snr_db(windows):.1f} dB"
    )
    print(f"{'':12}{'SNR of S':>10}{'of X - L':>10}{'us each':>10}")
    for name, method in {"SVD": svd, "robust PCA": robust_pca, "GoDec": godec}.items():
        method(windows[0])
        began = time.process_time()
        parts = [method(x) for x in windows]
        micros = (time.process_time() - began) / len(windows) * 1e6
        low, sparse = np.swapaxes(parts, 0, 1)
        print(
            f"{name:12}{compute_snr_db(sparse):10.1f}"
            f"{compute_snr_db(windows - low):10.1f}{micros:10.0f}"
        )


def compare_classifiers(arrays, training, reporting):
    fit, held = (label_components(lanes, arrays["filters"]) for lanes in (training, reporting))
    verdicts = {}
    for name, method in {
        "k-means, energy and size": KMeans(2, n_init=10, random_state=0),
        "mixture, energy and size": GaussianMixture(2, n_init=10, random_state=0),
    }.items():
        model = make_pipeline(StandardScaler(), method).fit(fit.features[:, :2])
        wire = np.bincount(model.predict(fit.features[fit.is_wire, :2])).argmax()
        verdicts[name] = model.predict(held.features[:, :2]) == wire
    scores = np.array([compute_log_odds(arrays, features) for features in held.features])
    verdicts["shipped, with shape"] = scores >= arrays["threshold"]
    print(f"\n{len(scores)} objects, of which {held.is_wire.sum()} wires")
    print(f"{'':26}{'right':>8}{'missed':>8}{'false':>8}")
    for name, said in verdicts.items():
        missed, false = (held.is_wire & ~said).sum(), (said & ~held.is_wire).sum()
        print(f"{name:26}{(said == held.is_wire).mean():8.1%}{missed:8}{false:8}")


def score_alarms(groups):
    print(f"\n{'':24}{'m':>5}{'found':>8}{'square':>8}{'bearing':>9}{'false':>7}{'extra':>7}")
    for name, lanes in groups.items():
        results = [(sapper.detect(recording).alarms, truth) for recording, truth in lanes]
        s = score_wires(results)
        # Any further alarm on a wire: a second wire, or a mine that is not there.
        extra = s.repeats + sum(
            a.kind != "wire"
            and any(
                t.kind == "wire" and compute_distance_m(t, a.along_m, a.across_m) < 0.3
                for t in truth
            )
            for found, truth in results
            for a in found
        )
        print(
            f"{name:24}{sum(r.length_m for r, _ in lanes):5.0f}{f'{s.found}/{s.wires}':>8}"
            f"{f'{s.square_found}/{s.square_wires}':>8}{s.median_bearing_error_deg:9.1f}"
            f"{s.false_wires:7}{extra:7}"
        )


def measure_us_per_scan():
    """Of the wire finder alone, on one core, over 200 m of 17 channels."""
    simulation, arrays = Simulation(200), load_model().get_part("wires")
    lane, times = prepare_lane(simulation.recording(), []), []
    for _ in range(4):
        began = time.process_time()
        WireFinder(lane.geometry, arrays).push(lane.marks, lane.scored.values)
        times.append(time.process_time() - began)
    return min(times) / simulation.count * 1e6


def main():
    gravel, test = read_lanes("wires/gravel*"), read_lanes("test/*")
    reporting = [prepare_lane(*lane) for lane in gravel + test]
    training = [prepare_lane(*lane) for lane in read_lanes("wires/dirt*", "train/*", "varied/*")]
    compare_prescreeners(reporting[0])
    compare_classifiers(load_model().get_part("wires"), training, reporting)
    scene = Scene(0, extras_per_m2={"curved_wire": 0.07})
    curved = [Simulation(100, 1, soil=SOILS[soil], scene=scene) for soil in ("gravel", "loam")]
    score_alarms(
        {
            "full-wave gravel wires": gravel,
            "full-wave test lanes": test,
            "simulated curved wires": [(s.recording(), s.truth()) for s in curved],
        }
    )
    print(f"\nThe wire finder takes {measure_us_per_scan():.1f} microseconds a scan")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
