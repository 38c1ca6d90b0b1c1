"""Which alarms lie on which mines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from sapper.formats.truth import Target
from sapper_workers.records import Alarm, Geometry

HALO_M = 0.25
"""An alarm this close to a mine's edge is a hit."""
SWATH_MARGIN_M = 0.18
"""Ground counted beyond each outer channel, which makes the default array 3 m wide."""

ALARM = np.dtype(
    [
        ("lane", "i8"),
        ("along_m", "f8"),
        ("across_m", "f8"),
        ("score", "f8"),
        ("confidence", "f8"),
        ("raised_at_m", "f8"),  # NaN for a candidate, which was never raised
        ("mine", "i8"),  # index of the nearest mine that it hits; -1 for a false alarm
    ]
)
MINE = np.dtype(
    [
        ("lane", "i8"),
        ("along_m", "f8"),
        ("across_m", "f8"),
        ("depth_m", "f8"),
        ("type", "O"),
        ("score", "f8"),  # of its best alarm; minus infinity if it has none
        ("alarm", "i8"),  # index of that alarm, or -1
        ("error_m", "f8"),  # from that alarm to the centre
        ("latency_m", "f8"),  # how far past the centre its first alarm was raised; NaN if none was
    ]
)


@dataclass(frozen=True)
class Matches:
    """The outcome of every alarm and every mine, over one lane or many."""

    alarms: NDArray[np.void]  # of ALARM, in the order given
    mines: NDArray[np.void]  # of MINE, in the truth's order
    area_m2: float

    @property
    def false_alarms(self) -> NDArray[np.void]:
        return self.alarms[np.flatnonzero(self.alarms["mine"] < 0)]

    def select_mines(self, selected: NDArray[np.bool_]) -> Matches:
        """Return the same alarms with fewer mines. Alarms on the others are still not false."""
        return Matches(self.alarms, self.mines[np.flatnonzero(selected)], self.area_m2)


def compute_lane_area_m2(geometry: Geometry, length_m: float) -> float:
    across = geometry.channel_across_m
    return length_m * (max(across) - min(across) + 2 * SWATH_MARGIN_M)


def match_points(
    along_m: ArrayLike,
    across_m: ArrayLike,
    score: ArrayLike,
    truth: Iterable[Target],
    area_m2: float,
    confidence: ArrayLike = np.nan,
    raised_at_m: ArrayLike = np.nan,
    halo_m: float = HALO_M,
) -> Matches:
    """Match one lane's scored points to its mines.

    Further alarms on a mine count for nothing. Every other alarm is false, on clutter and wires
    too. An alarm inside two mines' halos finds both.
    """
    alarms = np.zeros(np.size(score), ALARM)
    for name, column in zip(
        ALARM.names or (), (0, along_m, across_m, score, confidence, raised_at_m, -1), strict=True
    ):
        alarms[name] = column
    if np.isnan(alarms["score"]).any():
        raise ValueError("an alarm's score is NaN")
    targets = [target for target in truth if target.kind == "mine"]
    mines = np.array(
        [
            (0, t.along_m, t.across_m, t.depth_m, t.type, -np.inf, -1, np.nan, np.nan)
            for t in targets
        ],
        MINE,
    )
    points = np.column_stack([alarms["along_m"], alarms["across_m"]])
    tree = KDTree(points)
    nearest_m = np.full(len(alarms), np.inf)
    for index, (target, mine) in enumerate(zip(targets, mines, strict=True)):
        centre = (target.along_m, target.across_m)
        hits = np.array(tree.query_ball_point(centre, target.radius_m + halo_m, return_sorted=True))
        if not len(hits):
            continue
        distance_m = np.hypot(*(points[hits] - centre).T)
        alarms["mine"][hits[distance_m < nearest_m[hits]]] = index
        nearest_m[hits] = np.minimum(nearest_m[hits], distance_m)
        best = np.argmax(alarms["score"][hits])
        mine["score"] = alarms["score"][hits[best]]
        mine["alarm"] = hits[best]
        mine["error_m"] = distance_m[best]
        mine["latency_m"] = np.fmin.reduce(alarms["raised_at_m"][hits]) - target.along_m
    return Matches(alarms, mines, area_m2)


def match_alarms(
    alarms: Iterable[Alarm],
    truth: Iterable[Target],
    area_m2: float,
    kinds: Sequence[str] = ("mine",),
    halo_m: float = HALO_M,
) -> Matches:
    """Match one lane's alarms and candidates of the given kinds, each in its latest revision.

    Scores rank alarms of one kind, so with several kinds only the operating point is valid.
    """
    selected = [a for a in alarms if a.kind in kinds and a.superseded_by is None]
    return match_points(
        [a.along_m for a in selected],
        [a.across_m for a in selected],
        [a.score for a in selected],
        truth,
        area_m2,
        [a.confidence for a in selected],
        [np.nan if a.candidate else a.raised_at_m for a in selected],
        halo_m,
    )


def pool_matches(lanes: Iterable[Matches]) -> Matches:
    """Return many lanes as one, to be scored with one threshold."""
    alarms, mines, area_m2 = [np.zeros(0, ALARM)], [np.zeros(0, MINE)], 0.0
    lane_count = alarm_count = mine_count = 0
    for lane in lanes:
        a, m = lane.alarms.copy(), lane.mines.copy()
        a["lane"] += lane_count
        m["lane"] += lane_count
        a["mine"][a["mine"] >= 0] += mine_count
        m["alarm"][m["alarm"] >= 0] += alarm_count
        alarms.append(a)
        mines.append(m)
        lane_count = 1 + max(a["lane"].max(initial=lane_count), m["lane"].max(initial=lane_count))
        alarm_count += len(a)
        mine_count += len(m)
        area_m2 += lane.area_m2
    return Matches(np.concatenate(alarms), np.concatenate(mines), area_m2)
