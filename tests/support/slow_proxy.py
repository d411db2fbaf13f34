"""A proxy on loopback that makes each HTTP call to a store take longer, as it does to a cloud's.

One thread serves all the connections, and a call that is waiting costs it nothing. So any number of
calls can wait at the same time. Clients send one request at a time on a connection, so the first
bytes after a reply are the start of the next call.
"""

import asyncio
import contextlib
import threading
from dataclasses import dataclass, field
from urllib.parse import urlsplit

# This is less than the time for which Nunatak waits for a store to answer.
GATE_SECONDS = 10


@dataclass
class Gate:
    """Holds the calls whose first line has `marker`, until `count` of them are waiting."""

    marker: bytes
    count: int
    waiting: int = 0
    was_full: bool = False
    opened: asyncio.Event = field(default_factory=asyncio.Event)

    async def pass_through(self):
        self.waiting += 1
        if self.waiting == self.count and not self.opened.is_set():
            self.was_full = True
        else:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.opened.wait(), GATE_SECONDS)
        self.opened.set()


class SlowProxy:
    """Forwards connections from `self.url` to `url`, and holds each call back for `delay` seconds.

    `calls` counts the calls, and `most_at_once` is the most that have been held back together.
    """

    def __init__(self, url):
        self.port = urlsplit(url).port
        self.delay = 0
        self.calls = 0
        self.most_at_once = 0
        self._held = 0
        self._gates = []
        self._loop = asyncio.new_event_loop()
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self._server = self._loop.run_until_complete(listening)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        async def stop():
            self._server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextlib.contextmanager
    def slowed(self, seconds):
        """Delays each call until the block ends, and starts the counts afresh."""
        self.calls = 0
        self.most_at_once = 0
        self.delay = seconds
        try:
            yield
        finally:
            self.delay = 0

    @contextlib.contextmanager
    def expecting_overlap(self, marker, count):
        """Fails unless the first `count` calls whose first line has `marker` are in flight together."""
        gate = Gate(marker, count)
        self._gates.append(gate)
        try:
            yield
        finally:
            self._gates.remove(gate)
        assert gate.was_full, f"{count} calls with {marker} were never in flight together"

    async def _hold(self, request):
        self.calls += 1
        self._held += 1
        self.most_at_once = max(self.most_at_once, self._held)
        for gate in list(self._gates):
            if gate.marker in request.partition(b"\r\n")[0]:
                await gate.pass_through()
        await asyncio.sleep(self.delay)
        self._held -= 1

    async def _serve(self, from_client, to_client):
        is_between_calls = True

        async def forward(source, sink, are_requests):
            nonlocal is_between_calls
            with contextlib.suppress(OSError), contextlib.closing(sink):
                while data := await source.read(1 << 20):
                    starts_a_call = are_requests and is_between_calls
                    # The body that a client sends after "100 Continue" belongs to the same call.
                    is_between_calls = not are_requests and not data.startswith(b"HTTP/1.1 100")
                    if starts_a_call:
                        await self._hold(data)
                    sink.write(data)
                    await sink.drain()

        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(to_client):
            from_store, to_store = await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.gather(forward(from_client, to_store, True), forward(from_store, to_client, False))
