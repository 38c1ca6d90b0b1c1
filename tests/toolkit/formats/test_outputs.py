"""No command destroys a recording."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from tests.support.radar_files import format_gga, make_traces, write_dzt, write_npz

import sapper
from sapper.cli.convert import convert
from sapper.formats.lane import check_lane_output, write_lane
from sapper.formats.outputs import check_outputs
from sapper_config.base import InputError


def write_fixes(path):
    path.write_text(f"$PSAPS,0\n{format_gga(40, 70)}\n$PSAPS,39\n{format_gga(40.000007, 70, 1)}\n")


@pytest.mark.parametrize(
    "name", ["a.DZT", "a.npz", "a.rad", "a.Truth.csv", "a.s2p", "journal.sqlite"]
)
def test_recordings_and_their_sidecars_need_overwrite(tmp_path, name):
    (tmp_path / name).touch()
    (tmp_path / "link.csv").symlink_to(name)
    for path in (tmp_path / name, tmp_path / "link.csv"):
        with pytest.raises(InputError, match="--overwrite"):
            check_outputs([path])
        check_outputs([path], overwrite=True)
        with pytest.raises(InputError, match="is an input"):
            check_outputs([path], [tmp_path / name], overwrite=True)


@pytest.mark.parametrize("suffix", [".npz", ".sgy"])
def test_convert_replaces_only_its_own_output_of_the_same_input(tmp_path, suffix):
    first, second = (write_dzt(tmp_path / f"{n}.dzt", make_traces(seed=n)) for n in (1, 2))
    out = tmp_path / f"out{suffix}"
    convert([first], out)
    out.chmod(0o640)
    convert([first], out)
    before = out.read_bytes()
    write_dzt(first, make_traces(seed=3))  # the radar reused the name
    for source in (first, second):
        with pytest.raises(InputError, match="--overwrite"):
            convert([source], out)
    assert out.read_bytes() == before
    convert([second], out, overwrite=True)
    np.testing.assert_array_equal(sapper.read(out).scans, sapper.read(second).scans)
    assert out.stat().st_mode & 0o777 == 0o640


def test_convert_never_leaves_another_recordings_fixes(tmp_path):
    source, out = write_dzt(tmp_path / "new.dzt", make_traces()), tmp_path / "road.npz"
    write_fixes(tmp_path / "road.NMEA")
    with pytest.raises(InputError, match=r"road\.NMEA would give"):
        convert([source], out)
    owner = write_dzt(tmp_path / "road.dzt", make_traces())
    with pytest.raises(InputError, match=r"belongs to road\.dzt"):
        convert([source], out, overwrite=True)
    convert([owner], out)
    assert len(sapper.read(out).fixes) == len(sapper.read(owner).fixes) == 2
    owner.unlink()
    convert([source], out, overwrite=True)
    assert not len(sapper.read(out).fixes)


def test_a_lane_is_its_writers_own_until_another_program_saves_it(tmp_path):
    path = write_npz(tmp_path / "a.npz", make_traces())
    write_lane(path, sapper.read(path), writer="simulate")
    (tmp_path / "a.truth.csv").touch()
    check_lane_output(path, "simulate")
    assert sapper.read(path).source == "simulation"
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=r"a\.npz exists"):
        check_lane_output(path, "simulate")
    path.unlink()
    with pytest.raises(InputError, match=r"a\.truth\.csv exists"):
        check_lane_output(path, "simulate")


@pytest.mark.parametrize("name", ["odometer_m", "channel_across_m", "version", "fixes", "scans"])
def test_an_oversized_array_is_refused_before_it_is_inflated(tmp_path, name):
    path = write_npz(tmp_path / "a.npz", make_traces())
    with np.load(path) as archive:
        arrays = {key: archive[key] for key in archive if key != name}
    np.savez(path, **arrays)
    header, shape = io.BytesIO(), (1 << 20, 1, 65)
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|i1", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(f"{name}.npy", header.getvalue() + bytes(65 << 20))
    tracemalloc.start()
    with pytest.raises(InputError, match=name):
        sapper.read(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 << 20
