"""Atomic, durable file replacement: a reader sees the old file or the whole new one."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replace_atomically(path: Path | str, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    The temporary path has the same name, in a private directory, so that libraries choose the
    format from it and no other user can read it early. The new file gets `mode`, or else the mode
    and owner of the file that it replaces. A symbolic link is followed.
    """
    destination = Path(path).resolve()
    previous = destination.stat() if destination.exists() else None
    if previous and not stat.S_ISREG(previous.st_mode):
        raise OSError(f"cannot write {path}: it is not a regular file")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.parent) as directory:
        temporary_path = Path(directory, destination.name)
        yield temporary_path
        with temporary_path.open("rb") as file:
            # An unprivileged user cannot change the owner, and FAT stores no owner or mode.
            if previous:
                for owner in (-1, previous.st_uid):
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), owner, previous.st_gid)
                with suppress(PermissionError):
                    os.fchmod(file.fileno(), stat.S_IMODE(previous.st_mode))
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        temporary_path.replace(destination)
    sync_directory(destination.parent)


def write_atomically(path: Path | str, data: bytes | str, mode: int | None = None) -> None:
    """Replace `path` with `data`. Text is written as UTF-8."""
    with replace_atomically(path, mode) as temporary_path:
        temporary_path.write_bytes(data.encode() if isinstance(data, str) else data)


def sync_directory(path: Path) -> None:
    """Make the creation, renaming and removal of the entries of `path` survive a power loss."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
