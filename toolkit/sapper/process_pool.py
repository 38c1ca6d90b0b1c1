"""Runs one function over many inputs in forked processes, with progress and prompt cancellation."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

type Progress = Callable[[int], object]
"""Called with each further amount of work that is done."""
type Task[Input, Result] = Callable[[Input, Progress | None], Result]

_POLL_INTERVAL_S = 0.1
_run_task: Callable[[Any], Any]  # set in each worker process


def map_in_processes[Input, Result](
    task: Task[Input, Result], inputs: Sequence[Input], jobs: int | None, progress: Progress | None
) -> list[Result]:
    """Return `task` of each input in order, running `jobs` at a time (one a core if None)."""
    jobs = min(jobs or os.process_cpu_count() or 1, len(inputs))
    if jobs <= 1:
        return [task(item, progress) for item in inputs]
    # Forked workers start at once, with numba imported and the model loaded.
    context = multiprocessing.get_context("fork")
    done, is_cancelled, reported = context.Value("q", 0), context.RawValue("b", 0), 0
    with ProcessPoolExecutor(jobs, context, _start_worker, (task, done, is_cancelled)) as pool:
        try:
            futures = [pool.submit(_call_task, item) for item in inputs]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, _POLL_INTERVAL_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                # Read without the lock, which a killed worker may still hold.
                previous, reported = reported, done.get_obj().value
                if progress:
                    progress(reported - previous)
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise OSError("a detecting process was killed: try fewer --jobs") from None
        finally:
            is_cancelled.value = 1


def _start_worker(task: Task[Any, Any], done: Any, is_cancelled: Any) -> None:
    def add_progress(amount: int) -> None:
        if is_cancelled.value:
            os._exit(1)
        with done.get_lock():
            done.value += amount

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    def run_task(item: Any) -> Any:
        return task(item, add_progress)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it, and cancels
    threading.Thread(target=exit_with_parent, daemon=True).start()
    global _run_task
    _run_task = run_task


def _call_task(item: Any) -> Any:
    return _run_task(item)
