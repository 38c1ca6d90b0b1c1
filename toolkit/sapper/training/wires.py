"""Learning what a wire's echo looks like, and the clusters that tell wires from other objects."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.mixture import GaussianMixture

from sapper.evaluation.wires import HALO_M, compute_bearing_deg, compute_distance_m
from sapper.formats.truth import Target
from sapper.simulator import Scene, Simulation, draw_lane
from sapper.simulator.items import MINES, draw_item, vary_mine
from sapper.training.lanes import PreparedLane
from sapper_workers.detectors.wires.energy_map import GATE, OBLIQUE_DEG, WHITE_LIMIT, WING
from sapper_workers.detectors.wires.finder import CLUSTERS, WireFinder, compute_log_odds
from sapper_workers.detectors.wires.godec import DEPTHS
from sapper_workers.detectors.wires.shape import FEATURES
from sapper_workers.kernels.simd import VECTOR_WIDTH
from sapper_workers.layout import RESIDUAL, SAMPLES_PER_PERIOD, SPREAD
from sapper_workers.model.file import Part
from sapper_workers.records import F32, F64

APEX_TAP = 3
SHRINKAGE = 0.3
FALSE_PER_M = 1 / 300
WIRE_SEEDS = range(1000, 1080)


class LabelledComponents(NamedTuple):
    """The components of some lanes' energy maps."""

    features: F64  # [object, feature]
    is_wire: NDArray[np.bool_]


def draw_wire_lane(seed: int, length_m: float = 30) -> Simulation:
    """A training draw with straight and curved wires, half of which lead to or past a mine.

    A network that saw only bare wires would learn to ignore the mines beside them too.
    """
    drawn, rng = draw_lane(seed, length_m), np.random.default_rng(seed)
    bare = Scene(0, clutter=0, extras_per_m2={"wire": 0.08, "curved_wire": 0.04}, lead_in_m=1)
    placed = list(Simulation(length_m, seed, drawn.radar, scene=bare).items())
    for wire in placed[::2]:
        place = wire.compute_path_m(9)[rng.choice([0, 0, 2, 3, 4, 5, 6, 8, 8])] + rng.normal(
            0, 0.1, 2
        )
        along_m, across_m = place.clip((0.5, 0.2), (length_m - 0.5, drawn.radar.width_m - 0.2))
        placed.append(vary_mine(draw_item(str(rng.choice(MINES)), along_m, across_m, rng), rng))
    scene = Scene(0.05, extras_per_m2={"root": 0.05}, items=placed, lead_in_m=1)
    return Simulation(length_m, seed, drawn.radar, drawn.soil, scene)


def _get_wires(lane: PreparedLane) -> list[Target]:
    return [target for target in lane.targets if target.kind == "wire"]


def whiten_residuals(values: F32) -> F32:
    """Gated residuals in units of their usual size, as the energy map takes them."""
    white = (values[..., RESIDUAL] / values[..., SPREAD])[..., GATE : GATE + DEPTHS]
    return white.clip(-WHITE_LIMIT, WHITE_LIMIT)


def _extract_patches(
    lane: PreparedLane, rows: NDArray[np.int64], channels: NDArray[np.int64]
) -> F32:
    """What the filters see around some traces: [trace, apex depth, row from the apex, tap]."""
    values = lane.scored.values[rows[:, None] + np.arange(-WING, WING + 1), channels[:, None]]
    white = whiten_residuals(values)
    folded = white[:, WING:] + white[:, WING::-1]
    return sliding_window_view(folded, VECTOR_WIDTH, axis=2)[:, :, :VECTOR_WIDTH].transpose(
        0, 2, 1, 3
    )


def _get_ground_rows(lane: PreparedLane) -> NDArray[np.int64]:
    return np.flatnonzero(~np.isnan(lane.marks["along_m"]))[WING:-WING]


def _extract_echoes(lane: PreparedLane) -> Iterator[tuple[bool, F32]]:
    """Whether each straight wire is oblique, and its mean patch at the depth of its apex."""
    across_m, ground = np.array(lane.geometry.channel_across_m), _get_ground_rows(lane)
    for wire in _get_wires(lane):
        assert wire.end_along_m is not None and wire.end_across_m is not None
        skew = np.radians(abs(compute_bearing_deg(wire) - 90))
        share = (across_m - wire.across_m) / (wire.end_across_m - wire.across_m or np.nan)
        channels = np.flatnonzero((share > 0.1) & (share < 0.9))
        if wire.type == "curved_wire" or len(channels) < 3:
            continue
        along_m = wire.along_m + share[channels] * (wire.end_along_m - wire.along_m)
        rows = ground[abs(lane.marks["along_m"][ground] - along_m[:, None]).argmin(axis=1)]
        mean = _extract_patches(lane, rows, channels).mean(axis=0)
        # A rough hyperbola of the bounce's polarity is enough to find the apex.
        lag = (
            np.arange(VECTOR_WIDTH)
            - APEX_TAP
            - 0.33 * (np.arange(WING + 1)[:, None] * np.cos(skew)) ** 2
        )
        rough = np.cos(2 * np.pi * lag / SAMPLES_PER_PERIOD) * np.exp(-((lag / 2.5) ** 2))
        yield bool(np.degrees(skew) > OBLIQUE_DEG), mean[(mean * rough).sum(axis=(1, 2)).argmax()]


