"""Joins the channel workers' results, and runs the detectors that look across channels."""

import numpy as np

from sapper_config.settings import Settings
from sapper_daemon.runtime.batch import Arrays, Batch, pack_batch
from sapper_daemon.runtime.checkpoints import ARRAY_STAGE, restore_stage, save_stage
from sapper_daemon.runtime.model_store import ModelStore
from sapper_daemon.storage.capture import convert_to_geometry, decode_open
from sapper_workers.array_stage import ArrayStage
from sapper_workers.layout import RESIDUAL
from sapper_workers.records import MARK, Scored


class BatchJoiner:
    """Each worker's parts arrive in order, so batches are completed in order too."""

    def __init__(self) -> None:
        self._parts: dict[int, dict[int, Arrays]] = {}

    def add_part(self, batch: Batch, part_index: int, arrays: Arrays) -> Arrays | None:
        """Return the arrays of all channels, once every part of `batch` has arrived."""
        if batch.part_count == 1:
            return arrays
        parts = self._parts.setdefault(batch.id, {})
        parts[part_index] = arrays
        if len(parts) < batch.part_count:
            return None
        self._parts = {id: later for id, later in self._parts.items() if id > batch.id}
        ordered = (parts[index] for index in range(batch.part_count))
        return [np.concatenate(shares, axis=1) for shares in zip(*ordered, strict=True)]


class ArrayWorker:
    def __init__(self, settings: Settings, models: ModelStore) -> None:
        self._settings, self._models = settings, models
        self._joiner = BatchJoiner()
        self._stage: ArrayStage
        self._model_name = ""

    def process_batch(self, batch: Batch, part_index: int, arrays: Arrays) -> bytes | None:
        """Return the arrays of an `ArrayOutput`, followed by traces and residuals for pictures."""
        if (joined := self._joiner.add_part(batch, part_index, arrays)) is None:
            return None
        if batch.open_message:
            self._start_lane(batch)
        elif batch.model != self._model_name:
            self._stage.set_model(self._models.get_model(batch.model))
        self._model_name = batch.model
        if not joined:
            return pack_batch(batch, 0)
        marks, scored = np.frombuffer(batch.marks, MARK), Scored(*joined[:2])
        output = (self._stage.flush if batch.is_flush else self._stage.push)(marks, scored)
        if batch.close_reason:
            output.extend(self._stage.finish())
        if batch.reports_progress and not batch.is_flush:
            pending = [tuple(vars(s).values()) for s in self._stage.get_pending_coverage()]
            batch = batch._replace(pending_coverage=pending)
        pictures = [joined[2], scored.values[..., RESIDUAL]] if batch.has_pictures else []
        return pack_batch(batch, 0, *output.to_arrays(), *pictures)

    def save_checkpoint(self, checkpoint: str) -> None:
        save_stage(self._settings.state_dir, checkpoint, ARRAY_STAGE, self._stage)

    def _start_lane(self, batch: Batch) -> None:
        geometry = convert_to_geometry(decode_open(batch.open_message).geometry)
        model = self._models.get_model(batch.model)
        self._stage = ArrayStage(geometry, model, self._settings.detector)
        if batch.checkpoint:
            restore_stage(self._settings.state_dir, batch.checkpoint, ARRAY_STAGE, self._stage)
