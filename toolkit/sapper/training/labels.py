"""What the network should output in each cell of a block of rows and channels.

Beside the mine score, it is asked each object's class, depth, size and material, and where wires
run. Those auxiliary targets teach it more from each object than "mine or not" does.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from sapper.formats.truth import Target
from sapper.training.variants import IGNORED_TYPE
from sapper_workers.records import F32, F64

CLASSES = (
    *("plastic_small", "plastic", "metal", "jerrycan", "shell"),
    *("void", "scrap", "root", "rock", "can", "bottle", "brick", "plank", "burrow", "puddle"),
)
"""How the type of each class begins."""
METAL_TYPES, PLASTIC_TYPES = ("metal", "shell"), ("plastic", "jerrycan")
HIT_M = 0.1
"""A cell this near a mine's centre should score high,"""
BEYOND_EDGE_M = 0.17
"""and one this far beyond its edge, low."""
OUTSIDE_M = 0.18
"""A mine this far outside the array is the outermost channel's to find."""
WIRE_M = 0.08
_VALLEY_M = 0.16, 0.3  # from each of two close mines, where the score must dip to part them
_OBJECT_M = 0.13
_FAINT_ROCK_M = 0.04


class Label(IntEnum):
    """The columns of a cell's labels. NaN means that nothing is asked."""

    DISTANCE_M = 0  # to the centre of the nearest mine
    CENTRE = 1  # 1 in the cell nearest to each mine, and 0 elsewhere
    EMPTY = 2  # 1 where an alarm would be false, and 0 elsewhere
    CLASS = 3
    DEPTH_M = 4
    LOG_RADIUS = 5
    METAL = 6
    WIRE = 7


def _get_attributes(target: Target) -> tuple[float, float, float, float]:
    """Return the columns from `Label.CLASS` to `Label.METAL`."""
    classes = (index for index, prefix in enumerate(CLASSES) if target.type.startswith(prefix))
    object_class = next(classes, math.nan)
    if target.kind != "mine":
        faint = target.type == "rock" and target.radius_m < _FAINT_ROCK_M
        return math.nan if faint else object_class, math.nan, math.nan, math.nan
    known = target.type.startswith(METAL_TYPES + PLASTIC_TYPES)
    return (
        object_class,
        math.nan if target.depth_m is None else target.depth_m,
        math.log(target.radius_m / 0.1) if target.radius_m > 0 else math.nan,
        target.type.startswith(METAL_TYPES) if known else math.nan,
    )


def _label_wire(wire: Target, cells_m: F64, labels: F32) -> None:
    assert wire.end_along_m is not None and wire.end_across_m is not None
    start = complex(wire.along_m, wire.across_m)
    span = complex(wire.end_along_m, wire.end_across_m) - start
    distance_m = abs(cells_m - start - span * ((cells_m - start) / (span or 1)).real.clip(0, 1))
    straight, column = wire.type != "curved_wire", labels[..., Label.WIRE]
    column[(distance_m < (2 * WIRE_M if straight else 0.45)) & (column != 1)] = np.nan
    column[(distance_m < WIRE_M) & straight] = 1


def label_cells(along_m: F64, across_m: F64, targets: Sequence[Target]) -> F32:
    """Return [row, channel, `Label`] for an array of just these channels.

    `along_m` is NaN in rows that stand for no ground.
    """
    labels = np.full((len(along_m), len(across_m), len(Label)), np.nan, np.float32)
    ground = ~np.isnan(along_m)
    labels[..., : Label.CLASS] = 9, 0, 0
    labels[ground, :, Label.EMPTY], labels[ground, :, Label.WIRE] = 1, 0
    if not ground.any():
        return labels
    cells_m = np.where(ground, along_m, 1e9)[:, None] + 1j * across_m
    first_m, last_m = along_m[ground].min(), along_m[ground].max()
    valleys = np.zeros(cells_m.shape, bool)
    for target in sorted(targets, key=lambda t: t.kind == "mine"):  # a mine's attributes win
        if target.kind == "wire":
            _label_wire(target, cells_m, labels)
            continue
        inside_m = min(max(target.across_m, across_m.min()), across_m.max())
        outside_m, reach_m = abs(inside_m - target.across_m), target.radius_m + BEYOND_EDGE_M
        if outside_m > reach_m + 0.1 or not first_m - reach_m < target.along_m < last_m + reach_m:
            continue
        distance_m = abs(cells_m - complex(target.along_m, inside_m))
        if outside_m < _OBJECT_M and target.type != IGNORED_TYPE:
            labels[distance_m < _OBJECT_M, Label.CLASS : Label.WIRE] = _get_attributes(target)
        if target.kind != "mine":
            continue
        labels[distance_m < max(reach_m, 0.24), Label.EMPTY] = 0
        within = outside_m < OUTSIDE_M and first_m <= target.along_m <= last_m
        if within and target.type != IGNORED_TYPE:
            valley = (np.maximum(labels[..., 0], distance_m) < _VALLEY_M[1]) & (
                np.minimum(labels[..., 0], distance_m) > _VALLEY_M[0]
            )
            valleys |= valley
            np.minimum(labels[..., 0], distance_m, out=labels[..., Label.DISTANCE_M])
            row, channel = divmod(int(distance_m.argmin()), len(across_m))
            labels[row, channel, Label.CENTRE] = 1
    labels[valleys & (labels[..., Label.DISTANCE_M] > _VALLEY_M[0]), Label.EMPTY] = 1
    return labels
