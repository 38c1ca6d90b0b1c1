from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sapper.cli import options as o
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import load_settings, print_line, print_warnings, show_progress

if TYPE_CHECKING:
    from sapper.training.site import AdaptationResult


def adapt(
    lanes: o.Lanes,
    out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL.npz")],
    model: o.ModelFile = None,
    empty: Annotated[
        bool, typer.Option("--empty", help="The lanes hold no mine, and need no truth.")
    ] = False,
    method: Annotated[
        Literal["mce", "corrective"],
        typer.Option(help="For the HMMs: minimum classification error, or Algorithm 1."),
    ] = "mce",
    passes: Annotated[int | None, typer.Option(min=0, max=100, help="15 if left out.")] = None,
    overwrite: Overwrite = False,
    profile: o.ProfileFile = None,
    config: o.ConfigFile = None,
    as_channels: o.AsChannels = False,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Adapt a model to a site, from calibration lanes with known mines or with none."""
    from sapper.evaluation.lanes import check_truth, find_lanes
    from sapper.formats import ReadOptions, open_recording
    from sapper.formats.outputs import check_outputs
    from sapper.formats.survey import LaneFrame
    from sapper.formats.truth import Target, find_truth_file, read_truth
    from sapper_config.base import InputError

    settings, radar, position = load_settings(config, profile)
    paths, model = lanes[:1] if as_channels else find_lanes(lanes), model or settings.model
    reading = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    recordings = [open_recording(lanes if as_channels else path, reading) for path in paths]
    truths: list[list[Target]] = []
    inputs = [file for recording in recordings for file in recording.files]
    for path, recording in zip(paths, recordings, strict=True):
        try:
            inputs.append(find_truth_file(path))
        except InputError as error:
            if not empty:
                raise InputError(f"{error}; for a lane with no mines, give --empty") from None
            truths.append([])
        else:
            frame = LaneFrame(recording.geometry, recording.build_track(position))
            truths.append(read_truth(inputs[-1], frame))
        if empty and any(target.kind == "mine" for target in truths[-1]):
            raise InputError(f"--empty is given, but {inputs[-1]} lists mines")
        print_warnings([*recording.warnings, *check_truth(truths[-1], recording)], str(path))

    from sapper.training import site
    from sapper.training.lanes import prepare_lane
    from sapper.training.recipe import record_training_lanes
    from sapper_workers.layout import STEP_M
    from sapper_workers.model.file import SHIPPED, load_model

    inputs.append(model or SHIPPED)
    check_outputs([out], inputs, overwrite=overwrite, is_own_output=_is_adapted_model)
    rows = (min(r.length_m / STEP_M, 4 * len(r.scans)) * r.geometry.channels for r in recordings)
    if sum(rows) > site.MAX_TRACES:
        max_m = site.MAX_TRACES * STEP_M / recordings[0].geometry.channels
        raise InputError(f"the lanes are too long to adapt to: give up to {max_m:,.0f} m in all")
    base, labelled = load_model(model), list(zip(recordings, truths, strict=True))
    with show_progress("Adapting", site.STEPS + len(paths)) as advance:
        prepared = []
        for recording, truth in labelled:
            prepared.append(prepare_lane(recording, truth, profile=radar))
            advance(1)
        passes = site.PASSES if passes is None else passes
        result = site.adapt_model(base, prepared, method, passes, lambda: advance(1))
    print_warnings(result.warnings)
    adapted = record_training_lanes(result.model, labelled)
    adapted.save(out)
    for line in (*_format_table(result), *result.notes):
        print_line(line)
    print_line(f"Wrote the model {adapted.name} to {out}")


def _is_adapted_model(path: Path) -> bool:
    from sapper_config.base import InputError
    from sapper_workers.learning.origin import read_origin
    from sapper_workers.model.file import load_model

    try:
        return read_origin(load_model(path)).text.startswith("adapted to")
    except InputError:
        return False


def _format_table(result: AdaptationResult) -> Iterator[str]:
    from sapper.evaluation import roc

    lanes = next(iter(result.changes.values())).before
    yield f"Area: {lanes.area_m2:,.0f} m2. Mines: {len(lanes.mines)}."
    yield "Before > after. Each third of the ground is scored by a model fitted to the rest."
    headings = ("threshold", "false alarms", "mines found", "mean PD")[
        : 4 if len(lanes.mines) else 2
    ]
    yield f"{'':8}" + "".join(f"{heading:>16}" for heading in headings)
    for name, change in result.changes.items():
        sides = [
            (
                f"{threshold:.2f}",
                str((matches.false_alarms["score"] >= threshold).sum()),
                str((matches.mines["score"] >= threshold).sum()),
                f"{roc.compute_mean_pd(matches):.2f}",
            )[: len(headings)]
            for matches, threshold in zip(change[:2], change.thresholds, strict=True)
        ]
        yield f"{name:8}" + "".join(
            f"{f'{old} > {new}':>16}" for old, new in zip(*sides, strict=True)
        )
