from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.shared import print_line, print_warnings

trial = typer.Typer(
    no_args_is_help=True,
    help="Run a blind trial: freeze the detector, seal its alarms, verify them.",
)

Directory = Annotated[Path, typer.Argument(help="The trial's directory.", metavar="TRIAL")]
Sources = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Recordings, or a state directory, in place of the trial's own.", metavar="[LANE]..."
    ),
]


@trial.command()
def freeze(
    directory: Directory,
    config: Annotated[
        Path | None, typer.Option(help="The daemon's settings, in TOML.", metavar="FILE")
    ] = None,
    profile: o.ProfileFile = None,
    detector: o.Detector = None,
    model: o.ModelFile = None,
    threshold: Annotated[
        float | None, typer.Option(help="The least score that raises an alarm.")
    ] = None,
) -> None:
    """Copy the model and the settings into a new directory, with learning off."""
    from sapper.cli import shared
    from sapper.detection import override_settings
    from sapper.evaluation.freeze import FREEZE_FILE, SETTINGS_FILE, freeze_trial, hash_file
    from sapper_config.settings import load_settings

    settings = load_settings(config, detector={"model": model})
    changes = {
        "detector": override_settings(settings.detector, detector, threshold),
        "radar": shared.load_settings(config, profile)[1],
    }
    frozen = freeze_trial(directory, settings.model_copy(update=changes))
    print_line(f"Froze detector {frozen.detector.name} with model {frozen.model_name}.")
    print_line(f"Drive with: sapper run --config {directory / SETTINGS_FILE}")
    print_line(f"Freeze: {hash_file(directory / FREEZE_FILE)}")


@trial.command()
def seal(
    directory: Directory,
    sources: Sources = None,
    lane: Annotated[
        list[str] | None, typer.Option(help="Only this lane; may be repeated.", metavar="ID")
    ] = None,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Write the alarm list, with the hashes of the scans, the settings and the model."""
    from sapper.evaluation.seal import ALARMS_FILE, SEAL_FILE, Trial
    from sapper.formats import ReadOptions

    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    frozen = Trial(directory)
    lanes = frozen.seal_alarms(sources or (), options, lane or ()).lanes
    print_warnings(frozen.warnings)
    for sealed in lanes:
        print_line(f"{sealed.name} ({sealed.source}): {sealed.alarm_count} alarms")
    print_line(f"Hand in {directory / ALARMS_FILE} and {directory / SEAL_FILE}, or the seal alone.")
    print_line(f"Seal: {frozen.compute_seal_hash()}")


@trial.command()
def verify(
    directory: Directory,
    sources: Sources = None,
    seal: Annotated[
        str | None, typer.Option(help="The seal that was handed in.", metavar="SHA256")
    ] = None,
) -> None:
    """Check every hash, and that the frozen detector gives the sealed alarms from the scans."""
    from sapper.evaluation.seal import Trial

    frozen = Trial(directory)
    manifest = frozen.verify_seal(seal, sources or ())
    print_warnings(frozen.warnings)
    alarm_count = sum(lane.alarm_count for lane in manifest.lanes)
    print_line(f"Verified. Lanes: {len(manifest.lanes)}. Alarms: {alarm_count}.")
    print_line(f"Freeze: {manifest.freeze_sha256}")
    if seal is None:
        print_line("Compare this with the seal that was handed in.")
    print_line(f"Seal: {frozen.compute_seal_hash()}")
