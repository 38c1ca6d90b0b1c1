"""Opens the journal for writing, checks it when the daemon starts, and closes it at the exit."""

import contextlib
import os
import sqlite3
from pathlib import Path

from sapper_config.base import InputError
from sapper_daemon.storage import salvage, schema, spill
from sapper_daemon.storage.loss_markers import LossMarker, write_loss_marker
from sapper_daemon.storage.reader import JournalReader

SKIPPED_IDS = 1000
SKIPPED_SEQS = 100_000
"""How far the numbering jumps if the last numbers issued may not have reached the disk."""


def connect_journal(state_dir: Path) -> sqlite3.Connection:
    """Open the journal for writing, creating or migrating it as needed."""
    path = state_dir / schema.FILE
    if (state_dir / salvage.SALVAGED_FILE).exists():
        salvage.install_salvaged_journal(state_dir)
    database = sqlite3.connect(path, timeout=0.05)
    try:
        version = schema.read_version(database, path)
        database.execute("PRAGMA journal_mode = WAL")
        # A commit then only reaches the operating system; `Journal.sync` takes it to the disk.
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA cache_size = -500")
        schema.migrate_database(database, version)
    except BaseException:
        database.close()
        raise
    return database


def prepare_journal(state_dir: Path) -> str | None:
    """Salvage, migrate and preallocate. Return a sentence if the journal was damaged.

    A full disk raises nothing here: it is reported as a fault, and detection goes on.
    """
    damage = None
    with contextlib.suppress(OSError):
        spill.allocate_spill_file(state_dir)
    with contextlib.suppress(OSError, sqlite3.Error):
        if _is_emptied(state_dir) or salvage.is_damaged(state_dir / schema.FILE):
            backup = salvage.salvage_journal(state_dir)
            damage = f"the journal was damaged: it was salvaged, and is kept as {backup.name}"
        connect_journal(state_dir).close()
    with (
        contextlib.suppress(OSError, InputError),
        contextlib.closing(spill.SpillWriter(state_dir)) as spill_file,
    ):
        _begin_run(state_dir, spill_file, was_damaged=bool(damage))
    return damage


def finalize_journal(state_dir: Path) -> None:
    """Leave the journal as one file, which can be copied alone and read from read-only media."""
    with (
        contextlib.suppress(sqlite3.Error, OSError),
        contextlib.closing(connect_journal(state_dir)) as database,
    ):
        database.execute("PRAGMA journal_mode = DELETE")
    with contextlib.suppress(OSError), contextlib.closing(spill.SpillWriter(state_dir)) as file:
        file.update_header(is_clean=True)
        os.fsync(file.descriptor)


def _is_emptied(state_dir: Path) -> bool:
    """SQLite takes a file truncated to nothing for a new one, and deletes its write-ahead log."""
    path, log_path = state_dir / schema.FILE, state_dir / f"{schema.FILE}-wal"
    if not path.exists() or path.stat().st_size:
        return False
    if log_path.exists() and log_path.stat().st_size:
        return True
    with (state_dir / spill.FILE).open("rb") as file:
        header = spill.read_header(file.fileno())
    return bool(header and header.last_event_seq and header.start == header.end)


def _begin_run(state_dir: Path, spill_file: spill.SpillWriter, was_damaged: bool) -> None:
    header, boot_id = spill_file.header, spill.read_boot_id()
    with JournalReader(state_dir) as reader:
        last_seq, last_id, last_event_seq = reader.read_last_numbers()
        lane = reader.read_last_event("lane")
    if lane and lane.state == "open" and last_event_seq < header.last_event_seq:
        # The journal has lost its end, as when its write-ahead log was deleted.
        write_loss_marker(state_dir, LossMarker("damaged", 0, 0, lane.lane))
    last_seq, last_id = max(last_seq, header.last_seq), max(last_id, header.last_id)
    # After a crash within one boot, the page cache has kept every write.
    lost_power = not header.is_clean and header.boot_id != boot_id
    if lost_power or (was_damaged and not spill_file.had_header):
        last_seq, last_id = last_seq + SKIPPED_SEQS, last_id + SKIPPED_IDS
    spill_file.update_header(
        last_seq=last_seq,
        last_id=last_id,
        last_event_seq=last_event_seq,
        is_clean=False,
        boot_id=boot_id,
    )
    os.fsync(spill_file.descriptor)
