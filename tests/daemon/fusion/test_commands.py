"""Commands are durable before their reply, take effect once, and are checked."""

import resource

import pytest
from tests.support.daemon import Daemon, read_lane

from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Refused


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("commands"), settings="learn = false") as daemon:
        daemon.record = daemon.send_lane(read_lane())
        daemon.unused_alarms = list(daemon.record.alarms)
        yield daemon


@pytest.fixture
def console(daemon):
    return daemon.connect_console()


@pytest.fixture
def alarm(daemon):
    return daemon.unused_alarms.pop()


def read_events(daemon, type, alarm_id):
    with JournalReader(daemon.state_dir) as reader:
        return [event for event in reader.read_events(type) if event.id == alarm_id]


def test_digs_are_journalled_with_their_position_and_details(daemon, console, alarm):
    dig = console.dig("other", alarm.id, found="mortar round", depth_m=0.2)
    assert (dig.lane, dig.along_m, dig.across_m) == (
        daemon.record.name, alarm.along_m, alarm.across_m,
    )  # fmt: skip
    assert (dig.verdict, dig.found, dig.depth_m) == ("other", "mortar round", 0.2)
    assert read_events(daemon, "dig", alarm.id) == [dig]
    withdrawal = console.withdraw(dig.seq)
    assert console.withdraw(dig.seq, by="someone else") == withdrawal
    with pytest.raises(Refused, match="no dig"):
        console.withdraw(withdrawal.seq)
    assert console.dig("other", alarm.id, found="mortar round", depth_m=0.2).seq > withdrawal.seq


def test_a_resent_request_is_recorded_once_even_after_a_restart(daemon, console, alarm):
    first = console.dig("mine", alarm.id, request_id="first")
    second = console.dig("false_alarm", alarm.id)
    daemon.kill_child("fusion")
    assert console.dig("mine", alarm.id, request_id="first") == first
    assert read_events(daemon, "dig", alarm.id) == [first, second]


def test_a_repeated_command_with_another_request_id_is_recorded_once(daemon, console, alarm):
    acknowledgement = console.acknowledge(alarm.id, "driver")
    assert console.acknowledge(alarm.id, "driver") == acknowledgement
    marking = console.acknowledge(alarm.id, "driver", marked=True)
    assert read_events(daemon, "acknowledgement", alarm.id) == [acknowledgement, marking]
    assert console.dig("mine", alarm.id) == console.dig("mine", alarm.id)
    missed = console.dig("missed", along_m=4.0, across_m=1.0)
    assert console.dig("missed", along_m=4.0, across_m=1.0) == missed
    assert console.dig("missed", along_m=6.0, across_m=1.0).seq > missed.seq


def test_a_dig_that_the_caller_has_not_seen_is_a_conflict(console, alarm):
    first = console.dig("mine", alarm.id, by="Ana", latest_dig=0)
    with pytest.raises(Refused, match="already dug by Ana: mine") as refusal:
        console.dig("false_alarm", alarm.id, latest_dig=0)
    assert refusal.value.code == "conflict"
    assert console.dig("false_alarm", alarm.id, latest_dig=first.seq).verdict == "false_alarm"


@pytest.mark.parametrize(
    ("along_m", "across_m", "expected"),
    [(9999, 1, r"along_m must be between -1\.\d+ and 5[01]\."), (5, -4, "across_m must be")],
)
def test_a_missed_mine_must_lie_on_the_driven_ground(console, along_m, across_m, expected):
    with pytest.raises(Refused, match=expected):
        console.dig("missed", along_m=along_m, across_m=across_m)


def test_a_command_confirmed_on_a_full_disk_survives_a_crash(daemon, console, alarm):
    resource.prlimit(daemon.get_pid("fusion"), resource.RLIMIT_FSIZE, (0, 0))
    acknowledgement = console.acknowledge(alarm.id)
    assert "journal" in daemon.get_status().faults
    daemon.kill_child("fusion")
    assert read_events(daemon, "acknowledgement", alarm.id) == [acknowledgement]


def test_an_override_needs_a_live_lane_and_starts_at_the_array(daemon, console):
    with pytest.raises(Refused, match="open live lane"):
        console.override(5)
    with daemon.create_sender(read_lane(), "live") as sender:
        daemon.send_until(sender, read_lane().scans, 101)
        override = console.override(5, by="driver")
    assert (override.lane, override.distance_m) == (sender.lane, 5)
    assert override.from_m == pytest.approx(7.5)
    with JournalReader(daemon.state_dir) as reader:
        assert reader.read_events("override") == [override]
