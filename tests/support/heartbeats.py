"""Builds heartbeats for the lanes of `tests.support.events`."""

from tests.support.events import START_TIME

from sapper_protocol import outbound


def build_heartbeat(lane, /, **fields):
    """By default the array is at 10 m, moving at 9 km/h, and all is well."""
    defaults = {
        "session": "s", "time": START_TIME + 10, "lane": lane.state.id, "last_seq": 0,
        "source": lane.state.source, "ready": True, "state": "detecting", "faults": {},
        "channels": [], "along_m": 10.0, "speed_kmh": 9.0, "position": None, "lag_s": 0.0,
        "model": "m", "processes": [], "counters": {}, "motion": "forward", "calibrated": True,
        "decided_m": 9.0, "decision_lag_m": 1.0, "latency_s": 0.01,
    }  # fmt: skip
    return outbound.Heartbeat(**defaults | fields)
