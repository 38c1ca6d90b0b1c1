"""Runs the per-channel stage on one share of the channels."""

from contextlib import nullcontext

from sapper_config.settings import Settings
from sapper_daemon.runtime.batch import Arrays, Batch, pack_batch, split_channels
from sapper_daemon.runtime.checkpoints import get_channel_stage_name, restore_stage, save_stage
from sapper_daemon.runtime.model_store import ModelStore
from sapper_daemon.storage.capture import decode_open
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.state import preserve_state


class ChannelWorker:
    def __init__(self, settings: Settings, models: ModelStore, part_index: int) -> None:
        self._settings, self._models = settings, models
        self._stage_name = get_channel_stage_name(part_index)
        self._bank: ChannelBank
        self._model_name = ""

    def process_batch(self, batch: Batch, part_index: int, arrays: Arrays) -> bytes:
        """Turn (traces, reasons) into (values, reasons), followed by the traces for pictures."""
        if batch.open_message:
            self._start_lane(batch, part_index)
        elif batch.model != self._model_name:
            self._bank.set_model(self._models.get_model(batch.model))
        self._model_name = batch.model
        if arrays:
            traces, reasons = arrays
            with preserve_state(self._bank) if batch.is_flush else nullcontext():
                arrays = [*self._bank.push(traces, reasons)]
            if batch.has_pictures:
                arrays.append(traces)
        return pack_batch(batch, part_index, *arrays)

    def save_checkpoint(self, checkpoint: str) -> None:
        save_stage(self._settings.state_dir, checkpoint, self._stage_name, self._bank)

    def _start_lane(self, batch: Batch, part_index: int) -> None:
        channel_count = len(decode_open(batch.open_message).geometry.channel_across_m)
        share = split_channels(channel_count, batch.part_count)[part_index]
        model = self._models.get_model(batch.model)
        self._bank = ChannelBank(model, self._settings.detector, share.stop - share.start)
        if batch.checkpoint:
            restore_stage(self._settings.state_dir, batch.checkpoint, self._stage_name, self._bank)
