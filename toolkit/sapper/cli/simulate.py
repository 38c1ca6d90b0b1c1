import filecmp
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sapper.cli.live import Address, KeyFile
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import print_line, show_progress

if TYPE_CHECKING:
    from sapper.formats.truth import Target

_GROUND, _RADAR, _LIVE = "The ground", "The radar", "Streaming"
_WRITER = "simulate"


def _check_same_truth(path: Path, targets: list[Target]) -> None:
    """Refuse to replace `path`, unless it holds just what this simulation would write."""
    from tempfile import TemporaryDirectory

    from sapper.formats.truth import write_truth
    from sapper_config.base import InputError

    with TemporaryDirectory() as directory:
        write_truth(expected := Path(directory, "truth.csv"), targets)
        if not filecmp.cmp(path, expected, shallow=False):
            raise InputError(f"{path} exists: choose another name, or give --overwrite")


def simulate(
    lane: Annotated[
        Path | None, typer.Argument(help="The .npz file to write. Its truth goes beside it.")
    ] = None,
    length_m: Annotated[float, typer.Option(help="Length of the lane.")] = 50,
    seed: Annotated[int, typer.Option(help="The same seed gives the same lane.")] = 0,
    soil: Annotated[
        str, typer.Option(help="sand, gravel, dirt, loam or clay.", rich_help_panel=_GROUND)
    ] = "dirt",
    terrain: Annotated[
        str | None,
        typer.Option(
            help="Field ground, with its threats and clutter: road, dirt, sand, clay, gravel, "
            "ploughed, grass or mixed.",
            rich_help_panel=_GROUND,
        ),
    ] = None,
    solver: Annotated[
        Literal["split-step", "full-wave"] | None,
        typer.Option(help="For --terrain: split-step if left out.", rich_help_panel=_GROUND),
    ] = None,
    later_soil: Annotated[
        str | None, typer.Option(help="The soil of the second half.", rich_help_panel=_GROUND)
    ] = None,
    mines_per_m2: Annotated[
        float, typer.Option(help="0 gives an empty lane.", rich_help_panel=_GROUND)
    ] = 0.14,
    clutter: Annotated[
        float, typer.Option(help="Scales the rocks, roots and the like.", rich_help_panel=_GROUND)
    ] = 1,
    scatter: Annotated[
        list[str] | None,
        typer.Option(
            help="More items at random, so many per m2: wire=0.05.",
            metavar="TYPE=RATE",
            rich_help_panel=_GROUND,
        ),
    ] = None,
    place: Annotated[
        list[str] | None,
        typer.Option(
            help="One item at a position in metres: plastic_small,6,1.5,0.03.",
            metavar="TYPE,ALONG,ACROSS[,DEPTH]",
            rich_help_panel=_GROUND,
        ),
    ] = None,
    origin: Annotated[
        str | None,
        typer.Option(
            help="Start a winding road here, with GNSS fixes.",
            metavar="LAT,LON",
            rich_help_panel=_GROUND,
        ),
    ] = None,
    antenna: Annotated[
        str, typer.Option(help="default, ground, low, wide or monocycle.", rich_help_panel=_RADAR)
    ] = "default",
    radar: Annotated[
        list[str] | None,
        typer.Option(
            help="Change the radar: channels=9, samples=256, step_m=0.05, height_m=0.3, ...",
            metavar="NAME=VALUE",
            rich_help_panel=_RADAR,
        ),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Send the scans to the daemon.", rich_help_panel=_LIVE)
    ] = False,
    speed_kmh: Annotated[float, typer.Option(help="Driving speed.", rich_help_panel=_LIVE)] = 9,
    fast: Annotated[
        bool, typer.Option("--fast", help="As fast as the daemon can.", rich_help_panel=_LIVE)
    ] = False,
    truth: Annotated[Path | None, typer.Option(help="Write the truth to this file.")] = None,
    overwrite: Overwrite = False,
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Simulate a drive over a mined road, into a file or live to the daemon."""
    from dataclasses import replace

    from sapper.formats.lane import LANE_SIDECARS, check_lane_output, write_lane
    from sapper.formats.outputs import check_outputs, remove_sidecars
    from sapper.formats.truth import write_truth
    from sapper.simulator import SOILS, Scene, Simulation, parsing
    from sapper_config.base import InputError
    from sapper_config.files import write_atomically

    if live == (lane is not None):
        raise InputError("name a file to write, such as lane.npz, or pass --live, but not both")
    if lane and lane.suffix.lower() != ".npz":
        raise InputError(f"{lane}: a lane's name ends in .npz")
    if not 0 < speed_kmh <= 1000:
        raise InputError(f"--speed-kmh is {speed_kmh:g}: it must be over 0, up to 1000")
    if solver and not terrain:
        raise InputError("--solver goes with --terrain")
    if terrain and (later_soil or soil != "dirt"):
        raise InputError("--terrain draws its own soil, so it goes with no --soil or --later-soil")
    check_outputs([lane, truth], overwrite=True)
    if lane:
        check_lane_output(lane, _WRITER, overwrite)
    beside = lane and lane.with_suffix(".truth.csv")
    scene = Scene(
        mines_per_m2,
        clutter=clutter,
        extras_per_m2=parsing.parse_rates(scatter or ()),
        items=[parsing.parse_item(text, seed + n) for n, text in enumerate(place or ())],
        later_soil=parsing.get_preset("soil", later_soil, SOILS) if later_soil else None,
    )
    array = parsing.parse_radar(antenna, radar or ())
    simulation = Simulation(length_m, seed, array, parsing.get_preset("soil", soil, SOILS), scene)
    name = lane.stem if lane else f"simulated-{seed}"
    if terrain:
        from sapper.simulator.field import move_to_terrain
        from sapper.simulator.full_wave import solve
        from sapper.simulator.split_step import solve_split_step

        simulation = move_to_terrain(simulation, terrain)
        with show_progress("Solving", simulation.count) as advance:
            exact = solver == "full-wave"
            recording = (
                solve(simulation, name, advance) if exact else solve_split_step(simulation, name)
            )
    else:
        recording = simulation.recording(name)
    fixes = None
    if origin is not None:
        from sapper.simulator.road import Road, format_nmea

        road = Road(length_m, *parsing.parse_numbers("--origin", origin.split(","), "LAT,LON", 2))
        fixes = road.compute_fixes(array.step_m, speed_kmh)

    targets = simulation.truth()
    if truth and truth != beside and truth.exists() and not overwrite:
        _check_same_truth(truth, targets)
    truth = truth or beside
    with show_progress("Simulating", simulation.count) as advance:
        if lane:
            write_lane(lane, recording, progress=advance, writer=_WRITER)
            remove_sidecars(lane, LANE_SIDECARS)  # they describe the lane that this one replaces
        if truth:
            write_truth(truth, targets)
        if lane and fixes is not None:
            sentences = "".join(f"{line}\n" for line in format_nmea(fixes))
            write_atomically(lane.with_suffix(".nmea"), sentences)
        if live:
            from sapper.playback import replay_recording

            recording.scans[:1]  # loading the kernels later would look like a radar gone quiet
            recording = recording if fixes is None else replace(recording, fixes=fixes)
            replay_recording(
                recording, "simulation", None if fast else speed_kmh, address, key, advance
            )
    mines = sum(target.kind == "mine" for target in targets)
    print_line(
        f"{f'Wrote {lane}' if lane else 'Sent'}: {length_m:g} m, {simulation.count:,} scans of "
        f"{array.channels} x {array.samples}, {mines:,} mines{f' (in {truth})' if truth else ''}"
    )
