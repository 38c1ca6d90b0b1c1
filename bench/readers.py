"""Times each reader and each command on recordings, on a small input and one ten times larger.

python -m bench.readers              # the readers' time and memory
python -m bench.readers --commands   # the commands' time
python -m bench.readers --memory     # peak memory on 2 GB recordings; needs 6 GB of disk
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from tests.support import radar_files as files

import sapper
from sapper.formats import ReadOptions, open_recording
from sapper.formats.lane import write_lane
from sapper.formats.segy_writer import write_segy
from sapper.formats.truth import Target, read_truth, write_truth
from sapper.simulator import Simulation
from sapper.simulator.road import Road

# The kernel's count of a child's peak starts from its parent's; VmHWM starts afresh.
PEAK_MEMORY_SCRIPT = """
import atexit, pathlib, re, sapper.cli
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
sapper.cli.main()
"""


def measure_peak_mb(*arguments):
    """The peak resident memory of one sapper command."""
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def measure_cpu_s(work, repeats=1):
    """The least CPU time of `work`, its child processes included."""
    times = []
    for _ in range(repeats):
        start_s = time.process_time() + sum(os.times()[2:4])
        work()
        times.append(time.process_time() + sum(os.times()[2:4]) - start_s)
    return min(times)


def measure_allocated_mb(work):
    tracemalloc.start()
    work()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def read_all_scans(path, **options):
    for _ in open_recording(path, ReadOptions(**options)).iter_batches():
        pass


def run_command(*arguments):
    command = [sys.executable, "-m", "sapper", *map(str, arguments)]
    subprocess.run(command, capture_output=True, check=True)


def prepare_readers(directory, scale):
    """Return a function that reads each format: 4,000 traces of 512 samples, times `scale`."""
    count, work = 4000 * scale, {}
    for name in files.FORMATS:
        if not name.endswith(".h5") or find_spec("h5py"):
            path, _ = files.write_recording(directory, name, count, 512)
            work[name] = partial(read_all_scans, path, **files.get_read_options(path))
    scans = files.make_traces(count // 8, 512, channels=8)
    offsets = {"CH_X_OFFSETS": "0 1 2 3 4 5 6 7", "CH_Y_OFFSETS": "0 0.1 " * 4}
    files.write_mala(directory / "array.rd3", scans, NUMBER_OF_CH=8, **offsets)
    write_segy(directory / "array.sgy", sapper.Recording.from_array(scans, 0.03, 0.02))
    frequency_ghz = np.linspace(0.2, 3, 129)
    spectra = np.fft.rfft(scans[..., ::2]).astype(np.complex64)
    for name, kept in (("spectra", slice(None)), ("notched", abs(frequency_ghz - 0.92) > 0.06)):
        arrays = {"frequency_ghz": frequency_ghz[kept], "sample_interval_ns": None}
        files.write_npz(directory / f"{name}.npz", spectra[..., kept], **arrays)
    for name in ("array.rd3", "array.sgy", "spectra.npz", "notched.npz"):
        work[name] = partial(read_all_scans, directory / name)
    (directory / "sweeps").mkdir()
    for index in range(50 * scale):
        files.write_touchstone(directory / f"sweeps/{index}.s2p", frequency_ghz, spectra[index, 0])
    work["Touchstone, 50 sweeps"] = partial(read_all_scans, directory / "sweeps", step_m=0.02)
    truth = directory / "many.truth.csv"
    write_truth(truth, [Target("mine", "metal", n, 1.5, 0.15, 0.05) for n in range(1000 * scale)])
    work["truth, 1,000 rows"] = partial(read_truth, truth)
    work["floor: the bytes of line.rd7"] = (directory / "line.rd7").read_bytes
    return work


def prepare_commands(directory, scale):
    """Return a function for each command, on 15 m of 17 x 512 scans with fixes, times `scale`."""
    simulation, path = Simulation(15 * scale, seed=scale), directory / "road.npz"
    lane = simulation.recording("road")
    write_lane(path, replace(lane, fixes=Road(15 * scale, 48, 37).compute_fixes(0.075)))
    write_truth(directory / "road.truth.csv", simulation.truth())
    scans = sapper.read(path).scans[:]
    lines = [files.write_dzt(directory / f"{n}.dzt", scans[:: (-1) ** n, n]) for n in range(17)]
    trial, box = directory / "trial", ["--line-spacing-m", 0.165, "--out", directory / "box.npz"]
    commands = {
        "detect": ["detect", path, "--out", directory / "a.csv"],
        "info": ["info", path],
        "convert to .npz": ["convert", path, directory / "copy.npz"],
        "convert to .sgy": ["convert", path, directory / "copy.sgy"],
        "grid": ["grid", *lines, "--zigzag", *box],
        "plot": ["plot", path, "--out", directory / "a.png"],
        "plot --slices, with GeoTIFF": ["plot", path, "--slices", "--out", directory / "a.png"],
        "evaluate": ["evaluate", path],
        "evaluate --alarms": ["evaluate", path, "--alarms", directory / "a.csv"],
        "trial freeze": ["trial", "freeze", trial],
        "trial seal": ["trial", "seal", trial, path],
        "trial verify": ["trial", "verify", trial],
    }
    return {name: partial(run_command, *arguments) for name, arguments in commands.items()}


def measure_scaling(prepare, measure):
    """Return `measure` of each of `prepare`'s functions, for the small input and the larger."""
    results = defaultdict(list)
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            for name, work in prepare(Path(directory), scale).items():
                results[name].append(measure(work))
    return results


