"""Wires traced through a synthetic `wire` output."""

import numpy as np
import pytest

from sapper_workers.alarms.array_output import ArrayOutput
from sapper_workers.alarms.association_stage import AssociationStage
from sapper_workers.alarms.observation import Observation
from sapper_workers.detectors.interface import DetectorInput
from sapper_workers.detectors.wires.tracing import TRACED_WIRES, WireTracer
from sapper_workers.records import MARK, Geometry
from sapper_workers.state import capture_state, restore_state

GEOMETRY = Geometry(64, 0.2, 0.075, tuple(np.arange(17) * 0.165))
MARKS = np.zeros(200, MARK)
MARKS["along_m"] = MARKS["needed_m"] = np.arange(200) * 0.075
CENTRE_M = 7 + 1.32j
OFFSETS_M = (
    MARKS["along_m"][:, None]
    - TRACED_WIRES.lag * 0.075
    + 1j * np.array(GEOMETRY.channel_across_m)
    - CENTRE_M
)


def trace_wires(is_wire, batch=200):
    """Return every revision. The tracer is restored from a checkpoint before each batch."""
    logits, reasons = np.where(is_wire, 6, -9).astype("f4"), np.zeros(is_wire.shape, "u1")
    tracer, observations = WireTracer(GEOMETRY, None), []
    for part in (slice(start, start + batch) for start in range(0, len(MARKS), batch)):
        state, tracer = capture_state(tracer), WireTracer(GEOMETRY, None)
        restore_state(tracer, state)
        output = tracer.push(
            DetectorInput(MARKS[part], None, reasons[part], {"wire": logits[part]})
        )
        observations += (Observation("companion", alarm) for _, alarm in output.objects)
    return AssociationStage().push(ArrayOutput(observations)).alarms


@pytest.mark.parametrize(("bearing_deg", "length_m"), [(0, 9), (15, 4), (60, 2), (90, 2), (160, 3)])
def test_a_wire_at_any_bearing_is_one_early_alarm(bearing_deg, length_m):
    rotated_m = OFFSETS_M * np.exp(-1j * np.radians(bearing_deg))
    is_wire = (abs(rotated_m.real) < length_m / 2) & (abs(rotated_m.imag) < 0.08)
    revisions = trace_wires(is_wire)
    assert revisions == trace_wires(is_wire, batch=7)
    assert {alarm.id for alarm in revisions} == {1}
    wire = revisions[-1]
    assert abs(complex(wire.along_m, wire.across_m) - CENTRE_M) < 0.2
    assert abs((wire.bearing_deg - bearing_deg + 90) % 180 - 90) < 6
    assert wire.raised_at_m < min(wire.ends_m[::2]) + 2.3


@pytest.mark.parametrize("radius_m", [0.15, 0.6])
def test_a_disc_is_no_wire(radius_m):
    assert not trace_wires(abs(OFFSETS_M) < radius_m)
