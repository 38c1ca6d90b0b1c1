"""Refuses requests from other origins, and from other computers that lack the token."""

import ipaddress
import re
import secrets
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from sapper_config.base import InputError

# Any port, since a tunnel may change it. A name that merely resolves to loopback is refused:
# that is how DNS rebinding gives another site's page the console's origin.
LOOPBACK_HOST = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
TOKEN_PATTERN = re.compile(r"[A-Za-z0-9_-]{16,200}")
COOKIE_MAX_AGE_S = 365 * 86400
SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def resolve_token(bound_address: str, file: Path | None) -> str | None:
    """Return the token that a console listening on `bound_address` requires, if any."""
    if file is None:
        return (
            None if ipaddress.ip_address(bound_address).is_loopback else secrets.token_urlsafe(18)
        )
    if not file.exists():
        file.touch(0o600, exist_ok=False)
        file.write_text(f"{secrets.token_urlsafe(18)}\n")
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        token = text.read(1000).strip()
    if not TOKEN_PATTERN.fullmatch(token):
        raise InputError(f"{file}: a token is one line of 16 to 200 letters, digits, - and _")
    return token


class AccessMiddleware:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and (response := self._check_request(HTTPConnection(scope))):
            app = response if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send_with_headers)

    def _check_request(self, request: HTTPConnection) -> Response | None:
        headers, is_root_path = request.headers, request.scope["path"] == "/"
        host = headers.get("host", "")
        if not self._token and not LOOPBACK_HOST.fullmatch(host):
            return PlainTextResponse("Open the console as localhost or 127.0.0.1.", 403)
        is_same_origin = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        # Images and scripts are fetched with no Origin. A link may lead here from anywhere.
        is_same_site = (
            headers.get("sec-fetch-site") in (None, "none", "same-origin") or is_root_path
        )
        if not (is_same_origin and is_same_site):
            return PlainTextResponse("The console answers only its own page.", 403)
        if not self._token:
            return None
        # Browsers share cookies between a host's ports, and each console has its own token.
        cookie = f"sapper-{request.scope['server'][1]}"
        if is_root_path and self._is_valid_token(request.query_params.get("token")):
            redirect = RedirectResponse("/", 303)  # takes the token out of the address bar
            redirect.set_cookie(cookie, self._token, COOKIE_MAX_AGE_S, httponly=True)
            return redirect
        if self._is_valid_token(request.cookies.get(cookie)):
            return None
        return PlainTextResponse("Open the link, with its token, that sapper console printed.", 403)

    def _is_valid_token(self, candidate: str | None) -> bool:
        expected = (self._token or "").encode()
        return secrets.compare_digest((candidate or "").encode(errors="replace"), expected)
