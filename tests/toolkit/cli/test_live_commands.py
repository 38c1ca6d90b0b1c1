import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tests.support.daemon import Daemon, build_environment, read_lane

from sapper.cli.event_format import EventFormatter, format_channel_list
from sapper_protocol.outbound import Coverage, Stretch

ROOT = Path(__file__).parents[3]


def run_cli(*arguments, **env):
    command = [sys.executable, "-m", "sapper", *map(str, arguments)]
    return subprocess.run(command, env=build_environment(**env), capture_output=True, text=True)


def test_the_demo_shows_alarms_and_scores_them():
    result = run_cli(
        "demo", "--length-m", 25, "--speed-kmh", 200, SAPPER_WORKERS="not for the demo"
    )
    assert result.returncode == 0, result.stderr
    found, mines = map(int, re.search(r"Found (\d+) of (\d+) mines", result.stdout).groups())
    assert 0 < mines / 2 <= found <= result.stdout.count("[simulation] ALARM")


def test_status_fails_without_a_daemon(tmp_path):
    result = run_cli("status", "--json", "--address", f"ipc://{tmp_path.parent}/none")
    assert result.returncode == 1 and json.loads(result.stdout)["ready"] is False


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run --config {}/none.toml", "No such file"),
        ("run --state-dir {} --address ipc://{}/a --model {}/none.npz", "cannot read the model"),
        ("run --state-dir {} --keys {}", "holds no keys"),
        ("replay {}/none.npz", "no such file"),
        ("watch --address 7470", "neither tcp"),
        ("export --state-dir {} --out {}/a.csv", "holds no journal"),
        ("keys a --dir {} --allow everything", "no right 'everything'"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path_factory, command, expected):
    result = run_cli(*command.replace("{}", str(tmp_path_factory.mktemp("m"))).split())
    assert result.returncode == 1 and expected in result.stderr and result.stderr.count("\n") == 1


def test_the_protocols_examples_run_and_watch_escapes_control_characters(tmp_path):
    sender = re.search(r"```python\n(.*?)```", (ROOT / "protocol/README.md").read_text(), re.S)[1]
    radar = "import numpy; radar = [(numpy.ones((1, 17, 512), 'int16'), [0.0])]\n"
    with Daemon(tmp_path) as daemon:
        env = build_environment(SAPPER_ADDRESS=daemon.address)
        subprocess.run([sys.executable, "-c", radar + sender], env=env, check=True)
        id = daemon.send_lane(read_lane()).alarms[0].id
        daemon.connect_console().acknowledge(id, note="\x1b[2J[bold]gone")
        command, lines = [sys.executable, "-m", "sapper", "watch"], []
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as watch:
            for line in watch.stdout:
                lines.append(line)
                if "acknowledged" in line:
                    watch.terminate()
                    break
    assert lines[-1] == f"[replay] alarm {id} acknowledged: ?[2J[bold]gone\n"
    assert any(line.startswith(f"[replay] ALARM {id}: ") for line in lines)
    assert any("channels 0-16: not examined (dead)" in line for line in lines)


def test_unexamined_ground_is_printed_when_it_starts_and_when_it_ends():
    formatter, lines = EventFormatter(), []
    for index, reason in enumerate(["ok", "dead", "dead", "ok", "ok"]):
        state = "examined" if reason == "ok" else "not_examined"
        stretch = Stretch(channel=3, from_m=index, to_m=index + 1, state=state, reason=reason)
        message = Coverage(
            session="", time=0, lane="a", source="live", seq=index, stretches=[stretch]
        )
        lines += [line for line, _ in formatter.format_message(message)]
    assert lines == [
        "from 1.0 m, channel 3: not examined (dead)",
        "from 3.0 m, channel 3: examined",
    ]
    assert format_channel_list([7, 0, 1, 2]) == "channels 0-2, 7"
