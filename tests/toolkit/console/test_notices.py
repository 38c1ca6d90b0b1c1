"""Rare states, which a scripted publisher gives to a real console and browser."""

import tempfile
import threading
from contextlib import contextmanager

import zmq
from playwright.sync_api import expect
from tests.support.browser import ConsoleServer, get_rows, open_page
from tests.support.daemon import wait_until
from tests.support.events import LaneBuilder
from tests.support.heartbeats import build_heartbeat

from sapper_protocol import inbound, outbound
from sapper_protocol.codec import Decoder, encode
from sapper_protocol.fields import ModelOffer
from sapper_protocol.transport import get_endpoint


@contextmanager
def publish_lane(lane, commands, **heartbeat_fields):
    """Serve `lane`'s events as history, append commands to `commands`, and yield the address."""
    last_seq, stopping = lane.events[-1].seq, threading.Event()
    heartbeat = build_heartbeat(lane, last_seq=last_seq, **heartbeat_fields)
    decode = Decoder(inbound.Query | inbound.Command)

    def build_reply(request):
        if isinstance(request, inbound.GetHistory):
            bounds = {"after": request.after, "through": last_seq, "last_seq": last_seq}
            return outbound.History(session="s", events=lane.events[request.after :], **bounds)
        if isinstance(request, inbound.GetStatus):
            return heartbeat
        commands.append(request)
        return outbound.Refusal(code="failed", reason="the journal cannot be written")

    def serve(address):
        with (
            zmq.Context() as context,
            context.socket(zmq.PUB) as events,
            context.socket(zmq.ROUTER) as control,
        ):
            events.bind(get_endpoint(address, "events"))
            control.bind(get_endpoint(address, "control"))
            events.linger = control.linger = 0
            while not stopping.is_set():
                events.send(encode(heartbeat))
                if control.poll(100):
                    peer, message = control.recv_multipart()
                    control.send_multipart([peer, encode(build_reply(decode(message)))])

    with tempfile.TemporaryDirectory(prefix="sapper-test-") as directory:
        thread = threading.Thread(target=serve, args=(address := f"ipc://{directory}/link",))
        thread.start()
        try:
            yield address
        finally:
            stopping.set()
            thread.join()


def test_lookalikes_offers_faults_advice_and_an_incomplete_lane_are_shown(browser):
    lane, commands = LaneBuilder(), []
    lane.add_coverage(0, 9)
    lane.add_alarm(1, 3)
    dig = lane.report_dig("false_alarm", 1, found="rock", depth_m=0.08)
    offer = ModelOffer(model="m2", summary="It loses 3 of 128 small mines.", figures={})
    lane.add_event(
        outbound.Learning, report=dig.seq, outcome="learned", reason="", model="m", offer=offer
    )
    lane.change_fault("radar_quiet", True, 4.0, "no scans for 0.7 s")
    lane.change_fault("radar_quiet", False, 5.5)
    lane.add_event(outbound.Incomplete, reason="the disk was full")
    lane.add_alarm(2, 8, lookalike=True)
    channels = {
        "state": "degraded",
        "channels": [("examined", "ok")] * 2 + [("degraded", "attenuation")] * 2,
        "sensitivity": [0.95, 0.95, 0.3, 0.5],
        "depth_m": [0.2, 0.2, 0.05, 0.05],
    }
    with (
        publish_lane(lane, commands, **channels) as address,
        ConsoleServer(address) as server,
        open_page(browser, server.url) as page,
    ):
        expect(get_rows(page).first).to_contain_text("look-alike")
        expect(page.locator("#subline")).to_contain_text("resembles a dug false alarm")
        expect(page.locator("#sensitivity")).to_have_text("30% to 5 cm")
        expect(page.locator("#secondary")).to_contain_text("channels 2-3: attenuation")
        expect(page.locator("#secondary")).to_contain_text("when the soil is drier")
        expect(page.locator(".heading")).to_contain_text("INCOMPLETE")

        page.locator("#acknowledge").click()
        expect(page.locator("#notice")).to_have_text(
            "Not acknowledged: the journal cannot be written"
        )
        expect(get_rows(page).first).to_contain_text("NEW")

        page.get_by_role("button", name="INCOMPLETE", exact=True).click()
        record = page.locator("#record")
        for text in ("the disk was full", "no scans for 0.7 s", "4.0 m to 5.5 m", offer.summary):
            expect(record).to_contain_text(text)
        page.get_by_role("button", name="Use it").click()
        page.locator("#confirm").click()
        expect(page.locator("#notice")).to_contain_text("Model not changed")
        assert wait_until(lambda: commands[-1].type == "use_model") and commands[-1].name == "m2"
        get_rows(page).last.click()
        expect(record).to_contain_text("Dug: false alarm (rock, 8 cm deep)")
