"""Solve the field lanes that train and calibrate the field model, from their seeds.

python -m bench.field_lanes {practice,validation,reference} FIRST STOP --out DIRECTORY
"""

import argparse
import io
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from sapper.formats.truth import write_truth
from sapper.simulator import field
from sapper.simulator.full_wave import solve
from sapper.simulator.split_step import solve_split_step

DRAWS = {
    "practice": field.draw_practice_lane,
    "validation": field.draw_validation_lane,
    "reference": field.draw_reference_lane,
}
SOLVERS = {"split-step": solve_split_step, "full-wave": solve}
BOUNCE_COUNTS = 250
"""Rounding noise is then about 59 dB under the ground bounce."""


def write_compact_lane(path, recording):
    """Write the lane format with the scans in Fortran order and LZMA, at half the usual size."""
    scans, geometry = np.asarray(recording.scans[:], float), recording.geometry
    scans *= BOUNCE_COUNTS / np.median(abs(scans[:, ::2]).max(-1))
    arrays = {
        "scans": np.asfortranarray(np.rint(scans).astype(np.int16)),
        "sample_interval_ns": geometry.sample_interval_ns,
        "scan_spacing_m": geometry.scan_spacing_m,
        "channel_across_m": geometry.channel_across_m,
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array)
            archive.writestr(f"{name}.npy", buffer.getvalue())


def write_field_lane(directory, solver, name, seed):
    drive, path = DRAWS[name](seed), directory / f"{name}-{seed:03}.npz"
    recording = SOLVERS[solver](drive)
    write_truth(path.with_suffix(".truth.csv"), drive.truth())
    write_compact_lane(path, recording)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=DRAWS)
    parser.add_argument("first", type=int, help="the first lane's seed")
    parser.add_argument("stop", type=int, help="one more than the last lane's seed")
    parser.add_argument("--solver", choices=SOLVERS, default="split-step")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    write = partial(write_field_lane, arguments.out, arguments.solver, arguments.name)
    with ProcessPoolExecutor() as pool:
        for path in pool.map(write, range(arguments.first, arguments.stop)):
            print(path, flush=True)


if __name__ == "__main__":
    main()
