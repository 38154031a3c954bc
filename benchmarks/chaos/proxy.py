"""A loopback TCP proxy that simulates a network partition by pausing all forwarding."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port, connected):
        """Bytes are forwarded only while the event `connected` is set."""
        self.target_port, self.connected = target_port, connected
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def rewrite_url(self, url):
        return url.replace(f":{self.target_port}/", f":{self.port}/")

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self.target_port))
                except OSError:
                    client.close()
                    continue
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward_bytes, args=ends, daemon=True).start()

    def _forward_bytes(self, source, sink):
        with source, suppress(OSError):
            try:
                while data := source.recv(65536):
                    self.connected.wait()
                    sink.sendall(data)
            finally:
                self.connected.wait()
                sink.shutdown(socket.SHUT_RDWR)
