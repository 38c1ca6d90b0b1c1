"""Detects truth that is shifted, mirrored or reversed against the alarms."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.special import gammainc

from sapper.evaluation.ground import LaneTruth, Swath
from sapper.formats.positions import C128
from sapper_workers.records import F64, Alarm

MAX_SHIFT_M = 10.0
MIN_SHIFT_M = 0.15
AGREEMENT_M = 0.15
"""Pairs of an alarm and a mine agree on a shift if their offsets are this close."""
SIGNIFICANCE = 0.05
MAX_MINES = 200


def check_registration(alarms: Sequence[Alarm], truth: LaneTruth, swath: Swath) -> Iterator[str]:
    """Yield a warning if far more mines would coincide with alarms after a simple change."""
    mines = [target for target in (*truth.targets, *truth.unscored) if target.kind == "mine"]
    points = np.array([complex(t.along_m, t.across_m) for t in mines[:MAX_MINES]], complex)
    raised = np.array(
        [complex(a.along_m, a.across_m) for a in alarms if not a.candidate and a.kind != "wire"],
        complex,
    )
    if min(len(points), len(raised)) < 2:
        return
    tree = KDTree(_split_axes(raised))
    current_count = int((tree.query(_split_axes(points))[0] <= AGREEMENT_M).sum())
    if current_count >= 0.7 * min(len(points), len(raised)):
        return
    middle = complex(np.mean(swath.along_m), np.mean(swath.across_m))
    changes = {
        "": points,
        "mirrored across the lane": (points - middle).conj() + middle,
        "measured from the far end": middle - (points - middle).conj(),
        "driven from the far end": 2 * middle - points,
    }
    density_per_m2 = len(raised) / (np.ptp(swath.along_m) * np.ptp(swath.across_m))
    votes = {name: _vote_on_shift(x, raised, tree, density_per_m2) for name, x in changes.items()}
    name, (count, shift_m) = max(votes.items(), key=lambda item: item[1][0] + (not item[0]) / 2)
    if count < max(1.5 * current_count + 1, 0.3 * min(len(points), len(raised))):
        return
    causes = [name] if name else []
    if abs(shift_m) >= MIN_SHIFT_M:
        causes.append(f"shifted by {-shift_m.real:+.2f} m along and {-shift_m.imag:+.2f} m across")
    if causes:
        yield (
            f"the truth looks {' and '.join(causes)}: corrected for that, {count} of "
            f"{len(points)} mines lie within {AGREEMENT_M:g} m of an alarm, not {current_count}. "
            "Check its origin, and the array's offset from the GNSS antenna"
        )


def _vote_on_shift(
    mines: C128, alarms: C128, alarm_tree: KDTree, density_per_m2: float
) -> tuple[int, complex]:
    """Return the most mines that one shift puts on alarms, and it; 0 if chance explains them."""
    nearby = alarm_tree.query(_split_axes(mines), 64, distance_upper_bound=MAX_SHIFT_M)[1]
    mine_indices, ranks = np.nonzero(nearby < len(alarms))
    offsets = alarms[nearby[mine_indices, ranks]] - mines[mine_indices]
    if not len(offsets):
        return 0, 0j
    coordinates = _split_axes(offsets)
    counts = KDTree(coordinates).query_ball_point(coordinates, AGREEMENT_M, return_length=True)
    shift_m = complex(offsets[np.abs(offsets - offsets[counts.argmax()]) <= AGREEMENT_M].mean())
    count = len(np.unique(mine_indices[np.abs(offsets - shift_m) <= AGREEMENT_M]))
    # The Poisson probability of as many coincidences, for any of the smaller shifts tried.
    expected = len(mines) * density_per_m2 * np.pi * AGREEMENT_M**2
    tried_count = (np.abs(offsets) <= abs(shift_m) + AGREEMENT_M).sum() / max(count, 1)
    is_significant = count > 1 and tried_count * gammainc(count - 1, expected) < SIGNIFICANCE
    return (count if is_significant else 0), shift_m


def _split_axes(points: C128) -> F64:
    return np.column_stack([points.real, points.imag])
