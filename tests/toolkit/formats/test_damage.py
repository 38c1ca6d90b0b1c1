"""A damaged file reads, or gives one line that names it: never a traceback or a hang."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.radar_files import FORMATS, format_gga, get_read_options, write_recording

import sapper
from sapper.formats.truth import read_truth
from sapper_config.base import InputError

QUICK_SETTINGS = settings(max_examples=40, derandomize=True, deadline=None, database=None)
# Headers lie offset the start of a file, and a zip's offset its end.
OFFSETS = st.one_of(st.integers(-120, 120), st.integers(3200, 3840), st.integers(0, 1 << 16))
EDITS = st.lists(st.tuples(OFFSETS, st.binary(min_size=1, max_size=8)), min_size=1, max_size=6)


def overwrite_bytes(data, changes):
    data = bytearray(data)
    for offset, new in changes:
        data[offset % len(data) : offset % len(data) + len(new)] = new
    return data


def read_or_refuse(path):
    try:
        return sapper.read(path, **get_read_options(path))
    except InputError as error:
        assert str(error).startswith(f"{path}: ")
        assert "\n" not in str(error) and len(str(error)) < len(str(path)) + 300


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_anywhere_keeps_only_true_traces(tmp_path, name):
    path, _ = write_recording(tmp_path, name)
    data, whole = path.read_bytes(), read_or_refuse(path).scans

    @QUICK_SETTINGS
    @given(OFFSETS)
    def check(size):
        path.write_bytes(data[: size % len(data)])
        if recording := read_or_refuse(path):
            assert 0 < len(recording.scans) < len(whole)
            assert (recording.scans == whole[: len(recording.scans)]).all()

    check()


@pytest.mark.parametrize("name", FORMATS)
def test_bytes_changed_anywhere_in_any_of_a_recordings_files(tmp_path, name):
    path, _ = write_recording(tmp_path, name)
    if name.endswith("dzt"):
        path.with_suffix(".dzg").write_text(
            f"$GSSIS,3,-1\n{format_gga(1, 2)}\n$GSSIS,30\n{format_gga(1, 2.1)}\n"
        )
    if name.endswith("rd3"):
        path.with_suffix(".cor").write_text("7\t2019-07-26\t16:58:43\t75.6\tN\t35.9\tW\t26\tM\t1\n")
    originals = {file: file.read_bytes() for file in read_or_refuse(path).files}

    @QUICK_SETTINGS
    @given(st.sampled_from(list(originals)), EDITS)
    def check(damaged_file, changes):
        for file, data in originals.items():
            file.write_bytes(overwrite_bytes(data, changes) if file == damaged_file else data)
        if recording := read_or_refuse(path):
            assert recording.scans.nbytes <= 20 * len(originals[path])
            recording.build_track()

    check()


def test_a_damaged_truth_file(tmp_path):
    path = tmp_path / "a.truth.csv"
    text = b"kind,type,along_m,across_m,radius_m\nmine,metal,4.5,1.2,0.15\nclutter,rock,2,1,0.1\n"

    @QUICK_SETTINGS
    @given(EDITS)
    def check(changes):
        path.write_bytes(overwrite_bytes(text, changes))
        with suppress(InputError):
            assert all(0 <= target.radius_m <= 5 for target in read_truth(path))

    check()


def test_what_is_no_recording(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for name, cause in (("gone.dzt", "no such file"), ("notes.txt", ".dzt"), (".", "directory")):
        with pytest.raises(InputError, match=cause):
            sapper.read(tmp_path / name)
