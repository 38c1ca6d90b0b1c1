"""The loop of `sapper interlock`."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence

from sapper.interlock.decision import Decision, evaluate_interlock
from sapper.interlock.outputs import Output, OutputLine
from sapper.interlock.state import InterlockState, poll_subscription
from sapper_protocol import Console

LINE_INTERVAL_S = 0.1
POLL_TIMEOUT_S = 0.025  # the resolution of the decision's own timeouts
SHUTDOWN = Decision(False, "shutdown", "the interlock has been stopped")


def run_interlock(client: Console, outputs: Sequence[Output]) -> None:
    """Write decisions until interrupted. However it ends, the last line says stop."""
    sequence = itertools.count()
    try:
        for decision in _iterate_decisions(client):
            line = OutputLine(decision, next(sequence), time.time())
            for output in outputs:
                output.write_line(line)
    finally:
        line = OutputLine(SHUTDOWN, next(sequence), time.time())
        for output in outputs:
            with contextlib.suppress(OSError):
                output.write_line(line)


def _iterate_decisions(client: Console) -> Iterator[Decision]:
    """Yield one decision every `LINE_INTERVAL_S`, and one at each change."""
    state, due_time, previous_key = InterlockState(), -math.inf, None
    while True:
        poll_time = time.monotonic()
        update = poll_subscription(client, min(max(due_time - poll_time, 0.0), POLL_TIMEOUT_S))
        state.apply_update(update, time.monotonic())
        now = time.monotonic()
        decision = evaluate_interlock(state, now)
        key, is_due = (decision.go, decision.reason, decision.alarm_id), now >= due_time
        if is_due:
            due_time = max(due_time + LINE_INTERVAL_S, now + LINE_INTERVAL_S / 2)
        if is_due or key != previous_key:
            previous_key = key
            yield decision
