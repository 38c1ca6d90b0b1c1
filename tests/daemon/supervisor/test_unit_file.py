import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[3] / "daemon" / "sapper.service"
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


def run_systemd_analyze(*arguments):
    return subprocess.run(["systemd-analyze", *map(str, arguments)], capture_output=True, text=True)


@needs_systemd
def test_systemd_accepts_every_line(tmp_path):
    # It also checks that the program exists.
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/sapper/bin/sapper", sys.executable))
    checked = run_systemd_analyze("verify", unit)
    assert checked.returncode == 0 and UNIT.name not in checked.stderr, checked.stderr


@needs_systemd
def test_exposure_is_at_most_2_out_of_10():
    checked = run_systemd_analyze("security", "--offline=true", "--threshold=20", UNIT)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(("device", "driver"), [("ttyUSB", "usbserial"), ("ttyACM", "cdc_acm")])
def test_the_driver_of_each_allowed_usb_device_is_loaded_first(device, driver):
    assert f"DeviceAllow=char-{device} " in UNIT.read_text()
    for directive in ("Wants", "After"):
        assert re.search(rf"^{directive}=.*modprobe@{driver}\.service", UNIT.read_text(), re.M)
