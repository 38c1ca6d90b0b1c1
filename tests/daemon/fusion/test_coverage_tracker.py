from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.daemon import find_coverage_gaps, sum_coverage_m

from sapper_daemon.fusion.coverage_tracker import MAX_PENDING_ROWS, CoverageTracker
from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.records import Stretch


def create_examined(from_m, to_m, sensitivity=0.9):
    return Stretch(0, from_m, to_m, "examined", "ok", sensitivity, 0.15)


def create_unexamined(from_m, to_m, reason="dead"):
    return Stretch(0, from_m, to_m, "not_examined", reason)


def take_after(tracker, *stretches, row_count=1, is_replay=False):
    tracker.add_stretches(stretches, row_count, is_replay)
    return tracker.take_stretches()


def test_adjacent_stretches_are_joined_only_at_equal_sensitivity():
    pieces = create_examined(0, 1), create_examined(1, 2), create_examined(2, 3, 0.8)
    assert take_after(CoverageTracker(1, {}), *pieces) == [create_examined(0, 2), pieces[2]]


def test_unexamined_ground_waits_for_the_pending_ground_before_it():
    tracker, dead = CoverageTracker(1, {0: (0, 5)}), create_unexamined(7, 8)
    assert take_after(tracker, dead) == []
    assert tracker.get_unpublished_stretches() == [dead]
    assert take_after(tracker, create_examined(5, 7)) == [create_examined(5, 7), dead]


def test_ground_that_never_arrives_is_missing():
    tracker, dead = CoverageTracker(1, {0: (0, 5)}), create_unexamined(7, 8)
    take_after(tracker, dead)
    expected = [create_unexamined(5, 7, "missing"), dead]
    assert take_after(tracker, row_count=MAX_PENDING_ROWS) == expected
    expected = [create_unexamined(-1, 0, "missing"), create_examined(-2, -1)]
    assert take_after(tracker, create_examined(-2, -1)) == expected
    assert tracker.take_stretches(is_final=True, end_m=9) == [create_unexamined(8, 9, "missing")]


def test_a_replay_adds_only_ground_that_was_not_published():
    tracker, pending = CoverageTracker(1, {0: (0, 5)}), create_examined(5, 6)
    assert take_after(tracker, create_examined(3, 5), pending, is_replay=True) == [pending]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(-20, 20), max_size=5), max_size=5), st.integers(-25, 25))
def test_holes_and_only_holes_are_missing(batches, end_m):
    tracker, published = CoverageTracker(1, {}), []
    for starts in batches:
        published += take_after(tracker, *(create_examined(start, start + 1) for start in starts))
    coverage = merge_stretches(published + tracker.take_stretches(is_final=True, end_m=end_m))
    examined = {start for starts in batches for start in starts}
    low_m, high_m = min(0, end_m, *examined), max(0, end_m, *(start + 1 for start in examined))
    assert not find_coverage_gaps(coverage, 1, high_m, low_m)
    assert sum_coverage_m(coverage)["examined"] == len(examined)
    assert sum_coverage_m(coverage)["missing"] == high_m - low_m - len(examined)
