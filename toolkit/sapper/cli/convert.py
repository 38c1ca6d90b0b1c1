from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import print_line, print_warnings, show_progress


def convert(
    recording: o.Channels,
    out: Annotated[
        Path,
        typer.Argument(help="The file to write: a lane (.npz) or SEG-Y (.sgy).", metavar="OUT"),
    ],
    compress: Annotated[
        bool, typer.Option("--compress", help="A smaller lane, slower to write and read.")
    ] = False,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
    overwrite: Overwrite = False,
) -> None:
    """Write any recording as a lane or as SEG-Y, with its samples and fixes."""
    from sapper.formats import ReadOptions, open_recording
    from sapper.formats.conversion import check_output_suffix, write_derived_recording

    check_output_suffix(out)
    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    lane = open_recording(recording, options)
    with show_progress("Converting", len(lane.scans)) as advance:
        warnings = write_derived_recording(out, lane, "convert", overwrite, compress, advance)
    print_warnings([*lane.warnings, *warnings], lane.name)
    shape = " x ".join(map(str, lane.scans.shape))
    print_line(f"{out}: {shape} (scans x channels x samples) over {lane.length_m:.2f} m")
