"""The 2005 paper's claims, measured again on the test lanes, with 95% bootstrap intervals.

python -m bench.claims [FIGURE.png]
"""

import sys
import time
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from sapper.evaluation import roc
from sapper.evaluation.matching import pool_matches
from sapper.simulator import SOILS, Radar, Scene, Simulation
from sapper.training import corrective, site
from sapper.training.lanes import evaluate_model, prepare_lane, read_labelled, rescore_lane
from sapper.training.scales import UNCALIBRATED
from sapper.training.site_labels import label_lane
from sapper_config.detection import DetectorSettings
from sapper_workers.model.file import load_model

LANES = Path(__file__).with_name("lanes")
SITES = ("dirt", "gravel", "loam")
PASSES = (0, 1, 3, 5, 10, 15, 20)
METHODS = {
    "Algorithm 1": corrective.iterate_algorithm_1,
    "Algorithm 1 without Baum-Welch": partial(corrective.iterate_algorithm_1, baum_welch=False),
    "Minimum classification error": corrective.iterate_mce,
}
HMM = corrective.HMM_ALONE


@cache
def load_lanes(*patterns, sub_sample_shifts=True):
    paths = [path for pattern in patterns for path in sorted(LANES.glob(f"{pattern}.npz"))]
    settings = DetectorSettings(sub_sample_shifts=sub_sample_shifts)
    return [prepare_lane(*read_labelled(path), settings) for path in paths]


@cache
def make_blank_model():
    return (
        load_model()
        .replace_part("scale-hmm", UNCALIBRATED)
        .replace_part("scale-default", UNCALIBRATED)
    )


@cache
def fit_by_baum_welch(*patterns, **options):
    return corrective.with_hmms(make_blank_model(), load_lanes(*patterns, **options))


def compute_mean_pd(*runs):
    """Under the ROC up to 0.02 false alarms per m2, averaged over runs on the same lanes."""
    return roc.REFERENCE_FALSE_ALARM_RATE * np.mean([roc.compute_mean_pd(run) for run in runs])


def compute_paired_interval(figure, *runs):
    """A figure of several runs on the same lanes, all resampled alike."""
    with np.errstate(divide="ignore", invalid="ignore"):
        values = [figure(*drawn) for drawn in zip(*map(roc.resample_matches, runs), strict=True)]
    return roc.Estimate(figure(*runs), *np.nanpercentile(values, [2.5, 97.5], method="nearest"))


def print_comparison(label, before, after):
    """`before` and `after` are lists of as many runs."""
    count = len(before)
    gain = compute_paired_interval(
        lambda *runs: compute_mean_pd(*runs[count:]) / compute_mean_pd(*runs[:count]) - 1,
        *before,
        *after,
    )
    print(
        f"  {label:44}{compute_mean_pd(*before):.4f} to {compute_mean_pd(*after):.4f}  {gain:+.0%}",
        flush=True,
    )


def measure_shifts():
    print("Sub-sample against whole-sample shifts: area, whole to sub-sample")
    for name in ("hmm", "default"):
        settings = DetectorSettings(name=name, wires=False, anomalies=False)
        whole, fine = (
            evaluate_model(
                load_lanes("test/*", **options),
                fit_by_baum_welch("train/*", "varied/*", **options),
                settings,
            )
            for options in ({"sub_sample_shifts": False}, {})
        )
        print_comparison(name, [whole], [fine])
        pd = 0.7 if name == "hmm" else 0.9

        def count_false_alarms(run, pd=pd):
            return np.quantile(roc.count_outranking_false_alarms(run), pd, method="inverted_cdf")

        # One is added to each count, since a resampled one may be zero.
        ratio = compute_paired_interval(
            lambda a, b: (count_false_alarms(a) + 1) / (count_false_alarms(b) + 1), whole, fine
        )
        counts = f"{count_false_alarms(whole):.0f} to {count_false_alarms(fine):.0f}"
        print(f"    false alarms at PD {pd}: {counts}, a ratio of {ratio:.1f}")


def evaluate_by_pass(method, start, training, test):
    models = chain([start], method(start, [label_lane(lane) for lane in training]))
    numbered = enumerate(islice(models, PASSES[-1] + 1))
    return [evaluate_model(test, model, HMM) for index, model in numbered if index in PASSES]


def measure_library():
    print("Corrective training on the library: area, after Baum-Welch to after 10 passes")
    training, start = load_lanes("train/*", "varied/*"), fit_by_baum_welch("train/*", "varied/*")
    curves = {}
    for name, method in METHODS.items():
        curves[name] = [
            [run] for run in evaluate_by_pass(method, start, training, load_lanes("test/*"))
        ]
        print_comparison(name, curves[name][0], curves[name][PASSES.index(10)])
    stopped = evaluate_model(
        load_lanes("test/*"), corrective.train_hmms(make_blank_model(), training), HMM
    )
    print_comparison("The last, stopped on held-out lanes", curves[name][0], [stopped])
    return curves


