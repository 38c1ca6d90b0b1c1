from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.shared import print_line, print_warnings

PROFILE = """\
# A radar profile, for `sapper detect --profile` or for the daemon's settings file.
[radar]
pulse_ghz = {0.pulse_ghz:.6g}  # centre frequency of the ground bounce
bounce_ns = {0.bounce_ns:.6g}  # its time after a trace's first sample
"""


def calibrate(
    recording: o.Channels,
    out: Annotated[
        Path | None,
        typer.Option(help="The profile to write; printed if omitted.", metavar="FILE.toml"),
    ] = None,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Measure a radar's pulse and ground bounce, and write them as a radar profile."""
    import tomllib

    from sapper.formats import ReadOptions, open_recording
    from sapper.formats.outputs import check_outputs
    from sapper_config.base import InputError
    from sapper_config.files import write_atomically
    from sapper_workers.grid.gridder import Gridder

    read_options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    lane = open_recording(recording, read_options)
    check_outputs([out], lane.files)
    if out and out.is_file():
        try:
            other_keys = tomllib.loads(out.read_text(encoding="utf-8-sig")).keys() - {"radar"}
        except ValueError:
            other_keys = {"text that is not TOML"}
        if other_keys:
            raise InputError(f"{out} holds more than a radar profile: choose another name")
    gridder = Gridder(lane.geometry)
    for batch in lane.iter_batches(64):
        gridder.push(*batch)
        if gridder.calibration:
            break
    gridder.finish()
    if (calibration := gridder.calibration) is None:
        raise InputError(f"{lane.files[0]}: no channel has a steady ground bounce to calibrate on")
    print_warnings((*lane.warnings, *calibration.notes), lane.name)
    if out is None:
        print(PROFILE.format(calibration), end="")
        return
    write_atomically(out, PROFILE.format(calibration))
    pulse_ghz, bounce_ns = calibration.pulse_ghz, calibration.bounce_ns
    print_line(f"{out}: a pulse of {pulse_ghz:.3g} GHz, the ground at {bounce_ns:.3g} ns")
