"""What the array stage tells the association stage about one object."""

from typing import Literal, NamedTuple

from sapper_workers.records import Alarm, Evidence

type Phase = Literal["rise", "settle", "companion", "provisional", "expire"]


class Observation(NamedTuple):
    """A detection over its threshold, which has no alarm id yet.

    The selected detector reports each peak as it rises and again as it settles. A companion
    reports each object once. A provisional flush reports whatever is pending, and "expire" follows
    once the array has moved on far enough for every detector to have confirmed it.
    """

    phase: Phase
    alarm: Alarm | None = None
    """None only for "expire"."""
    evidence: Evidence | None = None
    peak_id: int = -1
    overtaken: tuple[int, ...] = ()
    """Ids of lower peaks that a rise has shown to be parts of the same object."""
    merge_radius_m: float = 0.0
    """For an anomaly: an alarm this near is of the same object."""
    echo_limit: float = 0.0
    """For a wire or an anomaly: the confidence under which an anomaly may be a wire's own echo."""
