"""Unknown objects, type and depth, mines near wires, and what they all cost.

Run with `python bench/unknown.py [--model FILE] [--compare]`. `--compare` needs PyTorch: it sets
code distance against reconstruction error, in this autoencoder and in a plain one, and refits
it to a new site.
"""

import argparse
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from sapper.evaluation import roc
from sapper.evaluation.matching import match_alarms, pool_matches
from sapper.evaluation.wires import HALO_M, compute_distance_m
from sapper.simulator import SOILS, Radar, Scene, Simulation, draw_lane, item
from sapper.training.anomalies import match_anomalies
from sapper.training.background_crops import REACH, BackgroundSampler
from sapper.training.lanes import find_candidates, prepare_lane, read_labelled, rescore_lane
from sapper.training.materials import get_material
from sapper_config.detection import DetectorSettings
from sapper_workers.array_stage import ArrayStage
from sapper_workers.detectors.autoencoder.reconstruction import LAG, Autoencoder
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.layout import ENERGY, ENERGY_LAG
from sapper_workers.model.file import load_model
from sapper_workers.pipeline import Pipeline
from sapper_workers.records import Scored

LANES = Path(__file__).with_name("lanes")
MINES_ONLY = DetectorSettings(wires=False, anomalies=False)
BOTH = ("mine", "anomaly")
SCANS_PER_S = 9 / 3.6 / 0.075
MARGIN_M = 0.35
"""A stretch with a mine this near its end holds some of the echo, and is left out."""


def read_full_wave_lanes(*patterns):
    paths = (path for pattern in patterns for path in sorted(LANES.glob(f"{pattern}.npz")))
    return [prepare_lane(*read_labelled(path)) for path in paths]


def prepare_simulations(simulations):
    return [prepare_lane(one.recording(), one.truth()) for one in simulations]


def simulate_roads(scenes, length_m, first_seed):
    """Each scene in every soil."""
    pairs = enumerate(((scene, soil) for scene in scenes for soil in SOILS.values()), first_seed)
    radar = Radar(samples=128)
    return prepare_simulations(
        Simulation(length_m, n, radar, soil, scene) for n, (scene, soil) in pairs
    )


def list_alarms(lanes, model, settings=None):
    settings = settings or DetectorSettings()
    found = (find_candidates(rescore_lane(lane, model), model, settings) for lane in lanes)
    return [[a for a in one if not a.candidate and a.superseded_by is None] for one in found]


def match_lanes(lanes, alarms, kinds=("mine",)):
    pairs = zip(lanes, alarms, strict=True)
    return pool_matches(
        match_alarms(found, lane.targets, lane.area_m2, kinds) for lane, found in pairs
    )


def compute_stretch_auc(lanes, score, lag):
    """Of each metre's highest score. Row `n` of `score(lane)` is of the lane's row `n - lag`."""
    held, best = [], []
    for lane in lanes:
        top = score(lane).max(axis=1)[lag:]
        along_m = lane.marks["along_m"][: len(top)]
        for metre in range(round(np.nanmax(along_m))):
            away_m = min(abs(mine.along_m - metre - 0.5) for mine in lane.mines)
            if not 0.5 < away_m < 0.5 + MARGIN_M:
                held.append(away_m <= 0.5)
                best.append(top[np.floor(along_m) == metre].max())
    return roc_auc_score(held, best)


def create_torch_scorers(net, plain):
    """Functions for a network's reconstruction error and its code distance."""
    import torch

    from sapper.training.autoencoder import select_decoded
    from sapper_workers.detectors.autoencoder.reconstruction import ENCODER
    from sapper_workers.records import UNUSABLE

    @torch.no_grad()
    def compute_both(lane):
        inputs = torch.from_numpy(
            compute_planes(lane.scored.values, lane.scored.reasons < UNUSABLE, 1)
        )[None]
        decoded, rebuilt = net(inputs), inputs.clone()
        error = select_decoded(inputs, decoded) - decoded if plain else decoded
        select_decoded(rebuilt, decoded).sub_(error)
        distance = net.apply_layers(inputs, len(ENCODER)) - net.apply_layers(rebuilt, len(ENCODER))
        energies = (x[0].square().sum((2, 3)).numpy() for x in (error, distance))
        return [np.pad(energy, ((2 * REACH, 0), (0, 0))) for energy in energies]

    return {
        "error": lambda lane: compute_both(lane)[0],
        "code distance": lambda lane: compute_both(lane)[1],
    }


