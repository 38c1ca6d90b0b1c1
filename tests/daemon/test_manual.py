from pathlib import Path
from typing import get_args

from sapper_daemon.fusion.health import BLOCKING_FAULTS
from sapper_daemon.runtime.shared_state import COUNTER_DESCRIPTIONS, FaultCode

OPERATIONS = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()


def test_every_fault_and_counter_is_documented():
    counters = [f"sapper_{name}_total" for name in COUNTER_DESCRIPTIONS]
    for name in (*get_args(FaultCode), *counters):
        assert f"`{name}`" in OPERATIONS


def test_blocking_faults_are_listed_apart_from_the_others():
    blocking_section = OPERATIONS.split("### Blocking faults")[1].split("###")[0]
    for code in {*get_args(FaultCode), *BLOCKING_FAULTS}:
        assert (f"| `{code}` |" in blocking_section) == (code in BLOCKING_FAULTS)
