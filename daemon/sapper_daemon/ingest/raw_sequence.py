"""Numbers a raw stream's frames from their counter and odometer fields, which have no checksum.

A frame whose fields do not continue those of its predecessor is held until the following frames
either confirm the leap or show that the field was corrupt. Regular frames are never delayed.
"""

import math
import statistics
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from sapper_config.raw import CounterField, OdometerField, RawSettings

FOLLOWER_COUNT = 3
MAX_COUNTER_SKIP = 100_000
MAX_COUNTER_DELAY = 16
"""A counter that leaps further ahead, or further back, than these has been reset."""
RESET_ODOMETER_M = 2.0
"""After a reconnection, an odometer that has jumped to within this of zero has been reset."""

type Continuation = Literal["reset", "seamless", "gap"]


class RawFrame(NamedTuple):
    counter: int
    reading: float
    """The odometer field as stored. Each is 0 if the layout lacks it."""
    data: bytes
    lost_count: int = 0
    """How many frames the bytes skipped before this one amount to."""


class SequencePosition(NamedTuple):
    """The last frame's fields, and what they stand for."""

    number: int
    counter: int
    reading: float
    ticks: float
    """The odometer in its own units, unwrapped."""


class NumberedFrame(NamedTuple):
    position: SequencePosition
    data: bytes


