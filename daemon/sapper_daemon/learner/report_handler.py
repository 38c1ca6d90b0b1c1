"""Answers each dig and withdrawal, in order, with a new model or with the reason for none.

Reports on replays and simulations train a model that only such lanes use.
"""

import contextlib
import math

import structlog

from sapper_config.base import InputError
from sapper_daemon.learner.dig_store import DigStore
from sapper_daemon.runtime.context import ProcessContext
from sapper_daemon.storage.dig_reports import MINE_VERDICTS, DigReports
from sapper_protocol import Refused, inbound
from sapper_protocol.fields import ModelOffer
from sapper_protocol.outbound import Dig, Learning, Withdrawal
from sapper_workers.learning.online import LearningResult, OnlineLearner
from sapper_workers.learning.origin import read_origin
from sapper_workers.model.file import Model

SAME_OBJECT_M = 0.25
"""Digs this near each other in one lane are of one object."""

log = structlog.get_logger()


def _is_same_object(one: Dig, other: Dig) -> bool:
    distance_m = math.hypot(one.along_m - other.along_m, one.across_m - other.across_m)
    return one.lane == other.lane and distance_m < SAME_OBJECT_M


class ReportHandler:
    def __init__(self, context: ProcessContext, reports: DigReports) -> None:
        self._context, self._reports, self._models = context, reports, context.models
        self._dig_store = DigStore(context.settings.state_dir)
        self._learner: OnlineLearner | None = None
        self._attempted_saves: set[int] = set()

    def handle_next_report(self) -> None:
        pending, shared = self._reports.pending, self._context.shared
        # A queue of reports can outlast the captures, so all their scans are saved first.
        for dig in pending:
            if isinstance(dig, Dig) and dig.seq not in self._attempted_saves:
                self._attempted_saves.add(dig.seq)
                with contextlib.suppress(InputError, OSError):
                    self._dig_store.save_sample(dig)
        report = pending[0]
        current = self._models.get_model(shared.get_model_name(report.source))
        try:
            result = self._apply_report(report, current)
            self._models.save_model(result.model)
            if result.offer:
                self._models.save_model(result.offer.model)
        except (InputError, OSError) as error:
            result = LearningResult("refused", str(error), current)
        except Exception as error:  # one report must not block those behind it
            log.exception("learning failed", report=report.seq)
            result = LearningResult("refused", f"learning failed: {error!r}", current)
        try:
            command = _build_command(report, result, current)
            outcome = self._context.connect_console().ask(command, Learning)
            self._reports.outcomes[report.seq] = outcome
        except Refused:
            if shared.get_model_name(report.source) == current.name:
                raise
            # An operator changed models meanwhile, so the report is retried from the new one.

    def _find_base(self, model: Model, valid: set[int]) -> tuple[str, set[int]]:
        """Return the model to learn from, and the digs that `model` has learned beyond it.

        An offer that a person selected is a base for as long as all its digs are `valid`.
        """
        chain = [(model.name, set[int]())]
        while self._reports.is_learned_locally(model.name):
            origin = read_origin(model)
            if not origin.digs:
                break
            model = self._models.get_model(origin.base)
            chain.append((model.name, chain[-1][1] | set(origin.digs)))
        return next(
            (name, digs)
            for name, digs in chain
            if name == model.name
            or (self._reports.find_offer(name) and chain[-1][1] - digs <= valid)
        )

    def _get_learner(self, base: str) -> OnlineLearner:
        if not self._learner or self._learner.base.name != base:
            settings = self._context.settings.detector
            self._learner = OnlineLearner(self._models.get_model(base), settings)
        return self._learner

    def _get_offered_digs(self, base: str) -> set[int]:
        """Return the digs of the latest offer, if it was learned from `base`."""
        offer = self._reports.latest_offer
        origin = read_origin(self._models.get_model(offer.model)) if offer else None
        return set(origin.digs) if origin and origin.base == base else set()

    def _apply_report(self, report: Dig | Withdrawal, current: Model) -> LearningResult:
        active = {
            seq: dig
            for seq, dig in self._reports.active_digs.items()
            if seq <= report.seq and (dig.source == "live" or report.source != "live")
        }
        confirmed = [dig for dig in active.values() if dig.verdict in MINE_VERDICTS]
        # A confirmed mine overrules any report of a false alarm at its position.
        overruled = {
            seq: mine.seq
            for seq, dig in active.items()
            for mine in confirmed
            if dig.verdict == "false_alarm" and _is_same_object(dig, mine)
        }
        valid = active.keys() - overruled.keys()
        base, learned = self._find_base(current, valid)
        learner, load = self._get_learner(base), self._dig_store.load_samples
        mines = load(dig for dig in confirmed if dig is not report)
        result = LearningResult("unchanged", "the model in use had not learned from it", current)
        if learned - valid:
            examples = load(active[seq] for seq in sorted(learned & valid))
            result = learner.remove_reports(current, examples, mines)
            learned &= set(read_origin(result.model).digs)
        if isinstance(report, Withdrawal):
            return result
        if learner.only_offers:
            learned |= self._get_offered_digs(base)
        model, kept = result.model, [active[seq] for seq in sorted(learned & valid)]
        if report.seq not in active:
            result = LearningResult("unchanged", "it has been withdrawn", model)
        elif report.seq in overruled:
            reason = f"dig {overruled[report.seq]} found a mine there: withdraw that first"
            result = LearningResult("refused", reason, model)
        elif reason := self._explain_no_example(report, kept):
            result = LearningResult("unchanged", reason, model)
        else:
            self._dig_store.save_sample(report)
            sample = load([report])[report.seq]
            result = learner.add_report(model, load(kept), mines, report.seq, sample)
        if result.outcome != "learned" and model is not current:
            reason = f"reports that no longer hold are forgotten; {result.reason}"
            return result._replace(outcome="learned", reason=reason)
        return result

    def _explain_no_example(self, dig: Dig, learned: list[Dig]) -> str:
        """Return why `dig` is no training example, or an empty string if it is one."""
        if dig.verdict in MINE_VERDICTS:
            return ""
        if dig.verdict != "false_alarm":
            return "nothing is learned from an object that is neither a mine nor a false alarm"
        if not self._dig_store.was_mine_alarm(dig):
            return "nothing is learned from false wires or anomalies"
        duplicates = [other.seq for other in learned if _is_same_object(other, dig)]
        return f"it was already learned from dig {duplicates[0]}" if duplicates else ""


def _build_command(
    report: Dig | Withdrawal, result: LearningResult, previous: Model
) -> inbound.ReportLearning:
    replay_only, reason, offer = report.source != "live", result.reason[:900], None
    if replay_only and result.outcome == "learned":
        reason += "; live lanes keep their model"
    if result.offer:
        model, summary, figures = result.offer
        summary += "; it was learned from a replay or a simulation" if replay_only else ""
        offer = ModelOffer(model=model.name, summary=summary, figures=figures)
    return inbound.ReportLearning(
        report=report.seq,
        outcome=result.outcome,
        reason=reason,
        model=result.model.name,
        previous=previous.name,
        offer=offer,
        replay_only=replay_only,
    )
