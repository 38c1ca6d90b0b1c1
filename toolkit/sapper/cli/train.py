from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import load_settings, print_line, print_warnings, show_progress

STEPS = 2500


def _is_model(path: Path) -> bool:
    from sapper_config.base import InputError
    from sapper_workers.model.file import load_model

    try:
        return bool(load_model(path))
    except InputError:
        return False


def train(
    lanes: o.Lanes,
    out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL.npz")],
    steps: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=1_000_000,
            help=f"For each network: {STEPS} if left out. 0 keeps the shipped networks.",
        ),
    ] = None,
    practice: Annotated[
        list[Path] | None,
        typer.Option(
            help="More lanes, which teach only the network and set no threshold. With them it "
            "starts from --model or from nothing, and without them from the shipped network.",
            metavar="LANE",
        ),
    ] = None,
    validation: Annotated[
        list[Path] | None,
        typer.Option(
            help="Lanes that teach nothing, and set the network's thresholds.", metavar="LANE"
        ),
    ] = None,
    empty: Annotated[
        bool,
        typer.Option(
            "--empty",
            help="The lanes hold no mine and need no truth. Refit only the autoencoder of --model.",
        ),
    ] = False,
    model: o.ModelFile = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
    overwrite: Overwrite = False,
    profile: o.ProfileFile = None,
    config: o.ConfigFile = None,
    channel: o.Channel = None,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
) -> None:
    """Train a model on lanes with known mines, and score it on lanes left out."""
    from importlib.util import find_spec

    from sapper.evaluation.lanes import check_truth, find_lanes
    from sapper.formats import ReadOptions, open_recording
    from sapper.formats.outputs import check_outputs
    from sapper.formats.survey import LaneFrame
    from sapper.formats.truth import find_truth_file, read_truth
    from sapper_config.base import InputError
    from sapper_workers.model.file import SHIPPED, load_model

    if (practice or validation) and (empty or steps == 0):
        raise InputError(
            "--practice and --validation are for the network, which --empty and --steps 0 keep"
        )
    if not find_spec("torch"):
        if steps or empty or practice or validation:
            raise InputError("training a network needs PyTorch: install sapper with [train]")
        if steps is None:
            print_warnings(
                ["PyTorch is not installed, so the shipped networks are kept as they are"]
            )
        steps = 0
    own, extra, held_out = (find_lanes(given or []) for given in (lanes, practice, validation))
    paths = own + extra + held_out
    for path, count in Counter(path.resolve() for path in paths).items():
        if count > 1:
            raise InputError(f"{path} is given twice, so it could not be left out")
    _, radar, position = load_settings(config, profile)
    reading = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    recordings = [open_recording(path, reading) for path in paths]
    inputs = [model or SHIPPED, *(file for recording in recordings for file in recording.files)]
    check_outputs([out], inputs, overwrite=overwrite, is_own_output=_is_model)
    frames = (LaneFrame(r.geometry, r.build_track(position)) for r in recordings)
    truths = [
        [] if empty else read_truth(find_truth_file(path), frame)
        for path, frame in zip(paths, frames, strict=True)
    ]
    for path, recording, truth in zip(paths, recordings, truths, strict=True):
        print_warnings([*recording.warnings, *check_truth(truth, recording)], str(path))

    if empty:
        from sapper.training.autoencoder import REFIT_STEPS, refit_autoencoder
        from sapper.training.lanes import prepare_lane

        start, prepared = (
            load_model(model),
            [prepare_lane(recording, [], profile=radar) for recording in recordings],
        )
        steps = steps or REFIT_STEPS
        with show_progress("Training", steps) as advance:
            trained = refit_autoencoder(start, prepared, steps, seed, lambda: advance(1))
        trained.save(out)
    else:
        from sapper.evaluation.summary import summarise_matches
        from sapper.evaluation.table import format_table
        from sapper.training import recipe

        steps = STEPS if steps is None else steps
        labelled = dict(zip(paths, zip(recordings, truths, strict=True), strict=True))
        data = recipe.TrainingData(
            lanes=[labelled[path] for path in own],
            groups=[path.parent for path in own],
            practice=[labelled[path] for path in extra],
            validation=[labelled[path] for path in held_out],
            profile=radar,
            start=load_model(model) if model else None,
        )
        with show_progress("Training", recipe.count_progress_steps(data, steps)) as advance:
            result = recipe.train_model(data, steps, seed, lambda: advance(1))
        trained = result.model
        trained.save(out)
        if result.held_out:
            print_line("On lanes left out of training, with bounds of 95%:")
            for line in format_table(
                {name: summarise_matches(m) for name, m in result.held_out.items()}
            ):
                print_line(line)
        else:
            print_warnings(
                ["with no lane to leave out, expect more false alarms than the thresholds say"]
            )
    print_line(f"Wrote the model {trained.name} to {out}")
