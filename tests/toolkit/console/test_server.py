"""`sapper console` over HTTP: access control, bad requests, and the downloads."""

import json
import shutil
import threading
from functools import partial
from http.client import HTTPConnection
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from tests.support.browser import ConsoleServer, open_page
from tests.support.daemon import TIMEOUT_S, Daemon, read_lane, wait_until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sapper.console.access import resolve_token
from sapper.state import read_journal_lanes
from sapper_config.base import InputError

JSON = {"Content-Type": "application/json"}


def fetch(server, path="/", body=None, **headers):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT_S)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    response.content = response.read()
    connection.close()
    return response


def post_command(server, lane, headers=JSON, **fields):
    return fetch(server, "/api/command", json.dumps({"lane": lane, "command": fields}), **headers)


def read_update(server, **options):
    url = f"ws://127.0.0.1:{server.port}/api/updates"
    with connect(url, proxy=None, max_size=None, open_timeout=TIMEOUT_S, **options) as socket:
        socket.send("{}")
        data = socket.recv(TIMEOUT_S)
    return json.loads(data[4 : 4 + int.from_bytes(data[:4], "little")])


def wait_for_history(server, lane_count=1):
    def is_caught_up():
        update = read_update(server)
        ended = [lane for lane in update.get("lanes", ()) if lane["endReason"]]
        return update["health"]["state"] == "idle" and len(ended) == lane_count

    return wait_until(is_caught_up)


