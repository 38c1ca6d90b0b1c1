"""A link to a daemon's four loopback ports that can be cut."""

import contextlib
import socket
import threading

from tests.support.daemon import find_free_ports


class Relay:
    def __init__(self, port):
        first = find_free_ports()
        self.address = f"tcp://127.0.0.1:{first}"
        self._servers = [socket.create_server(("127.0.0.1", first + n)) for n in range(4)]
        self._links, self._muted = set(), set()
        for n, server in enumerate(self._servers):
            _start_thread(self._accept, server, port + n)

    def cut(self, silently=False):
        """Breaks the present connections; silently, they stay open and carry nothing."""
        if silently:
            self._muted |= self._links
        else:
            for link in list(self._links):
                _shutdown_socket(link)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            _shutdown_socket(server)
            server.close()
        self.cut()

    def _accept(self, server, port):
        with contextlib.suppress(OSError):
            while True:
                client = server.accept()[0]
                try:
                    upstream = socket.create_connection(("127.0.0.1", port))
                except ConnectionRefusedError:  # the daemon is restarting
                    client.close()
                    continue
                self._links |= {client, upstream}
                _start_thread(self._forward, client, upstream)
                _start_thread(self._forward, upstream, client)

    def _forward(self, source, sink):
        with contextlib.suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                if source not in self._muted:
                    sink.sendall(data)
        _shutdown_socket(sink)
        self._links.discard(source)
        self._muted.discard(source)
        source.close()


def _start_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


def _shutdown_socket(link):
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
