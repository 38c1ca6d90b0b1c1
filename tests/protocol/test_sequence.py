from hypothesis import given, settings
from hypothesis import strategies as st

from sapper_protocol.outbound import Acknowledgement, History
from sapper_protocol.sequence import EventSequencer


class FakeJournal:
    """A daemon's journal and a console, joined by a link that loses what it is told to."""

    def __init__(self):
        self.journal, self.delivered, self.made, self.session = [], [], 0, 0
        self.sequence = EventSequencer()

    def publish(self, heard=True):
        self.made += 1
        stamp = {"session": str(self.session), "time": 0, "lane": None, "source": None}
        event = Acknowledgement(**stamp, seq=len(self.journal) + 1, id=self.made, by="", note="")
        self.journal.append(event)
        if heard:
            self.delivered += self.sequence.accept_event(event)

    def restart(self, lost=0):
        self.session += 1
        del self.journal[max(0, len(self.journal) - lost) :]

    def page(self, size=2):
        after, last = self.sequence.after, len(self.journal)
        return History(
            session=str(self.session),
            after=after,
            through=min(last, after + size),
            last_seq=last,
            events=self.journal[after : after + size],
        )

    def catch_up(self):
        self.sequence.observe_publisher(str(self.session), len(self.journal))
        for _ in range(200):
            if not self.sequence.is_behind:
                return
            self.delivered += self.sequence.accept_history(self.page())
        raise AssertionError("it never caught up")


STEPS = ["publish", "miss", "page", "late page", "catch up", "restart", "power cut", "new journal"]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(STEPS + STEPS[:2]), max_size=40))
def test_each_event_arrives_once_and_in_order(steps):
    world, late = FakeJournal(), None
    for step in steps:
        if step in ("publish", "miss"):
            world.publish(heard=step == "publish")
        elif step == "page":
            world.delivered += world.sequence.accept_history(world.page())
        elif step == "late page":  # asked for earlier, and answered only now
            world.delivered += world.sequence.accept_history(late) if late else []
            late = world.page()
        elif step == "catch up":
            world.catch_up()
        else:
            world.restart({"restart": 0, "power cut": 2, "new journal": 99}[step])
            late = None
    world.catch_up()
    ids = [event.id for event in world.delivered]
    assert ids == sorted(set(ids))
    assert {event.id for event in world.journal} <= set(ids)


def test_a_restart_does_not_fetch_the_whole_journal_again():
    world = FakeJournal()
    for _ in range(50):
        world.publish()
    world.catch_up()
    world.restart()
    world.publish(heard=True)
    assert world.sequence.after == 49
    world.delivered += world.sequence.accept_history(world.page())
    assert not world.sequence.is_behind and len(world.delivered) == 51
