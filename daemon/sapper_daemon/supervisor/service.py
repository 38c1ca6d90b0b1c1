"""Starts the daemon: acquires its state directory and ports, runs the self-test, and supervises."""

import contextlib
import gc
import os
import shutil
import signal
import sys
import tempfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from sapper_config.base import InputError
from sapper_config.settings import Settings
from sapper_daemon.runtime import logs
from sapper_daemon.runtime.keys import KeyStore
from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.supervisor.listeners import Listeners
from sapper_protocol import outbound
from sapper_protocol.codec import encode
from sapper_protocol.fields import Inbound, Outbound
from sapper_protocol.transport import PORTS, get_endpoint

if TYPE_CHECKING:
    from sapper_daemon.runtime.model_store import ModelStore

log = structlog.get_logger()


def get_default_worker_count() -> int:
    """Ingest and the array worker need a core each. One channel worker suffices for a radar."""
    return max(1, min(4, (os.process_cpu_count() or 1) - 2))


def run_daemon(settings: Settings) -> None:
    logs.configure_logging()
    # Until the supervisor takes over. As a container's first process, it would ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    workers = settings.workers or get_default_worker_count()
    if settings.keys:
        KeyStore(settings.keys).read_daemon_key()
    with Listeners() as listeners:
        socket_directory = _acquire_resources(listeners, settings, workers)
        # Only now the slow imports, so that a second daemon is refused at once.
        from threadpoolctl import threadpool_limits

        from sapper_daemon.fusion.publisher import DAMAGE_FAULT_S
        from sapper_daemon.runtime.context import ProcessContext
        from sapper_daemon.runtime.model_store import ModelStore
        from sapper_daemon.storage import lifecycle
        from sapper_daemon.supervisor.process import Supervisor, SupervisorError
        from sapper_workers.pipeline import run_self_test

        shared = SharedState.create_shared()
        models = ModelStore(settings.state_dir, settings.detector)
        if damage := lifecycle.prepare_journal(settings.state_dir):
            shared.report_fault("journal_damaged", damage, DAMAGE_FAULT_S)
        _restore_state(settings, shared, models)
        supervisor = Supervisor(
            ProcessContext(settings, workers, shared, models, listeners.sockets, socket_directory)
        )
        log.info("testing the detector")
        threadpool_limits(1)
        run_self_test(models.get_model(shared.model.decode()))
        _build_message_schemas(Inbound, Outbound)
        gc.collect()
        gc.freeze()  # so that the children's collections do not copy the pages that they share
        listeners.callback(lifecycle.finalize_journal, settings.state_dir)
        supervisor.run()
    if shared.has_volatile_events or shared.has_lost_events:
        raise SupervisorError(
            f"events could not be stored in {settings.state_dir}, so the record is incomplete"
        )
    log.info("stopped")


def _acquire_resources(listeners: Listeners, settings: Settings, workers: int) -> Path:
    """Lock the state directory and bind every socket. Return the internal sockets' directory."""
    if settings.raw:
        from sapper_daemon.ingest.raw_frames import build_raw_geometry

        build_raw_geometry(settings.raw)
    try:
        settings.state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"state directory {settings.state_dir}: {error.strerror}") from None
    listeners.acquire_lock(settings.state_dir, f"the state directory {settings.state_dir}")
    public = [get_endpoint(settings.address, port) for port in PORTS]
    if settings.address.startswith("ipc://"):
        listeners.acquire_lock(
            Path(settings.address.removeprefix("ipc://") + ".lock"), settings.address
        )
    # On a tmpfs if possible, which a full disk does not affect.
    candidates = (os.environ.get("RUNTIME_DIRECTORY"), "/dev/shm")
    parent = next((parent for parent in candidates if parent and os.access(parent, os.W_OK)), None)
    prefix = f"sapper-{zlib.crc32(bytes(settings.state_dir.resolve())):08x}-"
    for stale_directory in Path(parent or tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    socket_directory = Path(
        listeners.enter_context(tempfile.TemporaryDirectory("", prefix, parent))
    )
    stages = ("array", "fusion", *(f"worker{index}" for index in range(workers)))
    internal = [get_endpoint(f"ipc://{socket_directory}/own", port) for port in PORTS]
    for endpoint in (
        *public,
        *internal,
        *(f"ipc://{socket_directory}/{stage}" for stage in stages),
    ):
        listeners.listen(endpoint)
    if settings.metrics:
        listeners.listen(f"http://{settings.metrics}")
    return socket_directory


def _restore_state(settings: Settings, shared: SharedState, models: ModelStore) -> None:
    """Restore the models last selected, and the lane that a crash left open."""
    from sapper_daemon.storage.reader import JournalReader, read_resume_point

    shared.set_model_name(models.configured.name)
    with contextlib.suppress(OSError, InputError):  # a full disk shows in the journal's health
        models.save_model(models.configured)
    try:
        with JournalReader(settings.state_dir) as reader:
            changes: list[outbound.ModelChange] = reader.read_events("model")
            lane: outbound.Lane | None = reader.read_last_event("lane")
    except InputError:
        return
    live_changes = [change for change in changes if not change.replay_only]
    for change in live_changes[-1:] + changes[-1:]:
        if change.configured == models.configured.name:
            try:
                shared.set_model_name(models.get_model(change.name).name, change.replay_only)
            except InputError as error:
                shared.report_fault("model", f"the selected model is not in use: {error}")
    if (
        lane
        and lane.state == "open"
        and (resume_point := read_resume_point(settings.state_dir, lane.lane))
    ):
        shared.published_count = shared.received_count = resume_point.published
        shared.origin_m = resume_point.origin_m
        shared.set_open_lane(
            encode(resume_point.lane.model_copy(update={"can_wait": lane.source != "live"}))
        )


def _build_message_schemas(*message_types: type[Inbound | Outbound]) -> None:
    """Build them before forking, so that no child delays its first alarm to do so."""
    for message_type in message_types:
        message_type.model_rebuild()
        _build_message_schemas(*message_type.__subclasses__())
