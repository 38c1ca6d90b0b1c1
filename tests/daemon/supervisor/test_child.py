import time
from types import SimpleNamespace

import pytest
from tests.support.daemon import wait_until

from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.supervisor.child import ChildProcess


def spin_forever(context):
    while True:
        pass


def sleep_forever(context):
    time.sleep(999)


def report_progress(context):
    while True:
        context.slot.progress_time = time.monotonic()
        time.sleep(0.01)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("hang", [spin_forever, sleep_forever])
def test_only_a_process_without_progress_is_hung(hang):
    shared = SharedState.create_shared()
    context = SimpleNamespace(shared=shared)
    hung = ChildProcess("a", hang, context, shared.slots[0])
    healthy = ChildProcess("b", report_progress, context, shared.slots[1])
    hung.start()
    healthy.start()
    try:
        wait_until(lambda: hung.is_hung(time.monotonic(), 0.5))
        assert not healthy.is_hung(time.monotonic(), 5)
    finally:
        hung.kill()
        healthy.kill()
