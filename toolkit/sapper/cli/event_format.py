"""Formats the daemon's messages for a terminal."""

import itertools
from collections.abc import Iterable, Iterator

from sapper_protocol import outbound
from sapper_protocol.console import Message


class EventFormatter:
    """Yields lines, each with a `rich` style, only for messages that change something."""

    def __init__(self) -> None:
        self.alarms: dict[int, outbound.Alarm] = {}
        self._states: dict[int, tuple[str, str]] = {}

    def format_message(self, message: Message) -> Iterator[tuple[str, str]]:
        prefix = "" if message.source in (None, "live") else f"[{message.source}] "
        for line, style in self._format_lines(message):
            yield prefix + line, style

    def _format_lines(self, message: Message) -> Iterator[tuple[str, str]]:
        match message:
            case outbound.Alarm():
                yield from self._format_alarm(message)
            case outbound.Coverage():
                yield from self._format_coverage(message.stretches)
            case outbound.Lane(state="open"):
                self._states.clear()
                channels = len(message.geometry.channel_across_m)
                yield f"lane {message.lane} opened: {channels} channels", "bold"
            case outbound.Lane():
                yield f"lane {message.lane} closed ({message.reason})", "bold"
            case outbound.Fault(active=True):
                yield f"FAULT {message.code}: {message.text}", "bold black on yellow"
            case outbound.Fault():
                yield f"fault over: {message.code}", ""
            case outbound.Incomplete():
                yield f"lane {message.lane} is INCOMPLETE: {message.reason}", "bold black on yellow"
            case outbound.Override():
                extent = f"for {message.distance_m:g} m" if message.distance_m else "cancelled"
                line = f"interlock override at {message.from_m:.1f} m {extent}"
                yield line + _format_author(message), "yellow"
            case outbound.Acknowledgement():
                action = "marked" if message.marked else "acknowledged"
                yield f"alarm {message.id} {action}{_format_author(message)}", ""
            case outbound.Dig():
                target = "a missed mine" if message.id is None else f"alarm {message.id}"
                line = f"dig {message.seq}, {target} {_format_position(message)}"
                line += "" if message.id is None else f": {message.verdict.replace('_', ' ')}"
                line += f" ({message.found})" if message.found else ""
                yield line + _format_author(message), ""
            case outbound.Withdrawal():
                yield f"dig {message.dig} withdrawn{_format_author(message)}", ""
            case outbound.ModelChange():
                yield (
                    f"model {message.name} replaces {message.previous}{_format_author(message)}",
                    "",
                )
            case outbound.Learning():
                style = "yellow" if message.outcome == "refused" else ""
                yield f"report {message.report} {message.outcome}: {message.reason}", style
                if offer := message.offer:
                    yield f"model {offer.model} is offered: {offer.summary}", ""

    def _format_alarm(self, alarm: outbound.Alarm) -> Iterator[tuple[str, str]]:
        previous, self.alarms[alarm.id] = self.alarms.get(alarm.id), alarm
        details = f"{alarm.kind} {_format_position(alarm)}, confidence {alarm.confidence:.2f}"
        if alarm.material in ("metal", "plastic"):
            details += f", {alarm.material}"
        if alarm.depth_m is not None:
            details += f", {100 * alarm.depth_m:.0f} cm deep"
        if alarm.lookalike:
            details += ", resembles a dug false alarm"
        if alarm.latitude is not None:
            details += f" ({alarm.latitude:.7f}, {alarm.longitude:.7f})"
        if alarm.superseded_by is not None:
            yield f"alarm {alarm.id} is the same object as alarm {alarm.superseded_by}", ""
        elif not previous:
            yield f"ALARM {alarm.id}: {details}", "bold white on red"
        elif alarm.kind != previous.kind or (alarm.settled and not previous.settled):
            yield (
                f"  alarm {alarm.id} {'settled' if alarm.settled else 'revised'}: {details}",
                "red",
            )

    def _format_coverage(self, stretches: list[outbound.Stretch]) -> Iterator[tuple[str, str]]:
        changes: dict[tuple[float, str, str], list[int]] = {}
        for s in sorted(stretches, key=lambda s: s.from_m):
            if self._states.get(s.channel, ("examined", "ok")) != (s.state, s.reason):
                self._states[s.channel] = (s.state, s.reason)
                changes.setdefault((round(s.from_m, 1), s.state, s.reason), []).append(s.channel)
        for (from_m, state, reason), channels in changes.items():
            description = (
                "examined" if state == "examined" else f"{state.replace('_', ' ')} ({reason})"
            )
            style = "" if state == "examined" else "yellow"
            yield f"from {from_m + 0:.1f} m, {format_channel_list(channels)}: {description}", style


def format_status(heartbeat: outbound.Heartbeat) -> str:
    """Return the daemon's state in one line."""
    if heartbeat.lane is None:
        return (
            "FAULT"
            if heartbeat.state == "fault"
            else "idle: no lane is open, so nothing is examined"
        )
    examined_count = sum(state == "examined" for state, _ in heartbeat.channels)
    speed = "" if heartbeat.speed_kmh is None else f", {heartbeat.speed_kmh:.1f} km/h"
    speed = ", standing" if heartbeat.motion == "standing" else speed
    state = heartbeat.state if heartbeat.state == "detecting" else heartbeat.state.upper()
    return (
        f"{state}: {heartbeat.source} lane {heartbeat.lane} at {heartbeat.along_m:.1f} m{speed}, "
        f"{examined_count} of {len(heartbeat.channels)} channels examined"
    )


def format_channel_list(channels: Iterable[int]) -> str:
    """Such as "channels 0-3, 7"."""
    ordered = sorted(set(channels))
    groups = itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    runs = [[channel for _, channel in group] for _, group in groups]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return f"channel{'s' * (len(ordered) > 1)} {text}"


def _format_position(event: outbound.Alarm | outbound.Dig) -> str:
    return f"at {event.along_m:.2f} m along, {event.across_m:.2f} m across"


def _format_author(
    event: outbound.Acknowledgement
    | outbound.Dig
    | outbound.Withdrawal
    | outbound.ModelChange
    | outbound.Override,
) -> str:
    return (f" by {event.by}" if event.by else "") + (f": {event.note}" if event.note else "")
