"""Digs, the models that a running daemon learns from them, and undoing either."""

import json
import math
import shutil

import numpy as np
import pytest
from tests.support.daemon import Daemon, find_coverage_gaps, read_lane, sum_coverage_m
from tests.support.learning import STORED, simulate_road, simulate_slab_road

import sapper
from sapper.cli.dig import LEARNING_TIMEOUT_S
from sapper_protocol import Refused
from sapper_workers.model.file import load_model

MODEL_PATH = STORED / "model-2.npz"
SETTINGS = f'[detector]\nmodel = "{MODEL_PATH}"'
BASE = load_model(MODEL_PATH)


def find_alarm(alarms, target):
    """Return the highest-scoring mine alarm on `target`, if there is one."""
    position = target.along_m, target.across_m
    near = [a for a in alarms if math.dist((a.along_m, a.across_m), position) < 0.35]
    return max((a for a in near if a.kind == "mine"), key=lambda a: a.score, default=None)


def report_dig(daemon, verdict, id=None, **position):
    console = daemon.connect_console()
    dig = console.dig(verdict, id, **position)
    return dig.seq, console.outcome(dig.seq, LEARNING_TIMEOUT_S)


def run_models(daemon, *arguments):
    return daemon.run_cli("models", "--state-dir", daemon.state_dir, *arguments)


def read_history(daemon):
    return json.loads(run_models(daemon, "--json").stdout)


def send_live_lane(daemon, recording):
    with daemon.create_sender(recording, "live", can_wait=True) as sender:
        sender.send(recording.scans[:], recording.odometer_m)
    return daemon.read_record(sender.lane)


@pytest.fixture(scope="module")
def slab_road():
    """The recording, its alarms with the base model, and the slabs that raise one."""
    simulation = simulate_slab_road(11, 120)
    recording = simulation.recording("slabs")
    alarms = sapper.detect(recording, model=MODEL_PATH).alarms
    slabs = [t for t in simulation.truth() if t.type == "slab" and find_alarm(alarms, t)]
    return recording, alarms, slabs


