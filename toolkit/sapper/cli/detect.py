from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.export import BenchmarkOption
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import load_settings, print_line, print_warnings, show_progress


def detect(
    recordings: o.Recordings,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Alarms: .csv, .json, .xlsx, .geojson, .kml, .gpkg, .shp, .zip (ATAK) or .cot.",
            metavar="FILE",
        ),
    ] = None,
    coverage: Annotated[
        Path | None,
        typer.Option(
            help="Coverage: .csv, .json, .xlsx, .geojson, .kml, .gpkg or .shp.", metavar="FILE"
        ),
    ] = None,
    detector: o.Detector = None,
    model: o.ModelFile = None,
    all: o.All = False,
    threshold: Annotated[
        float | None, typer.Option(help="The least score that raises an alarm.")
    ] = None,
    false_alarms_per_m2: Annotated[
        float | None, typer.Option(help="Use the threshold that gave this rate in training.")
    ] = None,
    background: Annotated[
        Path | None,
        typer.Option(
            help="A recording of empty ground by the same radar, to calibrate on first.",
            metavar="EMPTY_RECORDING",
        ),
    ] = None,
    benchmark: BenchmarkOption = None,
    overwrite: Overwrite = False,
    profile: o.ProfileFile = None,
    config: o.ConfigFile = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Recordings at a time; one a core if left out.")
    ] = None,
    as_channels: o.AsChannels = False,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Find alarms in recordings, with no daemon. Without --out they are printed."""
    from sapper import exports
    from sapper.exports.coordinates import parse_benchmark
    from sapper.exports.summary import CAUTION, format_alarm_table, format_summary
    from sapper.formats import ReadOptions, expand_projects, open_recording
    from sapper.formats.outputs import check_outputs

    # Every input and output is checked before any long work.
    for path, is_coverage in ((out, False), (coverage, True)):
        if path:
            exports.check_format(path, is_coverage)
    settings, radar, position = load_settings(config, profile)
    reading = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    sources = [recordings] if as_channels else list(dict.fromkeys(expand_projects(recordings)))
    inputs, total = [path for path in (config, profile, model) if path], 0
    for source in sources:
        recording = open_recording(source, reading)
        inputs += [*recording.files, recording.files[0].with_suffix(".truth.csv")]
        total += len(recording.scans)
    empty = open_recording(background, reading) if background else None
    check_outputs([out, coverage], [*inputs, *(empty.files if empty else ())], overwrite=overwrite)
    point = parse_benchmark(benchmark) if benchmark is not None else None

    from sapper.detection import detect_many, override_settings

    with show_progress("Detecting", total) as advance:
        results = detect_many(
            sources,
            vars(reading),
            jobs,
            advance,
            model=model,
            all=all,
            settings=override_settings(settings, detector, threshold, false_alarms_per_m2),
            profile=radar,
            position=position,
            background=empty,
        )
    warnings: list[str] = []
    if out:
        warnings += exports.write_alarms(out, results, benchmark=point, overwrite=overwrite)
    if coverage:
        warnings += exports.write_coverage(coverage, results, benchmark=point, overwrite=overwrite)
    for result in results:
        print_warnings(result.warnings, result.name)
        for line in (
            *format_summary(result),
            *(format_alarm_table(result.alarms) if result.alarms and not out else ()),
        ):
            print_line(line)
    print_warnings(warnings)
    print_line(CAUTION)
