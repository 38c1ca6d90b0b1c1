from pathlib import Path
from typing import Annotated

import typer

from sapper.cli.live import StateDir, resolve_state_dir
from sapper.cli.overwrite import Overwrite
from sapper.cli.shared import print_line, print_warnings

BenchmarkOption = Annotated[
    str | None,
    typer.Option(
        help="Add distance and bearing from this point: LATITUDE,LONGITUDE, UTM or MGRS.",
        metavar="POINT",
    ),
]


def export(
    out: Annotated[
        Path,
        typer.Option(
            help="Alarms: .csv, .json, .xlsx, .geojson, .kml, .gpkg, .shp, .shp.zip, "
            ".zip (for ATAK) or .cot.",
            metavar="FILE",
        ),
    ],
    state_dir: StateDir = None,
    coverage: Annotated[
        Path | None,
        typer.Option(help="Coverage: any format of --out but .zip and .cot.", metavar="FILE"),
    ] = None,
    lane: Annotated[
        list[str] | None, typer.Option(help="Only this lane; may be repeated.", metavar="ID")
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="One row for each object over all lanes.")
    ] = False,
    benchmark: BenchmarkOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Export the journal's alarms, digs and coverage, whether or not the daemon is running."""
    from sapper import exports
    from sapper.exports.coordinates import parse_benchmark
    from sapper.exports.summary import CAUTION, format_count
    from sapper.formats.outputs import check_outputs
    from sapper.state import read_journal_lanes

    exports.check_format(out)
    if coverage:
        exports.check_format(coverage, coverage=True)
    point = parse_benchmark(benchmark) if benchmark is not None else None
    check_outputs([out, coverage], overwrite=overwrite)
    lanes = read_journal_lanes(resolve_state_dir(state_dir), lane or ())
    warnings = exports.write_alarms(out, lanes, merge=merge, benchmark=point, overwrite=overwrite)
    if coverage:
        warnings += exports.write_coverage(coverage, lanes, benchmark=point, overwrite=overwrite)
    print_warnings(warnings)
    for state in lanes:
        ending = "still open" if state.is_open else state.end_reason
        ending += ", incomplete" * state.is_incomplete
        line = f"{state.id} ({state.source}, {ending}): {len(state.list_alarms())} alarms"
        line += f", {len(state.list_undug_alarms())} left to dig"
        if state.missed_mines:
            line += f", {format_count(len(state.missed_mines), 'missed mine')}"
        print_line(line)
    print_line(CAUTION if lanes else "The journal holds no lane yet.")