def list_acknowledged(daemon):
    states = (
        state for lane in read_journal_lanes(daemon.state_dir) for state in lane.list_alarms()
    )
    return [state for state in states if state.acknowledgement]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A console started after its daemon has finished a lane."""
    with Daemon(tmp_path_factory.mktemp("site")) as daemon:
        record = daemon.send_lane(read_lane())
        with ConsoleServer(daemon.address) as server:
            wait_for_history(server)
            yield daemon, server, record


def test_only_its_own_page_under_a_loopback_name_is_answered(site):
    daemon, server, record = site
    own = f"127.0.0.1:{server.port}"
    assert server.url == f"http://{own}/"
    assert "frame-ancestors 'none'" in fetch(server).headers["content-security-policy"]
    for headers in ({}, {"Origin": f"http://{own}"}, {"Host": "localhost:9"}, {"Host": "[::1]"}):
        assert fetch(server, "/api/download/alarms.csv", **headers).status == 200
    for headers in (
        {"Host": "rebound.invalid", "Origin": "http://rebound.invalid"},
        {"Host": "127.0.0.1.rebound.invalid"},
        {"Origin": "http://127.0.0.1:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert fetch(server, "/api/download/alarms.csv", **headers).status == 403
        refused = post_command(server, record.name, JSON | headers, type="acknowledge", id=1)
        assert refused.status == 403
    with pytest.raises(InvalidStatus):
        read_update(server, origin="http://127.0.0.1:9")
    assert not list_acknowledged(daemon)


def test_another_page_can_neither_read_nor_command(site, browser, tmp_path):
    daemon, server, record = site
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    request_body = json.dumps({"lane": record.name, "command": {"type": "acknowledge", "id": 1}})
    with HTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        with open_page(browser, f"http://127.0.0.1:{other.server_port}/") as page:
            outcomes = page.evaluate(
                """async ([url, body]) => {
                  const tried = (promise) => promise.then(() => "accepted", () => "refused");
                  const socket = new WebSocket(url.replace("http", "ws") + "api/updates");
                  return Promise.all([
                    new Promise((onopen, onerror) => Object.assign(socket, { onopen, onerror })),
                    fetch(url + "api/download/alarms.csv"),
                    fetch(url + "api/command", { method: "POST", mode: "no-cors", body }),
                  ].map(tried));
                }""",
                [server.url, request_body],
            )
        other.shutdown()
    assert outcomes == ["refused"] * 3
    assert not list_acknowledged(daemon)


def test_a_token_is_needed_off_loopback_and_kept_in_its_file(tmp_path):
    assert resolve_token("127.0.0.1", None) is None and resolve_token("::1", None) is None
    assert (
        len({resolve_token(bound, None) for bound in ("0.0.0.0", "::", "192.0.2.1")} - {None}) == 3
    )
    file = tmp_path / "token"
    token = resolve_token("127.0.0.1", file)
    assert file.stat().st_mode & 0o077 == 0
    for encoding in ("utf-8", "utf-8-sig"):
        file.write_text(f" {token}\r\n\r\n", encoding)
        assert resolve_token("127.0.0.1", file) == token
    for weak in ("", "1234"):
        file.write_text(weak)
        with pytest.raises(InputError, match="16 to 200"):
            resolve_token("127.0.0.1", file)


def test_with_a_token_nothing_is_served_without_it(tmp_path):
    with ConsoleServer(f"ipc://{tmp_path}/none", "--token-file", tmp_path / "token") as server:
        token = (tmp_path / "token").read_text().strip()
        assert server.link == f"{server.url}?token={token}"
        for path in (
            "/",
            "/main.js",
            "/api/heat/a/0",
            "/?token=",
            "/?token=%ff",
            f"/?token={token}x",
        ):
            assert fetch(server, path).status == 403
        with pytest.raises(InvalidStatus):
            read_update(server)
        redirect = fetch(server, f"/?token={token}")
        assert (redirect.status, redirect.headers["location"]) == (303, "/")
        cookie = redirect.headers["set-cookie"].partition(";")[0]
        assert fetch(server, Cookie=cookie, Host="vehicle.invalid").status == 200
        assert fetch(server, Cookie=cookie, Origin="http://127.0.0.1:9").status == 403
        health = read_update(server, additional_headers={"Cookie": cookie})["health"]
        assert health["state"] == "fault" and not health["isLinked"]


def test_bad_requests_are_refused_in_one_line(site):
    daemon, server, record = site
    for response, status, cause in (
        (fetch(server, "/api/command", "{", **JSON), 400, "JSON"),
        (fetch(server, "/api/command", "{}"), 415, "application/json"),
        (fetch(server, "/api/command", " " * 40_000, **JSON), 413, "bytes"),
        (post_command(server, record.name, type="get_status"), 400, "get_status"),
        (post_command(server, record.name, type="acknowledge", id=999), 404, "no alarm 999"),
        (post_command(server, record.name, type="acknowledge", id=1, note="x" * 2001), 400, "note"),
        (post_command(server, "other", type="acknowledge", id=1), 404, "no such lane"),
        (fetch(server, f"/api/evidence/{record.name}/999"), 404, "no picture"),
        (fetch(server, f"/api/ground/{record.name}?along_m=nan&across_m=1"), 400, "along_m"),
        (fetch(server, f"/api/ground/{record.name}?along_m=1e6&across_m=1"), 404, "not reported"),
        (fetch(server, "/api/download/alarms.csv?benchmark=north"), 400, "MGRS"),
        (fetch(server, "/api/download/alarms.exe"), 400, "alarms.csv"),
    ):
        text = response.content.decode()
        assert response.status == status and cause in text and "\n" not in text
    taken = daemon.run_cli("console", "--port", server.port)
    assert taken.returncode == 1 and taken.stderr.endswith("address already in use\n")


def test_downloads_are_the_journals_exports(site, tmp_path):
    daemon, server, record = site
    csv, coverage, geojson = (
        tmp_path / n for n in ("alarms.csv", "coverage.csv", "alarms.geojson")
    )
    for arguments in (("--out", csv, "--coverage", coverage), ("--out", geojson)):
        assert daemon.run_cli("export", "--state-dir", daemon.state_dir, *arguments).returncode == 0
    for path in (csv, coverage, geojson):
        assert fetch(server, f"/api/download/{path.name}").content == path.read_bytes()
    assert "no coordinates" in fetch(server, "/api/download/alarms.kml").headers["sapper-warnings"]
    report = fetch(
        server, f"/api/download/report.html?lane={record.name}&site=Kuito"
    ).content.decode()
    assert "Kuito" in report
    assert report.count("data-alarm-id=") == len(record.alarms)
    assert report.count("<image ") == 2 * sum(alarm.kind != "wire" for alarm in record.alarms)


def test_a_new_journal_does_not_take_commands_meant_for_the_old_one(daemon, server):
    old = daemon.send_lane(read_lane())
    wait_for_history(server)
    daemon.stop()
    shutil.rmtree(daemon.state_dir)
    new = daemon.start().send_lane(read_lane())
    assert old.alarms[0].id == new.alarms[0].id == 1
    wait_for_history(server, lane_count=2)
    assert (
        post_command(server, old.name, type="report_dig", verdict="false_alarm", id=1).status == 404
    )
    assert fetch(server, f"/api/evidence/{old.name}/1").status == 404
    assert post_command(server, old.name, type="acknowledge", id=1).status == 204
    assert not list_acknowledged(daemon)
    closed = [alarm for alarm in read_update(server)["alarms"] if alarm["status"] != "open"]
    assert [(alarm["laneId"], alarm["id"]) for alarm in closed] == [(old.name, 1)]
