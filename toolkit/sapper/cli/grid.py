from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import print_line, print_warnings, show_progress


def grid(
    lines: Annotated[
        list[Path],
        typer.Argument(
            help="Parallel lines, taken in natural order of name, or a .GPZ project.",
            metavar="LINE...",
        ),
    ],
    line_spacing_m: Annotated[float, typer.Option(help="Metres between neighbouring lines.")],
    out: Annotated[Path, typer.Option(help="The lane to write.", metavar="BOX.npz")],
    zigzag: Annotated[
        bool | None,
        typer.Option(help="Whether alternate lines were walked in the opposite direction."),
    ] = None,
    starts_m: Annotated[
        str | None,
        typer.Option(
            help="Where each line's first scan lies, if the files do not say.", metavar="M,M,..."
        ),
    ] = None,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
    overwrite: Overwrite = False,
) -> None:
    """Join parallel lines into one lane, along the first line's direction."""
    from dataclasses import replace

    from sapper.formats import ReadOptions, expand_projects, read_contents
    from sapper.formats.conversion import check_output_suffix, write_derived_recording
    from sapper.formats.grid import build_box
    from sapper.formats.outputs import check_outputs
    from sapper.formats.text import split_numbers

    check_output_suffix(out)
    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    paths = sorted(set(expand_projects(lines)), key=split_numbers)
    check_outputs([out], paths, overwrite=True)
    parts = [read_contents(path) for path in paths]
    box = build_box(parts, options, line_spacing_m, zigzag, _parse_positions(starts_m))
    box = replace(box, name=out.stem)
    with show_progress("Joining lines", len(box.scans)) as advance:
        warnings = write_derived_recording(out, box, "grid", overwrite, progress=advance)
    print_warnings([*box.warnings, *warnings])
    across_m = box.geometry.channel_across_m
    print_line(
        f"{out}: {len(paths)} lines over {box.length_m:.2f} m, from {paths[0].name} at "
        f"{across_m[0]:.2f} m across to {paths[-1].name} at {across_m[-1]:.2f} m"
    )


def _parse_positions(text: str | None) -> list[float]:
    from sapper_config.base import InputError

    try:
        positions_m = [float(item) for item in text.split(",")] if text else []
        if all(abs(position_m) < 1e6 for position_m in positions_m):
            return positions_m
    except ValueError:
        pass
    raise InputError(f"--starts-m must be metres separated by commas, such as 0,5.5; got {text!r}")
