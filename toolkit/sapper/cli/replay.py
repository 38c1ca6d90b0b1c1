from functools import cache
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.live import Address, KeyFile
from sapper.cli.shared import print_line, print_warnings, show_progress


def replay(
    recording: o.Channels,
    speed_kmh: Annotated[float | None, typer.Option(help="Replay speed; 9 if omitted.")] = None,
    fast: Annotated[bool, typer.Option("--fast", help="As fast as the daemon can go.")] = False,
    address: Address = None,
    key: KeyFile = None,
    step_m: o.StepM = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Send a recording to the daemon as one lane, and wait until all of it is published."""
    from sapper.formats import ReadOptions, build_recording, read_contents
    from sapper.playback import replay_recording
    from sapper_config.base import InputError

    contents = read_contents(recording[0] if len(recording) == 1 else recording)
    # For time-triggered scans, the speed also gives the scan spacing.
    surveyed_kmh = speed_kmh if contents.scans_per_s and not step_m else None
    read_options = ReadOptions(step_m, surveyed_kmh, sample_interval_ns, channel_spacing_m, channel)
    if fast and speed_kmh is not None and not surveyed_kmh:
        raise InputError("give --speed-kmh or --fast, not both")
    lane = build_recording(contents, read_options)
    print_warnings(lane.warnings)
    replay_kmh = None if fast else 9.0 if speed_kmh is None else speed_kmh
    report_busy = cache(lambda reason: print_line(f"waiting: {reason}", error=True))
    with show_progress("Replaying", len(lane.scans)) as advance:
        lane_id = replay_recording(lane, "replay", replay_kmh, address, key, advance, report_busy)
    print_line(f"lane {lane_id}: {len(lane.scans)} scans, {lane.length_m:.1f} m")
