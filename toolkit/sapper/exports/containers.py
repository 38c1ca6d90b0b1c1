"""Keeps an export from replacing an archive or a GeoPackage that holds other data."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

from sapper_config.base import InputError

_ARCHIVE_COMMENT = b"sapper export"
_OWN_LAYERS = frozenset({"alarms", "wires", "coverage", "lanes"})


def create_archive(path: Path) -> zipfile.ZipFile:
    """Return a new zip archive that a later export may replace."""
    archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED)
    archive.comment = _ARCHIVE_COMMENT
    return archive


def check_container(path: Path) -> None:
    """Raise if `path` is a zip archive or a GeoPackage, but not an earlier export."""
    if path.is_file() and path.stat().st_size and not _is_replaceable(path):
        raise InputError(f"{path} holds other data: choose another name, or give --overwrite")


def _is_replaceable(path: Path) -> bool:
    try:
        match path.suffix.lower():
            case ".zip":
                with zipfile.ZipFile(path) as archive:
                    return archive.comment == _ARCHIVE_COMMENT
            case ".gpkg":
                uri = f"{path.absolute().as_uri()}?mode=ro"
                with closing(sqlite3.connect(uri, uri=True)) as database:
                    rows = database.execute("SELECT table_name FROM gpkg_contents")
                    return _OWN_LAYERS.issuperset(name for (name,) in rows)
    except zipfile.BadZipFile, sqlite3.Error:
        return False
    return True
