from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sapper.cli import options as o
from sapper.cli.shared import load_settings, print_line, print_warnings, show_progress

if TYPE_CHECKING:
    from sapper.detection import Detection
    from sapper.formats.truth import Target
    from sapper.plots.migration import DepthSlices
    from sapper.recording import Recording

IMAGE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg")
GEOTIFF_SUFFIXES = (".tif", ".tiff")
MAX_SHOWN_CHANNELS = 8
_SLICES = "Depth slices"


def plot(
    recording: o.Channels,
    out: Annotated[
        Path | None,
        typer.Option(
            help=".png, .pdf, .svg, .jpg, or .tif for slices; NAME.png here if left out.",
            metavar="FILE",
        ),
    ] = None,
    show: Annotated[
        list[int] | None,
        typer.Option(help="A channel to draw; may be repeated. By default, the strongest alarm's."),
    ] = None,
    from_m: Annotated[float | None, typer.Option(help="Where the picture starts.")] = None,
    to_m: Annotated[float | None, typer.Option(help="Where it ends.")] = None,
    truth: Annotated[
        Path | None, typer.Option(help="A truth file to draw.", metavar="FILE")
    ] = None,
    slices: Annotated[
        bool,
        typer.Option(
            "--slices",
            help="Draw migrated depth slices. With fixes, also write them as a GeoTIFF.",
            rich_help_panel=_SLICES,
        ),
    ] = False,
    velocity_m_per_ns: Annotated[
        float | None, typer.Option(help="In the soil; 0.1 if left out.", rich_help_panel=_SLICES)
    ] = None,
    max_depth_m: Annotated[
        float | None, typer.Option(help="Four wavelengths if left out.", rich_help_panel=_SLICES)
    ] = None,
    antenna_height_m: Annotated[
        float | None,
        typer.Option(help="The sharpest image's if left out.", rich_help_panel=_SLICES),
    ] = None,
    detector: o.Detector = None,
    model: o.ModelFile = None,
    all: o.All = False,
    profile: o.ProfileFile = None,
    config: o.ConfigFile = None,
    step_m: o.StepM = None,
    speed_kmh: o.SpeedKmh = None,
    sample_interval_ns: o.SampleIntervalNs = None,
    channel_spacing_m: o.ChannelSpacingM = None,
    channel: o.Channel = None,
) -> None:
    """Draw B-scans and a plan view, or depth slices, with alarms and coverage."""
    from sapper.formats import ReadOptions, open_recording
    from sapper.formats.outputs import check_outputs
    from sapper.formats.survey import LaneFrame
    from sapper.formats.truth import read_truth
    from sapper_config.base import InputError

    for option, value, low, high in (
        ("velocity-m-per-ns", velocity_m_per_ns, 0.03, 0.3),
        ("max-depth-m", max_depth_m, 0.01, 100),
        ("antenna-height-m", antenna_height_m, 0, 10),
    ):
        if value is not None and not (slices and low <= value <= high):
            raise InputError(f"--{option} needs --slices, and {low:g} to {high:g}; got {value:g}")
    settings, radar, position = load_settings(config, profile)
    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    lane = open_recording(recording, options, load=True)
    out = out or Path(f"{lane.name}.png")
    if out.suffix.lower() not in (suffixes := IMAGE_SUFFIXES + GEOTIFF_SUFFIXES * slices):
        raise InputError(f"{out}: this picture is written as one of {' '.join(suffixes)}")
    if out.suffix.lower() in GEOTIFF_SUFFIXES and not lane.fixes.size:
        raise InputError(f"{out}: a GeoTIFF needs fixes, and {lane.name} has none")
    check_outputs([out], lane.files)
    targets = (
        read_truth(truth, LaneFrame(lane.geometry, lane.build_track(position))) if truth else []
    )
    channel_count = lane.geometry.channels
    if show and (len(show) > MAX_SHOWN_CHANNELS or not set(show) <= set(range(channel_count))):
        raise InputError(
            f"--show takes up to {MAX_SHOWN_CHANNELS} of channels 0 to {channel_count - 1}"
        )
    span_m = _select_span(lane, from_m, to_m)

    from sapper.detection import detect
    from sapper.plots.images import build_images
    from sapper.plots.lane import draw_lane
    from sapper.plots.migration import compute_depth_slices
    from sapper_workers.model.file import load_model

    loaded = load_model(model or settings.model)
    with show_progress("Drawing", 2 * len(lane.scans)) as advance:
        result = detect(
            lane,
            detector,
            loaded,
            all,
            settings=settings,
            profile=radar,
            position=position,
            progress=advance,
        )
        print_warnings(result.warnings, lane.name)
        if not slices:
            show = show or [_find_strongest_channel(result, span_m)]
            images = build_images(lane, result, loaded, radar, span_m, show, advance)
            draw_lane(out, result, images, span_m, targets)
            paths = [out]
        elif result.calibration:
            velocity = velocity_m_per_ns or settings.soil_velocity_m_per_ns
            migrated = compute_depth_slices(
                lane, result.calibration, span_m, velocity, max_depth_m, antenna_height_m, advance
            )
            paths = _write_slices(out, result, migrated, targets)
        else:
            raise InputError(f"{lane.name}: no channel shows a ground bounce to measure depth from")
    for path in paths:
        print_line(str(path))


def _select_span(lane: Recording, from_m: float | None, to_m: float | None) -> tuple[float, float]:
    from sapper_config.base import InputError

    half_step_m = lane.geometry.scan_spacing_m / 2
    start_m, end_m = lane.odometer_m.min() - half_step_m, lane.odometer_m.max() + half_step_m
    span_m = (
        start_m if from_m is None else max(start_m, from_m),
        end_m if to_m is None else min(end_m, to_m),
    )
    if not span_m[0] < span_m[1]:
        raise InputError(f"--from-m and --to-m leave nothing of a lane that ends at {end_m:.2f} m")
    return span_m


def _find_strongest_channel(result: Detection, span_m: tuple[float, float]) -> int:
    across_m = result.geometry.channel_across_m
    alarms = [alarm for alarm in result.alarms if span_m[0] <= alarm.along_m <= span_m[1]]
    strongest = max(alarms, key=lambda alarm: alarm.confidence, default=None)
    position_m = strongest.across_m if strongest else across_m[len(across_m) // 2]
    return min(range(len(across_m)), key=lambda index: abs(across_m[index] - position_m))


def _write_slices(
    out: Path, result: Detection, slices: DepthSlices, truth: list[Target]
) -> list[Path]:
    """Write the picture and, where there are fixes, the GeoTIFF. Return the paths written."""
    from sapper.plots.geotiff import is_own_geotiff, write_geotiff
    from sapper.plots.slices import draw_slices
    from sapper_config.base import InputError

    if out.suffix.lower() in GEOTIFF_SUFFIXES:
        if not result.track:
            raise InputError(f"{out}: a GeoTIFF needs fixes, and {result.name} has no valid one")
        write_geotiff(out, slices, result.geometry, result.track)
        return [out]
    draw_slices(out, result, slices, truth)
    if not result.track:
        return [out]
    geotiff = out.with_suffix(".tif")
    try:
        if geotiff.exists() and not is_own_geotiff(geotiff):
            raise InputError(f"{geotiff} exists, and is kept: name the GeoTIFF with --out")
        write_geotiff(geotiff, slices, result.geometry, result.track)
    except InputError as error:
        print_warnings([str(error)])
        return [out]
    return [out, geotiff]