def measure_memory(size=2_000_000_000):
    """Peak megabytes by name, on simulated recordings of `size` bytes."""
    peaks = {}
    with tempfile.TemporaryDirectory() as name:
        directory, scans = Path(name), Simulation(100).scans()
        for label, block in (("17-channel", scans), ("1-channel", scans[:, 8])):
            path = files.write_dzt(directory / "big.dzt", block, per_m=1 / 0.075, window_ns=15)
            body = path.read_bytes()[-block.nbytes :]
            with path.open("ab") as file:
                file.writelines(body for _ in range(size // len(body)))
            lane, out = directory / "big.npz", directory / "a.csv"
            peaks[f"detect, {label} DZT"] = measure_peak_mb("detect", path, "--out", out)
            peaks[f"convert, {label} DZT"] = measure_peak_mb("convert", path, lane)
            if label == "17-channel":
                peaks[f"plot, {label} DZT"] = measure_peak_mb(
                    "plot", path, "--out", directory / "a.png"
                )
                measure_peak_mb("convert", path, lane, "--compress")
                peaks["detect, compressed lane"] = measure_peak_mb("detect", lane, "--out", out)
    return peaks


def main():
    if "--memory" in sys.argv:
        for name, megabytes in measure_memory().items():
            print(f"{name:<32}{megabytes:>8.0f} MB")
    elif "--commands" in sys.argv:
        print(f"{'CPU seconds':<32}{'small':>8}{'x 10':>8}")
        for name, (small_s, large_s) in measure_scaling(prepare_commands, measure_cpu_s).items():
            print(f"{name:<32}{small_s:>8.1f}{large_s:>8.1f}")
    else:
        print(f"{'':<32}{'CPU ms':>8}{'x 10':>8}{'peak MB':>10}{'x 10':>8}")
        results = measure_scaling(
            prepare_readers, lambda work: (measure_cpu_s(work, 2), measure_allocated_mb(work))
        )
        for name, ((small_s, small_mb), (large_s, large_mb)) in results.items():
            times = f"{1e3 * small_s:>8.1f}{1e3 * large_s:>8.1f}"
            print(f"{name:<32}{times}{small_mb:>10.1f}{large_mb:>8.1f}")


if __name__ == "__main__":
    main()
