"""The ROC plot."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sapper.evaluation import roc
from sapper.evaluation.matching import Matches
from sapper_config.files import replace_atomically


def plot_roc(
    path: Path, detectors: Mapping[str, Matches], rate: float = roc.REFERENCE_FALSE_ALARM_RATE
) -> None:
    """A curve for each detector on the same lanes, with a 95% band and its own threshold marked."""
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    rates = np.linspace(0, 2.5 * rate, 501)

    def interpolate_pd(matches: Matches) -> np.typing.NDArray[np.float64]:
        curve = roc.compute_roc(matches)
        return curve.pd[np.searchsorted(curve.rate, rates, side="right") - 1]

    for name, matches in detectors.items():
        label = f"{name}: mean PD {roc.compute_mean_pd(matches, rate):.2f}"
        (line,) = axes.step(rates, interpolate_pd(matches), where="post", label=label)
        drawn = [interpolate_pd(m) for m in roc.resample_matches(matches, 200) if len(m.mines)]
        if drawn:
            low, high = np.percentile(drawn, [2.5, 97.5], axis=0)
            axes.fill_between(rates, low, high, step="post", color=line.get_color(), alpha=0.15)
        pd, false_rate = roc.estimate_operating_point(matches)
        axes.plot(false_rate.value, pd.value, "o", color=line.get_color())
        axes.set_title(f"{len(matches.mines)} mines in {matches.area_m2:,.0f} m²")
    axes.plot([], [], "o", color="grey", label="alarms raised")
    axes.axvline(rate, color="grey", linestyle=":")
    axes.set(xlim=(-0.01 * rate, rates[-1]), ylim=(0, 1.02))
    axes.set(xlabel="False alarms per m²", ylabel="Probability of detection")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=130)
