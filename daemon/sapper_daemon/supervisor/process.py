"""Starts the other processes, restarts those that die or hang, and stops them in order."""

import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import wait

import structlog

from sapper_daemon.fusion.process import run_fusion
from sapper_daemon.ingest.process import run_ingest
from sapper_daemon.learner import process as learning
from sapper_daemon.runtime.context import ProcessContext
from sapper_daemon.runtime.shared_state import PIPELINE_ROLES, POINTS_PER_CRASH
from sapper_daemon.supervisor.child import TIMEOUT_MULTIPLIER, ChildProcess
from sapper_daemon.supervisor.notify import notify_systemd
from sapper_daemon.worker.process import run_array_worker, run_channel_worker

POLL_INTERVAL_S = 0.1
DRAIN_TIMEOUT_S = 10.0
EXIT_TIMEOUT_S = 3.0
WATCHDOG_INTERVAL_S = 0.5
PROGRESS_TIMEOUT_S = 1.0  # without progress for this long, the watchdog is not notified

log = structlog.get_logger()


class SupervisorError(OSError):
    """The daemon exits with an error, for the service manager to restart it."""


class Supervisor:
    def __init__(self, context: ProcessContext) -> None:
        self._context, self._shared, self._limits = context, context.shared, context.settings.limits
        roles = self.list_roles()
        self._shared.process_count = len(roles) + 1
        self._shared.slots[0].role, self._shared.slots[0].pid = b"supervisor", os.getpid()
        slots = self._shared.get_process_slots()[1:]
        self._children = [
            ChildProcess(role, target, context, slot)
            for (role, target), slot in zip(roles, slots, strict=True)
        ]
        self._failure_times: deque[float] = deque()
        self._drain_deadline = math.inf
        self._progress = (0, time.monotonic())  # the last finished batch, and when none was overdue
        self._last_watchdog_time = 0.0

    def list_roles(self) -> list[tuple[str, Callable[[ProcessContext], None]]]:
        settings = self._context.settings
        roles: list[tuple[str, Callable[[ProcessContext], None]]] = [
            ("ingest", run_ingest),
            *(
                ("worker", partial(run_channel_worker, index=i))
                for i in range(self._context.workers)
            ),
            ("worker-array", run_array_worker),
            ("fusion", run_fusion),
        ]
        if settings.learn:
            roles.append(("learner", learning.run))
        if settings.raw:
            from sapper_daemon.ingest import raw_source

            roles.append(("source", raw_source.run))
        if settings.metrics:
            from sapper_daemon.supervisor import metrics

            roles.append(("metrics", metrics.run_metrics))
        return roles

    def run(self) -> None:
        """Return after a stop signal, once the pipeline has drained."""
        shared, started = self._shared, []
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if (
                signal.getsignal(signal_number) != signal.SIG_IGN or signal_number != signal.SIGHUP
            ):  # nohup
                signal.signal(signal_number, self._start_drain)
        shared.epoch = 1
        try:
            for child in self._children:
                child.start()
                started.append(child)
            while not shared.drained:
                sentinels = [child.process.sentinel for child in self._children]
                self._check_children(
                    wait(sentinels, POLL_INTERVAL_S if shared.ready else 0.01), time.monotonic()
                )
            shared.stopping, deadline = True, time.monotonic() + EXIT_TIMEOUT_S
            for child in self._children:
                child.process.join(max(0, deadline - time.monotonic()))
        finally:
            for child in started:
                child.kill()

    def _start_drain(self, *_: object) -> None:
        if not self._shared.draining:
            self._shared.draining, self._drain_deadline = True, time.monotonic() + DRAIN_TIMEOUT_S
            notify_systemd("STOPPING=1")

    def _check_children(self, ended: Sequence[object], now: float) -> None:
        shared, hang_s = self._shared, self._limits.hang_s
        if now > self._drain_deadline:
            raise SupervisorError(
                f"draining took over {DRAIN_TIMEOUT_S:g} s; the next start resumes the lane"
            )
        failed = {c: "ended" for c in self._children if c.process.sentinel in ended}
        failed |= {c: "hung" for c in self._children if c not in failed and c.is_hung(now, hang_s)}
        is_delay_expected = failed or any(
            c.slot.compiling for c in self._children if c.role in PIPELINE_ROLES
        )
        has_unfinished_batches = (
            shared.lane_size and shared.finished_batch_id < shared.dispatched_batch_id
        )
        if (
            shared.finished_batch_id != self._progress[0]
            or is_delay_expected
            or not has_unfinished_batches
        ):
            self._progress = (shared.finished_batch_id, now)
        if failed or now - self._progress[1] > (TIMEOUT_MULTIPLIER + 1) * hang_s:
            return self._restart_children(failed, now)
        if not shared.ready and all(child.slot.progress_time for child in self._children):
            shared.ready = True
            notify_systemd("READY=1", f"STATUS=Listening at {self._context.settings.address}")
            log.info(
                "ready",
                address=self._context.settings.address,
                state_dir=str(self._context.settings.state_dir),
                workers=self._context.workers,
                model=shared.model.decode(),
            )
        oldest_progress_time = min(
            self._progress[1],
            *(c.slot.progress_time for c in self._children if c.role in PIPELINE_ROLES),
        )
        if (
            shared.ready
            and now - oldest_progress_time < PROGRESS_TIMEOUT_S
            and now - self._last_watchdog_time > WATCHDOG_INTERVAL_S
        ):
            self._last_watchdog_time = now
            notify_systemd("WATCHDOG=1")
        return None

    def _count_crash(self, failed: dict[ChildProcess, str]) -> None:
        """A SIGKILL counts less than a crash, but it counts: the scans may exhaust memory."""
        shared = self._shared
        killed = [
            cause == "ended" and c.process.exitcode == -signal.SIGKILL
            for c, cause in failed.items()
        ]
        if (
            shared.crash_scan != shared.published_count
            or shared.published_count >= shared.received_count
        ):
            shared.crash_scan, shared.crash_points = shared.published_count, 0
        shared.crash_points += 1 if killed and all(killed) else POINTS_PER_CRASH

    def _restart_children(self, failed: dict[ChildProcess, str], now: float) -> None:
        """If `failed` is empty, the pipeline has stalled although all its processes respond."""
        description = "the pipeline stalled"
        for child, cause in failed.items():
            child.kill()
            description = f"the {child.role} process {cause}"
            log.error(
                f"process {cause}", of=child.role, pid=child.slot.pid, code=child.process.exitcode
            )
        failure_times = self._failure_times
        while failure_times and failure_times[0] < now - 60:
            failure_times.popleft()
        if not self._shared.draining:
            failure_times.append(now)
        if len(failure_times) > self._limits.restarts_per_minute:
            raise SupervisorError(
                f"giving up after {len(failure_times)} failures in a minute: {description}"
            )
        # Only after the failed processes have exited, so that no new connection reaches one.
        if not failed or any(child.role in PIPELINE_ROLES for child in failed):
            self._count_crash(failed)
            self._shared.epoch += 1
            self._progress = (self._shared.finished_batch_id, now)
        self._shared.report_fault("restarted", f"{description}, and was restarted", 3.0)
        for child in failed:
            child.slot.restarts += 1
            child.start()
