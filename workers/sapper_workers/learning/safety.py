"""The check that a model must pass before it replaces another."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.columns import HMM, HYBRID
from sapper_workers.detectors.registry import DEFAULT
from sapper_workers.learning.labelled_rows import LabelledRows, get_mine_mask, score_labels
from sapper_workers.learning.references import unpack_references
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import get_calibration
from sapper_workers.records import F64

CHECKED = (DEFAULT.name, HMM.name, HYBRID.name)
"""The detectors that learning changes. The others are checked as the default is."""
BY_COUNT = (HMM.name, HYBRID.name)
"""These find only some references, and a changed path can reject one at any threshold."""


class ModelRejectedError(Exception):
    """A model fails a safety check. The message gives the reason."""


def compute_margins(row_sets: list[LabelledRows], model: Model, settings: DetectorSettings) -> F64:
    """Return each label's score minus the threshold."""
    if settings.name not in CHECKED:
        settings = DetectorSettings()
    return score_labels(row_sets, model, settings.name) - get_calibration(model, settings).threshold


def _find_lost_mines(
    row_sets: list[LabelledRows], old: Model, new: Model, settings: DetectorSettings
) -> NDArray[np.bool_]:
    found = get_mine_mask(row_sets) & (compute_margins(row_sets, old, settings) >= 0)
    return found & ~(compute_margins(row_sets, new, settings) >= 0)


def check_references(old: Model, new: Model, settings: DetectorSettings) -> None:
    """Raise `ModelRejectedError` if `new` misses a reference mine of `old` that `old` finds.

    The detectors in `BY_COUNT` must find as many.
    """
    references = [unpack_references(old)]
    lost = _find_lost_mines(references, old, new, settings).sum()
    if settings.name in BY_COUNT:
        lost -= _find_lost_mines(references, new, old, settings).sum()
    if lost > 0:
        raise ModelRejectedError(f"the new model would miss {lost} of the reference mines")


def check_confirmed(
    old: Model, new: Model, mines: Mapping[int, LabelledRows], settings: DetectorSettings
) -> None:
    """Like `check_references`, for the `mines` dug up on this site, keyed by dig number."""
    lost = list(compress(mines, _find_lost_mines(list(mines.values()), old, new, settings)))
    if lost:
        digs = ", ".join(map(str, lost[:20]))
        raise ModelRejectedError(
            f"the new model would miss a mine that was confirmed here (dig {digs})"
        )