def train_alternatives(model, train):
    import torch

    from sapper.training.autoencoder import AutoencoderModule, optimise_weights, select_decoded
    from sapper_workers.detectors.autoencoder.reconstruction import ENCODER, LAYERS
    from sapper_workers.kernels.layers import Layer

    def copying_loss(net, noisy, clean):
        rebuilt = net(clean).float()
        return (rebuilt - select_decoded(clean, rebuilt)).square().mean()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    # With nothing to take out, only a narrow code keeps it from copying its input.
    narrow = ENCODER[-1]._replace(width=2, rectified=False)
    plain = AutoencoderModule((*ENCODER[:-1], narrow, Layer(1, 1, 1, 1, 1, 16), LAYERS[-1]))
    optimise_weights(plain, BackgroundSampler(train, 0), 2000, 5e-3, loss=copying_loss)
    nets = {"denoising": AutoencoderModule().load(model.get_part("autoencoder")), "plain": plain}
    return {
        f"{kind}, {name}": (score, REACH)
        for kind, net in nets.items()
        for name, score in create_torch_scorers(net, kind == "plain").items()
    }


def print_anomaly_scores(model, train, test, compare):
    def shipped(lane):
        return Autoencoder(lane.geometry, model.get_part("autoencoder")).compute_scores(
            *lane.scored
        )

    scores = {
        "autoencoder": (shipped, LAG),
        "whitened energy": (lambda lane: lane.scored.values[..., ENERGY], ENERGY_LAG),
    }
    print(f"{'AUC of 1 m stretches':28}training   test")
    for name, score in (scores | (train_alternatives(model, train) if compare else {})).items():
        print(
            f"{name:28}{compute_stretch_auc(train, *score):8.3f}"
            f"{compute_stretch_auc(test, *score):7.3f}"
        )
    alone = match_anomalies(model, test)
    print(f"autoencoder alone on the test lanes: PD {roc.compute_pd(alone):.2f} at 0.02 per m2")


def measure_refit(model):
    from sapper.training.autoencoder import refit_autoencoder

    def site(length_m, seed, scene):
        return prepare_simulations(
            [Simulation(length_m, seed, Radar(samples=128), SOILS["gravel"], scene)]
        )

    refitted = refit_autoencoder(model, site(50, 7500, Scene(0)))
    lanes = site(400, 7501, Scene())
    before, after = (roc.compute_pd(match_anomalies(one, lanes)) for one in (model, refitted))
    print(f"refitted to 50 m of simulated gravel: PD there goes from {before:.2f} to {after:.2f}")


def measure_unknown_objects(model):
    print("\nsimulated   objects  mine alarms  with anomalies  autoencoder alone  false anomalies")
    for seed, name in ((7000, "jerrycan"), (7100, "shell")):
        lanes = simulate_roads([Scene(mine_types=(name,))], 50, seed)
        alarms = list_alarms(lanes, model)
        own = list_alarms(lanes, model, DetectorSettings(name="autoencoder"))
        results = (
            match_lanes(lanes, alarms),
            match_lanes(lanes, alarms, BOTH),
            match_lanes(lanes, own, BOTH),
        )
        mine, both, alone = (np.mean(m.mines["alarm"] >= 0) for m in results)
        false = len(match_lanes(lanes, alarms, ("anomaly",)).false_alarms) / results[0].area_m2
        count = len(results[0].mines)
        print(f"{name:12}{count:7}{mine:13.2f}{both:16.2f}{alone:19.2f}{false:10.4f} per m2")


def measure_materials(model, name, lanes):
    answers, errors_m = Counter(), []
    for lane, alarms in zip(lanes, list_alarms(lanes, model), strict=True):
        alarms = [alarm for alarm in alarms if alarm.kind == "mine"]
        best = match_alarms(alarms, lane.targets, lane.area_m2).mines["alarm"]
        for mine, alarm in (
            (m, alarms[n]) for m, n in zip(lane.mines, best, strict=True) if n >= 0
        ):
            right = alarm.material == get_material(mine.type)
            answers[
                "right" if right else "unknown" if alarm.material == "unknown" else "wrong"
            ] += 1
            errors_m.append(abs(alarm.depth_m - mine.depth_m))
    shares = "".join(f"{answers[a] / len(errors_m):9.3f}" for a in ("right", "unknown", "wrong"))
    median, most = 100 * np.quantile(errors_m, (0.5, 0.9))
    print(f"{name:14}{len(errors_m):6}{shares}{median:11.1f}{most:8.1f}")