def test_false_alarms_demote_lookalikes_and_only_a_person_drops_them(tmp_path, slab_road):
    recording, unlearned, slabs = slab_road
    scans, later = recording.scans[:], [slab for slab in slabs if slab.along_m > 62]
    with Daemon(tmp_path, settings=SETTINGS) as daemon:
        with daemon.create_sender(recording, "live", can_wait=True) as sender:
            daemon.send_until(sender, scans, len(scans) // 2)
            raised = daemon.read_record(sender.lane).alarms
            ids = [find_alarm(raised, slab).id for slab in slabs if slab.along_m < 55][:4]
            done = daemon.run_cli("dig", "false-alarm", *ids, "--by", "team 2")
            assert " learned: " in done.stdout, done.stdout + done.stderr
            assert "offered: it drops" in done.stdout
            learned = daemon.get_status().model
            sender.send(scans[len(scans) // 2 :])
        record = daemon.read_record(sender.lane)
        assert not find_coverage_gaps(record.coverage, 17, recording.odometer_m[-1])
        assert sum_coverage_m(record.coverage)["not_examined"] == 0
        assert {a.model for a in record.alarms if a.along_m < 55} == {BASE.name}
        assert {a.model for a in record.alarms if a.along_m > 62} == {learned} != {BASE.name}
        assert all(find_alarm(record.alarms, alarm) for alarm in unlearned if alarm.kind == "mine")
        pairs = [(find_alarm(unlearned, s), find_alarm(record.alarms, s)) for s in later]
        demoted = [new.lookalike and new.confidence < old.confidence for old, new in pairs]
        assert len(later) >= 5 and np.mean(demoted) > 0.5

        daemon.stop()
        assert daemon.start().get_status().model == learned
        history = read_history(daemon)
        assert history["in_use"] == learned and history["digs"][0]["by"] == "team 2"
        offered = history["offer"]["model"]
        assert "raises fewer alarms" in run_models(daemon, "--use", offered).stderr
        assert daemon.get_status().model == offered and read_history(daemon)["offer"] is None
        assert run_models(daemon, "--rollback").returncode == 0
        assert daemon.get_status().model == learned

        # A withdrawal undoes the selected offer, which had learned from that dig.
        run_models(daemon, "--use", offered)
        first, *others = (dig["seq"] for dig in history["digs"])
        assert run_models(daemon, "--withdraw", first).returncode == 0
        in_use = load_model(daemon.state_dir / f"models/{daemon.get_status().model}.npz")
        assert (in_use.arrays["network/output"] >= BASE.arrays["network/output"]).all()
        assert "withdrawn dig" in run_models(daemon, "--use", offered).stderr
        assert run_models(daemon, *(f"--withdraw={seq}" for seq in others)).returncode == 0
        assert daemon.get_status().model == BASE.name
        assert "no model before" in run_models(daemon, "--rollback").stderr
        assert run_models(daemon).stdout.count("withdrawn") == len(ids)


def test_digs_on_a_replay_never_change_the_model_of_live_lanes(tmp_path, slab_road):
    recording, _, slabs = slab_road
    with Daemon(tmp_path, settings=SETTINGS) as daemon:
        alarm = find_alarm(daemon.send_lane(recording).alarms, slabs[0])
        result = report_dig(daemon, "false_alarm", alarm.id)[1]
        assert result.outcome == "learned" and "live lanes keep" in result.reason
        daemon.stop()
        history = read_history(daemon.start())
        assert (history["in_use"], history["replay_model"]) == (BASE.name, result.model)
        assert {a.model for a in daemon.send_lane(read_lane()).alarms} == {result.model}
        assert {a.model for a in send_live_lane(daemon, read_lane()).alarms} == {BASE.name}
        assert run_models(daemon, "--rollback").returncode == 0
        assert read_history(daemon)["replay_model"] == daemon.get_status().model == BASE.name


def test_confirmed_mines_constrain_later_reports_and_models(tmp_path):
    simulation = simulate_road(3, 80, "gravel", mine_types=("plastic_small",))
    recording = simulation.recording("gravel")
    peaks = sapper.detect(recording, model=MODEL_PATH, all=True).alarms
    mines = filter(None, (find_alarm(peaks, t) for t in simulation.truth() if t.kind == "mine"))
    missed = min(
        mines, key=lambda peak: abs(peak.score - BASE.arrays["scale-default/threshold"] + 0.8)
    )
    with Daemon(tmp_path, settings=SETTINGS) as daemon:
        record = send_live_lane(daemon, recording)
        assert not find_alarm(record.alarms, missed)
        strongest = max(record.alarms, key=lambda alarm: (alarm.kind == "mine", alarm.score))
        confirmed, result = report_dig(daemon, "mine", strongest.id)
        assert (result.outcome, result.model) == ("unchanged", BASE.name)
        refused = daemon.run_cli("dig", "false-alarm", strongest.id)
        assert refused.returncode == 3 and f"dig {confirmed} found a mine" in refused.stdout
        assert "neither a mine" in report_dig(daemon, "other", record.alarms[1].id)[1].reason

        _, result = report_dig(daemon, "missed", along_m=missed.along_m, across_m=missed.across_m)
        assert result.outcome == "learned", result.reason
        assert (
            "no channel passed" in report_dig(daemon, "missed", along_m=9, across_m=-0.5)[1].reason
        )
        with pytest.raises(Refused, match="no alarm"):
            report_dig(daemon, "mine", 10_000)
        shutil.rmtree(daemon.state_dir / "captures")
        assert "are kept" in report_dig(daemon, "mine", record.alarms[0].id)[1].reason
        assert find_alarm(daemon.send_lane(recording).alarms, missed).model == result.model

        network = BASE.get_part("network")
        for name, drop, cause in (
            ("blind", 50, "reference mines"),
            ("new", 1e-3, "confirmed here"),
        ):
            lowered = network | {"output_bias": network["output_bias"] - np.float32(drop)}
            BASE.replace_part("network", lowered).save(tmp_path / f"{name}.npz")
            assert cause in run_models(daemon, "--use", tmp_path / f"{name}.npz").stderr
        assert daemon.get_status().model == result.model
        assert "confirmed here" in run_models(daemon, "--rollback").stderr
        assert daemon.get_status().model == BASE.name
        assert run_models(daemon, "--use", tmp_path / "new.npz").returncode == 0
        assert daemon.get_status().model not in (BASE.name, result.model)


def test_digs_wait_while_learning_is_off_and_survive_the_learners_death(tmp_path):
    with Daemon(tmp_path, settings="learn = false") as daemon:
        first, second = daemon.send_lane(read_lane()).alarms[:2]
        assert "learning off" in daemon.run_cli("dig", "mine", first.id).stdout
        daemon.stop()
    with Daemon(tmp_path) as daemon:
        (pending,) = read_history(daemon)["digs"]
        dig = daemon.connect_console().dig("mine", second.id)
        daemon.kill_child("learner")
        for seq in (pending["seq"], dig.seq):
            assert daemon.connect_console().outcome(seq, 120).outcome != "refused"
