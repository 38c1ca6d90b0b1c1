"""The figures and plots of docs/accuracy.md and docs/model-card.md.

python -m bench.accuracy [--model FILE] [--plots DIRECTORY]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tests.support.detector import INVARIANT_TRANSFORMS, LANES, matches, on_antenna
from tests.support.real_files import OBJECTS, RECORDINGS, rank_known_objects

import sapper
from sapper.evaluation import roc
from sapper.evaluation.plot import plot_roc
from sapper.evaluation.summary import compute_reliability, summarise_matches
from sapper.evaluation.table import format_table
from sapper.simulator import ANTENNAS
from sapper.training.lanes import read_labelled

DETECTORS = "energy", "hmm", "hybrid", "default"


def plot_reliability(path, matches_by_name):
    figure = Figure(figsize=(5.2, 4.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, found in matches_by_name.items():
        bins = compute_reliability(found, 5)
        x, (y, low, high) = [b.confidence for b in bins], np.array([b.hits for b in bins]).T
        label = f"{name}: {', '.join(str(b.alarms) for b in bins)} peaks"
        axes.errorbar(x, y, [y - low, high - y], fmt="o-", capsize=3, label=label)
    axes.set(xlabel="Confidence", ylabel="Share that were mines, with 95% bounds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", frameon=False)
    figure.savefig(path, dpi=110)


def print_table(title, matches_by_name):
    summaries = {name: summarise_matches(found) for name, found in matches_by_name.items()}
    print(f"\n{title}", *format_table(summaries), sep="\n")


def report_field_lanes(model):
    """Return each detector's matches, with small plastic mines left out."""
    paths = sorted(LANES.glob("field/*.npz"))
    found = {name: matches([*map(read_labelled, paths)], name, model) for name in DETECTORS}
    large = {name: m.select_mines(m.mines["type"] != "plastic_small") for name, m in found.items()}
    print_table("Field lanes, small plastic mines apart", large)
    default, grounds = found["default"], np.array([path.stem.split("-")[0] for path in paths])
    mines, small = default.mines, default.mines["type"] == "plastic_small"
    groups = {name: (grounds[mines["lane"]] == name) & ~small for name in np.unique(grounds)}
    groups |= {name: mines["type"] == name for name in np.unique(mines["type"])}
    groups["surface"] = (mines["depth_m"] < 0) & ~small
    groups["to 15 cm"] = (mines["depth_m"] >= 0) & (mines["depth_m"] <= 0.15) & ~small
    groups["deeper"] = (mines["depth_m"] > 0.15) & ~small
    print("\nThreats; found at 0.02 false alarms per m2; found at the default threshold")
    for name, selected in groups.items():
        group = default.select_mines(selected)
        raised = np.isfinite(group.mines["latency_m"]).sum()
        found_count = round(roc.compute_pd(group) * selected.sum())
        print(f"{name:16}{selected.sum():4}{found_count:4}{raised:4}")
    return large


def report_invariance(labelled, model):
    """Print the share of the alarms that each change of radar keeps, within 25 cm."""
    plain = [sapper.detect(recording, model=model).alarms for recording, _ in labelled]
    print("\nAlarms kept")
    for name, change in INVARIANT_TRANSFORMS.items():
        kept = []
        for (recording, _), before in zip(labelled, plain, strict=True):
            scans, geometry = change(recording.scans, recording.geometry)
            after = sapper.detect(replace(recording, scans=scans, geometry=geometry), model=model)
            points = np.array([(a.along_m, a.across_m) for a in after.alarms])
            kept += [np.hypot(*(points - (a.along_m, a.across_m)).T).min() < 0.25 for a in before]
        print(f"{name:10}{sum(kept)} of {len(kept)}")


def report_antennas(model):
    print("\nSimulated antennas: mines, PD at 0.02, mean PD, raised PD, false alarms per m2")
    for name in ANTENNAS:
        found = matches(on_antenna(name), "default", model)
        pd, false = roc.estimate_operating_point(found)
        figures = roc.compute_pd(found), roc.compute_mean_pd(found), pd.value, false.value
        print(f"{name:10}{len(found.mines):5}", *(f"{figure:7.3f}" for figure in figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--plots", type=Path, help="where to write roc.png and reliability.png")
    model, plots = vars(parser.parse_args()).values()

    field = report_field_lanes(model)
    roads = [read_labelled(path) for path in sorted(LANES.glob("test/*.npz"))]
    on_roads = {name: matches(roads, name, model) for name in DETECTORS}
    print_table("Road lanes", on_roads)
    if plots:
        plot_roc(plots / "roc.png", field)
        shown = {"Field lanes": field["default"], "Road lanes": on_roads["default"]}
        plot_reliability(plots / "reliability.png", shown)
    report_invariance(roads, model)
    if RECORDINGS.is_dir():
        print("\nReal files: each object's rank among the candidates, and that candidate's error")
        for name in OBJECTS:
            for detector in ("hmm", "default"):
                print(f"{name:34}{detector:9}", *rank_known_objects(name, detector, model))
    report_antennas(model)


if __name__ == "__main__":
    main()
