"""Array-wide faults that follow from the newest coverage."""

from collections import Counter

from sapper_workers.coverage.cells import Cells, decode_cell
from sapper_workers.coverage.reasons import REASON_DESCRIPTIONS

FAULT_SENSITIVITY = 0.6
"""A fault is raised while more than half of the channels are under this."""


def find_coverage_faults(cells: Cells) -> dict[str, str]:
    """Return a sentence by fault code for one row of `cells` [channel]."""
    statuses = [decode_cell(cell) for cell in cells.tolist()]
    if any(status.reason == "odometer" for status in statuses):
        return {"odometer": REASON_DESCRIPTIONS["odometer"]}
    causes = Counter(
        status.reason
        for status in statuses
        if status.state == "not_examined"
        or (status.sensitivity is not None and status.sensitivity < FAULT_SENSITIVITY)
    )
    if 2 * causes.total() <= len(statuses):
        return {}
    ((cause, _),) = causes.most_common(1)
    extent = f"{causes.total()} of {len(statuses)} channels have lost sensitivity ({cause})"
    return {"sensitivity": f"{extent}. {REASON_DESCRIPTIONS[cause]}"}
