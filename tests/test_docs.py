"""The manual's commands and examples work as written, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from tests.support.daemon import Daemon, build_environment, read_lane

from sapper.cli import build_application

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "protocol" / "README.md"])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# These serve until stopped, take minutes, or need a dig. Each has tests of its own.
NOT_RUN = {"demo", "run", "watch", "console", "train", "dig", "models", "interlock"}


def find_code_blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def parse_commands(block):
    """The arguments of each `sapper` command in a block of shell."""
    for line in block.replace("\\\n", "").splitlines():
        words = shlex.split(re.split(r" [&>]", line)[0], comments=True)
        if "sapper" in words[:2] and words[0] != "make":
            yield words[words.index("sapper") + 1 :]


@each_page
def test_every_command_has_the_options_that_it_is_given(page):
    known = typer.main.get_command(build_application()).commands
    for language, block in find_code_blocks(page):
        for name, *words in parse_commands(block) if language == "sh" else ():
            command = known[name]
            if words and words[0] in getattr(command, "commands", ()):
                command = command.commands[words[0]]
            options = {o for p in command.params for o in (*p.opts, *p.secondary_opts)}
            assert {word for word in words if word.startswith("--")} <= options


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def run_examples(page, directory, **variables):
    (directory / "bench").symlink_to(ROOT / "bench")
    lines = []
    for language, block in find_code_blocks(ROOT / page):
        if language == "sh":
            lines += [["-m", "sapper", *c] for c in parse_commands(block) if c[0] not in NOT_RUN]
        elif "sapper_protocol" not in block:
            lines.append(["-c", block])
    assert lines
    for line in lines:
        options = {"cwd": directory, "env": build_environment(**variables), "capture_output": True}
        done = subprocess.run([sys.executable, *line], text=True, **options)
        assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize("page", ["README.md", "docs/formats.md", "docs/simulator.md"])
def test_examples(page, tmp_path):
    run_examples(page, tmp_path)


def test_getting_started(tmp_path):
    with Daemon(tmp_path / "daemon") as daemon:
        variables = {"SAPPER_ADDRESS": daemon.address, "SAPPER_STATE_DIR": str(daemon.state_dir)}
        run_examples("docs/getting-started.md", tmp_path, **variables)
    live, offline = (
        (tmp_path / name).read_text().splitlines() for name in ("journal.csv", "alarms.csv")
    )
    assert len(live) == len(offline) > 3


def test_the_readmes_console(tmp_path):
    (code,) = (
        block for language, block in find_code_blocks(ROOT / "README.md") if language == "python"
    )
    assert len(code.splitlines()) <= 10
    with Daemon(tmp_path) as daemon:
        daemon.send_lane(read_lane())
        options = {
            "env": build_environment(SAPPER_ADDRESS=daemon.address),
            "stdout": subprocess.PIPE,
        }
        with subprocess.Popen([sys.executable, "-c", code], text=True, **options) as console:
            try:
                assert any(line.startswith("mine 1 ") for line in console.stdout)
            finally:
                console.kill()
