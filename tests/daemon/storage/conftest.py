import pytest

from sapper_daemon.storage import journal, spill


@pytest.fixture(autouse=True)
def configure_small_storage(monkeypatch):
    monkeypatch.setattr(spill, "MAX_BYTES", 2 << 20)
    monkeypatch.setattr(journal, "RETRY_S", 0)
    monkeypatch.setattr(journal, "SALVAGE_WAIT_S", 60)
