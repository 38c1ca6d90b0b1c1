"""Every figure of docs/speed.md, with peers and floors in the same run. Use an idle machine.

python -m bench.speed [commands daemon network kernels]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import daemon, kernels, network
from bench.timing import measure_best_s, print_figures

LANE = Path(__file__).parent / "lanes" / "test" / "dirt-3.npz"


def run_command(*arguments, **environment):
    line = [sys.executable, "-m", "sapper", *map(str, arguments)]
    subprocess.run(line, check=True, capture_output=True, env=os.environ | environment)


def measure_commands():
    with tempfile.TemporaryDirectory() as directory:
        detect, clock = ("detect", LANE, "--out", Path(directory, "alarms.csv")), time.perf_counter
        start = clock()
        run_command(*detect, NUMBA_CACHE_DIR=directory)
        first_s = clock() - start
        return {
            "sapper --help, s": measure_best_s(run_command, "--help", clock=clock),
            "sapper detect on 50 m, warm, s": measure_best_s(run_command, *detect, clock=clock),
            "  the first run ever, s": first_s,
        }


# The peers come last: they leave threads and memory behind.
PARTS = {
    "commands": measure_commands,
    "daemon": daemon.measure,
    "network": network.measure,
    "kernels": kernels.measure,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print_figures(PARTS[name]())
