"""The metrics process: serves the shared state to Prometheus."""

import itertools
import socket
from collections.abc import Iterator
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from sapper_daemon.runtime.context import ProcessContext
from sapper_daemon.runtime.shared_state import (
    COUNTER_DESCRIPTIONS,
    COVERAGE_STATES,
    LATENCY_BUCKETS_S,
    SharedState,
)


class SharedStateCollector(Collector):
    def __init__(self, shared: SharedState) -> None:
        self._shared = shared

    def collect(self) -> Iterator[Metric]:
        shared = self._shared
        for name, count in shared.get_counters().items():
            yield CounterMetricFamily(f"sapper_{name}", COUNTER_DESCRIPTIONS[name], count)
        ready = shared.ready and not shared.draining
        yield GaugeMetricFamily("sapper_ready", "Whether the daemon takes scans", ready)
        yield GaugeMetricFamily(
            "sapper_lag_seconds", "Age of the oldest unfinished scan", shared.lag_s
        )
        bounds = map(floatToGoString, LATENCY_BUCKETS_S)
        yield HistogramMetricFamily(
            "sapper_latency_seconds",
            "From a batch's arrival to the end of its examination",
            buckets=list(zip(bounds, itertools.accumulate(shared.latency_counts), strict=True)),
            sum_value=shared.latency_sum_s,
        )
        slots = shared.get_process_slots()[1:]
        restarts = CounterMetricFamily("sapper_restarts", "Processes restarted", labels=["role"])
        for role in dict.fromkeys(slot.role for slot in slots):
            restarts.add_metric([role.decode()], sum(s.restarts for s in slots if s.role == role))
        coverage = CounterMetricFamily(
            "sapper_coverage_metres", "Ground passed, summed over channels", labels=["state"]
        )
        for state, metres in zip(COVERAGE_STATES, shared.coverage_m, strict=True):
            coverage.add_metric([state], metres)
        faults = GaugeMetricFamily("sapper_fault", "1 for each present fault", labels=["code"])
        for code in shared.fault_codes.decode().split():
            faults.add_metric([code], 1)
        sensitivity = GaugeMetricFamily(
            "sapper_sensitivity",
            "Probability that the reference mine raises an alarm at the array's position",
            labels=["channel"],
        )
        for channel, value in enumerate(shared.sensitivity[: shared.channel_count]):
            sensitivity.add_metric([str(channel)], value)
        yield from (restarts, coverage, faults, sensitivity)


def run_metrics(context: ProcessContext) -> None:
    registry = CollectorRegistry()
    registry.register(SharedStateCollector(context.shared))
    handler = MetricsHandler.factory(registry)
    handler.timeout = 10  # type: ignore[attr-defined]
    server = ThreadingHTTPServer(("", 0), handler, bind_and_activate=False)
    server.socket.close()
    server.socket = socket.socket.dup(context.listeners[f"http://{context.settings.metrics}"])
    context.run_in_thread(server.serve_forever)
