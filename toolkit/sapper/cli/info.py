from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.shared import print_line, show_progress


def info(
    recordings: o.Recordings,
    as_json: Annotated[bool, typer.Option("--json", help="A line of JSON a recording.")] = False,
    as_channels: o.AsChannels = False,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Say what a recording is, and what is wrong with it."""
    import json

    from sapper.formats import ReadOptions, expand_projects, read_contents
    from sapper_config.base import InputError

    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    failed = False
    for source in [recordings] if as_channels else expand_projects(recordings):
        try:
            contents = read_contents(source)
            from sapper.inspection import (
                format_inspection,  # numba: only for a sound file
                inspect_recording,
            )

            properties = inspect_recording(contents, options, show_progress)
        except InputError as error:
            failed = True
            print_line(f"sapper: {error}", error=True)
            continue
        for line in [json.dumps(properties)] if as_json else format_inspection(properties):
            print_line(line)
    if failed:
        raise typer.Exit(1)
