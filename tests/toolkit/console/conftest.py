import pytest
from tests.support.browser import CHROMIUM, ConsoleServer, launch_chromium
from tests.support.daemon import Daemon
from tests.support.vehicle import MINES_ONLY


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium: apt-get install chromium")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path, settings=MINES_ONLY) as daemon:
        yield daemon


@pytest.fixture
def server(daemon):
    with ConsoleServer(daemon.address) as server:
        yield server
