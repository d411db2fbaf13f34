"""A TCP relay on loopback that loses chosen requests or replies."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class Cable:
    """Stands in front of `url`. Use `self.url` in its place."""

    def __init__(self, url):
        self.port = urlsplit(url).port
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = url.replace(f":{self.port}", f":{self.listener.getsockname()[1]}")
        self.fault, self.marker, self.hits = None, None, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    @contextlib.contextmanager
    def faulty(self, fault, marker):
        """For requests that hold `marker`: `lose-request`, `lose-reply`, `hang`, or a function to call first.

        At least one such request must come.
        """
        self.fault, self.marker, self.hits = fault, marker.lower(), 0
        try:
            yield
        finally:
            self.marker = None
        assert self.hits, f"no request held {marker}"

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self.listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.port)) as server,
        ):
            doomed = threading.Event()
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry_replies, args=[server, client, doomed], daemon=True).start()
            self._carry_requests(client, server, doomed)
            for end in (client, server):
                end.shutdown(socket.SHUT_RDWR)

    def _carry_requests(self, client, server, doomed):
        while data := client.recv(1 << 20):
            if (marker := self.marker) is not None and marker in data.lower():
                self.hits += 1
                if callable(self.fault):
                    self.marker = None
                    self.fault()
                    server.sendall(data)
                    continue
                while self.fault == "hang" and client.recv(1 << 20):
                    pass
                if self.fault != "lose-reply":
                    return
                doomed.set()
            server.sendall(data)

    def _carry_replies(self, server, client, doomed):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 20)) and not doomed.is_set():
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