class FrameSequencer:
    """One for all connections to a box. `last` resumes the numbering of an earlier process."""

    def __init__(self, raw: RawSettings, last: SequencePosition | None = None) -> None:
        self.last = last
        self.continuation: Continuation | None = None
        """How the present connection relates to the previous one; None before its first frame."""
        self.repaired_count = self.dropped_count = 0
        self._raw = raw
        self._counter_range = _get_range(raw.counter)
        self._odometer_range = _get_range(raw.odometer)
        scale = abs(raw.odometer.metres_per_unit) if raw.odometer else 1.0
        self._spacing = raw.scan_spacing_m / scale  # in odometer units
        self._tolerance = max(self._spacing / 2, 1.5 if self._odometer_range else 0)
        self._movement = 0.0
        self._held: deque[RawFrame] = deque()
        self._recent: deque[bytes] = deque(maxlen=MAX_COUNTER_DELAY + 1)

    def push(self, frames: list[RawFrame]) -> Iterator[NumberedFrame]:
        self._held += frames
        yield from self._release(FOLLOWER_COUNT)

    def flush(self) -> Iterator[NumberedFrame]:
        """At a pause, decide on the held frames that have at least one follower."""
        yield from self._release(1)

    def end_connection(self) -> None:
        """Drop what `flush` left: an unconfirmed leap would put its scan in the wrong position."""
        self.dropped_count += len(self._held)
        self._held.clear()
        self.continuation = None

    def restart_numbering(self) -> None:
        self.last = self.continuation = None

    def _release(self, min_follower_count: int) -> Iterator[NumberedFrame]:
        held, has_fields = self._held, self._raw.counter or self._raw.odometer
        while held:
            frame, last = held[0], self.last
            if last and self.continuation and self._is_regular(last, frame):
                position = self._advance(last, frame, 1)
            elif has_fields and len(held) <= min_follower_count:
                return
            else:
                followers = [held[n] for n in range(1, min(len(held), FOLLOWER_COUNT + 1))]
                if last and self.continuation:
                    position = self._resolve(last, frame, followers)
                else:
                    position = self._begin_connection(frame, followers)
            held.popleft()
            if position:
                self.last = position
                self._recent.append(frame.data)
                yield NumberedFrame(position, frame.data)
            else:
                self.dropped_count += 1

    def _is_regular(self, last: SequencePosition, frame: RawFrame) -> bool:
        if self._count_steps(last, frame) != 1:
            return False
        return abs(self._measure_movement(last, frame) - self._movement) <= self._tolerance

    def _count_steps(self, first: SequencePosition | RawFrame, second: RawFrame) -> int:
        if not self._raw.counter:
            return 1 + second.lost_count
        return int(_subtract(second.counter, first.counter, self._counter_range))

    def _measure_movement(self, first: SequencePosition | RawFrame, second: RawFrame) -> float:
        return _subtract(second.reading, first.reading, self._odometer_range)

    def _advance(
        self, last: SequencePosition, frame: RawFrame, steps: int, movement: float | None = None
    ) -> SequencePosition | None:
        if movement is None:
            movement = self._measure_movement(last, frame)
        if not math.isfinite(movement):
            return None
        self._movement = movement / steps
        ticks = last.ticks + movement if self._odometer_range else frame.reading
        return SequencePosition(last.number + steps, frame.counter, frame.reading, ticks)

    def _resolve(
        self, last: SequencePosition, frame: RawFrame, followers: list[RawFrame]
    ) -> SequencePosition | None:
        steps = self._count_steps(last, frame)
        if self._raw.counter and steps != 1:
            if frame.data in self._recent:
                return None
            # The steps that the followers imply for this frame. One of them may be corrupt too.
            implied = statistics.median_low(
                self._count_steps(last, follower) - n for n, follower in enumerate(followers, 1)
            )
            if implied == 0 and -MAX_COUNTER_DELAY <= steps <= 0:
                return None  # a late frame
            if implied < steps if steps > 1 else implied >= 1:
                frame = frame._replace(counter=last.counter + 1)
                self.repaired_count, steps = self.repaired_count + 1, 1
            if not 1 <= steps <= MAX_COUNTER_SKIP:
                steps = 1
        movements = [self._measure_movement(last, follower) for follower in followers]
        if finite := [movement for movement in movements if math.isfinite(movement)]:
            bound = statistics.median_low(finite)
            if min(0, bound) <= movements[0] <= max(0, bound):
                bound = movements[0]
            low, high = sorted((0.0, bound))
            movement = self._measure_movement(last, frame)
            is_expected = abs(movement - steps * self._movement) <= self._tolerance
            is_between = low - self._tolerance <= movement <= high + self._tolerance
            if not (is_expected or is_between):
                estimate = bound * steps / (steps + 1 + movements.index(bound))
                estimate = round(estimate) if self._odometer_range else estimate
                frame = frame._replace(reading=last.reading + estimate)
                self.repaired_count += 1
        return self._advance(last, frame, steps)

    def _begin_connection(
        self, frame: RawFrame, followers: list[RawFrame]
    ) -> SequencePosition | None:
        frame = self._repair_first_frame(frame, followers)
        if not math.isfinite(frame.reading) or (self.last and frame.data in self._recent):
            return None
        if self.last and (gap := self._measure_gap(self.last, frame)):
            steps, movement = gap
            is_seamless = steps == 1 and abs(movement) <= 2 * self._spacing
            self.continuation = "seamless" if is_seamless else "gap"
            return self._advance(self.last, frame, steps, movement)
        self.continuation, self._movement = "reset", 0.0
        return SequencePosition(0, frame.counter, frame.reading, frame.reading)

    def _repair_first_frame(self, frame: RawFrame, followers: list[RawFrame]) -> RawFrame:
        """If one field disagrees with two followers that agree, extrapolate it from them."""
        if len(followers) < 2:
            return frame
        second, third = followers[:2]
        movement = self._measure_movement(second, third)
        if self._count_steps(second, third) != 1 or not abs(movement) <= 4 * self._spacing:
            return frame
        counter_agrees = self._count_steps(frame, second) == 1
        odometer_agrees = abs(self._measure_movement(frame, second)) <= 4 * self._spacing
        if counter_agrees == odometer_agrees:
            return frame
        self.repaired_count += 1
        if counter_agrees:
            return frame._replace(reading=second.reading - movement)
        return frame._replace(counter=second.counter - 1)

    def _measure_gap(self, last: SequencePosition, frame: RawFrame) -> tuple[int, float] | None:
        """Return the scans and odometer units since `last`; None if the box has been reset."""
        movement, odometer = self._measure_movement(last, frame), self._raw.odometer
        if self._raw.counter:
            steps = (frame.counter - last.counter) % self._counter_range
            has_restarted = 0 <= frame.counter <= MAX_COUNTER_DELAY < steps
            if 0 < steps <= MAX_COUNTER_SKIP and not has_restarted:
                return steps, self._unwrap_movement(movement, steps * self._movement)
        if not odometer:
            return None
        scale = odometer.metres_per_unit
        is_near_zero = abs(frame.reading * scale) < RESET_ODOMETER_M
        if movement * scale < (0 if is_near_zero else -RESET_ODOMETER_M):
            return None
        steps = max(1, round(abs(movement) / self._spacing))
        has_restarted = is_near_zero and abs(movement * scale) > RESET_ODOMETER_M
        return None if has_restarted or steps > MAX_COUNTER_SKIP else (steps, movement)

    def _unwrap_movement(self, movement: float, expected: float) -> float:
        """A narrow odometer can wrap around during an outage, which the counter then shows."""
        if span := self._odometer_range:
            unwrapped = movement + span * round((expected - movement) / span)
            if abs(unwrapped - expected) < 0.1 * abs(expected):
                return unwrapped
        return movement


def _get_range(field: CounterField | OdometerField | None) -> int:
    """Return the number of values after which an integer field wraps around; otherwise 0."""
    if not field or field.dtype.startswith("float"):
        return 0
    return 1 << 8 * np.dtype(field.dtype).itemsize


def _subtract(value: float, previous: float, span: int) -> float:
    """Return the difference of least magnitude modulo `span`; the plain one if `span` is 0."""
    return (value - previous + span // 2) % span - span // 2 if span else value - previous
