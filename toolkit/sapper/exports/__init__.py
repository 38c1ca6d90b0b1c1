"""Alarms and coverage as files, in the format that the file name's extension selects."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sapper.exports import cot, gis, maps, tables
from sapper.exports.containers import check_container
from sapper.exports.coordinates import Benchmark
from sapper.exports.dataset import Content, Dataset
from sapper.formats.outputs import check_outputs
from sapper.state import LaneState, convert_to_lane_state
from sapper_config.base import InputError
from sapper_config.files import replace_atomically

if TYPE_CHECKING:
    from sapper.detection import Detection

__all__ = ["Benchmark", "check_format", "write_alarms", "write_coverage"]

type Writer = Callable[[Path, Dataset], None]
"""Writes the path, and any companion files into its directory. Warnings go to the dataset."""

COVERAGE_WRITERS: dict[str, Writer] = {
    ".csv": tables.write_csv,
    ".json": tables.write_json,
    ".xlsx": tables.write_xlsx,
    ".geojson": maps.write_geojson,
    ".kml": maps.write_kml,
    ".gpkg": gis.write_geopackage,
    ".shp": gis.write_shapefiles,
    ".shp.zip": gis.write_zipped_shapefiles,
}
ALARM_WRITERS: dict[str, Writer] = COVERAGE_WRITERS | {
    ".zip": cot.write_data_package,
    ".cot": cot.write_events_and_package,
    ".xml": cot.write_events,
}
_SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")


def check_format(path: Path | str, coverage: bool = False) -> str:
    """Return the extension that selects the format of `path`, or raise if there is none."""
    writers, name = COVERAGE_WRITERS if coverage else ALARM_WRITERS, Path(path).name.lower()
    if extensions := [extension for extension in writers if name.endswith(extension)]:
        return max(extensions, key=len)
    subject = "coverage is" if coverage else "alarms are"
    raise InputError(f"{path}: {subject} written as one of {' '.join(writers)}")


def write_alarms(
    path: Path | str,
    lanes: Sequence[LaneState | Detection],
    *,
    merge: bool = False,
    benchmark: Benchmark | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write alarms and missed mines, with the coverage if the format has layers.

    `merge` gives one row for each object over all lanes, `benchmark` adds distances and bearings
    from that point, and `overwrite` permits replacing a file that holds other data.
    Returns warnings, which the user must be shown.
    """
    return _write_files(Path(path), "objects" if merge else "alarms", lanes, benchmark, overwrite)


def write_coverage(
    path: Path | str,
    lanes: Sequence[LaneState | Detection],
    *,
    benchmark: Benchmark | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write the coverage alone. The arguments and the result are those of `write_alarms`."""
    return _write_files(Path(path), "coverage", lanes, benchmark, overwrite)


def _write_files(
    path: Path,
    content: Content,
    lanes: Sequence[LaneState | Detection],
    benchmark: Benchmark | None,
    overwrite: bool,
) -> list[str]:
    """Nothing is replaced until every file of the export is complete and has passed the guard."""
    extension = check_format(path, content == "coverage")
    check_outputs([path], overwrite=overwrite)
    dataset = Dataset(list(map(convert_to_lane_state, lanes)), content, benchmark)
    with tempfile.TemporaryDirectory(prefix="sapper-export-") as staging_directory:
        staged = Path(staging_directory, path.name[: -len(extension)] + extension)
        ALARM_WRITERS[extension](staged, dataset)
        targets = {file: path.with_name(file.name) for file in staged.parent.iterdir()}
        targets[staged] = path
        check_outputs(targets.values(), overwrite=overwrite)
        for target in () if overwrite else targets.values():
            check_container(target)
        for file, target in targets.items():
            with replace_atomically(target) as temporary_path:
                shutil.copyfile(file, temporary_path)
            if file.suffix == ".shp":  # a GIS would use the previous file's index, and hide rows
                for suffix in _SHAPEFILE_INDEXES:
                    target.with_suffix(suffix).unlink(missing_ok=True)
    return [f"{path}: {warning}" for warning in dataset.warnings]
