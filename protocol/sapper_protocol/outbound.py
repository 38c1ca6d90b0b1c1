"""Messages from the daemon: numbered events, heartbeats, pictures and replies."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sapper_protocol.fields import Array, ModelOffer, Outbound, Right, Shape, Source
from sapper_protocol.inbound import Outcome, Verdict

State = Literal["examined", "degraded", "not_examined"]
Motion = Literal["forward", "reverse", "standing"]


class Published(Outbound):
    session: str
    """Changes whenever the publishing process starts again."""
    time: float
    """Seconds since 1970, UTC."""
    lane: str | None
    source: Source | None


class Numbered(Published):
    """An event of the journal. Each `seq` is one more than the last."""

    seq: int

    @property
    def is_extension(self) -> bool:
        """Whether the first release's clients would reject it. The codec wraps such events."""
        return False


class _Extension(Numbered):
    @property
    def is_extension(self) -> bool:
        return True


class Lane(Numbered):
    """A lane opened or closed. One that was interrupted may open again."""

    type: Literal["lane"] = "lane"
    lane: str
    state: Literal["open", "closed"]
    reason: str = ""
    """Why it closed: `finished` by its sender, `quiet`, `displaced` or `shutdown`."""
    name: str
    geometry: Shape
    dtype: str
    model: str
    settings: dict[str, Any]
    """The `detector`, `radar`, `position` and `vehicle` settings in force."""


class Alarm(Numbered):
    """One revision of what is known about one object. Ids are unique across lanes."""

    type: Literal["alarm"] = "alarm"
    lane: str
    id: int
    revision: int
    kind: Literal["mine", "anomaly", "wire"]
    along_m: float
    across_m: float
    score: float
    confidence: float
    raised_at_m: float
    model: str
    settled: bool = False
    superseded_by: int | None = None
    scores: dict[str, float] = Field(default_factory=dict)
    material: Literal["metal", "plastic", "unknown"] | None = None
    depth_m: float | None = None
    velocity_m_per_ns: float | None = None
    ends_m: tuple[float, float, float, float] | None = None
    bearing_deg: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    uncertainty_m: float | None = None
    lookalike: bool = False
    """It resembles a dug false alarm, so its confidence is lowered."""


class Stretch(Outbound):
    channel: int
    from_m: float
    to_m: float
    state: State
    reason: str
    sensitivity: float | None = None
    """The probability that the reference mine would have raised an alarm."""
    depth_m: float | None = None
    """The depth down to which `sensitivity` holds."""


class Coverage(Numbered):
    """Newly reported ground. Stretches may repeat or overlap: the best state wins."""

    type: Literal["coverage"] = "coverage"
    lane: str
    stretches: list[Stretch]


class Acknowledgement(Numbered):
    type: Literal["acknowledgement"] = "acknowledgement"
    id: int
    by: str
    note: str
    marked: bool = False
    request_id: str | None = None


class Dig(Numbered):
    type: Literal["dig"] = "dig"
    lane: str
    verdict: Verdict
    id: int | None
    along_m: float
    across_m: float
    by: str
    note: str
    found: str = ""
    depth_m: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    uncertainty_m: float | None = None
    request_id: str | None = None

    @property
    def is_extension(self) -> bool:
        return self.verdict == "other"


class Withdrawal(Numbered):
    type: Literal["withdrawal"] = "withdrawal"
    dig: int
    by: str
    note: str
    request_id: str | None = None


class ModelChange(Numbered):
    type: Literal["model"] = "model"
    name: str
    previous: str
    configured: str
    """The model that the settings name. A change lasts for as long as they name that one."""
    by: str
    note: str
    replay_only: bool = False
    """Only the model of replays and simulations changed."""
    request_id: str | None = None


class Learning(Numbered):
    """The learner's result for the dig or withdrawal whose `seq` is `report`."""

    type: Literal["learning"] = "learning"
    report: int
    outcome: Outcome
    reason: str
    model: str
    """The model in use afterwards."""
    offer: ModelOffer | None = None


class FaultChange(_Extension):
    """A fault of the daemon began or ended. `lane` is None while no lane is open."""

    type: Literal["fault_change"] = "fault_change"
    code: str
    text: str
    active: bool
    blocking: bool = False
    """The ground under the array is not examined while the fault lasts."""
    along_m: float | None = None


class Incomplete(_Extension):
    """Events of this lane were lost, so its record is incomplete."""

    type: Literal["incomplete"] = "incomplete"
    reason: str


