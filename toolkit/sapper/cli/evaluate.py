import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sapper.cli import options as o
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import load_settings, print_line, print_warnings, show_progress

if TYPE_CHECKING:
    from sapper.evaluation.sources import SourceLane
    from sapper.evaluation.systems import System
    from sapper.formats import ReadOptions
    from sapper_config.detection import DetectorSettings, RadarProfile

_SYSTEMS, _SCORING, _OUTPUT = "What is scored", "Scoring rules", "Output"
ROC_SUFFIXES = (".png", ".svg", ".pdf", ".csv")


def evaluate(
    lanes: Annotated[
        list[Path],
        typer.Argument(
            help="Recordings or captures, directories of them, or the daemon's state directory.",
            metavar="LANE...",
        ),
    ],
    detector: Annotated[
        list[str] | None,
        typer.Option(
            help="As for `detect`. Repeat it to compare.", metavar="NAME", rich_help_panel=_SYSTEMS
        ),
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(
            help="A model file, or `shipped`. Repeat it to compare.",
            metavar="FILE",
            rich_help_panel=_SYSTEMS,
        ),
    ] = None,
    alarms: Annotated[
        list[Path] | None,
        typer.Option(
            help="Any detector's alarms as CSV. Repeat it to compare.",
            metavar="FILE",
            rich_help_panel=_SYSTEMS,
        ),
    ] = None,
    lane: Annotated[
        list[str] | None,
        typer.Option(
            help="Only this lane; may be repeated.", metavar="ID", rich_help_panel=_SYSTEMS
        ),
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(
            help="The truth file; by default NAME.truth.csv beside each recording.",
            metavar="FILE",
            rich_help_panel=_SCORING,
        ),
    ] = None,
    halo_m: Annotated[
        float,
        typer.Option(help="An alarm this near a mine's edge is a hit.", rich_help_panel=_SCORING),
    ] = 0.25,
    threshold: Annotated[
        float | None,
        typer.Option(help="The least score that raises an alarm.", rich_help_panel=_SCORING),
    ] = None,
    rate: Annotated[
        float,
        typer.Option(help="False alarms per m2 at which to read PD.", rich_help_panel=_SCORING),
    ] = 0.02,
    from_m: Annotated[
        float,
        typer.Option(help="Where scoring starts.", show_default=False, rich_help_panel=_SCORING),
    ] = -math.inf,
    to_m: Annotated[
        float, typer.Option(help="Where it ends.", show_default=False, rich_help_panel=_SCORING)
    ] = math.inf,
    roc: Annotated[
        list[Path] | None,
        typer.Option(
            help="The ROC as a plot (.png, .svg, .pdf) or as points (.csv); may be repeated.",
            metavar="FILE",
            rich_help_panel=_OUTPUT,
        ),
    ] = None,
    mines: Annotated[
        Path | None,
        typer.Option(help="A CSV row for each mine.", metavar="FILE", rich_help_panel=_OUTPUT),
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print the figures as JSON.", rich_help_panel=_OUTPUT)
    ] = False,
    overwrite: Overwrite = False,
    profile: o.ProfileFile = None,
    config: o.ConfigFile = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Lanes at a time; one a core if left out.")
    ] = None,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Score detectors or alarm lists against known mines, with one threshold for all lanes."""
    from json import dumps

    from sapper.evaluation.registration import check_registration
    from sapper.evaluation.results import evaluate_systems, write_mine_rows, write_roc_points
    from sapper.evaluation.sources import load_truths, open_lanes
    from sapper.evaluation.systems import load_alarm_list, load_journalled_alarms
    from sapper.evaluation.table import format_results
    from sapper.formats import ReadOptions
    from sapper.formats.outputs import check_outputs

    roc, alarms = roc or [], alarms or []
    _check_options(rate, halo_m, threshold, (from_m, to_m), roc, mines)
    settings, radar, position = load_settings(config, profile)
    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    sources = open_lanes(lanes, options, position, lane or ())
    truths = load_truths(sources, truth, (from_m, to_m))
    inputs = [*alarms, *(path for source in sources for path in source.files)]
    check_outputs([*roc, mines], inputs, overwrite=overwrite)

    systems = [load_alarm_list(path, sources, threshold) for path in dict.fromkeys(alarms)]
    is_journal = all(source.journal for source in sources) and threshold is None
    if detector or model or not (alarms or is_journal):
        systems[:0] = _run_detectors(
            sources, detector or [], model or [], threshold, settings, radar, options, jobs
        )
    elif not alarms:
        systems = [load_journalled_alarms(sources)]
    for index, (source, lane_truth) in enumerate(zip(sources, truths, strict=True)):
        misfits = (
            warning
            for system in systems
            for warning in check_registration(
                system.alarms_by_lane[index], lane_truth, source.swath
            )
        )
        warnings = [*source.warnings, *lane_truth.warnings, *filter(None, [next(misfits, None)])]
        print_warnings(warnings, source.name)
    print_warnings(dict.fromkeys(warning for system in systems for warning in system.warnings))

    lane_names = [source.name for source in sources]
    results = evaluate_systems(systems, truths, lane_names, rate, halo_m)
    matches = {name: result.scores.matches for name, result in results.items()}
    if mines:
        write_mine_rows(mines, matches, truths, lane_names)
    for path in roc:
        if path.suffix.lower() == ".csv":
            write_roc_points(path, matches)
        else:
            from sapper.evaluation.plot import plot_roc

            plot_roc(path, matches, rate)
    if json:
        print(dumps({name: result.to_json() for name, result in results.items()}))
        return
    first = next(iter(results.values())).summary
    print_line(
        f"Lanes: {len(sources)}. Area: {first.area_m2:,.0f} m2. Mines: {first.mines}. "
        f"Halo: {halo_m:g} m. Bounds are 95%."
    )
    for line in format_results(results):
        print_line(line)


def _check_options(
    rate: float,
    halo_m: float,
    threshold: float | None,
    limits_m: tuple[float, float],
    roc: list[Path],
    mines: Path | None,
) -> None:
    from sapper_config.base import InputError

    if not 0 < rate <= 10:
        raise InputError(f"--rate is {rate:g}: it must be over 0, up to 10")
    if not 0 <= halo_m <= 10:
        raise InputError(f"--halo-m is {halo_m:g}: it must be 0 to 10")
    if not math.isfinite(threshold or 0):
        raise InputError(f"--threshold is {threshold}: it must be a finite number")
    if not limits_m[0] < limits_m[1]:
        raise InputError("--from-m must be less than --to-m; got {:g} and {:g}".format(*limits_m))
    for path in roc:
        if path.suffix.lower() not in ROC_SUFFIXES:
            raise InputError(f"{path}: the ROC is written as one of {' '.join(ROC_SUFFIXES)}")
    if mines and mines.suffix.lower() != ".csv":
        raise InputError(f"{mines}: --mines writes a .csv file")


def _run_detectors(
    lanes: list[SourceLane],
    detectors: list[str],
    model_paths: list[Path],
    threshold: float | None,
    settings: DetectorSettings,
    radar: RadarProfile,
    options: ReadOptions,
    jobs: int | None,
) -> list[System]:
    """Run every detector with every model."""
    from sapper.detection import override_settings
    from sapper.evaluation.systems import check_training_overlap, load_models, run_detector

    chosen = {
        name: override_settings(settings, name, threshold) for name in detectors or [settings.name]
    }
    models = load_models(list(dict.fromkeys(model_paths)) or [settings.model])
    scan_count = sum(lane.scan_count for lane in lanes) * len(chosen) * len(models)
    systems = []
    with show_progress("Detecting", scan_count) as advance:
        for label, model in models.items():
            for detector, own_settings in chosen.items():
                name = detector if len(models) == 1 else f"{detector}/{label}"
                systems.append(
                    run_detector(
                        name,
                        lanes,
                        options,
                        own_settings,
                        jobs,
                        advance,
                        model=model,
                        profile=radar,
                    )
                )
            systems[-1].warnings += check_training_overlap(model, lanes, options)
    return systems
