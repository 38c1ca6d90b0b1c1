"""Sensors & Software .GPZ projects: zip archives of DT1 lines.

One line of a project is named by a path through the archive: site.gpz/Lineset/line1.dt1.
"""

import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path, PurePosixPath

from sapper.formats.contents import FileContents
from sapper.formats.dt1 import read_dt1
from sapper.formats.text import check_compression_ratio, split_numbers
from sapper_config.base import InputError

LINE_SUFFIXES = (".dt1", ".hd", ".gps")


def find_project(path: Path) -> Path | None:
    """Return the project that `path` leads through, if it does."""
    projects = (parent for parent in path.parents if parent.suffix.lower() == ".gpz")
    return next(filter(Path.is_file, projects), None)


def list_lines(project: Path) -> list[Path]:
    """Return the path of each line in `project`, in natural order."""
    with zipfile.ZipFile(project) as archive:
        lines = [project / member for member in _index_members(archive)]
    return sorted((line for line in lines if line.suffix.lower() == ".dt1"), key=split_numbers)


def read_gpz(path: Path) -> FileContents:
    """Read a project's only line, or the line that `path` leads to."""
    project = find_project(path) or path
    lines = list_lines(project)
    if not lines:
        raise InputError("the project holds no .dt1 line")
    if path == project and len(lines) > 1:
        raise InputError(f"the project holds {len(lines)} lines: name one, such as {lines[0]}")
    if path != project and path not in lines:
        raise InputError(f"the project has no such line; its first is {lines[0]}")
    line = (lines[0] if path == project else path).relative_to(project)

    directory = Path(tempfile.mkdtemp(prefix="sapper-gpz-"))
    try:
        _extract_line(project, line, directory)
        contents = read_dt1(directory / line.name)
    except BaseException:
        shutil.rmtree(directory)
        raise
    weakref.finalize(contents.scans, shutil.rmtree, directory, ignore_errors=True)
    contents.format += ", in a GPZ project"
    contents.files = [] if path == project else [project]
    return contents


def _extract_line(project: Path, line: Path, directory: Path) -> None:
    with zipfile.ZipFile(project) as archive:
        for member, info in _index_members(archive).items():
            is_same_line = str(member.with_suffix("")).lower() == str(line.with_suffix("")).lower()
            if is_same_line and member.suffix.lower() in LINE_SUFFIXES:
                check_compression_ratio(info)
                with archive.open(info) as source, (directory / member.name).open("wb") as file:
                    shutil.copyfileobj(source, file)


def _index_members(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """Windows may separate names with backslashes, and macOS adds a hidden twin of each file."""
    members = {
        PurePosixPath(info.filename.replace("\\", "/").lstrip("/")): info
        for info in archive.infolist()
        if not info.is_dir()
    }
    return {name: info for name, info in members.items() if name.name[:1] not in ("", ".")}