class Override(_Extension):
    """An operator overrode the interlock for `distance_m` from `from_m`. 0 cancels."""

    type: Literal["override"] = "override"
    lane: str
    from_m: float
    distance_m: float
    by: str
    note: str
    request_id: str | None = None


EXTENSION_TYPES = ("fault_change", "incomplete", "override", "dig")
Event = (
    Lane | Alarm | Coverage | Acknowledgement | Dig | Withdrawal | ModelChange | Learning
    | FaultChange | Incomplete | Override
)  # fmt: skip


class Process(Outbound):
    role: str
    pid: int
    restarts: int


class Position(Outbound):
    latitude: float
    longitude: float
    uncertainty_m: float | None


class Heartbeat(Published):
    """The daemon's health, at least five times a second. `lane` is null while none is open."""

    type: Literal["heartbeat"] = "heartbeat"
    last_seq: int
    ready: bool
    state: Literal["idle", "detecting", "degraded", "fault"]
    faults: dict[str, str]
    """A sentence for each present fault, by its code."""
    channels: list[tuple[State, str]]
    """Each channel's latest coverage state and reason."""
    along_m: float | None
    speed_kmh: float | None
    position: Position | None
    """The middle of the array."""
    lag_s: float
    model: str
    processes: list[Process]
    counters: dict[str, int]
    blocking: list[str] = Field(default_factory=list)
    """The codes among `faults` that mean that the ground is not examined."""
    sensitivity: list[float | None] = Field(default_factory=list)
    depth_m: list[float | None] = Field(default_factory=list)
    """By channel, as in `Stretch`."""
    motion: Motion | None = None
    calibrated: bool = False
    """False while the lane's first scans are buffered for calibration."""
    decided_m: float | None = None
    """The lane position up to which mine alarms have been published."""
    provisional_coverage: list[Stretch] = Field(default_factory=list)
    """Coverage up to `decided_m` that is not yet in a `Coverage` event."""
    decision_lag_m: float | None = None
    """The distance from `decided_m` to the array while the vehicle moves."""
    latency_s: float = 0.0
    """The longest recent time from a scan's arrival to the publication of its alarms."""
    safe_speed_kmh: float | None = None
    rights: list[Right] | None = None
    """In a reply to `get_status`, the rights of the caller's key. None if keys are not in use."""

    @property
    def can_command(self) -> bool:
        return self.rights is None or "command" in self.rights


class Picture(Published):
    """The latest rows as the detector sees them. The heat trails the traces."""

    type: Literal["picture"] = "picture"
    along_m: Array  # [row]
    raw: Array  # [row, channel, sample]
    preprocessed: Array  # [row, channel, depth]
    step_m: float
    interval_ns: float
    heat_along_m: Array  # [heat row]
    heat: Array  # [heat row, channel], 0 to 1


class Evidence(Outbound):
    """The radar picture behind an alarm."""

    type: Literal["evidence"] = "evidence"
    id: int
    lane: str
    source: Source
    along: Array  # [row, depth]
    across: Array  # [channel, depth]
    channel: int
    from_m: float
    step_m: float
    interval_ns: float
    path: tuple[int, ...]


class Fixes(Outbound):
    """A page of a lane's `total` GNSS fixes, from index `start`."""

    type: Literal["fixes"] = "fixes"
    lane: str
    start: int
    total: int
    fixes: Array  # [fix, (along_m, time_s, latitude, longitude, error_m, heading_deg)]


class History(Outbound):
    """A page of the journal: all that happened after `after`, up to `through`."""

    type: Literal["history"] = "history"
    session: str
    after: int
    through: int
    last_seq: int
    events: list[Annotated[Event, Field(discriminator="type")]]


class Receipt(Outbound):
    """The daemon's progress on a sender's lane."""

    type: Literal["receipt"] = "receipt"
    lane: str
    next: int
    """The sender may forget the scans numbered below this."""
    limit: int
    """A sender that can wait does so once it has sent up to this number."""
    opened: bool = False
    """This answers `open`."""
    finished: bool = False
    """The lane is closed, and all its alarms and coverage are published."""


class Refusal(Outbound):
    type: Literal["refusal"] = "refusal"
    code: Literal[
        "malformed", "forbidden", "not_found", "busy", "not_open", "gap", "failed", "conflict"
    ]
    reason: str


class Fault(Outbound):
    """A fault began or ended. The client creates these, from heartbeats and from their absence."""

    type: Literal["fault"] = "fault"
    code: str
    text: str
    active: bool
    source: Source | None


Reply = Heartbeat | History | Evidence | Fixes | Refusal | Event
