import os
import re
import tomllib
from pathlib import Path

import pytest

from sapper_config.base import InputError
from sapper_config.settings import EXAMPLE_PATH, Settings, list_setting_names, load_settings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SAPPER_")]:
        monkeypatch.delenv(name)


def write_settings(tmp_path, text):
    path = tmp_path / "sapper.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_a_flag_overrides_the_environment_which_overrides_the_file(tmp_path, monkeypatch):
    path = write_settings(tmp_path, 'workers = 2\n[detector]\nname = "hmm"\nwires = false\n')
    assert load_settings(path).workers == 2
    monkeypatch.setenv("SAPPER_WORKERS", "3")
    monkeypatch.setenv("SAPPER_DETECTOR__NAME", "energy")
    settings = load_settings(path, workers=None, detector={"name": None})
    assert (settings.workers, settings.detector.name, settings.detector.wires) == (
        3,
        "energy",
        False,
    )
    settings = load_settings(path, workers=4, detector={"name": "hybrid"})
    assert (settings.workers, settings.detector.name, settings.detector.wires) == (
        4,
        "hybrid",
        False,
    )


def test_paths_start_from_the_file(tmp_path):
    text = 'state_dir = "s"\n[detector]\nmodel = "m.npz"\n[raw]\nsource = "tcp://box:1"'
    settings = load_settings(write_settings(tmp_path, text))
    assert (settings.state_dir, settings.detector.model) == (tmp_path / "s", tmp_path / "m.npz")
    assert settings.raw.source == "tcp://box:1"


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    assert load_settings(write_settings(tmp_path, b"\xef\xbb\xbfworkers = 2\r\n\r\n")).workers == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        ("worker = 2", "sapper.toml: worker: no such setting; did you mean workers?"),
        ("quiet_s = 2", "did you mean limits.quiet_s?"),
        ("[Detector]\nname = 'hmm'", "did you mean detector?"),
        ("workers = 0", "workers: Input should be greater than or equal to 1 (it is 0)"),
        ("[detector]\nthreshold = nan", "detector.threshold: Input should be a finite number"),
        ("[detector]\nthreshold = 0,5", "not valid TOML"),
        ("detector = 'hmm'", "detector: Input should be a valid dictionary"),
        ("address = 'tcp://0.0.0.0:7470'", "needs keys"),
        ("address = 'tcp://*:7470'", "needs keys"),
        ("address = 'ipc://@abstract'", "neither tcp"),
        ("metrics = '9470'", "not HOST:PORT"),
        ("[raw]\nsource = 'udp://box:1'", "tcp://HOST:PORT or a path"),
        ("[raw]\nsource = 'f'\ncounter = {offset = 0}", "counter lies outside"),
        ("[raw]\nsource = 'f'\nchannel_across_m = [0.0]", "must hold 17 positions"),
        ("workers = 2".encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * (2 << 20), "is over"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_gets_one_line(tmp_path, text, expected):
    with pytest.raises(InputError, match=re.escape(expected)) as error:
        load_settings(write_settings(tmp_path, text), detector={"name": None})
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("SAPPER_WORKERS", "many", "environment: workers"),
        ("SAPPER_DETECTOR__NAM", "hmm", "did you mean detector.name?"),
        ("SAPPER_DETECTOR", "hmm", "SAPPER_DETECTOR__NAME"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=re.escape(expected)):
        load_settings()


def test_the_example_is_valid_and_shows_the_true_defaults(tmp_path):
    assert load_settings(EXAMPLE_PATH) == Settings()
    lines = [re.sub(r"^#(?=\S)", "", line) for line in EXAMPLE_PATH.read_text().splitlines()]
    assert (
        load_settings(write_settings(tmp_path, "\n".join(lines))).raw.frame_bytes
        == 12 + 17 * 512 * 2
    )
    shown = tomllib.loads("\n".join(line for line in lines if "e.g." not in line))
    shown["raw"]["source"] = "x"
    assert Settings(**shown) == Settings(raw={"source": "x"})


def test_every_setting_is_documented():
    example, manual = EXAMPLE_PATH.read_text(), (DOCS / "settings.md").read_text()
    for name in list_setting_names():
        last = name.rpartition(".")[2]
        assert last in example and last in manual, name
