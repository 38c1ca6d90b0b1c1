"""Each way in which readers of these formats are known to go wrong."""

import numpy as np
import pytest
from tests.support import radar_files as files
from tests.support.radar_files import FORMATS, get_read_options, make_traces, write_recording

import sapper
from sapper_config.base import InputError


def assert_same_scans(recording, scans, start=0):
    expected = scans.reshape(len(scans), -1, scans.shape[-1])
    np.testing.assert_array_equal(recording.scans[:][..., start:], expected[..., start:])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("streamed", [False, True])
def test_every_format_gives_back_what_was_written(tmp_path, monkeypatch, name, streamed):
    if streamed:
        monkeypatch.setattr("sapper.formats.IN_MEMORY_BYTES", 0)
    path, scans = write_recording(tmp_path, name)
    recording = sapper.read(path, **get_read_options(path))
    assert isinstance(recording.scans, np.ndarray) != streamed
    assert_same_scans(recording, scans, start=2 * name.endswith("dzt"))
    np.testing.assert_array_equal(recording.scans[7:31:5, 0, 9], scans[7:31:5, 9])
    assert recording.scans.dtype == scans.dtype
    assert recording.geometry.sample_interval_ns == pytest.approx(0.25)
    np.testing.assert_allclose(recording.odometer_m, 0.02 * np.arange(40))
    assert recording.warnings == ()


@pytest.mark.parametrize(
    ("rh_data", "channels"), [(128, 1), (3, 2), (1024, 1), (1024, 3), (2048, 2)]
)
def test_dzt_data_offset(tmp_path, rh_data, channels):
    scans = make_traces(channels=channels)
    assert_same_scans(
        sapper.read(files.write_dzt(tmp_path / "a.dzt", scans, rh_data=rh_data)), scans, 2
    )


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4"])
def test_dzt_is_recentred_unless_it_is_signed(tmp_path, dtype):
    scans = make_traces(dtype=dtype)
    scans[3, 5:7] = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert_same_scans(sapper.read(files.write_dzt(tmp_path / "a.dzt", scans)), scans, 2)


def test_dzt_counter_and_marks_are_masked_and_time_is_unmoved(tmp_path):
    scans = make_traces(dtype="i4", channels=2) + 70_000
    recording = sapper.read(files.write_dzt(tmp_path / "a.dzt", scans, rh_zero=20))
    assert_same_scans(recording, scans, 2)
    assert abs(recording.scans[..., :2] - 70_000).max() < 20
    assert recording.geometry.sample_interval_ns == 0.25


def test_dzt_channels_are_interleaved_whatever_a_later_header_holds(tmp_path):
    scans = make_traces(channels=3)
    junk = np.random.default_rng(0).bytes(1024)
    recording = sapper.read(files.write_dzt(tmp_path / "a.dzt", scans, junk), channel_spacing_m=0.3)
    assert_same_scans(recording, scans, 2)
    assert recording.warnings == ()


def test_dzt_of_a_dual_frequency_antenna_is_read_a_channel_at_a_time(tmp_path):
    scans = make_traces(channels=2)
    path = files.write_dzt(
        tmp_path / "a.dzt", scans, files.build_dzt_header(64, 16, 2, window_ns=64)
    )
    assert "--channel" in sapper.read(path, channel_spacing_m=0.1).warnings[0]
    second = sapper.read(path, channel=1)
    assert_same_scans(second, scans[:, 1], 2)
    assert second.geometry.sample_interval_ns == 1
    with pytest.raises(InputError, match="channels are 0 to 1"):
        sapper.read(path, channel=2)


@pytest.mark.parametrize("antenna", [b"", b"1.5/1.6GHz", b"\xff\xfe\x01 D50800\r\n", b"5 MHz"])
def test_an_antennas_name_changes_nothing(tmp_path, antenna):
    plain = sapper.read(files.write_dzt(tmp_path / "a.dzt", make_traces()))
    named = sapper.read(files.write_dzt(tmp_path / "b.dzt", make_traces(), antenna=antenna))
    assert (named.geometry, named.warnings) == (plain.geometry, ())


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("line.dzt", {"line.dzt": "line.DZT"}),
        ("line.rd3", {"line.rd3": "Line.RD3", "line.rad": "LINE.Rad"}),
        ("line.dt1", {"line.HD": "line.hD"}),
    ],
)
def test_names_match_in_any_letter_case(tmp_path, name, spellings):
    _, scans = write_recording(tmp_path, name)
    for old, new in spellings.items():
        (tmp_path / old).rename(tmp_path / new)
    assert_same_scans(sapper.read(tmp_path / spellings.get(name, name)), scans, 2)


def test_dt1_of_floats_in_feet_with_keys_in_any_order(tmp_path):
    scans = make_traces(dtype="f4")
    path = files.write_dt1(tmp_path / "a.DT1", scans, step=2, units="ft")
    header = path.with_suffix(".HD")
    header.write_text("\n".join(reversed(header.read_text().splitlines())))
    recording = sapper.read(path)
    assert_same_scans(recording, scans)
    assert recording.geometry.scan_spacing_m == 0.6096


