"""What is known to lie in the ground under other people's recordings."""

from importlib.util import find_spec

import numpy as np
from tests.support.radar_files import RECORDINGS as RECORDINGS
from tests.support.radar_files import require_recording

import sapper

REBARS = np.array([8, 32, 55, 80, 105, 129, 152, 177, 200, 224, 248, 272, 296, 320]) * 0.008467
DISCS = "disc_merged.h5", "disc.sgy", "disc.DT1", "disc-gpr-profile.sgy"
OBJECTS = {  # positions, and how near a candidate must be, in metres
    **{f"gprmax/{name}": ([3.8], 0.1) for name in DISCS[0 if find_spec("h5py") else 1 :]},
    "mala/utility_example.rd3": ([2.28, 5.86], 0.25),
    "impulseradar/beach_0022_0.iprb": ([3.79, 10.94, 11.65], 0.25),
    "gssi/Lab_specimen_data.DZT": (REBARS, 0.1),
}


def rank_known_objects(name, detector, model=None):
    """For each object, its best candidate's (rank from 1, error in metres), or None."""
    options = {"step_m": 0.075} if name.startswith("gprmax") else {}
    result = sapper.detect(
        sapper.read(require_recording(name), **options), detector, model, all=True
    )
    mines = sorted((a for a in result.alarms if a.kind == "mine"), key=lambda a: -a.score)
    positions, within_m = OBJECTS[name]
    errors = np.array([a.along_m for a in mines]) - np.array(positions)[:, None]
    hits = [np.flatnonzero(np.abs(row) <= within_m) for row in errors]
    return [
        (int(hit[0]) + 1, round(float(row[hit[0]]), 2)) if len(hit) else None
        for row, hit in zip(errors, hits, strict=True)
    ]
