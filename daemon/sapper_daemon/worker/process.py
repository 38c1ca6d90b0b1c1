"""The loop of a worker process: receive a batch, process it, send the result."""

from typing import Protocol

import zmq

from sapper_daemon.runtime.batch import Arrays, Batch, unpack_batch
from sapper_daemon.runtime.context import TICK_S, ProcessContext
from sapper_daemon.worker.array import ArrayWorker
from sapper_daemon.worker.channels import ChannelWorker


class Worker(Protocol):
    def process_batch(self, batch: Batch, part_index: int, arrays: Arrays) -> bytes | None:
        """Return the frame for the next stage, or None while parts of the batch are missing."""

    def save_checkpoint(self, checkpoint: str) -> None: ...


def run_channel_worker(context: ProcessContext, index: int) -> None:
    worker = ChannelWorker(context.settings, context.models, index)
    _run_worker(context, worker, f"worker{index}", "array")


def run_array_worker(context: ProcessContext) -> None:
    _run_worker(context, ArrayWorker(context.settings, context.models), "array", "fusion")


def _run_worker(context: ProcessContext, worker: Worker, name: str, next_name: str) -> None:
    inbox = context.bind_input(name)
    inbox.rcvtimeo = round(TICK_S * 1000)
    outbox, epoch = context.connect_output(next_name), context.shared.epoch
    while context.keep_alive():
        try:
            batch, part_index, arrays = unpack_batch(inbox.recv())
        except zmq.Again:
            continue
        if batch.epoch != context.shared.epoch:
            continue
        if batch.epoch != epoch:
            # The old connection may lead to a dead process.
            outbox.close()
            outbox, epoch = context.connect_output(next_name), batch.epoch
        if frame := worker.process_batch(batch, part_index, arrays):
            outbox.send(frame, copy=False)
            if batch.checkpoint and not batch.open_message:  # after sending, to add no latency
                worker.save_checkpoint(batch.checkpoint)