def measure_wire_masking(model):
    """How many other alarms wires raise, and whether mines are found under them."""
    print("\n" + " " * 28 + "wires  mines  found  mine alarms on wires  anomalies on wires")
    small = ("plastic_small", "plastic_medium", "plastic_large")
    places = list(enumerate(range(5, 48, 3)))
    wires = [item("wire", at, 1.5, n, radius_m=1.2) for n, at in places]
    mines = [item(small[n % 3], at, 1.5, n) for n, at in places]
    for name, lanes in {
        "full-wave gravel": read_full_wave_lanes("wires/gravel*"),
        "mines alone": simulate_roads([Scene(0, items=mines)], 50, 7200),
        "the same, each under a wire": simulate_roads([Scene(0, items=wires + mines)], 50, 7200),
    }.items():
        alarms = list_alarms(lanes, model)
        found = match_lanes(lanes, alarms, BOTH).mines["alarm"] >= 0
        mine, anomaly = (
            sum(map(partial(_count_on_wires, kind), lanes, alarms, strict=True)) for kind in BOTH
        )
        count = sum(target.kind == "wire" for lane in lanes for target in lane.targets)
        print(f"{name:28}{count:5}{len(found):7}{found.sum():7}{mine:22}{anomaly:20}")


def _count_on_wires(kind, lane, alarms):
    wires = [target for target in lane.targets if target.kind == "wire"]
    false = match_alarms(alarms, lane.targets, lane.area_m2, (kind,)).false_alarms
    return sum(
        any(compute_distance_m(wire, a["along_m"], a["across_m"]) < HALO_M for wire in wires)
        for a in false
    )


def _measure_min_s(work):
    times = []
    for _ in range(4):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure_speed(model=None):
    """CPU microseconds a 17 x 512 scan: the pipeline, and the array stage in bulk and by row."""
    model, road = model or load_model(), Simulation(150, 1)
    scans, odometer_m = next(road.batches(road.count))
    lane = rescore_lane(prepare_lane(road.recording(), ()), model)
    rows = len(lane.marks)

    def run_array_stage(settings, size):
        stage, (values, reasons) = ArrayStage(lane.geometry, model, settings), lane.scored
        for part in (slice(at, at + size) for at in range(0, rows, size)):
            stage.push(lane.marks[part], Scored(values[part], reasons[part]))

    def measure_times(settings):
        whole = _measure_min_s(
            lambda: Pipeline(road.geometry, model, settings).push(scans, odometer_m)
        )
        parts = (
            _measure_min_s(lambda size=size: run_array_stage(settings, size)) / rows
            for size in (rows, 1)
        )
        return [1e6 * seconds for seconds in (whole / len(scans), *parts)]

    return {
        "mines only": measure_times(MINES_ONLY),
        "with anomalies": measure_times(DetectorSettings(wires=False)),
        "with wires too": measure_times(DetectorSettings()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--compare", action="store_true")
    options = parser.parse_args()
    model = load_model(options.model)
    train, test = read_full_wave_lanes("train/*", "varied/*"), read_full_wave_lanes("test/*")
    print_anomaly_scores(model, train, test, options.compare)
    if options.compare:
        measure_refit(model)
    measure_unknown_objects(model)

    print("\ntype and depth  mines   right  unknown    wrong  median cm  90% cm")
    measure_materials(model, "training", train)
    measure_materials(model, "test", test)
    measure_materials(model, "drawn radars", prepare_simulations(map(draw_lane, range(7400, 7420))))

    print("\ntest lanes, mine and anomaly alarms together")
    for name, settings in {"mines only": MINES_ONLY, "everything on": None}.items():
        pd, false = roc.estimate_operating_point(
            match_lanes(test, list_alarms(test, model, settings), BOTH)
        )
        print(f"{name:16}PD {pd.value:.3f}, {false.value:.4f} false alarms per m2")
    measure_wire_masking(model)

    print("\nus a scan       pipeline  fusion  a row at a time  times real time")
    for name, (whole, bulk, single) in measure_speed(model).items():
        print(f"{name:16}{whole:8.0f}{bulk:8.0f}{single:17.0f}{1e6 / whole / SCANS_PER_S:17.0f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
