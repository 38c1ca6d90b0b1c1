import math

import pytest
from tests.support.radar_files import format_gga, format_sentence

from sapper_workers.position.nmea import NmeaParser, parse_marked_sentences

RMC = "GPRMC,120001,A,3345.0000,S,07030.0000,W,4.9,270.0,010127,,,A,V"
GNS = "GNGNS,120001,3345.0000,S,07030.0000,W,{},08,1.0,,,,"


def parse_fixes(*groups):
    """Each group is the lines under one scan mark."""
    lines = [line for n, group in enumerate(groups) for line in (f"$PSAPS,{n}", *group)]
    return [fix for _, _, fix in parse_marked_sentences(lines).rows]


def format_hdt(heading_deg):
    return format_sentence(f"GNHDT,{heading_deg},T")


def format_gst(time_s, error_m):
    return format_sentence(f"GNGST,{time_s:06},0.1,1,1,0,{0.6 * error_m},{0.8 * error_m},0.1")


@pytest.mark.parametrize("talker", ["GP", "GN", "GL", "GA", "BD"])
@pytest.mark.parametrize("point", [(48.1234567, 37.7), (4.6, -74.1), (-12.5, 17.25), (-0.5, -0.25)])
def test_any_talker_in_any_hemisphere(talker, point):
    ((scan, time_s, fix),) = parse_marked_sentences(
        ["$GSSIS,7,-1", format_gga(*point, 3723.5, talker)]
    ).rows
    assert (scan, time_s) == (7, 3723.5) and fix[:2] == pytest.approx(point, abs=1e-9)


@pytest.mark.parametrize(
    "body",
    [
        "GPGGA,,,,,,0,,,,,,,,",
        "GNGGA,000320,,,,,1,00,,,M,,M,,",
        "GNGGA,000320,0000.0000,N,00000.0000,E,1,04,,,M,,M,,",
        *(f"GNGGA,000320,4739.2552,N,12218.5815,W,{q},08,,,M,,M,," for q in ("", 0, 6, 7, 8)),
        RMC.replace(",A,", ",V,"),
        *(RMC.replace(",A,V", f",{mode},V") for mode in "NEMS"),
        *(GNS.format(modes) for modes in ("NN", "SS", "EN", "RS")),
        "GPGLL,3345.0000,S,07030.0000,W,120001,A,S",
    ],
)
def test_a_position_that_is_not_measured_is_no_fix(body):
    (fix,) = parse_fixes([format_sentence(body)])
    assert math.isnan(fix.latitude)


@pytest.mark.parametrize("order", [1, -1])
def test_an_rmc_that_says_simulated_overrules_the_gga_of_its_epoch(order):
    def build_group(second, mode):
        rmc = RMC.replace("120001", f"12000{second}").replace(",A,V", f",{mode},V")
        return [format_gga(48, 37, 43200 + second), format_sentence(rmc)][::order]

    fixes = parse_fixes(*(build_group(n, mode) for n, mode in enumerate("RSSR")))
    assert [math.isnan(fix.latitude) for fix in fixes] == [False, True, True, False]


@pytest.mark.parametrize(
    "line",
    [
        format_gga(48, 37).replace("48", "49", 1),
        format_gga(48, 37).partition("*")[0],
        format_gga(48, 37)[:-1],
        "$GNHDT,9",
        format_sentence("GPGGA,000320,4739.2552,,12218.5815,W,1,08,,,M,,M,,"),
        format_sentence("GPGGA,000320,9939.2552,N,12218.5815,W,1,08,,,M,,M,,"),
        "hello",
    ],
)
def test_a_broken_sentence_is_refused(line):
    with pytest.raises(ValueError):
        NmeaParser().parse_line(line, 0)


def test_missing_checksums_are_named():
    result = parse_marked_sentences(["$PSAPS,0", format_gga(48, 37).partition("*")[0]])
    assert not result.rows and "no checksum" in result.problems[0]


def test_rmc_is_used_only_without_gga_and_its_course_is_no_heading():
    later = format_sentence(RMC.replace("120001", "120003"))
    fixes = parse_fixes([format_sentence(RMC)], [format_gga(48, 37, 43202)], [later])
    assert fixes == [(-33.75, -70.5, None, None), (48, 37, 0.02, None)]
    assert parse_fixes([format_sentence(GNS.format("NR"))])[0].latitude == -33.75


@pytest.mark.parametrize("order", ["MGH", "MHG", "HMG"])
def test_a_heading_belongs_to_its_own_epoch_in_a_file(order):
    lines = []
    for n in range(4):
        heading = "$GNHDT,9" if n == 2 else format_hdt(10 * n)
        lines += [{"M": f"$PSAPS,{n}", "G": format_gga(48, 37, n), "H": heading}[k] for k in order]
    assert [row[2].heading_deg for row in parse_marked_sentences(lines).rows] == [0, 10, None, 30]


@pytest.mark.parametrize("interval_s", [0.1, 1])
@pytest.mark.parametrize("delay_s", [-0.02, 0, 0.02])
def test_a_heading_belongs_to_its_own_epoch_in_a_feed(interval_s, delay_s):
    arrivals = [(n * interval_s, 0, format_gga(48, 37, n)) for n in range(5)]
    arrivals += [(n * interval_s + delay_s, 1, format_hdt(n)) for n in range(5)]
    parser = NmeaParser()
    epochs = [parser.parse_line(line, arrival) for arrival, _, line in sorted(arrivals)]
    assert [e.fix.heading_deg for e in (*epochs, parser.end_epoch()) if e] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("order", [1, -1])
def test_a_gst_holds_until_the_next_or_until_the_quality_changes(order):
    groups = [[format_gga(48, 37, n, quality=4 if n < 8 else 1)] for n in range(11)]
    for time_s, error_m in ((2, 0.5), (5, 0.25), (9, 4)):
        groups[time_s] = [*groups[time_s], format_gst(time_s, error_m)][::order]
    errors_m = [fix.error_m for fix in parse_fixes(*groups, [format_gga(48, 37, 50, quality=1)])]
    assert errors_m == pytest.approx([0.5] * 5 + [0.25] * 3 + [4] * 3 + [2.5])


@pytest.mark.parametrize(("datum", "is_used"), [("W84", True), ("W72", False), ("999", False)])
def test_only_wgs_84_is_used(datum, is_used):
    dtm = format_sentence(f"GNDTM,{datum},,0.08,N,0.07,E,-47.7,W84")
    groups = [[format_gga(48, 37, n), *[dtm] * (n == 2)] for n in range(5)]
    assert [fix.latitude == 48 for fix in parse_fixes(*groups)] == [is_used] * 5
