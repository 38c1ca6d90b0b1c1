"""A whole blind trial on a live lane, against figures that are calculated here independently."""

import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from pyproj import Geod
from tests.support.daemon import LANES, Daemon, read_lane

from sapper.cli import trial
from sapper.cli.evaluate import evaluate
from sapper.cli.report import report
from sapper.evaluation.freeze import hash_file
from sapper.formats.lane import write_lane
from sapper.formats.truth import read_truth
from sapper.playback import replay_recording
from sapper.recording import SCAN_FIX, Recording
from sapper_config.base import InputError

GEOD, AZIMUTH_DEG, AHEAD_M = Geod(ellps="WGS84"), 40, 2.5
SCORED_M = (5.0, 28.5)


def survey_point(along_m, across_m):
    """Return (latitude, longitude). The antenna drives straight, AHEAD_M behind the array."""
    longitude, latitude, back_deg = GEOD.fwd(37.8, 48.2, AZIMUTH_DEG, along_m + AHEAD_M)
    return GEOD.fwd(longitude, latitude, back_deg + 270, across_m - 1.5)[1::-1]


def make_lane(scan_count=400):
    lane = read_lane()
    fixes = [
        (n, 0, 0.03 * n, *survey_point(0.075 * n - AHEAD_M, 1.5), 0.02, np.nan)
        for n in range(0, scan_count, 4)
    ]
    shortened = Recording(lane.scans[:scan_count], lane.geometry, "range-4")
    return replace(shortened, fixes=np.array(fixes, SCAN_FIX))


def test_freeze_drive_seal_verify_score_and_report(tmp_path, capsys):
    directory, config = tmp_path / "trial", tmp_path / "vehicle.toml"
    config.write_text(
        f"workers = 1\n[position]\narray_ahead_m = {AHEAD_M}\n[limits]\nmax_lag_s = 60"
    )
    trial.freeze(directory, config)
    daemon = Daemon(tmp_path / "daemon")
    daemon.state_dir, daemon._config = directory / "state", directory / "settings.toml"
    with daemon:
        replay_recording(make_lane(), "live", 150, daemon.address)
    trial.seal(directory)
    seal = re.search(r"Seal: (\w+)", capsys.readouterr().out)[1]
    (lane,) = json.loads((directory / "seal.json").read_text())["lanes"]
    assert (lane["source"], lane["scan_count"], lane["reproducible"]) == ("live", 400, True)
    trial.verify(directory, seal=seal)
    assert "Verified" in capsys.readouterr().out

    # Only now is the truth opened. Its surveyor omitted one mine, and listed one that is not there.
    mines = [t for t in read_truth(LANES / "train" / "dirt-1.truth.csv") if t.kind == "mine"]
    mines = [t for t in mines if t.along_m < 29.5]
    mines[3] = replace(mines[3], across_m=(mines[3].across_m + 1.4) % 2.8)
    rows = [("mine", *survey_point(t.along_m, t.across_m), t.radius_m) for t in mines]
    corners = [(SCORED_M[i], x) for i, x in ((0, -1), (1, -1), (1, 4), (0, 4))]
    rows += [("boundary", *survey_point(*corner), "") for corner in corners]
    truth = tmp_path / "survey.csv"
    lines = [
        "Range 4",
        "Kind;Latitude;Longitude;Radius (m)",
        *(";".join(map(str, r)) for r in rows),
    ]
    truth.write_text("\n".join(lines).replace(".", ","))

    listed = csv.DictReader((directory / "alarms.csv").read_text().splitlines())
    alarms = [row for row in listed if (row["kind"], row["candidate"]) == ("mine", "false")]
    distances_m = np.array(
        [
            [
                GEOD.inv(float(a["longitude"]), float(a["latitude"]), r[2], r[1])[2] - r[3]
                for a in alarms
            ]
            for r in rows[: len(mines)]
        ]
    )
    is_scored = np.array([SCORED_M[0] < t.along_m < SCORED_M[1] for t in mines])
    is_inside = np.array([SCORED_M[0] < float(a["along_m"]) < SCORED_M[1] for a in alarms])
    pd = (distances_m <= 0.25).any(axis=1)[is_scored].mean()
    rate = (is_inside & (distances_m > 0.25).all(axis=0)).sum() / (3 * np.ptp(SCORED_M))
    assert 0.5 < pd < 1 and rate > 0 and not is_scored.all()

    for alarm_lists in ([directory / "alarms.csv"], []):  # the sealed list, then the journal
        evaluate([directory / "state"], alarms=alarm_lists, truth=truth, json=True)
        (entry,) = json.loads(capsys.readouterr().out).values()
        assert (entry["mines"], entry["raised_pd"]["value"]) == (is_scored.sum(), pd)
        assert entry["raised_rate"]["value"] == pytest.approx(rate, rel=1e-3)
    report([directory / "state"], out=tmp_path / "report.html", truth=truth)
    page = (tmp_path / "report.html").read_text()
    assert f"PD {pd:.2f} (" in page and f"False alarms per m²</span><b>{rate:.3f}<" in page


@pytest.fixture(scope="module")
def sealed_trial(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sealed")
    write_lane(directory / "lane.npz", make_lane(120))
    trial.freeze(directory / "trial")
    trial.seal(directory / "trial", [directory / "lane.npz"])
    return directory


@pytest.fixture
def directory(sealed_trial, tmp_path):
    """A copy of the sealed trial, which is as valid in another place."""
    shutil.copytree(sealed_trial, tmp_path / "copy")
    return tmp_path / "copy" / "trial"


@pytest.mark.parametrize("name", ["alarms.csv", "settings.toml", "model.npz", "freeze.json"])
def test_a_changed_file_fails_verification(directory, name):
    with (directory / name).open("a") as file:
        file.write("\n")
    with pytest.raises(InputError, match=f"{name} has changed"):
        trial.verify(directory)


def test_changed_scans_or_fixes_fail_verification(directory):
    trial.verify(directory)
    lane = make_lane(120)
    for changed in (replace(lane, scans=lane.scans // 2), replace(lane, fixes=lane.fixes[1:])):
        write_lane(directory.with_name("lane.npz"), changed)
        with pytest.raises(InputError, match="scans or positions of lane lane"):
            trial.verify(directory)


def test_an_edited_list_with_new_hashes_fails_against_the_seal_and_the_detector(directory):
    alarms, manifest = directory / "alarms.csv", directory / "seal.json"
    seal, old_hash = hash_file(manifest), hash_file(alarms)
    alarms.write_text(alarms.read_text().replace(",false", ",true", 1))
    manifest.write_text(manifest.read_text().replace(old_hash, hash_file(alarms)))
    with pytest.raises(InputError, match="does not have the seal"):
        trial.verify(directory, seal=seal)
    with pytest.raises(InputError, match="does not give the sealed alarms"):
        trial.verify(directory)


def test_a_trial_is_frozen_and_sealed_once(directory):
    with pytest.raises(InputError, match="frozen only once"):
        trial.freeze(directory)
    with pytest.raises(InputError, match="already sealed"):
        trial.seal(directory, [directory.with_name("lane.npz")])
