"""The columns that every format gives to lanes, alarms, missed mines and coverage."""

import math
from collections.abc import Iterator

import numpy as np

from sapper.exports.coordinates import (
    BENCHMARK_COLUMNS,
    Benchmark,
    build_grid_fields,
    measure_from_benchmark,
)
from sapper.state import AlarmState, LaneState
from sapper_daemon.storage.alarm_register import build_status_fields, format_utc_time
from sapper_protocol.outbound import Dig
from sapper_workers.coverage.area import Patch, compute_channel_edges_m
from sapper_workers.records import Alarm

type Row = dict[str, str | int | float | bool | None]

NO_CHANNEL = -1
"""The `channel` of a strip of ground between two widely spaced channels."""
WIRE_END_COLUMNS = ("from_along_m", "from_across_m", "to_along_m", "to_across_m")
END_COLUMNS = ("from_latitude", "from_longitude", "to_latitude", "to_longitude")
INTEGER_COLUMNS = frozenset(
    {"id", "alarm", "dig", "revision", "channel", "first_channel", "last_channel", "object"}
    | {"passes_alarmed", "passes_examined", "passes_degraded", "alarm_count", "missed_count"}
    | {"open_count", "undug_count", "fault_count"}
)
BOOLEAN_COLUMNS = frozenset({"candidate", "lookalike"})
TEXT_COLUMNS = frozenset(
    {"lane", "lane_name", "source", "lane_state", "kind", "material", "model", "state", "reason"}
    | {"status", "status_time", "status_by", "status_note", "found", "raised_time", "opened_time"}
    | {"mgrs", "utm_zone", "members", "end_reason", "warnings", "other_digs"}
)
"""A column in none of these three sets holds real numbers."""

_BLANK_ALARM = Alarm(0, 0, "mine", 0, 0, math.nan, math.nan, math.nan, "")


def round_value(value: float | None, digits: int = 4) -> float | None:
    """Return None for a missing or non-finite `value`, and never a negative zero."""
    return round(float(value), digits) + 0.0 if value is not None and math.isfinite(value) else None


def build_lane_fields(lane: LaneState) -> Row:
    return {"lane_name": lane.name, "source": lane.source, "lane_state": lane.record_state}


def build_lane_row(lane: LaneState) -> Row:
    area, counts = lane.coverage.compute_area(), lane.count_statuses()
    return {
        "lane": lane.id,
        **build_lane_fields(lane),
        "opened_time": format_utc_time(lane.opened_time),
        "end_reason": lane.end_reason or None,
        "from_m": round_value(area.along_m[0]),
        "to_m": round_value(area.along_m[1]),
        **{f"{state}_m2": round_value(area_m2) for state, area_m2 in area.area_m2.items()},
        "alarm_count": counts.total() - counts["missed"],
        "open_count": counts["open"],
        "undug_count": len(lane.list_undug_alarms()),
        "missed_count": counts["missed"],
        "fault_count": len(lane.faults),
        "model": lane.model or None,
        "warnings": " ".join(lane.warnings) or None,
    }


def build_alarm_row(lane: LaneState, state: AlarmState, benchmark: Benchmark | None) -> Row:
    alarm, event = state.alarm, state.status_event
    ends_m = alarm.ends_m or (None,) * len(WIRE_END_COLUMNS)
    other_digs = (dig for dig in state.digs if dig is not event)
    return {
        "id": alarm.id,
        "lane": lane.id,
        "kind": alarm.kind,
        "along_m": round_value(alarm.along_m),
        "across_m": round_value(alarm.across_m),
        "score": round_value(alarm.score, 6),
        "confidence": round_value(alarm.confidence, 6),
        "raised_at_m": round_value(alarm.raised_at_m),
        "candidate": alarm.candidate,
        **_build_location_fields(alarm.latitude, alarm.longitude, alarm.uncertainty_m),
        "material": alarm.material,
        "depth_m": round_value(alarm.depth_m, 3),
        "velocity_m_per_ns": round_value(alarm.velocity_m_per_ns),
        "bearing_deg": round_value(alarm.bearing_deg, 1),
        **dict(zip(WIRE_END_COLUMNS, map(round_value, ends_m), strict=True)),
        "revision": alarm.revision,
        "model": alarm.model,
        **build_status_fields(state.status, event),
        "dig": event.seq if isinstance(event, Dig) else None,
        "other_digs": "; ".join(map(_format_dig, other_digs)) or None,
        "lookalike": alarm.lookalike,
        "raised_time": format_utc_time(state.raised_time),
        **build_lane_fields(lane),
        **build_grid_fields(alarm.latitude, alarm.longitude, benchmark),
        **{f"score_{name}": round_value(score, 6) for name, score in alarm.scores.items()},
    }


def build_missed_mine_row(lane: LaneState, dig: Dig, benchmark: Benchmark | None) -> Row:
    latitude, longitude, uncertainty_m = lane.locate_dig(dig) or (None, None, None)
    return {
        **build_alarm_row(lane, AlarmState(_BLANK_ALARM, digs=(dig,)), benchmark),
        **dict.fromkeys(("id", "revision", "model")),
        "along_m": round_value(dig.along_m),
        "across_m": round_value(dig.across_m),
        **_build_location_fields(latitude, longitude, uncertainty_m),
        **build_grid_fields(latitude, longitude, benchmark),
    }