def measure_reversion():
    """Of a corrective step, the share that is left after Baum-Welch, along that step."""
    model = fit_by_baum_welch("train/*", "varied/*")
    signatures = corrective.collect_signatures(
        model, [*map(label_lane, load_lanes("train/*", "varied/*"))]
    )
    stepped = corrective.apply_corrective_pass(model, signatures)
    step = (stepped.get_hmm("mine").means - model.get_hmm("mine").means).ravel()
    shares = []
    for _ in range(3):
        model, stepped = (corrective.reestimate_hmms(one, signatures) for one in (model, stepped))
        left = (stepped.get_hmm("mine").means - model.get_hmm("mine").means).ravel()
        shares.append(f"{left @ step / (step @ step):.0%}")
    print(f"  Left of one pass's step after 1, 2 and 3 of Baum-Welch: {', '.join(shares)}")


def measure_sites():
    print(
        f"Corrective training on one lane of the site: area, before to after {site.PASSES} passes"
    )
    others = {s: load_lanes(*(f"train/{other}-*" for other in SITES if other != s)) for s in SITES}
    starts = {
        soil: corrective.train_hmms(make_blank_model(), training)
        for soil, training in others.items()
    }
    curves = {}
    for name, method in METHODS.items():
        repeats = []
        for number in (1, 2):
            runs = [
                evaluate_by_pass(
                    method, starts[s], load_lanes(f"train/{s}-{number}"), load_lanes(f"test/{s}-*")
                )
                for s in SITES
            ]
            repeats.append([pool_matches(soils) for soils in zip(*runs, strict=True)])
        curves[name] = list(zip(*repeats, strict=True))
        print_comparison(name, curves[name][0], curves[name][PASSES.index(site.PASSES)])
    return curves


def measure_trimming():
    print("Trimming and early rejection: area, off to on")
    model, runs, times = fit_by_baum_welch("train/*", "varied/*"), [], []
    for trim in (False, True):
        settings = DetectorSettings(name="hmm", trim_sequences=trim)
        runs.append([evaluate_model(load_lanes("test/*"), model, settings)])
        lane, best = load_lanes("test/*")[0], np.inf
        for _ in range(20):
            start_s = time.process_time()
            rescore_lane(lane, model, settings)
            best = min(best, time.process_time() - start_s)
        times.append(1e6 * best / len(lane.marks))
    print_comparison("hmm", *runs)
    print(f"    CPU time to score a scan's sequences: {times[0]:.1f} to {times[1]:.1f} us")


def measure_background():
    print("The adaptive background: area, off to on")
    changing = []
    for seed, (first, later) in enumerate(zip(SOILS, [*SOILS][2:] + [*SOILS][:2], strict=True)):
        scene = Scene(later_soil=SOILS[later], change_at_m=50)
        one = Simulation(200, 7000 + seed, Radar(samples=128), SOILS[first], scene)
        changing.append(prepare_lane(one.recording("changing"), one.truth()))
    model = fit_by_baum_welch("train/*", "varied/*")
    for label, chosen in (
        ("Simulated, changing soil", changing),
        ("Test lanes", load_lanes("test/*")),
    ):
        runs = (
            [evaluate_model(chosen, model, DetectorSettings(name="hmm", adapt_background=on))]
            for on in (False, True)
        )
        print_comparison(f"{label} ({sum(len(lane.mines) for lane in chosen)} mines)", *runs)


def draw_figure(path, modes):
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    rates = np.linspace(0, 0.05, 301)

    def compute_mean_curve(runs):
        curves = map(roc.compute_roc, runs)
        return np.mean([c.pd[np.searchsorted(c.rate, rates, "right") - 1] for c in curves], 0)

    for (left, right), (mode, curves) in zip(figure.subplots(2, 2), modes.items(), strict=True):
        start = next(iter(curves.values()))[0]
        left.step(rates, compute_mean_curve(start), "k", where="post", label="Before")
        for name, curve in curves.items():
            left.step(rates, compute_mean_curve(curve[PASSES.index(10)]), where="post", label=name)
            middle, low, high = np.transpose(
                [compute_paired_interval(compute_mean_pd, *runs) for runs in curve]
            )
            right.plot(PASSES, middle, "o-")
            right.fill_between(PASSES, low, high, alpha=0.1)
        left.set(title=f"{mode}: after 10 passes", ylim=(0, 1), xlim=(0, rates[-1]))
        left.set(xlabel="False alarms per m²", ylabel="Probability of detection")
        left.axvline(roc.REFERENCE_FALSE_ALARM_RATE, color="grey", linestyle=":")
        left.legend(loc="lower right")
        right.set(
            title=f"{mode}: area, with 95% bands",
            xticks=PASSES,
            ylim=(0, roc.REFERENCE_FALSE_ALARM_RATE),
        )
        right.set(xlabel="Passes", ylabel="Area under the ROC up to 0.02 per m²")
        for axes in (left, right):
            axes.grid(alpha=0.3)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    with threadpool_limits(1):
        measure_shifts()
        modes = {"Library": measure_library()}
        measure_reversion()
        modes["One lane of the site"] = measure_sites()
        measure_trimming()
        measure_background()
        draw_figure(sys.argv[1] if sys.argv[1:] else "claims.png", modes)
