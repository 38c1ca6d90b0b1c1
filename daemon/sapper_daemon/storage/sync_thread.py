"""Syncs files in the background, so that a slow card delays no scan and no alarm."""

import contextlib
import os
import queue
import threading
from pathlib import Path

SYNC_INTERVAL_S = 2.0
"""For scans and coverage: the most that a power cut loses, beyond the disk's own delay."""


class SyncThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.error: str | None = None
        """Why the last sync failed, if it did."""
        self._queue: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._queued_paths: set[Path] = set()
        self.start()

    def request_sync(self, path: Path) -> None:
        if path not in self._queued_paths:
            self._queued_paths.add(path)
            self._queue.put(path)

    def stop(self) -> None:
        self._queue.put(None)

    def run(self) -> None:
        while path := self._queue.get():
            self._queued_paths.discard(path)
            try:
                with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                    os.fsync(file.fileno())
                self.error = None
            except OSError as error:
                self.error = error.strerror
