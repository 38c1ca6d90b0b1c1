"""A lane's result as lines of text. They say what was not examined, and never that it is clear."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from sapper_workers.coverage.area import CoverageArea, Patch, compute_coverage_area
from sapper_workers.records import Alarm

if TYPE_CHECKING:
    from sapper.detection import Detection

CAUTION = "Examined ground is not cleared ground: the detector can miss mines."
MAX_SPANS = 4


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_percentage(fraction: float) -> str:
    """Round to a whole percentage, but never to 100% unless nothing is left over."""
    return f"{fraction if fraction > 1 - 1e-9 else min(fraction, 0.99):.0%}"


def format_channel_ranges(channels: Iterable[int]) -> str:
    """Return text such as `0-3, 7`."""
    groups = groupby(enumerate(sorted(channels)), lambda pair: pair[1] - pair[0])
    runs = [[channel for _, channel in run] for _, run in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def format_sensitivity(patches: Iterable[Patch]) -> str:
    """Return the mean sensitivity by area and the range of its depths; empty if there is none."""
    measured = [(p.area_m2, p.sensitivity, p.depth_m) for p in patches if p.sensitivity is not None]
    if not (total_m2 := sum(area_m2 for area_m2, _, _ in measured)):
        return ""
    text = f"sensitivity {sum(area_m2 * value for area_m2, value, _ in measured) / total_m2:.2f}"
    if depths_m := sorted({depth_m for _, _, depth_m in measured if depth_m}):
        deepest = f"-{depths_m[-1]:.2f}" if depths_m[1:] else ""
        text += f" at depths down to {depths_m[0]:.2f}{deepest} m"
    return text


def format_summary(detection: Detection) -> Iterator[str]:
    kinds = Counter(alarm.kind for alarm in detection.alarms if not alarm.candidate)
    line = f"{detection.name}: {format_count(kinds.total(), 'alarm')}"
    if kinds:
        line += f" ({', '.join(f'{kind} {count}' for kind, count in kinds.most_common())})"
    if candidate_count := len(detection.alarms) - kinds.total():
        line += f" and {format_count(candidate_count, 'candidate')} under the threshold"
    yield line + " in a simulation" * (detection.source == "simulation")
    alarms_m = [alarm.along_m for alarm in detection.alarms if not alarm.candidate]
    area = compute_coverage_area(detection.coverage, detection.geometry, alarms_m)
    yield from format_area_lines(area, detection.geometry.channels)


def format_area_lines(area: CoverageArea, channel_count: int) -> Iterator[str]:
    """Yield the share of `area` in each state, with where and why unless it is examined."""
    groups: dict[tuple[str, str], list[Patch]] = defaultdict(list)
    for patch in area.patches:
        groups[patch.state, "" if patch.state == "examined" else patch.reason].append(patch)
    yield f"  examined {format_percentage(area.examined_fraction)}"
    if sensitivity := format_sensitivity(groups.pop(("examined", ""), [])):
        yield f"    {sensitivity}"
    for (state, reason), patches in sorted(groups.items()):
        fraction = sum(patch.area_m2 for patch in patches) / area.total_m2
        # Rounding must not hide a gap.
        share = "<0.1%" if fraction < 0.001 else f"{fraction:.1%}"
        line = f"  {state.replace('_', ' '):<12} {share:>6}  {reason.replace('_', ' ')}: "
        line += f"{_format_channels(patches, channel_count)}, {_format_spans(patches)}"
        yield f"{line}; {text}" if (text := format_sensitivity(patches)) else line


def format_alarm_table(alarms: Sequence[Alarm]) -> Iterator[str]:
    has_coordinates = any(alarm.latitude is not None for alarm in alarms)
    header = (
        f"  {'id':>4}  {'kind':<18}{'along_m':>9}{'across_m':>10}{'score':>9}{'confidence':>12}"
    )
    yield header + (f"{'latitude':>14}{'longitude':>14}" if has_coordinates else "")
    for alarm in alarms:
        kind = alarm.kind + " candidate" * alarm.candidate + " look-alike" * alarm.lookalike
        line = f"  {alarm.id:>4}  {kind:<18}{alarm.along_m:>9.2f}{alarm.across_m:>10.2f}"
        line += f"{alarm.score:>9.2f}{alarm.confidence:>12.2f}"
        if alarm.latitude is not None:
            line += f"{alarm.latitude:>14.7f}{alarm.longitude:>14.7f}"
        yield line


def _format_channels(patches: list[Patch], channel_count: int) -> str:
    channels = {channel for patch in patches for channel in patch.channels}
    if not channels:
        return format_count(len(patches), "strip")
    if len(channels) == channel_count > 1:
        return "all channels"
    return f"channel{'s' * (len(channels) > 1)} {format_channel_ranges(channels)}"


def _format_spans(patches: list[Patch]) -> str:
    spans: list[list[float]] = []
    for from_m, to_m in sorted((patch.from_m, patch.to_m) for patch in patches):
        if spans and from_m <= spans[-1][1] + 1e-6:
            spans[-1][1] = max(spans[-1][1], to_m)
        else:
            spans.append([from_m, to_m])
    text = ", ".join(f"{from_m:z.2f} to {to_m:z.2f} m" for from_m, to_m in spans[:MAX_SPANS])
    omitted_count = len(spans) - MAX_SPANS
    return f"{text} and {omitted_count} more (see --coverage)" if omitted_count > 0 else text
