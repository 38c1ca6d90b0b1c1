import subprocess
import sys

import pytest
import zmq
from tests.support.daemon import Daemon, Listener, build_environment, find_free_ports, read_lane
from zmq.utils.monitor import recv_monitor_message

from sapper_protocol import Console, LinkError, Refused, Sender
from sapper_protocol.transport import Key, get_endpoint

SOCKET_TYPES = {"scans": zmq.DEALER, "events": zmq.SUB, "pictures": zmq.SUB, "control": zmq.DEALER}


def run_keys(directory, *arguments):
    command = [sys.executable, "-m", "sapper", "keys", *arguments]
    return subprocess.run(
        command, cwd=directory, env=build_environment(), capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    for arguments in (
        ["viewer"],
        ["radar", "--allow", "send"],
        ["chief", "--allow", "watch,command"],
    ):
        assert run_keys(directory, *arguments).returncode == 0
    address = f"tcp://127.0.0.1:{find_free_ports()}"
    with Daemon(directory, 1, 'keys = "keys"', address, directory / "viewer.key") as daemon:
        yield daemon


def is_admitted(daemon, port, key):
    """Return the handshake's result, which needs no timeout."""
    ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
    with zmq.Context() as context, context.socket(SOCKET_TYPES[port]) as client:
        if key:
            client.curve_publickey, client.curve_secretkey = key.public, key.secret
            client.curve_serverkey = key.daemon
        with client.get_monitor_socket(ends) as monitor:
            client.connect(get_endpoint(daemon.address, port))
            event = recv_monitor_message(monitor)["event"]
            client.disable_monitor()
    return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


def test_each_socket_admits_only_its_right(daemon):
    viewer, radar = (Key.read(daemon.directory / f"{name}.key") for name in ("viewer", "radar"))
    unlisted = Key(*zmq.curve_keypair(), viewer.daemon)
    for key, ports in (
        (viewer, ["events", "pictures", "control"]),
        (radar, ["scans"]),
        (unlisted, []),
        (None, []),
    ):
        assert [port for port in SOCKET_TYPES if is_admitted(daemon, port, key)] == ports


def test_watching_sending_and_commanding_are_separate(daemon):
    radar = daemon.directory / "radar.key"
    with Listener(daemon.address, daemon.key) as viewer:
        with Sender(read_lane().geometry, "int16", "replay", "", daemon.address, radar) as sender:
            sender.send(read_lane().scans)
        id = viewer.wait_for_message("alarm").id
    with pytest.raises(Refused, match="right to command"):
        daemon.connect_console().acknowledge(id)
    chief = Console(daemon.address, daemon.directory / "chief.key", timeout_s=60)
    assert chief.acknowledge(id, by="driver").by == "driver (chief)"
    assert chief.status().can_command and daemon.get_status().rights == ["watch"]


def test_keys_are_added_and_revoked_without_a_restart(daemon):
    assert run_keys(daemon.directory, "guest").returncode == 0
    guest = daemon.directory / "guest.key"
    assert guest.stat().st_mode & 0o077 == 0 and is_admitted(daemon, "events", Key.read(guest))
    assert "guest: watch\n" in run_keys(daemon.directory).stdout
    assert run_keys(daemon.directory, "guest", "--revoke").returncode == 0
    assert not is_admitted(daemon, "events", Key.read(guest))
    assert "never overwritten" in run_keys(daemon.directory, "guest").stderr


def test_a_file_that_is_not_a_key_is_named(tmp_path):
    for text in ("", "version = 1\npublic = 'a'\nsecret = 'b'\ndaemon = 'c'", "\0"):
        (tmp_path / "k").write_text(text)
        with pytest.raises(LinkError, match="not a key file"):
            Console(key=tmp_path / "k")
