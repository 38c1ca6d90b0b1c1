"""The upper bound on the daemon's speed: the same hops over ZeroMQ, with no work done at any."""

import contextlib
import multiprocessing
import tempfile
import time

import zmq
from tests.support.daemon import find_free_ports


def _run_hop(input_type, source, output_type, sink):
    context = zmq.Context()
    inbox, outbox = context.socket(input_type), context.socket(output_type)
    inbox.bind(source)
    (outbox.bind if output_type == zmq.PUB else outbox.connect)(sink)
    while True:
        if input_type == zmq.ROUTER:
            inbox.recv()
        frame = inbox.recv(copy=False)
        # Like the daemon, the last hop publishes a little, and not the scans.
        outbox.send(bytes(300) if output_type == zmq.PUB else frame, copy=False)


@contextlib.contextmanager
def start_relay():
    """A sender's socket and a console's, with ingest, two workers and fusion between them."""
    port = find_free_ports(2)
    scans, events = (f"tcp://127.0.0.1:{port + n}" for n in range(2))
    with tempfile.TemporaryDirectory() as directory, zmq.Context() as context:
        hops = [
            (zmq.ROUTER, scans, zmq.PUSH, f"ipc://{directory}/worker"),
            (zmq.PULL, f"ipc://{directory}/worker", zmq.PUSH, f"ipc://{directory}/array"),
            (zmq.PULL, f"ipc://{directory}/array", zmq.PUSH, f"ipc://{directory}/fusion"),
            (zmq.PULL, f"ipc://{directory}/fusion", zmq.PUB, events),
        ]
        spawn = multiprocessing.get_context("spawn")
        processes = [spawn.Process(target=_run_hop, args=hop, daemon=True) for hop in hops]
        context.linger = 0
        with context.socket(zmq.DEALER) as sender, context.socket(zmq.SUB) as console:
            try:
                for process in processes:
                    process.start()
                sender.connect(scans)
                console.connect(events)
                console.subscribe(b"")
                while not console.poll(100):
                    sender.send(b"")
                while console.poll(500):
                    console.recv()
                yield sender, console
            finally:
                for process in processes:
                    process.kill()
                    process.join()


def measure_throughput(scans, count, size):
    """Scans a second, sent `size` at a time with eight messages in flight."""
    frame, messages = scans[:size].tobytes(), count // size
    with start_relay() as (sender, console):
        start_time = time.perf_counter()
        for index in range(messages + 8):
            if index < messages:
                sender.send(frame)
            if index >= 8:
                console.recv()
        return messages * size / (time.perf_counter() - start_time)


def measure_latencies(scans, period_s, count):
    latencies_s = []
    with start_relay() as (sender, console):
        for scan in scans[:count]:
            time.sleep(period_s)
            start_time = time.perf_counter()
            sender.send(scan.tobytes())
            console.recv()
            latencies_s.append(time.perf_counter() - start_time)
    return latencies_s
