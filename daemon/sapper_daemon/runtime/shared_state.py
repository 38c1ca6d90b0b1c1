"""The state that the processes share: one structure in memory that outlives any one of them.

Each field has one writer. Reading needs no message, so health checks and flow control add no
wake-ups. Times are `time.monotonic()`, which all processes share.
"""

import ctypes
import math
import mmap
import time
from collections.abc import Iterable, Sequence
from ctypes import c_bool, c_char, c_double, c_int64
from typing import Literal, Self, get_args

from sapper_config.settings import MAX_WORKERS
from sapper_protocol.fields import Source

FaultCode = Literal[
    "radar_quiet", "radar_source", "overload", "refused", "restarted", "capture", "position",
    "model", "second_radar", "lane_reused", "capture_pruned", "journal_damaged", "raw_link",
]  # fmt: skip
_FAULT_INDEX: dict[str, int] = {code: index for index, code in enumerate(get_args(FaultCode))}

PIPELINE_ROLES = ("ingest", "worker", "worker-array", "fusion")
POINTS_PER_CRASH = 3  # a SIGKILL counts 1, since it says little about the scans
LATENCY_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, math.inf)
COVERAGE_STATES = ("examined", "degraded", "not_examined")
COUNTER_DESCRIPTIONS = {
    "scans": "Scans received",
    "scans_missing": "Scans that were numbered but never arrived",
    "scans_duplicate": "Scans dropped for arriving twice or late",
    "scans_shed": "Scans left unexamined because of overload or repeated crashes",
    "messages_refused": "Malformed or oversized messages from senders",
    "requests_refused": "Malformed or forbidden requests from consoles",
    "bytes_skipped": "Bytes of the raw stream that belonged to no complete frame",
    "alarms": "Alarms raised",
}


class Counters(ctypes.Structure):
    _fields_ = [(name, c_int64) for name in COUNTER_DESCRIPTIONS]


class ProcessSlot(ctypes.Structure):
    _fields_ = (
        ("role", c_char * 16),
        ("pid", c_int64),
        ("restarts", c_int64),
        ("progress_time", c_double),  # 0 until it has started
        ("compiling", c_int64),
    )


class _FaultSlot(ctypes.Structure):
    _fields_ = (("expiry_time", c_double), ("text", c_char * 240))


class SharedState(ctypes.Structure):
    _fields_ = (
        # Written by the supervisor
        ("epoch", c_int64),  # incremented when the pipeline restarts; older batches are dropped
        ("ready", c_bool),
        ("draining", c_bool),
        ("stopping", c_bool),
        ("crash_scan", c_int64),  # `published_count` at the last crash; -1 for a new lane
        ("crash_points", c_int64),  # of the crashes at that scan
        ("process_count", c_int64),
        ("slots", ProcessSlot * (MAX_WORKERS + 8)),
        # Written by ingest
        ("lane_size", c_int64),  # of the Open message of the lane in the pipeline; 0 if none
        ("lane", ctypes.c_ubyte * 16384),
        ("received_count", c_int64),  # the number of that lane's next scan
        ("origin_m", c_double),  # its first odometer reading; NaN before that
        ("along_m", c_double),  # the position of its last dispatched scan; NaN before that
        ("step_m", c_double),  # its grid's step
        ("last_message_time", c_double),  # when its sender's last message arrived
        ("dispatched_batch_id", c_int64),
        ("lag_s", c_double),
        ("drained", c_bool),
        # Written by fusion, except that ingest sets `published_count` when it opens a lane
        ("finished_batch_id", c_int64),
        ("published_count", c_int64),  # of scans whose results are published
        ("last_seq", c_int64),
        ("last_id", c_int64),
        ("reports", c_int64),  # incremented with each dig and withdrawal
        ("model", c_char * 65),  # of live lanes
        ("replay_model", c_char * 65),  # of replays and simulations
        ("has_volatile_events", c_bool),  # published events exist only in fusion's memory
        ("has_lost_events", c_bool),
        ("fault_codes", c_char * 512),  # of the last heartbeat
        ("channel_count", c_int64),
        ("sensitivity", c_double * 256),  # of the last heartbeat; 0 where there is none
        ("pictures", c_bool),  # whether anyone subscribes to them
        ("latency_counts", c_int64 * len(LATENCY_BUCKETS_S)),
        ("latency_sum_s", c_double),
        ("coverage_m", c_double * len(COVERAGE_STATES)),
        # Each entry is written by one process
        ("counters", Counters),
        ("fault_slots", _FaultSlot * len(_FAULT_INDEX)),
    )

    @classmethod
    def create_shared(cls) -> Self:
        """Return an instance that forked children share."""
        shared = cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))
        shared.origin_m = shared.along_m = math.nan
        return shared

    def set_open_lane(self, message: bytes) -> None:
        self.lane_size = 0
        ctypes.memmove(self.lane, message, len(message))
        self.lane_size = len(message)

    def get_open_lane(self) -> bytes:
        return bytes(self.lane)[: self.lane_size]

    def get_model_name(self, source: Source | None) -> str:
        return str((self.model if source == "live" else self.replay_model).decode())

    def set_model_name(self, name: str, replay_only: bool = False) -> None:
        self.replay_model = name.encode()
        if not replay_only:
            self.model = name.encode()

    def report_fault(self, code: FaultCode, text: str, for_s: float = math.inf) -> None:
        slot = self.fault_slots[_FAULT_INDEX[code]]
        slot.text, slot.expiry_time = text.encode(errors="replace")[:239], time.monotonic() + for_s

    def clear_fault(self, code: FaultCode) -> None:
        self.fault_slots[_FAULT_INDEX[code]].expiry_time = 0

    def get_faults(self, now: float) -> dict[str, str]:
        return {
            code: slot.text.decode(errors="ignore")
            for code, slot in zip(_FAULT_INDEX, self.fault_slots, strict=True)
            if slot.expiry_time > now
        }

    def set_health(self, fault_codes: Iterable[str], sensitivity: Sequence[float | None]) -> None:
        self.fault_codes = " ".join(fault_codes).encode()
        self.sensitivity[: len(sensitivity)] = [value or 0.0 for value in sensitivity]
        self.channel_count = len(sensitivity)

    def get_crash_count(self) -> int:
        """Return how often the pipeline has crashed on the next scans to be published."""
        if self.crash_scan == self.published_count < self.received_count:
            return int(self.crash_points) // POINTS_PER_CRASH
        return 0

    def get_counters(self) -> dict[str, int]:
        return {name: getattr(self.counters, name) for name in COUNTER_DESCRIPTIONS}

    def get_process_slots(self) -> list[ProcessSlot]:
        return list(self.slots[: self.process_count])
