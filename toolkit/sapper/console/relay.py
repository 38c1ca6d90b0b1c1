"""Holds one subscription to the daemon, and serves updates from it to any number of pages.

A page requests each update after it has applied the previous one. So nothing queues on a slow
link, and the page can bound an update's age on its own clock: it is no older than the request.
"""

import asyncio
import contextlib
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from sapper.console import tables
from sapper.console.changes import ChangeLog
from sapper.console.health import build_health
from sapper.console.pictures import PictureStore
from sapper.interlock import InterlockState, SubscriptionUpdate, poll_subscription
from sapper_protocol import Console, LinkError, Pictures
from sapper_protocol.codec import Malformed
from sapper_protocol.outbound import Event, FaultChange, Learning, Override, Picture

MAX_UPDATE_INTERVAL_S = 0.2
POLL_TIMEOUT_S = 0.1
COMMAND_TIMEOUT_S = 3.0
RIGHTS_INTERVAL_S = 5.0

type Scheduler = Callable[..., object]


class Cursor(BaseModel):
    """The versions that a page already has. Each `run` of the server counts from 0."""

    run: str = ""
    events: int = 0
    pictures: int = 0


class Relay:
    """Threads block on the daemon's sockets. All state changes happen in the event loop."""

    def __init__(self, address: str | None, key: Path | None) -> None:
        self.client = Console(address, key, COMMAND_TIMEOUT_S)
        self.state = InterlockState()
        self._changes = ChangeLog()
        self.pictures = PictureStore(self._changes)
        self._picture_subscription = Pictures(address, key)
        self._run_id = secrets.token_hex(6)
        self._can_command = True
        self._picture_position: tuple[str | None, float, float] = (None, 0.0, 0.0)
        self._changed = asyncio.Event()
        self._stopping = threading.Event()

    @contextlib.asynccontextmanager
    async def run_subscribers(self, _: object) -> AsyncIterator[None]:
        schedule = asyncio.get_running_loop().call_soon_threadsafe
        threads = [
            threading.Thread(target=target, args=(schedule,), daemon=True)
            for target in (self._receive_events, self._receive_pictures)
        ]
        for thread in (*threads, threading.Thread(target=self._poll_rights, daemon=True)):
            thread.start()
        yield
        self._stopping.set()
        for thread in threads:
            thread.join()

    @property
    def is_linked(self) -> bool:
        return not self.state.find_link_fault(time.monotonic())

    async def wait_for_update(self, cursor: Cursor) -> bytes:
        """Return what is newer than `cursor`: a 4-byte length, that much JSON, and pictures."""
        changes, pictures = self._changes, self.pictures
        if cursor.run != self._run_id:
            cursor = Cursor()
        elif (cursor.events, cursor.pictures) == (changes.version, pictures.version):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(MAX_UPDATE_INTERVAL_S):
                    await self._changed.wait()
        rows, data = pictures.get_rows_since(cursor.pictures)
        update = {
            "cursor": Cursor(run=self._run_id, events=changes.version, pictures=pictures.version),
            "health": self._get_health(),
            "canCommand": self._can_command,
            "rows": rows,
            **changes.get_changes_since(cursor.events),
        }
        text = to_json(update, inf_nan_mode="null")
        return len(text).to_bytes(4, "little") + text + data

    def apply_local_event(self, event: Event) -> None:
        """Apply an event that the daemon did not publish."""
        if changes := self.state.survey.apply_event(event):
            tables.record_changes(self._changes, changes)

    def _get_health(self) -> dict[str, Any]:
        now = time.monotonic()
        health = build_health(self.state, now)
        lane_id, along_m, picture_time = self._picture_position
        if lane_id and health.get("lane") == lane_id and now - picture_time < POLL_TIMEOUT_S:
            health["along_m"] = along_m  # pictures come with each scan, heartbeats less often
        return health

    def _receive_events(self, schedule: Scheduler) -> None:
        with self.client as client:
            while not self._stopping.is_set():
                update = poll_subscription(client, POLL_TIMEOUT_S)
                schedule(self._apply_update, update, time.monotonic())

    def _receive_pictures(self, schedule: Scheduler) -> None:
        with contextlib.closing(self._picture_subscription) as subscription:
            while not self._stopping.is_set():
                with contextlib.suppress(Malformed):  # the event thread reports a version mismatch
                    if pictures := subscription.poll():
                        schedule(self._apply_pictures, pictures)

    def _poll_rights(self) -> None:
        """Repeated, since a restarted daemon may give this key other rights."""
        while not self._stopping.is_set():
            with contextlib.suppress(LinkError, Malformed):
                self._can_command = self.client.status().can_command
                self._stopping.wait(RIGHTS_INTERVAL_S)
            self._stopping.wait(POLL_TIMEOUT_S)

    def _apply_update(self, update: SubscriptionUpdate, arrival_time: float) -> None:
        try:
            for changes in self.state.apply_update(update, arrival_time):
                tables.record_changes(self._changes, changes)
        except Exception as error:
            self.state.decoding_error = repr(error)  # an alarm may be missing from now on
            raise
        for message in update.messages:
            if isinstance(message, FaultChange | Override | Learning) and message.lane:
                tables.record_lane_log(self._changes, self.state.survey.lanes[message.lane])
        if update.messages:
            self._notify_waiters()

    def _apply_pictures(self, pictures: list[Picture]) -> None:
        for picture in pictures:
            if lane_id := picture.lane:
                self.pictures.add_picture(lane_id, picture)
                if len(picture.along_m):
                    self._picture_position = lane_id, float(picture.along_m[-1]), time.monotonic()
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()
