"""One supervised process: forked after the kernels are loaded, so it starts in milliseconds."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

import psutil
import structlog
from numba.core import event

from sapper_daemon.runtime.context import TICK_S, ProcessContext
from sapper_daemon.runtime.lifetime import set_parent_death_signal
from sapper_daemon.runtime.shared_state import ProcessSlot

TIMEOUT_MULTIPLIER = 10
"""Multiplies `hang_s` for a process that waits for a core or a disk."""

COMPILE_TIMEOUT_S = 60.0

log = structlog.get_logger()


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """A kernel that the self-test did not load takes seconds to compile, which is not a hang."""

    def __init__(self, slot: ProcessSlot) -> None:
        self._slot = slot

    def on_start(self, _: object) -> None:
        self._slot.compiling += 1

    def on_end(self, _: object) -> None:
        self._slot.progress_time = time.monotonic()
        self._slot.compiling -= 1


class ChildProcess:
    def __init__(
        self,
        role: str,
        target: Callable[[ProcessContext], None],
        context: ProcessContext,
        slot: ProcessSlot,
    ) -> None:
        self.role, self.slot = role, slot
        self.process: BaseProcess
        self._target, self._context = target, context
        self._start_time = 0.0
        self._stall_sample: tuple[float, float] | None = (
            None  # its last progress time, and CPU time
        )
        self._idle_sample_count = 0
        slot.role = role.encode()

    def start(self) -> None:
        self.slot.progress_time, self.slot.compiling, self._start_time = 0.0, 0, time.monotonic()
        self.process = multiprocessing.get_context("fork").Process(
            target=self._main, args=(os.getpid(),)
        )
        self.process.start()
        self.slot.pid = self.process.pid

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def is_hung(self, now: float, hang_s: float) -> bool:
        """Whether it is stopped, blocked or spinning, and not merely starved of CPU."""
        progress_time = self.slot.progress_time or self._start_time
        if now - progress_time < (COMPILE_TIMEOUT_S if self.slot.compiling else 2 * TICK_S):
            return False
        if now - progress_time > TIMEOUT_MULTIPLIER * hang_s:
            return True
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            status, cpu_s = process.status(), sum(process.cpu_times()[:2])
            if not self._stall_sample or self._stall_sample[0] != progress_time:
                self._stall_sample, self._idle_sample_count = (progress_time, cpu_s), 0
            if status in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                self._idle_sample_count = 0
                # After a kill at these same scans the work may only be slow, so it gets longer.
                return bool(
                    cpu_s - self._stall_sample[1]
                    > hang_s * 3 ** self._context.shared.get_crash_count()
                )
            self._idle_sample_count += 1
            return now - progress_time > hang_s and self._idle_sample_count > 2
        return False

    def _main(self, parent_pid: int) -> None:
        set_parent_death_signal(signal.SIGKILL)
        # These often reach the whole process group. The supervisor stops its children in order.
        for signal_number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        self._context.slot, self._context.parent_pid = self.slot, parent_pid
        event.register("numba:compiler_lock", _CompilationListener(self.slot))
        structlog.contextvars.bind_contextvars(role=self.role)
        try:
            self._target(self._context)
        except Exception:
            log.exception("crashed")
            os._exit(1)
        os._exit(0)
