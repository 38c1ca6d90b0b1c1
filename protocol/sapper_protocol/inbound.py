"""Messages to the daemon: a sender's lane, and a console's queries and commands."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sapper_protocol.fields import (
    MAX_ODOMETER_M,
    MAX_OVERRIDE_M,
    MAX_SCANS_PER_MESSAGE,
    Array,
    Count,
    Fix,
    Inbound,
    LaneId,
    Metres,
    ModelName,
    ModelOffer,
    Name,
    Note,
    RequestId,
    SampleType,
    Shape,
    Source,
    SpectrumShape,
    SpectrumType,
)

Verdict = Literal["mine", "false_alarm", "other", "missed"]
Outcome = Literal["learned", "unchanged", "refused"]


def _check_scans(scans: Array, odometer_m: Array | None) -> None:
    if scans.ndim != 3 or not 1 <= len(scans) <= MAX_SCANS_PER_MESSAGE:
        raise ValueError(f"scans must be [1 to {MAX_SCANS_PER_MESSAGE}, channel, sample]")
    if odometer_m is not None:
        if odometer_m.shape != scans.shape[:1]:
            raise ValueError("odometer_m must hold one value for each scan")
        if odometer_m.dtype.kind == "c":
            raise ValueError("odometer_m must be real")
        if not all(abs(at_m) <= MAX_ODOMETER_M for at_m in odometer_m.tolist()):
            raise ValueError(f"odometer_m must be finite and within {MAX_ODOMETER_M:g} m")


class Open(Inbound):
    """Starts a lane, or resumes an interrupted one."""

    type: Literal["open"] = "open"
    lane: LaneId
    name: Name = ""
    source: Source
    geometry: Shape
    dtype: SampleType
    can_wait: bool = False
    """On overload this sender is slowed. Otherwise its scans are shed."""

    @property
    def layout(self) -> tuple[Shape, str, str]:
        """The fields that cannot change during a lane."""
        return self.geometry, self.dtype, self.source


class OpenSpectra(Inbound):
    """Like `Open`, for a lane whose scans are complex spectra [scan, channel, frequency]."""

    type: Literal["open_spectra"] = "open_spectra"
    lane: LaneId
    name: Name = ""
    source: Source
    geometry: SpectrumShape
    dtype: SpectrumType
    can_wait: bool = False


class Scans(Inbound):
    """Consecutive scans, numbered from `first`."""

    type: Literal["scans"] = "scans"
    lane: LaneId
    first: Count
    follows: Count | None = None
    """Where the previous message ended, if the sender can still send that one again."""
    scans: Array  # [scan, channel, sample]
    odometer_m: Array | None = None  # [scan]
    fixes: Annotated[tuple[Fix, ...], Field(max_length=MAX_SCANS_PER_MESSAGE)] = ()
    flush: bool = False
    """Decide on these scans at once, as the daemon does by itself when a live lane stops."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        _check_scans(self.scans, self.odometer_m)
        return self


class Background(Inbound):
    """Earlier scans of the same radar, to calibrate on. It precedes the lane's first scan."""

    type: Literal["background"] = "background"
    lane: LaneId
    scans: Array  # [scan, channel, sample]
    odometer_m: Array  # [scan]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        _check_scans(self.scans, self.odometer_m)
        return self


class Idle(Inbound):
    """The radar is healthy and has no scans to send, as when the vehicle is stationary."""

    type: Literal["idle"] = "idle"
    lane: LaneId


class Close(Inbound):
    """Ends a lane whose scans were numbered from 0 to `count` - 1."""

    type: Literal["close"] = "close"
    lane: LaneId
    count: Count
    follows: Count | None = None


class GetStatus(Inbound):
    type: Literal["get_status"] = "get_status"


class GetHistory(Inbound):
    type: Literal["get_history"] = "get_history"
    after: Count = 0


class GetEvidence(Inbound):
    type: Literal["get_evidence"] = "get_evidence"
    id: Count


class GetFixes(Inbound):
    """Requests a page of a lane's GNSS fixes, from index `start`."""

    type: Literal["get_fixes"] = "get_fixes"
    lane: LaneId
    start: Count = 0


class OperatorCommand(Inbound):
    by: Name = ""
    note: Note = ""
    request_id: RequestId | None = None
    """A command that repeats an earlier `request_id` gets the earlier reply, and has no effect."""


class Acknowledge(OperatorCommand):
    type: Literal["acknowledge"] = "acknowledge"
    id: Count
    marked: bool = False
    """The position is marked on the ground, to be dug later."""


class ReportDig(OperatorCommand):
    """What was found: under alarm `id`, or for a missed mine at a position in a lane."""

    type: Literal["report_dig"] = "report_dig"
    verdict: Verdict
    id: Count | None = None
    lane: LaneId | None = None
    """The latest lane if left out."""
    along_m: Metres | None = None
    across_m: Metres | None = None
    found: Name = ""
    """A description of the object."""
    depth_m: Annotated[float, Field(ge=0, le=100)] | None = None
    latest_dig: Count | None = None
    """The `seq` of the alarm's latest dig that the caller knows, or 0 for none. If another is
    later, the command is refused with `conflict`. None skips the check."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.verdict == "missed":
            if self.id is not None or self.along_m is None or self.across_m is None:
                raise ValueError("a missed mine takes along_m and across_m, and no alarm id")
        elif self.id is None or (self.lane, self.along_m, self.across_m) != (None, None, None):
            raise ValueError(f"'{self.verdict}' takes an alarm id, and no position")
        return self


class WithdrawDig(OperatorCommand):
    type: Literal["withdraw_dig"] = "withdraw_dig"
    dig: Count
    """The `seq` of the dig."""


class UseModel(OperatorCommand):
    """Changes, between two scans, to a model kept in the daemon's state directory."""

    type: Literal["use_model"] = "use_model"
    name: ModelName


class RequestOverride(OperatorCommand):
    """Overrides the interlock for `distance_m` from the present position. 0 cancels."""

    type: Literal["request_override"] = "request_override"
    distance_m: float = Field(ge=0, le=MAX_OVERRIDE_M)


class ReportLearning(Inbound):
    """The learner's result for a dig or withdrawal. `model` replaces `previous`."""

    type: Literal["report_learning"] = "report_learning"
    report: Count
    outcome: Outcome
    reason: Note
    model: ModelName
    previous: ModelName
    offer: ModelOffer | None = None
    replay_only: bool = False
    """Only the model of replays and simulations changes."""


FromSender = Open | Scans | Idle | Close
Query = GetStatus | GetHistory | GetEvidence | GetFixes
Command = Acknowledge | ReportDig | WithdrawDig | UseModel | RequestOverride | ReportLearning