def fit_filters(lanes: Sequence[PreparedLane]) -> F32:
    """Matched filters for square and oblique wires, whose output on ground has unit deviation."""
    rng = np.random.default_rng(0)
    samples = []
    for lane in lanes:
        traces = (
            rng.choice(_get_ground_rows(lane), 300),
            rng.integers(lane.geometry.channels, size=300),
        )
        samples.append(
            _extract_patches(lane, *traces)[:, ::3].reshape(-1, (WING + 1) * VECTOR_WIDTH)
        )
    covariance = np.cov(np.concatenate(samples).T)
    shrunk = covariance + SHRINKAGE * np.diag(covariance.diagonal())
    echoes = [echo for lane in lanes for echo in _extract_echoes(lane)]
    filters = []
    for oblique in (False, True):
        mean = np.mean([patch for kind, patch in echoes if kind == oblique], axis=0)
        weights = np.linalg.solve(shrunk, mean.ravel())
        filters.append(weights / np.sqrt(weights @ covariance @ weights))
    return np.transpose(filters).reshape(WING + 1, VECTOR_WIDTH, 2).astype(np.float32)


def label_components(lanes: Iterable[PreparedLane], filters: F32) -> LabelledComponents:
    """Components that lie mostly on a wire, or well clear of all. The rest are left out."""
    features, is_wire = [], []
    for lane in lanes:
        wires = _get_wires(lane)
        for _, shape in WireFinder(lane.geometry, {"filters": filters}).find_shapes(
            lane.marks, lane.scored.values, np.empty(lane.scored.reasons.shape, np.float32)
        ):
            apexes = list(zip(shape.along_m, shape.across_m, strict=True))
            away_m = min(
                (np.median([compute_distance_m(wire, *apex) for apex in apexes]) for wire in wires),
                default=np.inf,
            )
            on_wire = away_m < HALO_M and np.ptp(shape.across_m) > 0.6
            if on_wire or away_m > 2 * HALO_M:
                features.append(shape.features)
                is_wire.append(on_wire)
    return LabelledComponents(np.reshape(features, (-1, len(FEATURES))), np.array(is_wire, bool))


def fit_clusters(objects: LabelledComponents) -> Part:
    centre, scale = objects.features.mean(axis=0), objects.features.std(axis=0)
    parts: dict[str, list[NDArray[np.float64]]] = {}
    for wire, count in CLUSTERS.items():
        members = (objects.features[objects.is_wire == wire] - centre) / scale
        mixture = GaussianMixture(count, reg_covar=0.03, n_init=3, random_state=0).fit(members)
        weights = mixture.weights_ * len(members) / len(objects.is_wire)
        for name, array in {
            "means": mixture.means_ * scale + centre,
            "whiteners": mixture.precisions_cholesky_ / scale[:, None],
            "log_weights": np.log(weights) + np.linalg.slogdet(mixture.precisions_cholesky_)[1],
            "is_wire": np.full(count, float(wire)),
        }.items():
            parts.setdefault(name, []).append(array)
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def _fit_threshold(
    clusters: Part, lanes: Iterable[PreparedLane], objects: LabelledComponents
) -> float:
    """Even odds, or more if those would give these lanes too many false wires."""
    length_m = sum(np.nansum(abs(lane.marks["to_m"] - lane.marks["from_m"])) for lane in lanes)
    false = sorted(compute_log_odds(clusters, x) for x in objects.features[~objects.is_wire])[::-1]
    return max([0.0, *false[int(length_m * FALSE_PER_M) :]]) + 1e-6


def fit_wires(lanes: Sequence[PreparedLane], simulated: Sequence[PreparedLane]) -> Part:
    """The model's part named `wires`. `lanes` need hold no wire."""
    filters = fit_filters([*lanes, *simulated])
    own, drawn = label_components(lanes, filters), label_components(simulated, filters)
    # The lanes' own objects are few, and more like what the detector will meet.
    features = np.concatenate([*[own.features] * 3, drawn.features])
    clusters = fit_clusters(
        LabelledComponents(features, np.concatenate([*[own.is_wire] * 3, drawn.is_wire]))
    )
    threshold = max(
        _fit_threshold(clusters, lanes, own), _fit_threshold(clusters, simulated, drawn)
    )
    return clusters | {"filters": filters, "threshold": np.array(threshold)}
