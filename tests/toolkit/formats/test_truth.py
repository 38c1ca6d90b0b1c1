import pytest

from sapper.formats.truth import Target, find_truth_file, read_truth, write_truth
from sapper_config.base import InputError

CLEAN = """kind,type,along_m,across_m,radius_m,depth_m,end_along_m,end_across_m
mine,metal,4.5,1.25,0.15,0.05,,
wire,copper,10,0.5,0.002,0.1,12.5,2.5
"""
TARGETS = [
    Target("mine", "metal", 4.5, 1.25, 0.15, 0.05),
    Target("wire", "copper", 10, 0.5, 0.002, 0.1, 12.5, 2.5),
]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper().replace("_M", " (m)"),
        "Site 4, north lane\n,,,\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n"),
        CLEAN.replace("0.05,,", "0.05").replace("4.5", '"4,5"'),
        "\n".join(",".join(["x", *line.split(",")[::-1]]) for line in CLEAN.splitlines()),
    ],
)
def test_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_truth(tmp_path / "a.csv") == TARGETS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (CLEAN, "", "no header"),
        ("radius_m", "radius_cm", "column radius_m"),
        ("mine,", "mien,", "line 2: kind is 'mien'"),
        ("4.5", "", "line 2: a mine needs a number in along_m"),
        ("4.5", "four", "along_m is 'four'"),
        ("0.15", "15", "radius_m is 15"),
        ("12.5", "", "line 3: a wire needs a number in end_along_m"),
        ("12.5", "12,5", "line 3: it has 9 cells"),
        ("4.5,1.25", "4,5,1,25", "line 2"),
        ("4.5", '"1,204"', "no thousands"),
        ("metal", '"metal', "end of data"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, old, new, cause):
    (tmp_path / "a.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_truth(tmp_path / "a.csv")


def test_written_truth_reads_back_and_holds_no_formula(tmp_path):
    targets = [*TARGETS, Target("clutter", "=1+1", 1, -2, 0.1)]
    write_truth(tmp_path / "Lane.Truth.CSV", targets)
    assert ",=" not in (tmp_path / "Lane.Truth.CSV").read_text()
    assert read_truth(find_truth_file(tmp_path / "lane.npz")) == targets
    with pytest.raises(InputError, match=r"other\.truth\.csv"):
        find_truth_file(tmp_path / "other.npz")
