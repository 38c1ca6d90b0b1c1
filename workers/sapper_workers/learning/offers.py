"""Models that raise fewer alarms. Learning only offers them, with their cost, for selection."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings
from sapper_workers.learning.dig_samples import DigSample
from sapper_workers.learning.implants import implant_mines, synthesise_small_mines
from sapper_workers.learning.labelled_rows import LabelledRows, get_mine_mask
from sapper_workers.learning.origin import read_origin, with_origin
from sapper_workers.learning.references import attenuate_mines, unpack_references
from sapper_workers.learning.safety import compute_margins
from sapper_workers.model.architecture import LOOKALIKE_HEAD
from sapper_workers.model.file import Model

IMPLANT_COUNT = 240
WEAK_MARGIN = 2.0
"""A mine that scores less than this over the threshold is weak, as small plastic mines are."""


class Offer(NamedTuple):
    model: Model
    summary: str
    figures: dict[str, float]


def subtract_lookalike_head(model: Model) -> Model | None:
    """Return `model` with its look-alike penalty taken off the score; None if it has none."""
    part, head = model.get_part("network"), f"head-{LOOKALIKE_HEAD}"
    if head not in part:
        return None
    part["output"] = part["output"] - part.pop(head)
    part["output_bias"] = part["output_bias"] - part.pop(f"{head}-bias")
    origin = read_origin(model)
    origin = origin.model_copy(update={"text": f"{origin.text}, without look-alikes"})
    return with_origin(model.replace_part("network", part), origin)


def measure_offer(
    current: Model, offered: Model, samples: Mapping[int, DigSample], settings: DetectorSettings
) -> Offer:
    """Compare `offered` with `current` on the dug `samples` and on the reference mines."""

    def count_changes(
        rows: list[LabelledRows], mine: bool, limit: float = np.inf
    ) -> tuple[int, int]:
        """Return the alarms with a margin under `limit` that `offered` drops, and all of those."""
        before, after = (compute_margins(rows, model, settings) for model in (current, offered))
        alarms = (get_mine_mask(rows) == mine) & (before >= 0) & (before < limit)
        return int((alarms & (after < 0)).sum()), int(alarms.sum())

    references, patches = unpack_references(current), [s.patch for s in samples.values()]
    dropped, false_alarm_count = count_changes(patches, mine=False)
    lost, mine_count = count_changes([references], mine=True)
    figures = {"false_alarms_dropped": dropped, "false_alarms": false_alarm_count}
    figures |= {"reference_mines_lost": lost, "reference_mines": mine_count}
    summary = (
        f"it drops {dropped} of the {false_alarm_count} dug false alarms, and misses {lost} of "
        f"{mine_count} reference mines"
    )
    if settings.name == DEFAULT_DETECTOR:  # implants do not reach the HMM's stored features
        # The references alone are not enough: a fit also learns the look of the site's ground.
        donors = synthesise_small_mines(IMPLANT_COUNT)
        hosts = [sample.surroundings for sample in samples.values()]
        weak = implant_mines(donors, hosts, IMPLANT_COUNT) or attenuate_mines(references, 0.4)
        lost, mine_count = count_changes([weak], mine=True, limit=WEAK_MARGIN)
        figures |= {"weak_mines_lost": lost, "weak_mines": mine_count}
        summary += f" and {lost} of {mine_count} weak small mines simulated in this ground"
    return Offer(offered, summary, {name: float(count) for name, count in figures.items()})
