"""Finds each channel's neighbours at the spacing that the detector was trained on."""

import numpy as np

from sapper_workers.records import I64, Geometry

NEIGHBOUR_SPACING_M = 0.165


def find_neighbours(geometry: Geometry) -> I64:
    """Return [channel, (lower neighbour, itself, upper neighbour)], with -1 for none.

    A denser array skips channels. In a much sparser one, no channel has neighbours.
    """
    across = np.array(geometry.channel_across_m)
    table = np.tile(np.arange(len(across))[:, None], 3)
    for column, side in ((0, -1), (2, 1)):
        error = np.abs(
            np.log(np.maximum(side * (across - across[:, None]), 1e-9) / NEIGHBOUR_SPACING_M)
        )
        table[:, column] = np.where(error.min(1) < np.log(1.9), error.argmin(1), -1)
    return table