@pytest.mark.parametrize(("dtype", "stated"), [("f4", 2), ("i2", 4), ("i2", 0)])
def test_dt1_sample_width_is_checked_against_the_size(tmp_path, dtype, stated):
    scans = make_traces(dtype=dtype)
    recording = sapper.read(files.write_dt1(tmp_path / "a.DT1", scans, width=stated))
    assert_same_scans(recording, scans)
    assert "bytes a sample" in recording.warnings[0]


def test_iprb_of_16_bits(tmp_path):
    assert_same_scans(
        sapper.read(files.write_iprb(tmp_path / "a.iprb", make_traces())), make_traces()
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\r\n", b"\n"),
        lambda text: text.replace(b"\r\n", b"\r\r\n"),
        lambda text: text.replace(b"\r\n", b"\0\0\r\n") + b"\0" * 100,
        lambda text: text.replace(b".", b","),
        lambda text: b"OPERATOR: \xc5sa \xb0\xff\r\n" + text,
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.decode().encode("utf-8-sig"),
        lambda text: text.lower(),
    ],
)
@pytest.mark.parametrize("name", ["line.rd3", "line.iprb", "line.dt1"])
def test_an_untidy_text_header_reads_as_a_clean_one(tmp_path, name, change):
    path, _ = write_recording(tmp_path, name)
    clean = sapper.read(path)
    clean.files[1].write_bytes(change(clean.files[1].read_bytes()))
    untidy = sapper.read(path)
    assert (untidy.geometry, untidy.warnings) == (clean.geometry, ())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"SAMPLES": None}, "does not give SAMPLES"),
        ({"SAMPLES": "many"}, "SAMPLES as 'many'"),
        ({"SAMPLES": "64\nSAMPLES:128"}, "twice"),
        ({"TIMEWINDOW": None, "FREQUENCY": None}, "--sample-interval-ns"),
    ],
)
def test_a_header_that_lacks_what_is_needed_says_what(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        sapper.read(files.write_mala(tmp_path / "a.rd3", make_traces(), **changes))


def test_a_missing_header_is_named(tmp_path):
    make_traces().tofile(tmp_path / "a.rd3")
    with pytest.raises(InputError, match=r"a\.rad is not beside it"):
        sapper.read(tmp_path / "a.rd3")


def test_scans_triggered_by_a_clock_need_a_step_or_a_speed(tmp_path):
    timed = {"TIME_FLAG": 1, "DISTANCE_FLAG": 0, "TIME_INTERVAL": 0.01}
    for path in (
        files.write_dzt(tmp_path / "a.dzt", make_traces(), per_m=0),
        files.write_mala(tmp_path / "a.rd3", make_traces(), **timed),
        files.write_iprb(
            tmp_path / "a.iprb", make_traces(), **{"TRIG SOURCE": "time", "TIME INTERVAL": 0.01}
        ),
    ):
        with pytest.raises(InputError, match="--step-m or --speed-kmh"):
            sapper.read(path)
        assert sapper.read(path, speed_kmh=9).geometry.scan_spacing_m == pytest.approx(0.025)


def test_no_step_is_never_taken_for_one(tmp_path):
    scans = make_traces(dtype="f4")
    for path in (
        files.write_gprmax(tmp_path / "a.out", scans, step_m=None),
        files.write_segy(tmp_path / "a.sgy", scans, xy=[(0, 0)] * 40),
        files.write_dt1(tmp_path / "a.dt1", scans, step=1, units="s"),
        files.write_npy(tmp_path / "a.npy", scans),
    ):
        with pytest.raises(InputError, match="give --step-m"):
            sapper.read(path)
        assert sapper.read(path, 0.03, sample_interval_ns=0.1).odometer_m[1] == 0.03


@pytest.mark.parametrize("step_m", [0, -1, np.nan, np.inf, 1e9])
def test_an_impossible_step_is_refused(tmp_path, step_m):
    with pytest.raises(InputError, match="must be"):
        sapper.read(write_recording(tmp_path, "line.dzt")[0], step_m)


@pytest.mark.parametrize(
    "name", sorted(set(FORMATS) - {"line.h5", "line.gpz", "line.npz", "packed.npz"})
)
def test_a_last_trace_cut_short_is_left_out_and_reported(tmp_path, name):
    path, scans = write_recording(tmp_path, name)
    path.write_bytes(path.read_bytes()[:-11])
    recording = sapper.read(path, **get_read_options(path))
    assert_same_scans(recording, scans[:-1], 2)
    assert "cut short" in recording.warnings[0]


def test_fewer_traces_than_the_header_counts_are_reported(tmp_path):
    path = files.write_mala(tmp_path / "a.rd3", make_traces(), LAST_TRACE=90)
    assert "counts 90 scans, and the file 40" in sapper.read(path).warnings[0]


@pytest.mark.parametrize("name", FORMATS)
def test_no_traces_is_an_error(tmp_path, name):
    write, dtype = FORMATS[name]
    if name.endswith(("dzt", "sgy")):
        path = write(tmp_path / name, make_traces(dtype=dtype))
        path.write_bytes(path.read_bytes()[: 1024 if name.endswith("dzt") else 3600])
    else:
        shape = (0, 1, 64) if name.endswith("h5") else (0, 64)
        path = write(tmp_path / name, np.empty(shape, dtype))
    with pytest.raises(InputError, match="no traces"):
        sapper.read(path, **get_read_options(path))


@pytest.mark.parametrize("endian", ["big", "little"])
@pytest.mark.parametrize(("code", "dtype"), [(1, "f4"), (2, "i4"), (3, "i2"), (5, "f4")])
def test_segy_in_either_byte_order(tmp_path, endian, code, dtype):
    scans = make_traces(dtype=dtype)
    recording = sapper.read(files.write_segy(tmp_path / "a.segy", scans, endian, code))
    np.testing.assert_allclose(recording.scans[:, 0], scans, rtol=1e-5)
    assert recording.geometry.sample_interval_ns == 0.25
    assert recording.geometry.scan_spacing_m == pytest.approx(0.02)


@pytest.mark.parametrize("endian", ["big", "little"])
def test_segy_revision_2_interval_overrules_the_old_field(tmp_path, endian):
    path = files.write_segy(tmp_path / "a.sgy", make_traces(dtype="f4"), endian, exact_us=1.179e-4)
    assert sapper.read(path).geometry.sample_interval_ns == pytest.approx(0.1179)


@pytest.mark.parametrize(
    "header",
    [{"interval": n} for n in (0, 1, 4000, 30_001)]
    + [{"exact_us": x} for x in (2.0, -1e-4, np.nan)],
)
def test_segy_interval_that_no_radar_has_is_refused(tmp_path, header):
    path = files.write_segy(tmp_path / "a.sgy", make_traces(dtype="f4"), **header)
    with pytest.raises(InputError, match="--sample-interval-ns"):
        sapper.read(path)
    assert sapper.read(path, sample_interval_ns=0.1).geometry.sample_interval_ns == 0.1


def test_segy_coordinates_give_the_step_despite_rounding_and_gaps(tmp_path):
    scans = make_traces(400, dtype="f4")
    along_m = 0.0137 * np.arange(400)
    rounded = np.round(100 * along_m[:, None] * (0.6, 0.8))
    path = files.write_segy(tmp_path / "a.sgy", scans, xy=rounded, SourceGroupScalar=-100)
    np.testing.assert_allclose(sapper.read(path).odometer_m, along_m, atol=0.01)
    along_m = 0.05 * np.arange(400) + 3 * (np.arange(400) >= 200)
    path = files.write_segy(
        tmp_path / "b.sgy", scans, xy=np.round(1000 * along_m[:, None] * (1, 0))
    )
    np.testing.assert_allclose(sapper.read(path).odometer_m, along_m, atol=0.002)


def test_segy_of_many_traces_has_its_coordinates_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr("sapper.formats.binary.MAX_HEADERS", 15)
    monkeypatch.setattr("sapper.formats.binary.BATCH_BYTES", 4000)
    recording = sapper.read(files.write_segy(tmp_path / "a.sgy", make_traces(dtype="f4")))
    np.testing.assert_allclose(recording.odometer_m, 0.02 * np.arange(40))


def test_segy_coordinates_in_arc_seconds_are_fixes(tmp_path):
    xy = [(-36_000_000, 180_000_000 + 2 * n) for n in range(40)]
    path = files.write_segy(tmp_path / "a.sgy", make_traces(dtype="f4"), xy=xy, CoordinateUnits=2)
    recording = sapper.read(path)
    assert recording.geometry.scan_spacing_m == pytest.approx(0.0618, abs=1e-4)
    assert recording.fixes[["latitude", "longitude"]][0].tolist() == pytest.approx((50, -10))


def test_gprmax_receivers_are_in_numeric_order(tmp_path):
    scans = make_traces(dtype="f4", channels=12)
    recording = sapper.read(files.write_gprmax(tmp_path / "a.h5", scans, component="Ey"))
    assert_same_scans(recording, scans)
    np.testing.assert_allclose(recording.geometry.channel_across_m, 1 + 0.1 * np.arange(12))


def test_files_as_channels_keep_their_offsets_and_all_their_ground(tmp_path):
    long, short = make_traces(40, dtype="i4"), make_traces(30, dtype="i4", seed=1)
    paths = [
        files.write_iprb(tmp_path / "a_1.iprb", short, CH_X_OFFSET=-0.04),
        files.write_iprb(tmp_path / "a_2.iprb", long, CH_X_OFFSET=0.04),
    ]
    recording = sapper.read(paths)
    assert_same_scans(recording, np.stack([np.pad(short, ((0, 10), (0, 0))), long], axis=1))
    assert recording.geometry.channel_across_m == (-0.04, 0.04)
    assert recording.warnings == ("a_1.iprb ends 10 scans early: that ground is not examined",)
    with pytest.raises(InputError, match="not channels of one array"):
        sapper.read([*paths, files.write_dzt(tmp_path / "a.dzt", long, per_m=10)])
