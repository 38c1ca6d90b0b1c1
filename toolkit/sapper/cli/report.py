from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.export import BenchmarkOption
from sapper.cli.live import StateDir, resolve_state_dir
from sapper.cli.shared import load_settings, print_line, print_warnings, show_progress


def report(
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Recordings, or the daemon's state directory. Its journal if left out.",
            metavar="[SOURCE]...",
            show_default=False,
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.html")] = Path("report.html"),
    state_dir: StateDir = None,
    lane: Annotated[
        list[str] | None,
        typer.Option(help="Only this lane of the journal; one or several.", metavar="ID"),
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(help="One lane's truth; else any beside a recording.", metavar="FILE"),
    ] = None,
    task: Annotated[str, typer.Option(help="The task's id or name, for the header.")] = "",
    site: Annotated[str, typer.Option(help="The site's name, for the header.")] = "",
    organisation: Annotated[
        str, typer.Option("--organisation", "--organization", help="For the header.")
    ] = "",
    radar_serial: Annotated[str, typer.Option(help="The radar's serial number.")] = "",
    benchmark: BenchmarkOption = None,
    detector: o.Detector = None,
    model: o.ModelFile = None,
    profile: o.ProfileFile = None,
    config: o.ConfigFile = None,
    as_channels: o.AsChannels = False,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Write an HTML report: what is left to dig and to drive again, maps, and each alarm."""
    from sapper.exports.coordinates import parse_benchmark
    from sapper.exports.summary import CAUTION, format_count
    from sapper.formats import ReadOptions, expand_projects
    from sapper.formats.outputs import check_outputs
    from sapper.report.document import render_report
    from sapper.report.lane import ReportDetails
    from sapper.report.sources import RecordingBatch, find_state_dir, load_journal_lanes
    from sapper_config.base import InputError
    from sapper_config.files import write_atomically

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: a report's name ends in .html")
    if sources and state_dir:
        raise InputError("give recordings or --state-dir, but not both")
    check_outputs([out], [*(sources or ()), *filter(None, (truth, config, profile, model))])
    point = parse_benchmark(benchmark) if benchmark is not None else None
    read_options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    if directory := find_state_dir(sources) if sources else resolve_state_dir(state_dir):
        if any((detector, model, profile, config, as_channels, read_options != ReadOptions())):
            raise InputError(
                "a journal is reported as it was detected: "
                "the detector's and the reader's options apply only to recordings"
            )
        lanes = load_journal_lanes(directory, lane or [], truth)
    elif lane:
        raise InputError("--lane chooses from a journal, and these are recordings")
    else:
        from sapper.detection import override_settings

        settings, radar, position = load_settings(config, profile)
        settings = override_settings(
            settings.model_copy(update={"model": model or settings.model}), detector
        )
        paths = list(dict.fromkeys(expand_projects(sources or [])))
        groups = [paths] if as_channels else [[path] for path in paths]
        batch = RecordingBatch(groups, read_options, truth)
        with show_progress("Detecting", batch.scan_count) as advance:
            lanes = batch.detect_lanes(settings, radar, position, advance)
    page = render_report(lanes, ReportDetails(task, site, organisation, radar_serial, point))
    write_atomically(out, page.encode(errors="replace"))
    for reported in lanes:
        print_warnings(reported.state.warnings, reported.state.id)
    alarms = format_count(sum(len(reported.list_alarms()) for reported in lanes), "alarm")
    print_line(f"Wrote {out}: {format_count(len(lanes), 'lane')}, {alarms}. {CAUTION}")
