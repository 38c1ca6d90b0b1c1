"""Executes consoles' commands: each once, and durably before its reply."""

from typing import Any

import structlog

from sapper_config.base import InputError
from sapper_daemon.fusion.digs import check_missed_position, list_active_digs, locate_missed_mine
from sapper_daemon.fusion.lane_session import LaneSession
from sapper_daemon.fusion.publisher import EventPublisher
from sapper_daemon.runtime.model_store import ModelStore
from sapper_daemon.runtime.shared_state import SharedState
from sapper_protocol import inbound, outbound
from sapper_protocol.outbound import Event, Refusal

type Fields = dict[str, Any]

log = structlog.get_logger()


class _NotFoundError(Exception):
    pass


class _ConflictError(Exception):
    pass


class CommandHandler:
    def __init__(self, shared: SharedState, models: ModelStore, publisher: EventPublisher) -> None:
        self._shared, self._models = shared, models
        self._publisher, self._journal = publisher, publisher.journal
        self._model_change: outbound.ModelChange | None = None

    def handle_command(
        self, command: inbound.Command, session: LaneSession | None, key_name: str | None
    ) -> Event | Refusal:
        """`key_name` names the caller's key, where keys are in use."""
        shared, last_seq, self._model_change = self._shared, self._shared.last_seq, None
        try:
            event = self._add_events(command, session, key_name)
        except _NotFoundError as error:
            return Refusal(code="not_found", reason=str(error))
        except _ConflictError as error:
            return Refusal(code="conflict", reason=str(error))
        except InputError as error:
            return Refusal(code="failed", reason=str(error))
        # Also for a repeated command: fusion may have died between the first write and its sync.
        if not self._publisher.commit_durably():
            cause = self._journal.fault or "the journal cannot be written"
            return Refusal(code="failed", reason=f"the command was not recorded: {cause}")
        if event.seq > last_seq:
            log.info(event.type, seq=event.seq, by=getattr(event, "by", key_name))
        shared.reports += isinstance(event, outbound.Dig | outbound.Withdrawal)
        if change := self._model_change:
            # Ingest names it in its next batch, so every stage changes at the same row.
            shared.set_model_name(change.name, change.replay_only)
        return event

    def _add_events(
        self, command: inbound.Command, session: LaneSession | None, key_name: str | None
    ) -> Event:
        """Return the new event, or the earlier one that `command` repeats."""
        if isinstance(command, inbound.ReportLearning):
            return self._record_learning(command, session)
        if command.request_id and (earlier := self._journal.find_request(command.request_id)):
            return earlier
        by = f"{command.by} ({key_name})" if key_name and command.by else key_name or command.by
        common = {"by": by, "note": command.note, "request_id": command.request_id}
        match command:
            case inbound.Acknowledge():
                return self._acknowledge_alarm(command, common)
            case inbound.ReportDig():
                return self._record_dig(command, common, session)
            case inbound.WithdrawDig():
                return self._withdraw_dig(command, common)
            case inbound.UseModel():
                return self._change_model(command.name, common, session)
            case inbound.RequestOverride():
                if not session or session.lane.source != "live":
                    raise InputError("an override needs an open live lane")
                extent = {"from_m": session.status.along_m, "distance_m": command.distance_m}
                lane_id = session.lane.lane
                return self._publisher.add_event(
                    outbound.Override, lane_id, "live", **extent, **common
                )

    def _acknowledge_alarm(self, command: inbound.Acknowledge, common: Fields) -> Event:
        alarm = self._get_alarm(command.id)
        fields = common | {"id": command.id, "marked": command.marked}
        previous: list[outbound.Acknowledgement]
        previous = self._journal.get_events("acknowledgement", alarm.lane)
        if earlier := _find_equal(previous, fields):
            # An alarm whose kind changed since must be acknowledged again.
            condition = "type = 'alarm' AND id = ? AND seq < ? ORDER BY seq DESC LIMIT 1"
            then = self._journal.read(lambda r: r.select_events(condition, alarm.id, earlier.seq))
            if then and then[0].kind == alarm.kind:
                return earlier
        return self._publisher.add_event(
            outbound.Acknowledgement, alarm.lane, alarm.source, **fields
        )

    def _record_dig(
        self, command: inbound.ReportDig, common: Fields, session: LaneSession | None
    ) -> Event:
        fields = common | command.model_dump(include={"verdict", "id", "found", "depth_m"})
        target = self._get_lane(command.lane) if command.id is None else self._get_alarm(command.id)
        digs = [d for d in list_active_digs(self._journal, target.lane) if d.id == command.id]
        if isinstance(target, outbound.Alarm):
            if earlier := _find_equal(digs[-1:], fields):
                return earlier
            if digs and command.latest_dig is not None and digs[-1].seq > command.latest_dig:
                author = f" by {digs[-1].by}" if digs[-1].by else ""
                raise _ConflictError(
                    f"alarm {command.id} was already dug{author}: "
                    f"{digs[-1].verdict.replace('_', ' ')} (dig {digs[-1].seq})"
                )
            names = {"along_m", "across_m", "latitude", "longitude", "uncertainty_m"}
            fields |= target.model_dump(include=names)
        else:
            along_m, across_m = command.along_m, command.across_m
            assert along_m is not None and across_m is not None  # `ReportDig` checks that
            fields |= {"along_m": along_m, "across_m": across_m}
            if earlier := _find_equal(digs, fields):
                return earlier
            array_m = None
            if session and session.lane.lane == target.lane:
                session.publish_coverage()  # and with it the latest fixes
                array_m = session.status.along_m
            check_missed_position(self._journal, target, along_m, across_m, array_m)
            fields |= locate_missed_mine(self._journal, target, along_m, across_m)
        return self._publisher.add_event(outbound.Dig, target.lane, target.source, **fields)

    def _withdraw_dig(self, command: inbound.WithdrawDig, common: Fields) -> Event:
        if not isinstance(dig := self._journal.get_event(command.dig), outbound.Dig):
            raise _NotFoundError(f"there is no dig {command.dig}")
        withdrawals = self._journal.get_events("withdrawal", dig.lane)
        return _find_equal(withdrawals, {"dig": dig.seq}) or self._publisher.add_event(
            outbound.Withdrawal, dig.lane, dig.source, dig=dig.seq, **common
        )

    def _record_learning(
        self, result: inbound.ReportLearning, session: LaneSession | None
    ) -> Event:
        report = self._journal.get_event(result.report)
        if not isinstance(report, outbound.Dig | outbound.Withdrawal):
            raise _NotFoundError(f"there is no dig or withdrawal {result.report}")
        outcomes: list[outbound.Learning] = self._journal.get_events("learning", report.lane)
        if earlier := _find_equal(outcomes, {"report": result.report}):
            return earlier
        if result.previous != self._get_model_name(result.replay_only):
            raise InputError(f"model {result.previous} is no longer the one in use")
        if result.model != result.previous:
            common = {"by": "learning", "note": result.reason}
            self._change_model(result.model, common, session, result.replay_only)
        fields = result.model_dump(include={"report", "outcome", "reason", "model", "offer"})
        return self._publisher.add_event(outbound.Learning, report.lane, report.source, **fields)

    def _change_model(
        self, name: str, common: Fields, session: LaneSession | None, replay_only: bool = False
    ) -> Event:
        configured = self._models.configured.name
        if name != configured and not self._models.get_path(name).is_file():
            raise _NotFoundError(f"there is no model {name} in {self._models.directory}")
        self._models.get_model(name)  # refuse an unusable model now, and not in mid-lane
        self._model_change = self._publisher.add_event(
            outbound.ModelChange,
            session.lane.lane if session else None,
            session.lane.source if session else None,
            name=name,
            previous=self._get_model_name(replay_only),
            configured=configured,
            replay_only=replay_only,
            **common,
        )
        return self._model_change

    def _get_model_name(self, replay_only: bool) -> str:
        return self._shared.get_model_name("replay" if replay_only else "live")

    def _get_alarm(self, id: int) -> outbound.Alarm:
        if not (alarm := self._journal.get_alarm(id)):
            raise _NotFoundError(f"there is no alarm {id}")
        return alarm

    def _get_lane(self, id: str | None) -> outbound.Lane:
        events: list[outbound.Lane] = self._journal.get_events("lane", id)
        if not events:
            raise _NotFoundError(f"there is no lane {id or 'yet'}")
        return events[-1]


def _find_equal[E: Event](events: list[E], fields: Fields) -> E | None:
    """Return the latest event that has these `fields`, whatever its `request_id`."""
    names = fields.keys() - {"request_id"}
    return next(
        (e for e in reversed(events) if all(getattr(e, name) == fields[name] for name in names)),
        None,
    )
