"""The journal's digs, their withdrawals and their outcomes, and the models that came of them."""

from itertools import takewhile
from pathlib import Path

from sapper_daemon.storage import schema
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol.fields import ModelOffer
from sapper_protocol.outbound import Dig, Learning, ModelChange, Withdrawal

MINE_VERDICTS = ("mine", "missed")


class DigReports:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.digs: dict[int, Dig] = {}
        self.withdrawals: dict[int, Withdrawal] = {}
        self.outcomes: dict[int, Learning] = {}
        """By the report that each answers."""
        self.changes: list[ModelChange] = []
        self._last_seq = 0

    def refresh(self) -> bool:
        """Read new events, and return whether any report is pending."""
        if not (self.state_dir / schema.FILE).is_file():
            return False
        condition = "type IN ('dig', 'withdrawal', 'learning', 'model') AND seq > ? ORDER BY seq"
        with JournalReader(self.state_dir) as journal:
            events = journal.select_events(condition, self._last_seq)
        for event in events:
            match event:
                case Dig():
                    self.digs[event.seq] = event
                case Withdrawal():
                    self.withdrawals[event.seq] = event
                case Learning():
                    self.outcomes[event.report] = event
                case ModelChange():
                    self.changes.append(event)
            self._last_seq = event.seq
        return bool(self.pending)

    @property
    def pending(self) -> list[Dig | Withdrawal]:
        """Oldest first."""
        reports: dict[int, Dig | Withdrawal] = {**self.digs, **self.withdrawals}
        return [reports[seq] for seq in sorted(reports.keys() - self.outcomes.keys())]

    @property
    def active_digs(self) -> dict[int, Dig]:
        withdrawn = {withdrawal.dig for withdrawal in self.withdrawals.values()}
        return {seq: dig for seq, dig in self.digs.items() if seq not in withdrawn}

    @property
    def mines(self) -> dict[int, Dig]:
        return {seq: dig for seq, dig in self.active_digs.items() if dig.verdict in MINE_VERDICTS}

    @property
    def live_changes(self) -> list[ModelChange]:
        return [change for change in self.changes if not change.replay_only]

    @property
    def replay_changes(self) -> list[ModelChange]:
        """The changes of the replay model since it last equalled the live one, oldest first."""
        return list(takewhile(lambda change: change.replay_only, reversed(self.changes)))[::-1]

    @property
    def latest_offer(self) -> ModelOffer | None:
        return next((o.offer for o in reversed(self.outcomes.values()) if o.offer), None)

    def find_offer(self, model: str) -> ModelOffer | None:
        offers = (outcome.offer for outcome in self.outcomes.values() if outcome.offer)
        return next((offer for offer in offers if offer.model == model), None)

    def is_learned_locally(self, model: str) -> bool:
        """A model from another daemon names that one's digs, and can only serve as a base."""
        applied = any(change.name == model and change.by == "learning" for change in self.changes)
        return applied or self.find_offer(model) is not None

    def get_lineage(self, in_use: str) -> list[str]:
        """Return the live models that led to `in_use`, oldest first, without undone ones."""
        names: list[str] = []
        for change in self.live_changes:
            if change.previous not in names[-1:]:
                names = [change.previous]  # the settings came to name another model
            names.append(change.name)
            del names[names.index(change.name) + 1 :]
        return names if in_use in names[-1:] else [in_use]
