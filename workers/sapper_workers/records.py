"""What goes into the detector, passes between its stages, and comes out."""

import math
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError

F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]

Kind = Literal["mine", "anomaly", "wire"]
Material = Literal["metal", "plastic", "unknown"]
State = Literal["examined", "degraded", "not_examined"]

MAX_CHANNELS = 256
MIN_SAMPLES = 16
MAX_SAMPLES = 32_768


@dataclass(frozen=True)
class Geometry:
    """The shape of a lane's scans."""

    samples: int
    sample_interval_ns: float
    scan_spacing_m: float
    channel_across_m: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise InputError(f"{self.channels} channels: an array has 1 to {MAX_CHANNELS}")
        if not MIN_SAMPLES <= self.samples <= MAX_SAMPLES:
            raise InputError(f"{self.samples} samples: a trace has {MIN_SAMPLES} to {MAX_SAMPLES}")
        if not 1e-4 <= self.sample_interval_ns <= 100:
            raise InputError(
                f"sample_interval_ns is {self.sample_interval_ns:g}: a radar's is 0.0001 to 100"
            )
        if not 1e-4 <= self.scan_spacing_m <= 100:
            raise InputError(f"scan_spacing_m is {self.scan_spacing_m:g}: it must be 0.0001 to 100")
        if not all(map(math.isfinite, self.channel_across_m)):
            raise InputError("channel_across_m holds a value that is not a finite number")

    @property
    def channels(self) -> int:
        return len(self.channel_across_m)


class Reason(IntEnum):
    """The cause of a trace's coverage state; higher is worse. Names are stored, values are not."""

    OK = 0
    LEARNING = auto()
    CLUTTER = auto()
    ATTENUATION = auto()
    NOISE = auto()
    INTERFERENCE = auto()
    DISTORTED = auto()
    SHORT_LINE = auto()
    COARSE_STEP = auto()
    LONG_WAVELENGTH = auto()
    SHORT_WINDOW = auto()
    CLIPPED = auto()  # as this radar always does, so the trace still updates the background
    ODOMETER = auto()
    SATURATED = auto()
    BOUNCE_LOST = auto()
    COPIED = auto()
    LOOPED = auto()
    FROZEN = auto()
    NO_GROUND = auto()
    GLITCH = auto()
    REPEATED = auto()
    DEAD = auto()
    NON_FINITE = auto()
    MISSING = auto()
    RESET = auto()  # in a row that stands for no ground: later rows have a new calibration

    @property
    def state(self) -> State:
        if self is Reason.OK:
            return "examined"
        return "not_examined" if self is Reason.ODOMETER or self >= Reason.COPIED else "degraded"


# Kernels compare plain numbers.
UNTRAINABLE = int(Reason.SATURATED)
"""From this reason up, a trace trains nothing."""
UNUSABLE = int(Reason.GLITCH)
"""From this reason up, it is not scored either."""

MARK = np.dtype(
    [
        ("along_m", "f8"),  # NaN in rows that only warm up or pad, and stand for no ground
        ("from_m", "f8"),  # the ground that the row accounts for
        ("to_m", "f8"),
        ("needed_m", "f8"),  # position of the last scan that the row needed
        ("scan", "i8"),  # that scan's index among those pushed
        ("step_m", "f8"),  # the grid's spacing along the track
        ("interval_ns", "f8"),  # and in time
    ]
)


class Rows(NamedTuple):
    """Scans on the detector's grid, a row for each step along the track."""

    marks: NDArray[np.void]  # [row] of MARK
    traces: F32  # [row, channel, sample]
    reasons: U8  # [row, channel] of Reason


class Scored(NamedTuple):
    """The channel stage's output: one row for each row of its input."""

    values: F32  # [row, channel, column]; `layout` names the columns
    reasons: U8  # [row, channel] of Reason


@dataclass(frozen=True)
class Alarm:
    """One revision of what is known about one object."""

    id: int
    revision: int
    kind: Kind
    along_m: float
    across_m: float
    score: float
    confidence: float
    raised_at_m: float
    model: str
    settled: bool = False
    """The array has passed; only another pass can revise it."""
    candidate: bool = False
    """Under the threshold: listed on request, never published."""
    superseded_by: int | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """Each detector's own score, by name."""
    material: Material | None = None
    depth_m: float | None = None
    velocity_m_per_ns: float | None = None
    ends_m: tuple[float, float, float, float] | None = None
    """A wire's ends: along and across of one, then of the other."""
    bearing_deg: float | None = None
    """A wire's direction, 0 to 180 from the track's, turning toward greater `across_m`."""
    latitude: float | None = None
    longitude: float | None = None
    uncertainty_m: float | None = None
    lookalike: bool = False


@dataclass(frozen=True)
class Stretch:
    """A length of one channel's ground, and how well it was examined."""

    channel: int
    from_m: float
    to_m: float
    state: State
    reason: str
    sensitivity: float | None = None
    """Probability that the reference mine would have raised an alarm; None if not examined."""
    depth_m: float | None = None
    """Soil cover down to which that mine would probably have raised one."""


@dataclass(frozen=True)
class Evidence:
    """The radar image behind an alarm."""

    along: F32  # [row, depth]: the residual under the alarm's channel
    across: F32  # [channel, depth]: the residual of the alarm's row
    channel: int
    from_m: float  # position of the first row of `along`
    step_m: float  # from one row to the next; negative in reverse
    interval_ns: float
    path: tuple[int, ...]  # the mine model's state in each row of `along`, -1 outside the sequence


@dataclass
class DetectionUpdate:
    """The alarms and coverage that a batch of rows added."""

    alarms: list[Alarm] = field(default_factory=list)  # new revisions, in order
    candidates: list[Alarm] = field(default_factory=list)  # settled under the threshold; id 0
    coverage: list[Stretch] = field(default_factory=list)
    evidence: dict[int, Evidence] = field(default_factory=dict)  # by alarm id

    def extend(self, later: DetectionUpdate) -> None:
        self.alarms += later.alarms
        self.candidates += later.candidates
        self.coverage += later.coverage
        self.evidence |= later.evidence
