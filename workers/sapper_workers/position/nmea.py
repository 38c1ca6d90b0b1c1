"""NMEA 0183 sentences into fixes. Only measured WGS 84 positions with a valid checksum count."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pynmea2

from sapper_workers.position.fixes import NO_FIX, Fix

ERROR_BY_QUALITY_M = {1: 2.5, 2: 1.0, 3: 2.5, 4: 0.02, 5: 0.4, 9: 1.0}
"""Typical RMS error at an HDOP of 1, for each GGA quality that is a measurement."""
UNMEASURED_QUALITIES = {6: "dead-reckoned", 7: "entered by hand", 8: "simulated"}
UNMEASURED_MODES = {"E": "dead-reckoned", "M": "entered by hand", "S": "simulated"}
MODE_FIELD_INDEX = {"RMC": 11, "GNS": 5, "GLL": 6}
AUXILIARY_KINDS = ("GST", "HDT", "DTM")
SCAN_MARKS = ("$GSSIS,", "$PSAPS,")
EPOCH_WINDOW = 0.3
"""The furthest from a position, in arrival time, that an HDT of the same epoch can be."""
MAX_GST_AGE_S = 30.0
DAY_S = 86_400


@dataclass
class Epoch:
    """One position, with what other sentences say about it."""

    arrival: float
    kind: str
    time_s: float
    """The second of the day; NaN if it is not given."""
    fix: Fix
    quality: int | None = None
    problem: str | None = None
    """Why a position that the receiver gave is not used."""
    has_gst: bool = False


class _Gst(NamedTuple):
    time_s: float
    error_m: float
    quality: int | None


class NmeaParser:
    """Groups sentences into epochs, in whichever order the receiver sends them.

    Positions come from GGA, or from RMC, GNS or GLL if the receiver sends no GGA. `arrival` is in
    seconds for a live feed; in a file it counts the scan marks.
    """

    def __init__(self) -> None:
        self.datums: list[str] = []
        """The first datum that a DTM sentence named, and the latest."""
        self._epoch: Epoch | None = None
        self._headings: list[tuple[float, float]] = []
        self._gst: _Gst | None = None
        self._unmeasured: deque[Epoch] = deque(maxlen=4)
        self._positions_since_gga = math.inf

    def parse_line(self, line: str, arrival: float) -> Epoch | None:
        """Return the epoch that `line` ends, if any. Raise ValueError if the line is broken."""
        line = line.strip()
        if not line.startswith(("$", "!")) or len(line) < 6:
            raise ValueError("not an NMEA sentence")
        kind = line[3:6].upper()
        if line[1] == "P" or kind not in ("GGA", *MODE_FIELD_INDEX, *AUXILIARY_KINDS):
            return None
        sentence = pynmea2.parse(line, check=True)
        if kind == "DTM":
            self.datums[1:] = [sentence.datum.upper() or "W84"]
        elif kind == "HDT":
            if (heading_deg := _parse_number(sentence.heading)) is not None:
                self._headings = [*self._headings[-31:], (arrival, heading_deg)]
        elif kind == "GST":
            north, east = map(
                _parse_number, (sentence.std_dev_latitude, sentence.std_dev_longitude)
            )
            if north and east:
                quality = self._epoch.quality if self._epoch else None
                self._gst = _Gst(_parse_time_s(sentence), math.hypot(north, east), quality)
                if self._epoch and self._gst.time_s == self._epoch.time_s:
                    self._apply_gst(self._epoch)
        else:
            return self._add_position(_parse_position(kind, sentence, arrival))
        return None

    def end_epoch(self, now: float = math.inf) -> Epoch | None:
        """Return the open epoch, if by `now` no more of its sentences can arrive."""
        epoch = self._epoch
        if not epoch or epoch.arrival == -math.inf or now - epoch.arrival < EPOCH_WINDOW:
            return None
        offsets = [abs(arrival - epoch.arrival) for arrival, _ in self._headings]
        if offsets and min(offsets) < EPOCH_WINDOW:
            index = offsets.index(min(offsets))
            epoch.fix = epoch.fix._replace(heading_deg=self._headings[index][1])
            del self._headings[: index + 1]
        for other in self._unmeasured:
            if other.time_s == epoch.time_s:
                epoch.problem = other.problem
        if self.datums and self.datums[-1] != "W84":
            epoch.problem = _describe_datum(self.datums[-1])
        if epoch.problem or math.isnan(epoch.fix.latitude):
            epoch.fix = NO_FIX
        # What remains identifies the epoch for its late sentences.
        self._epoch = Epoch(-math.inf, epoch.kind, epoch.time_s, NO_FIX, epoch.quality)
        return epoch

    def _add_position(self, epoch: Epoch) -> Epoch | None:
        previous, is_gga = self._epoch, epoch.kind == "GGA"
        is_same_epoch = previous and previous.time_s == epoch.time_s and previous.kind != epoch.kind
        self._positions_since_gga = 0 if is_gga else self._positions_since_gga + 1
        is_redundant = not is_gga and (is_same_epoch or self._positions_since_gga < 10)
        ended = None if is_same_epoch or is_redundant else self.end_epoch()
        if epoch.problem and not is_gga:
            self._unmeasured.append(epoch)
        if not is_redundant:
            self._epoch = epoch
            self._apply_gst(epoch)
        return ended

    def _apply_gst(self, epoch: Epoch) -> None:
        """A GST holds until the next one, unless the kind of solution changes."""
        if not (gst := self._gst):
            return
        is_current = gst.quality in (None, epoch.quality)
        if gst.time_s == epoch.time_s or is_current:
            self._gst = gst._replace(quality=epoch.quality)
            if not (epoch.time_s - gst.time_s) % DAY_S > MAX_GST_AGE_S:
                epoch.fix, epoch.has_gst = epoch.fix._replace(error_m=gst.error_m), True
                return
        self._gst = None


class MarkedFixes(NamedTuple):
    rows: list[tuple[float, float, Fix]]
    """The scan at which each fix arrived, its second of the day, and the fix."""
    broken_line_count: int
    has_marks: bool
    problems: list[str]
    """A sentence for each reason why positions in the file are not used."""


def parse_marked_sentences(lines: Iterable[str]) -> MarkedFixes:
    """Parse a file in which a scan mark says at which scan the sentences after it arrived."""
    texts = [text for line in lines if (text := line.strip())]
    kinds = ["mark" if text.upper().startswith(SCAN_MARKS) else text[3:6] for text in texts]
    order = [kind for kind in kinds if kind in ("mark", "HDT")]
    heading_precedes_mark = order[:1] == ["HDT"] and order[-1] == "mark"
    parser, scans, epochs = NmeaParser(), [math.nan], []
    broken_count = unchecked_count = 0
    for text, kind in zip(texts, kinds, strict=True):
        try:
            if kind == "mark":
                scans.append(math.nan)
                scans[-1] = _parse_scan_mark(text)
            else:
                arrival = len(scans) - 1 + (kind == "HDT" and heading_precedes_mark)
                epochs.append(parser.parse_line(text, arrival))
        except ValueError:
            broken_count += 1
            unchecked_count += kind != "mark" and text.startswith("$") and "*" not in text
            if kind not in AUXILIARY_KINDS:  # the line may have been the next mark
                scans.append(math.nan)
    complete = [epoch for epoch in (*epochs, parser.end_epoch()) if epoch]
    _backfill_errors(complete)
    if parser.datums and parser.datums[0] != "W84":  # it also applies to the positions before it
        for epoch in complete:
            epoch.fix, epoch.problem = NO_FIX, _describe_datum(parser.datums[0])
    rows = []
    for epoch in complete:
        # A second fix under one mark has lost its own, and belongs to a later scan.
        scan, scans[int(epoch.arrival)] = scans[int(epoch.arrival)], math.nan
        if not math.isnan(scan):
            rows.append((scan, epoch.time_s, epoch.fix))
    problems = list(dict.fromkeys(epoch.problem for epoch in complete if epoch.problem))
    if unchecked_count:
        problems.append(f"{unchecked_count} sentences have no checksum, and are not used")
    return MarkedFixes(rows, broken_count, "mark" in kinds, problems)


def _backfill_errors(epochs: list[Epoch]) -> None:
    """Give the fixes that precede a GST its error, if that is the larger."""
    following = None
    for epoch in reversed(epochs):
        if epoch.has_gst:
            following = epoch
        elif (
            following
            and following.quality == epoch.quality
            and (following.time_s - epoch.time_s) % DAY_S <= MAX_GST_AGE_S
            and (following.fix.error_m or 0) > (epoch.fix.error_m or math.inf)
        ):
            epoch.fix = epoch.fix._replace(error_m=following.fix.error_m)


def _parse_position(kind: str, sentence: Any, arrival: float) -> Epoch:
    epoch, error_m = Epoch(arrival, kind, _parse_time_s(sentence), NO_FIX), None
    if kind == "GGA":
        epoch.quality, origin = sentence.gps_qual, UNMEASURED_QUALITIES.get(sentence.gps_qual)
        if is_valid := epoch.quality in ERROR_BY_QUALITY_M:
            dilution = max(_parse_number(sentence.horizontal_dil) or 1, 1)
            error_m = ERROR_BY_QUALITY_M[sentence.gps_qual] * dilution
    else:
        modes = "".join(sentence.data[MODE_FIELD_INDEX[kind] :][:1])
        origin = next((UNMEASURED_MODES[mode] for mode in modes if mode in UNMEASURED_MODES), None)
        # Not `is_valid`, which refuses the navigational status V that most receivers send.
        has_mode = bool(modes.strip("N"))
        is_valid = has_mode if kind == "GNS" else sentence.status == "A" and modes != "N"
    if origin:
        epoch.problem = f"the GNSS positions are {origin}, not measured"
    elif is_valid and sentence.lat and sentence.lon:
        if sentence.lat_dir not in ("N", "S") or sentence.lon_dir not in ("E", "W"):
            raise ValueError("the hemisphere is missing")
        latitude, longitude = sentence.latitude, sentence.longitude
        if abs(latitude) > 90 or abs(longitude) > 180:
            raise ValueError(f"coordinates out of range: {latitude}, {longitude}")
        if latitude or longitude:
            epoch.fix = Fix(latitude, longitude, error_m)
    return epoch


def _describe_datum(code: str) -> str:
    return f"the GNSS positions are in datum {code[:8]!r}: set the receiver to WGS 84"


def _parse_time_s(sentence: Any) -> float:
    if not hasattr(clock := sentence.timestamp, "hour"):
        return math.nan
    return float(clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6)


def _parse_scan_mark(text: str) -> float:
    if (scan := _parse_number(text.split(",")[1].partition("*")[0])) is None:
        raise ValueError("the scan mark has no number")
    return scan


def _parse_number(value: Any) -> float | None:
    number = math.nan if value in (None, "") else float(value)
    return number if math.isfinite(number) else None
