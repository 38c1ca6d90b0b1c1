"""Compares predicted sensitivity with the alarms of planted reference mines, and plots it.

python -m bench.sensitivity_calibration [--lanes N] [--model FILE] [--out FILE]

Each field-like lane is solved with and without reference mines, and recorded by random radars at
several noise levels. The prediction comes from the lane without them.
"""

import argparse
from pathlib import Path

import numpy as np
from bench.sensitivity import find_stretch, is_found
from matplotlib.figure import Figure
from scipy.stats import binomtest

import sapper
from sapper.training.sensitivity.lanes import load_twin, record_twin, simulate_twins
from sapper_workers.model.file import Model, load_model
from sapper_workers.records import F64

FIRST_SEED = 1000  # the predictor is fitted to lower seeds
NOISE_DB = 58, 50, 42, 36, 32, 28, 24, 18
BIN_EDGES = 0.2, 0.4, 0.6, 0.8


def measure_mines(model: Model, lane_count: int) -> F64:
    """Return [mine, (predicted sensitivity, whether it was found)]."""
    outcomes = []
    for index, twin in enumerate(simulate_twins(range(FIRST_SEED, FIRST_SEED + lane_count))):
        mines = [t for t in twin[0][1] if t.type == "plastic_reference" and t.depth_m == 0.1]
        sources = load_twin(twin)
        for noise_db in NOISE_DB:
            recordings = record_twin(sources, 100 * index + noise_db, (noise_db, noise_db))
            mined, bare = (sapper.detect(recording, model=model) for recording in recordings)
            for mine in mines:
                if (sensitivity := find_stretch(mine, bare).sensitivity) is not None:
                    outcomes.append((sensitivity, is_found(mine, mined)))
    return np.array(outcomes)


def plot_calibration(outcomes: F64, path: Path) -> None:
    figure = Figure((4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between([0, 1], [-0.1, 0.9], [0.1, 1.1], color="0.9", label="within 0.1")
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1)
    bins = np.digitize(outcomes[:, 0], BIN_EDGES)
    for index in np.unique(bins):
        members = outcomes[bins == index]
        predicted, measured = members.mean(0)
        low, high = binomtest(int(members[:, 1].sum()), len(members)).proportion_ci()
        axes.errorbar(
            predicted, measured, [[measured - low], [high - measured]], fmt="o", color="C0"
        )
        axes.annotate(f"  {len(members)}", (predicted, measured), va="top", fontsize=8)
        print(f"predicted {predicted:.2f}, measured {measured:.2f}, {len(members)} trials")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Predicted sensitivity")
    axes.set(ylabel="Measured PD of planted reference mines")
    axes.legend(loc="upper left", title="Bars: 95% intervals. Numbers: trials.", title_fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanes", type=int, default=8)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/sensitivity.png"))
    arguments = parser.parse_args()
    plot_calibration(measure_mines(load_model(arguments.model), arguments.lanes), arguments.out)


if __name__ == "__main__":
    main()
