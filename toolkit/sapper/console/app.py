"""The console's HTTP routes: the page, its updates, its commands and its downloads."""

import asyncio
import contextlib
import json
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket, WebSocketDisconnect

from sapper.console.commands import JOURNAL_REPLACED, CommandRequest, execute_command
from sapper.console.relay import Cursor, Relay
from sapper.console.tables import describe_ground
from sapper.report.evidence import render_evidence_figures
from sapper.state import LaneState, fetch_lane_details
from sapper_config.base import InputError
from sapper_protocol import Console, LinkError, Refused
from sapper_protocol.codec import format_validation_error
from sapper_protocol.fields import Name

MIN_UPDATE_INTERVAL_S = 0.02
MAX_COMMAND_BYTES = 32 << 10
REFUSAL_STATUSES = {"not_found": 404, "forbidden": 403, "conflict": 409}


class LanePoint(BaseModel):
    along_m: FiniteFloat
    across_m: FiniteFloat


class DownloadOptions(BaseModel):
    task: Name = ""
    site: Name = ""
    organisation: Name = ""
    radar_serial: Name = ""
    benchmark: Name = ""


def _render_download(
    file_name: str, lanes: list[LaneState], client: Console | None, options: DownloadOptions
) -> tuple[bytes, list[str]]:
    # These imports are slow, so they run in the worker thread and only when needed.
    from sapper.exports.coordinates import parse_benchmark
    from sapper.report.downloads import render_download
    from sapper.report.lane import ReportDetails

    benchmark = parse_benchmark(options.benchmark) if options.benchmark.strip() else None
    details = ReportDetails(**options.model_dump(exclude={"benchmark"}), benchmark=benchmark)
    return render_download(file_name, lanes, client, details)


class Endpoints:
    def __init__(self, relay: Relay) -> None:
        self._relay, self._lanes = relay, relay.state.survey.lanes

    async def stream_updates(self, socket: WebSocket) -> None:
        await socket.accept()
        with contextlib.suppress(WebSocketDisconnect, ValidationError):
            reply_time = 0.0
            while text := (await socket.receive()).get("text"):
                cursor = Cursor.model_validate_json(text)
                await asyncio.sleep(reply_time + MIN_UPDATE_INTERVAL_S - time.monotonic())
                await socket.send_bytes(await self._relay.wait_for_update(cursor))
                reply_time = time.monotonic()

    async def post_command(self, request: Request) -> Response:
        # A form cannot send this content type, and another origin needs a preflight request.
        if request.headers.get("content-type") != "application/json":
            raise HTTPException(415, "a command's content type must be application/json")
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_COMMAND_BYTES:
                raise HTTPException(413, f"a command may have up to {MAX_COMMAND_BYTES} bytes")
        parsed = CommandRequest.model_validate_json(body)
        await execute_command(self._relay, self._get_lane(parsed.lane), parsed.command)
        return Response(status_code=204)

    async def get_evidence(self, request: Request) -> Response:
        lane, alarm_id = self._get_lane(request.path_params["lane"]), request.path_params["id"]
        evidence = await run_in_threadpool(self._relay.client.evidence, alarm_id)
        if evidence.lane != lane.id or alarm_id not in lane.alarms:
            raise HTTPException(404, JOURNAL_REPLACED)
        alarm = lane.alarms[alarm_id].alarm
        return JSONResponse(render_evidence_figures(evidence, alarm, lane.geometry))

    async def get_ground(self, request: Request) -> Response:
        point = LanePoint.model_validate(dict(request.query_params))
        lane, is_linked = self._get_lane(request.path_params["lane"]).copy(), self._relay.is_linked

        def describe_point() -> dict[str, Any] | None:
            if is_linked:
                fetch_lane_details(self._relay.client, lane)
            return describe_ground(lane, point.along_m, point.across_m)

        if not (description := await run_in_threadpool(describe_point)):
            raise HTTPException(404, "the daemon has not reported on this ground yet")
        return JSONResponse(description)

    async def get_heat_tile(self, request: Request) -> Response:
        try:
            index = int(request.path_params["index"])
        except ValueError:
            raise HTTPException(404) from None
        tile = self._relay.pictures.get_tile(request.path_params["lane"], index)
        return Response(tile, media_type="application/octet-stream")

    async def get_download(self, request: Request) -> Response:
        lane_ids = request.query_params.getlist("lane") or self._lanes
        # Copied here, since events keep arriving while a thread writes the file.
        lanes = [self._get_lane(lane_id).copy() for lane_id in lane_ids]
        client = self._relay.client if self._relay.is_linked else None
        options = DownloadOptions.model_validate(dict(request.query_params))
        file_name = request.path_params["file"]
        content, warnings = await run_in_threadpool(
            _render_download, file_name, lanes, client, options
        )
        headers = {"content-disposition": "attachment", "sapper-warnings": json.dumps(warnings)}
        return Response(content, media_type="application/octet-stream", headers=headers)

    def _get_lane(self, lane_id: str) -> LaneState:
        if lane_id not in self._lanes:
            raise HTTPException(404, "there is no such lane")
        return self._lanes[lane_id]


async def _respond_with_error(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        return PlainTextResponse(format_validation_error(error), 400)
    if isinstance(error, Refused):
        return PlainTextResponse(str(error), REFUSAL_STATUSES.get(error.code, 422))
    return PlainTextResponse(str(error), 503 if isinstance(error, LinkError) else 400)


def create_app(relay: Relay) -> Starlette:
    endpoints = Endpoints(relay)
    return Starlette(
        routes=[
            WebSocketRoute("/api/updates", endpoints.stream_updates),
            Route("/api/command", endpoints.post_command, methods=["POST"]),
            Route("/api/evidence/{lane}/{id:int}", endpoints.get_evidence),
            Route("/api/ground/{lane}", endpoints.get_ground),
            Route("/api/heat/{lane}/{index}", endpoints.get_heat_tile),
            Route("/api/download/{file}", endpoints.get_download),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        exception_handlers=dict.fromkeys(
            (ValidationError, LinkError, InputError), _respond_with_error
        ),
        lifespan=relay.run_subscribers,
    )
