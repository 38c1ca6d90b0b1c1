"""The kernel cache, in real processes."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "kernels"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "constants.py").write_text("GAIN = 2\n")
    (directory / "scale.py").write_text(
        "from kernels.constants import GAIN\nfrom sapper_workers.kernels.jit import kernel\n"
        "@kernel\ndef scale(x):\n    return GAIN * x\n"
    )
    return directory


def run_kernel(package):
    code = (
        "from kernels.scale import scale; from sapper_workers.kernels.jit import faults;"
        "print(scale(5), sum(scale.stats.cache_hits.values()), len(faults))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", code]
    output = subprocess.check_output(command, cwd=package.parent, env=environment)
    return tuple(map(int, output.split()))


def test_an_edit_to_another_file_is_noticed(package):
    assert run_kernel(package) == (10, 0, 0)
    assert run_kernel(package) == (10, 1, 0)
    (package / "constants.py").write_text("GAIN = 3\n")
    assert run_kernel(package) == (15, 0, 0)


def test_an_edit_to_a_module_imported_by_name_is_noticed(package):
    (package / "scale.py").write_text(
        "from kernels import constants\nfrom sapper_workers.kernels.jit import kernel\n"
        "@kernel\ndef scale(x):\n    return constants.GAIN * x\n"
    )
    assert run_kernel(package) == (10, 0, 0)
    (package / "constants.py").write_text("GAIN = 3\n")
    assert run_kernel(package) == (15, 0, 0)


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_truncated_cache_is_rebuilt_and_reported(package, files):
    run_kernel(package)
    (path,) = package.parent.rglob(files)
    path.write_bytes(path.read_bytes()[:40])
    assert run_kernel(package) == (10, 0, 1)
    assert run_kernel(package) == (10, 1, 0)