def build_patch_row(lane: LaneState, patch: Patch) -> Row:
    """Return the columns of a polygon, which spans one or more adjacent channels."""
    channels = patch.channels or [NO_CHANNEL]
    return {
        "lane": lane.id,
        **_build_patch_fields(patch),
        "first_channel": channels[0],
        "last_channel": channels[-1],
        **_build_strip_fields(patch, patch.low_m, patch.high_m),
        **build_lane_fields(lane),
    }


def iterate_stretch_rows(lane: LaneState, benchmark: Benchmark | None) -> Iterator[Row]:
    """Yield a row for each stretch of each channel, with the coordinates of its two ends."""
    edges_m, lane_fields = compute_channel_edges_m(lane.geometry).tolist(), build_lane_fields(lane)
    by_channel: dict[int, list[Patch]] = {channel: [] for channel in range(len(edges_m))}
    patches = lane.coverage.compute_area().patches
    for patch in patches:
        for channel in patch.channels or [NO_CHANNEL]:
            by_channel.setdefault(channel, []).append(patch)
    along_m = np.unique([(patch.from_m, patch.to_m) for patch in patches])
    poses = lane.track.compute_poses(along_m) if lane.track and patches else None
    for channel, channel_patches in by_channel.items():
        spans_m = np.array([(p.from_m, p.to_m) for p in channel_patches]).reshape(-1, 2)
        strips_m = [
            (p.low_m, p.high_m) if channel == NO_CHANNEL else edges_m[channel]
            for p in channel_patches
        ]
        ends = np.full((len(spans_m), len(END_COLUMNS)), np.nan)
        if lane.track and poses is not None and channel_patches:
            end_poses = poses[np.searchsorted(along_m, spans_m.ravel())]
            across_m = np.repeat(np.mean(strips_m, axis=1), 2)
            ends = lane.track.compute_coordinates(end_poses, across_m)[:, :2].reshape(ends.shape)
        # Channels at one position share a strip, whose area must be counted once.
        is_first_at_position = channel == NO_CHANNEL or edges_m.index(edges_m[channel]) == channel
        for patch, strip_m, end in zip(channel_patches, strips_m, ends.round(9), strict=True):
            coordinates = [None if math.isnan(value) else value for value in end.tolist()]
            row: Row = {
                "lane": lane.id,
                "channel": channel,
                **_build_patch_fields(patch),
                **_build_strip_fields(patch, *strip_m),
                **dict(zip(END_COLUMNS, coordinates, strict=True)),
                **lane_fields,
            }
            if not is_first_at_position:
                row["area_m2"] = 0.0
            yield (row | _measure_start(benchmark, *coordinates[:2])) if benchmark else row


def list_alarm_columns(benchmark: Benchmark | None) -> list[str]:
    """Return the columns of an alarm row, without the detectors' scores."""
    return list(build_alarm_row(LaneState(""), AlarmState(_BLANK_ALARM), benchmark))


def list_patch_columns() -> list[str]:
    return list(build_patch_row(LaneState(""), Patch(0, 0, 0, 0, [], "examined", "")))


def list_stretch_columns(benchmark: Benchmark | None) -> list[str]:
    lane = LaneState("")
    lane.coverage.extend_to(0, 1)
    return list(next(iterate_stretch_rows(lane, benchmark)))


def _build_location_fields(
    latitude: float | None, longitude: float | None, uncertainty_m: float | None
) -> Row:
    return {
        "latitude": round_value(latitude, 9),
        "longitude": round_value(longitude, 9),
        "uncertainty_m": round_value(uncertainty_m, 2),
    }


def _build_patch_fields(patch: Patch) -> Row:
    return {
        "from_m": round(patch.from_m, 4) + 0.0,
        "to_m": round(patch.to_m, 4) + 0.0,
        "state": patch.state,
        "reason": patch.reason,
        "sensitivity": patch.sensitivity,
        "depth_m": patch.depth_m,
    }


def _build_strip_fields(patch: Patch, low_m: float, high_m: float) -> Row:
    return {
        "low_across_m": round(low_m, 4) + 0.0,
        "high_across_m": round(high_m, 4) + 0.0,
        "area_m2": round((patch.to_m - patch.from_m) * (high_m - low_m), 6),
    }


def _measure_start(benchmark: Benchmark, latitude: float | None, longitude: float | None) -> Row:
    if latitude is None or longitude is None:
        return dict.fromkeys(BENCHMARK_COLUMNS)
    values = measure_from_benchmark(benchmark, latitude, longitude)
    return dict(zip(BENCHMARK_COLUMNS, values, strict=True))


def _format_dig(dig: Dig) -> str:
    return f"{dig.verdict} at {format_utc_time(dig.time)}{f' by {dig.by}' if dig.by else ''}"
