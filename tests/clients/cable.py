"""A TCP relay on loopback that loses chosen requests or replies."""

import contextlib
import socket
import threading
import time
from urllib.parse import urlsplit


class Cable:
    """Stands in front of `url`. Use `self.url` in its place."""

    def __init__(self, url):
        self.port = urlsplit(url).port
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = url.replace(f":{self.port}", f":{self.listener.getsockname()[1]}")
        self.fault, self.marker, self.hits = None, None, 0
        # Seconds by which each reply is held back, and text to replace in requests.
        self.delay, self.rewrite = 0, (b"", b"")
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    @contextlib.contextmanager
    def faulty(self, fault, marker, must_hit=True):
        """For requests that hold `marker`.

        `lose-request` and `lose-reply` cut the connection, and `hang` and `swallow-reply` leave it open.
        A function is called before the request is passed on.
        """
        self.fault, self.marker, self.hits = fault, marker.lower(), 0
        try:
            yield
        finally:
            self.marker = None
        assert self.hits or not must_hit, f"no request held {marker}"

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
            doomed = []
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
                if self.fault not in ("lose-reply", "swallow-reply"):
                    return
                doomed.append(self.fault)
            server.sendall(data.replace(*self.rewrite) if self.rewrite[0] else data)

    def _carry_replies(self, server, client, doomed):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 20)) and "lose-reply" not in doomed:
                if self.delay:
                    time.sleep(self.delay)
                if not doomed:
                    client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
