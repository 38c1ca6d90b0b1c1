"""Timing helpers that the benchmarks share."""

import os
import time
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


def measure_best_s(function, *arguments, repeats=5, clock=time.process_time):
    """Return the shortest of `repeats` calls after one to warm up, by default in CPU time."""
    times = []
    for _ in range(repeats + 1):
        start = clock()
        function(*arguments)
        times.append(clock() - start)
    return min(times[1:])


@contextmanager
def use_one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        with threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)


def print_figures(figures):
    for label, figure in figures.items():
        print(f"{label:48}{figure:14,.2f}", flush=True)
