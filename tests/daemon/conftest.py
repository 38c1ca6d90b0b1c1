import pytest
from tests.support.daemon import read_lane

import sapper


@pytest.fixture(scope="session")
def clean():
    """The result of `sapper detect` on the default test lane."""
    return sapper.detect(read_lane())
