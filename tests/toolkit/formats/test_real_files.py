"""Files from real radars and gprMax, against values that other readers took from them."""

import numpy as np
import pytest
from tests.support.radar_files import require_recording

import sapper
from sapper_config.base import InputError

# Traces x samples, window in ns, step in m (None if not stored), samples 200-202 of trace 5.
EXPECTED = {
    "gssi/Lab_specimen_data.DZT": ((332, 512), 8, 0.008467, (33385, 34021, 34667)),
    "gssi/FILE____032.DZT": ((1040, 512), 48, 0.02, (32294, 32359, 32418)),
    "gssi/test_gssi.DZT": ((345, 2048), 2300, None, (70720, 70272, 73408)),
    "mala/utility_example.rd3": ((1287, 528), 80.34, 0.008688, (-783, -794, -806)),
    "mala/ten_col.rd3": ((10, 512), 422.06, None, (2066, 2069, 2063)),
    "impulseradar/beach_0021_0.iprb": ((818, 351), 109.69, 0.018325, (-695430, -886703, -851957)),
    "impulseradar/beach_0022_0.iprb": ((813, 351), 109.69, 0.018325, (666553, 85779, -441332)),
    "impulseradar/beach_0023_0.iprb": ((825, 351), 109.69, 0.018325, (538190, 483225, 306486)),
    "sensors-software/XLINE00.DT1": ((531, 1500), 1200, 0.6096, (-177, -181, -186)),
    "ids/LID10002.dt": ((443, 512), 12, 0.004, (197, 183, 177)),
    "gprmax/cylinder_Bscan_2D_merged.out": ((60, 637), 3.005, None, (87.42709, 53.05558, 17.02273)),
    "gprmax/disc_merged.h5": ((70, 1019), 12.02, 0.075, (546.80396, 537.9825, 524.447)),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_shape_scales_and_values(name):
    (count, samples), window_ns, step_m, values = EXPECTED[name]
    if step_m is None:
        with pytest.raises(InputError, match="--step-m"):
            sapper.read(require_recording(name))
    recording = sapper.read(require_recording(name), None if step_m else 0.5)
    assert recording.scans.shape == (count, 1, samples)
    assert samples * recording.geometry.sample_interval_ns == pytest.approx(window_ns, abs=0.005)
    assert recording.geometry.scan_spacing_m == pytest.approx(step_m or 0.5, rel=1e-4)
    centre = 32768 if name.endswith(".DZT") and recording.scans.dtype == np.int16 else 0
    np.testing.assert_allclose(recording.scans[5, 0, 200:203], np.subtract(values, centre), 1e-6)


@pytest.mark.parametrize("name", ["disc.sgy", "disc.DT1", "disc-gpr-profile.sgy"])
def test_each_export_of_one_run_holds_that_run(name):
    run, export = (
        sapper.read(require_recording("gprmax/disc_merged.h5")),
        sapper.read(require_recording(f"gprmax/{name}")),
    )
    times = [np.arange(r.geometry.samples) * r.geometry.sample_interval_ns for r in (export, run)]
    expected = np.array([np.interp(*times, trace) for trace in run.scans[:, 0]])
    found = export.scans[:, 0].astype(float)
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=0.005)
    np.testing.assert_allclose(export.odometer_m, run.odometer_m)


def test_sidecars_with_no_fix_or_other_trace_numbers_give_no_coordinates():
    for name, cause in (("gssi/test_gssi.DZT", "no fix"), ("mala/ten_col.rd3", "counts to scan")):
        recording = sapper.read(require_recording(name), speed_kmh=3.6)
        assert recording.build_track() is None
        assert cause in recording.warnings[-1]


def test_parallel_lines_are_the_channels_of_one_array():
    paths = [require_recording(f"impulseradar/beach_002{n}_0.iprb") for n in (1, 2, 3)]
    recording = sapper.read(paths, channel_spacing_m=0.2)
    assert recording.scans.shape == (825, 3, 351)
    assert recording.geometry.channel_across_m == (0, 0.2, 0.4)
    assert recording.scans[5, :, 200].tolist() == [-695430, 666553, 538190]
