"""`sapper interlock` as a process, against a real daemon, with a controller on each output."""

import json
import os
import socket
import subprocess
import sys
import threading
import tty

import pynmea2
import pytest
from tests.support.daemon import TIMEOUT_S, Daemon, build_environment, wait_until
from tests.support.vehicle import MINES_ONLY, ScriptedRadar, find_road

from sapper.state import read_journal_lanes

COMMAND = [sys.executable, "-m", "sapper", "interlock"]


def collect_lines(file):
    """Return a list to which a thread appends each line of `file`."""
    lines = []

    def read_lines():
        try:
            for line in file:
                lines.append(line)
        except OSError:  # a pseudo-terminal's end of file
            pass
        file.close()

    threading.Thread(target=read_lines, daemon=True).start()
    return lines


def test_every_output_follows_a_drive(tmp_path):
    controller, device = os.openpty()
    tty.setraw(device)
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 0))
    udp.settimeout(TIMEOUT_S)
    settings = f"{MINES_ONLY}[vehicle]\nwheels_behind_array_m = 4\n"
    with udp, Daemon(tmp_path, settings=settings) as daemon:
        options = ["--serial", os.ttyname(device), "--udp", f"127.0.0.1:{udp.getsockname()[1]}"]
        process = subprocess.Popen(
            [*COMMAND, "--json", *options],
            env=build_environment(SAPPER_ADDRESS=daemon.address),
            stdout=subprocess.PIPE,
        )
        json_lines, serial_lines = (
            collect_lines(process.stdout),
            collect_lines(os.fdopen(controller, "rb")),
        )

        def wait_for_decision(**expected):
            def find_decision():
                decision = json.loads(json_lines[-1]) if json_lines else {}
                return expected.items() <= decision.items() and decision

            return wait_until(find_decision)

        try:
            wait_for_decision(go=False, reason="no_live_lane")
            first_datagram = udp.recv(200)
            with ScriptedRadar(daemon, find_road()) as radar:
                radar.drive(1)
                wait_for_decision(go=False, reason="calibrating")
                assert daemon.run_cli("interlock", "override", 3, "--by", "Leader").returncode == 0
                wait_for_decision(go=True, reason="override")
                radar.drive(4.5)
                wait_for_decision(go=True, reason="ok", override_left_m=None)
                radar.drive(6.15)  # too near the mine for a decision while moving
                alarm = wait_for_decision(go=False, reason="alarm", speed_kmh=0)
                assert alarm["alarm_distance_m"] == pytest.approx(3.85, abs=0.2)
                radar.drive(8)
                assert daemon.run_cli("ack", alarm["alarm_id"], "--mark").returncode == 0
                assert wait_for_decision(go=True, speed_kmh=0)["safe_speed_kmh"] > 0
                found = ("--found", "mortar round", "--depth-m", 0.2, "--no-wait")
                assert daemon.run_cli("dig", "other", alarm["alarm_id"], *found).returncode == 0
            wait_for_decision(go=False, reason="radar_quiet")
            daemon.stop()
            wait_for_decision(go=False, reason="no_heartbeat")
        finally:
            process.terminate()
        assert process.wait(TIMEOUT_S) == 0
    wait_for_decision(go=False, reason="shutdown")
    wait_until(lambda: len(serial_lines) == len(json_lines))
    os.close(device)

    assert first_datagram == serial_lines[0]
    for sentence, decision in zip(serial_lines, map(json.loads, json_lines), strict=True):
        _, sequence, verdict, reason, *_ = pynmea2.parse(sentence.decode(), check=True).data
        expected = decision["sequence"], "GO" if decision["go"] else "STOP", decision["reason"]
        assert (int(sequence), verdict, reason) == expected and sentence.endswith(b"\r\n")
    (lane,) = read_journal_lanes(daemon.state_dir)
    (state,), (override,) = lane.list_alarms(), lane.overrides
    assert (override.distance_m, override.by) == (3, "Leader") and state.marking
    assert (state.status, state.digs[0].found, state.digs[0].depth_m) == (
        "other",
        "mortar round",
        0.2,
    )


@pytest.mark.parametrize(
    ("option", "value"), [("--udp", "127.0.0.1"), ("--serial", "{directory}/no-such-port")]
)
def test_an_unusable_output_is_refused_in_one_line(tmp_path, option, value):
    result = subprocess.run(
        [*COMMAND, option, value.format(directory=tmp_path)],
        env=build_environment(SAPPER_ADDRESS=f"ipc://{tmp_path}/none"),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == 1 and not result.stdout
    assert result.stderr.startswith(f"sapper: {option}") and result.stderr.count("\n") == 1
