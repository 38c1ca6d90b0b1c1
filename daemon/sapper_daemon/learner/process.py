"""The learner process. It sleeps until a dig is reported, and no fault in it stops detection."""

import os
import time
from functools import partial

import structlog

from sapper_daemon.runtime.context import TICK_S, ProcessContext
from sapper_daemon.storage.dig_reports import DigReports

RETRY_S = 2.0
NICENESS = 10

log = structlog.get_logger()


def run(context: ProcessContext) -> None:
    context.run_in_thread(partial(_process_reports, context))


def _process_reports(context: ProcessContext) -> None:
    os.nice(NICENESS)  # on Linux only this thread, so the heartbeat thread keeps its priority
    reports, handled_count, handler = DigReports(context.settings.state_dir), -1, None
    while True:
        count = context.shared.reports
        try:
            while count != handled_count and reports.refresh():
                if handler is None:
                    # Imported late: most drives never need SciPy.
                    from sapper_daemon.learner.report_handler import ReportHandler

                    handler = ReportHandler(context, reports)
                handler.handle_next_report()
            handled_count = count
        except Exception:
            log.exception("learning is blocked")
            time.sleep(RETRY_S)
        time.sleep(TICK_S)
