"""What a reader finds in a file, before the user's options fill in what the file leaves out."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sapper.formats.positions import C128, compute_distances
from sapper.recording import SCAN_FIX, Array, RecordingSource, Scans, Spectra
from sapper_workers.records import F64, I64


@dataclass(eq=False)
class FileContents:
    format: str
    scans: Scans
    sample_interval_ns: float | None
    step_m: float | None
    channel_across_m: tuple[float, ...] | None = None
    name: str = ""
    """The lane's name, if it is not the file's stem."""
    source: RecordingSource = "recording"
    scans_per_s: float | None = None
    """The rate of a radar that is triggered by a clock."""
    missing_interval_reason: str = "it stores no time between samples"
    missing_step_reason: str = "it stores no distance between scans"
    channel_intervals_ns: dict[int, float] = field(default_factory=dict)
    """The sample intervals of channels that differ from the first."""
    channel_ahead_m: tuple[float, ...] | None = None
    """How far each channel's antenna is ahead of the position that the file gives a scan."""
    odometer_m: F64 | None = None
    """Each scan's position, if the steps are uneven."""
    start_point_m: complex | None = None
    """Where the first scan lies, in a plane that the lines of one survey share."""
    direction: complex = 1
    """The unit vector from the first scan toward the last, in that plane."""
    fixes: NDArray[np.void] = field(default_factory=lambda: np.empty(0, SCAN_FIX))
    spectra: Spectra | None = None
    single_antenna: bool = False
    flush_after: tuple[int, ...] = ()
    background: tuple[Array, F64] | None = None
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    """Text from the header, for display only."""
    files: list[Path] = field(default_factory=list)

    def set_spectra(self, spectra: Spectra) -> None:
        """Take the scans and the sample interval from a stepped-frequency radar's `spectra`."""
        self.spectra = spectra
        self.scans, self.sample_interval_ns = spectra.open_traces()
        with np.errstate(over="ignore"):
            power = np.square(self.scans[:8], dtype=float).sum(axis=(0, 1))
        if power[-len(power) // 3 :].sum() > 0.7 * power.sum():
            self.warnings.append(
                "its echoes arrive at the end of the time window, so what lies under the ground "
                "may be cut off: remove the cables' delay, or conjugate the spectra if their "
                "phase rises with delay"
            )

    def set_positions(self, scan_indices: I64, points_m: C128, resolution_m: float = 0) -> None:
        """Take the step from the coordinates (x + iy) of some scans, and an odometer if uneven.

        Coordinates that do not move, or give an impossible step, change nothing.
        """
        path = compute_distances(scan_indices, points_m, resolution_m)
        if path is None:
            return
        indices, along_m = path.scan_indices, path.along_m
        step_m = float((along_m[-1] - along_m[0]) / (indices[-1] - indices[0]))
        if not 1e-4 <= step_m <= 100:  # as when degrees are labelled as metres
            return
        self.step_m = float(f"{step_m:.7g}")
        self.direction = path.direction
        self.start_point_m = path.start_point_m - path.direction * float(indices[0]) * step_m
        deviation_m = along_m - along_m[0] - (indices - indices[0]) * step_m
        if np.abs(deviation_m).max() > max(step_m / 2, 2 * path.noise_m):
            all_indices = np.arange(len(self.scans))
            self.odometer_m = all_indices * step_m + np.interp(all_indices, indices, deviation_m)
            self.step_m = float(f"{np.median(np.abs(np.diff(self.odometer_m))):.7g}") or step_m
