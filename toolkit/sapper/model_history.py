"""The models in a daemon's state directory: their origins, and which may be used next."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_daemon.storage.dig_reports import DigReports
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import outbound
from sapper_protocol.fields import ModelOffer
from sapper_workers.learning.origin import Origin, read_origin
from sapper_workers.model.file import Model, load_model


def _format_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}Z"


class ModelHistory:
    def __init__(self, state_dir: Path) -> None:
        with JournalReader(state_dir) as journal:
            lanes: list[outbound.Lane] = journal.read_events("lane")
        self._settings = DetectorSettings(**lanes[-1].settings["detector"] if lanes else {})
        self._opened = {lane.lane: lane for lane in reversed(lanes) if lane.state == "open"}
        self._state_dir, self._reports = state_dir, DigReports(state_dir)
        self._reports.refresh()

    def _get_path(self, name: str) -> Path:
        return self._state_dir / "models" / f"{name}.npz"

    def _read_origin(self, name: str) -> Origin:
        try:
            return read_origin(load_model(self._get_path(name)))
        except InputError:
            return Origin(text="its file is missing or damaged")

    def _get_latest_name(self) -> str | None:
        """Return the model that the journal last saw in use."""
        seen = [(change.seq, change.name) for change in self._reports.changes]
        seen += [(lane.seq, lane.model) for lane in self._opened.values()]
        return max(seen)[1] if seen else None

    def resolve_models(self, in_use: str) -> tuple[str, str]:
        """Return the models of live lanes and of replays, given that either is `in_use`."""
        changes = self._reports.replay_changes
        if changes and in_use in (changes[0].previous, changes[-1].name):
            return changes[0].previous, changes[-1].name
        return in_use, in_use

    def _has_withdrawn_digs(self, name: str) -> bool:
        digs = self._read_origin(name).digs if self._reports.is_learned_locally(name) else ()
        return not self._reports.active_digs.keys() >= set(digs)

    def _get_open_offer(self, in_use: str) -> ModelOffer | None:
        offer = self._reports.latest_offer
        closed = not offer or offer.model == in_use or self._has_withdrawn_digs(offer.model)
        return None if closed else offer

    def to_dict(self) -> dict[str, Any]:
        reports, paths = self._reports, self._get_path("").parent.glob("[!.]*.npz")
        times = {path.stem: path.stat().st_mtime for path in paths}
        names = sorted(times, key=times.__getitem__)
        models = [{"name": n, "time": times[n], **self._read_origin(n).model_dump()} for n in names]
        active, digs = reports.active_digs, []
        for seq, dig in reports.digs.items():
            result = reports.outcomes.get(seq)
            digs.append(
                dig.model_dump(exclude={"type", "session"})
                | {"withdrawn": seq not in active}
                | (result.model_dump(include={"outcome", "reason", "model"}) if result else {})
            )
        fields = {"time", "name", "previous", "by", "note", "replay_only"}
        live, replay = self.resolve_models(self._get_latest_name() or (names or [""])[-1])
        offer = self._get_open_offer(live)
        return {
            "in_use": live or None,
            "replay_model": replay or None,
            "offer": offer.model_dump() if offer else None,
            "models": models,
            "changes": [change.model_dump(include=fields) for change in reports.changes],
            "digs": digs,
        }

    def format_lines(self) -> Iterator[str]:
        history = self.to_dict()
        yield "Models (* is in use, r only on replays and simulations)"
        marks = {history["replay_model"]: "r", history["in_use"]: "*"}
        for model in history["models"]:
            name, base = model["name"], f", from {model['base']}" if model["base"] else ""
            time = _format_time(model["time"])
            yield f"{marks.get(name, ' ')} {name}  {time}  {model['text']}{base}"
        if offer := history["offer"]:
            yield f"Offered (select it with --use {offer['model']}): {offer['summary']}"
        yield "Changes" if history["changes"] else "No changes of model"
        for change in history["changes"]:
            reason = ": ".join(filter(None, (change["by"], change["note"])))
            time = _format_time(change["time"])
            yield f"  {time}  {change['previous']} to {change['name']}  {reason}"
        yield "Digs" if history["digs"] else "No digs"
        for dig in history["digs"]:
            what = dig["verdict"].replace("_", " ") + (f", alarm {dig['id']}" if dig["id"] else "")
            position = f"{dig['along_m']:.2f} m, {dig['across_m']:.2f} m of {dig['lane']}"
            result = f"{dig['outcome']}: {dig['reason']}" if "outcome" in dig else "not yet learned"
            result = "withdrawn" if dig["withdrawn"] else result
            yield f"  {dig['seq']}  {what} at {position}  {result}"

    def find_previous(self, in_use: str) -> str:
        """Return the last live model before `in_use` that learned from no withdrawn dig."""
        self._check_state_directory(in_use)
        for name in reversed(self._reports.get_lineage(in_use)[:-1]):
            if not self._has_withdrawn_digs(name):
                return name
        raise InputError(f"there is no model before {in_use} to go back to")

    def _check_state_directory(self, in_use: str) -> None:
        if not self._get_path(in_use).is_file():
            raise InputError(f"{self._state_dir} is not this daemon's directory: give --state-dir")

    def admit_model(self, name: str, in_use: str) -> tuple[str, list[str]]:
        """Store the model with this name or path, and return its name and any warnings.

        A new model must pass the safety check. One that was in use before is always admitted, and
        an offered one is admitted at its stated cost unless it misses a confirmed mine.
        """
        from sapper_daemon.learner.dig_store import DigStore
        from sapper_workers.learning.safety import (
            ModelRejectedError,
            check_confirmed,
            check_references,
        )

        self._check_state_directory(in_use)
        stored = name.isalnum() and self._get_path(name).is_file()
        if not stored and not Path(name).exists():
            raise InputError(f"{name} is neither a stored model nor a file")
        new: Model = load_model(self._get_path(name) if stored else name)
        old, offer = load_model(self._get_path(in_use)), self._reports.find_offer(new.name)
        if offer and self._has_withdrawn_digs(new.name):
            raise InputError(f"model {new.name} is refused: it learned from a withdrawn dig")
        used = new.name == in_use or any(
            new.name in (change.name, change.previous) for change in self._reports.live_changes
        )
        warnings = [f"model {new.name} raises fewer alarms: {offer.summary}"] if offer else []
        try:
            if not (used or offer):
                check_references(old, new, self._settings)
            samples = DigStore(self._state_dir).load_samples(self._reports.mines.values())
            patches = {seq: sample.patch for seq, sample in samples.items()}
            check_confirmed(old, new, patches, self._settings)
        except (ModelRejectedError, InputError) as error:
            if used:
                return new.name, [*warnings, str(error)]
            raise InputError(f"model {new.name} is refused: {error}") from None
        if not self._get_path(new.name).exists():
            new.save(self._get_path(new.name))
        return new.name, warnings
