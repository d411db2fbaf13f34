"""A TCP proxy on loopback that loses, delays or holds chosen requests and replies.

A test gives Nunatak the proxy's address in place of that of a database, a store or an upstream
catalog. The proxy knows no protocol: it picks out a request by a marker, which is any run of bytes
that the request contains, in either case. That lets a test strike at an exact step of a commit.
"""

import contextlib
import socket
import threading
import time
from urllib.parse import urlsplit


class FaultProxy:
    """Forwards connections from `self.url` to `url`.

    `hits` counts the requests that have contained the marker since the fault was injected.
    """

    def __init__(self, url):
        self.port = urlsplit(url).port
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = url.replace(f":{self.port}", f":{self.listener.getsockname()[1]}")
        self.fault = None
        self.marker = None
        self.hits = 0
        # Each reply is held back for this many seconds.
        self.delay = 0
        # In each request, the first of these byte strings is replaced by the second.
        self.rewrite = (b"", b"")
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    @contextlib.contextmanager
    def inject(self, fault, marker, must_hit=True):
        """Applies `fault` to the requests that contain `marker`, until the block ends.

        - `lose-request` closes the connection without forwarding the request.
        - `lose-reply` forwards the request, and closes the connection when the reply comes.
        - `hang` does not forward the request, and leaves the connection open.
        - `swallow-reply` forwards the request, discards the reply, and leaves the connection open.
        - A function is called once, for the first such request, which is forwarded when it returns.

        The empty marker matches every request. With `must_hit`, the test fails if none matched.
        """
        self.fault = fault
        self.marker = marker.lower()
        self.hits = 0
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
            # The request side adds a fault here when the replies on this connection are to be lost.
            reply_faults = []
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(
                target=self._forward_replies, args=[server, client, reply_faults], daemon=True
            ).start()
            with contextlib.suppress(OSError):
                self._forward_requests(client, server, reply_faults)
            # Closing is not enough while the other thread reads. If a killed client's connection
            # to a database stayed open, its transaction would keep its locks.
            for end in (client, server):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def _forward_requests(self, client, server, reply_faults):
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
                reply_faults.append(self.fault)
            server.sendall(data.replace(*self.rewrite) if self.rewrite[0] else data)

    def _forward_replies(self, server, client, reply_faults):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 20)) and "lose-reply" not in reply_faults:
                if self.delay:
                    time.sleep(self.delay)
                if not reply_faults:
                    client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


def proxy_to(stack, url):
    """Starts a proxy for `url`, which is closed with the exit stack."""
    return stack.enter_context(contextlib.closing(FaultProxy(url)))
