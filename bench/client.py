"""Talks to any Iceberg REST catalog: one request at a time to set things up, and through wrk to
measure.

Python is too slow to generate the load. So the requests are rendered beforehand into files, called
tapes, and wrk plays one tape on each of its threads with the script `tape.lua`. This module uses
only the standard library, so that a running catalog can be measured with nothing but wrk installed.
"""

import json
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]
DELEGATION = "X-Iceberg-Access-Delegation"
# This opener ignores any proxy in the environment, as wrk does.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Failed(Exception):
    """The catalog gave an answer that makes a measurement worthless."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: Json | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Measurement:
    requests: int
    per_second: float
    p50_ms: float
    p99_ms: float
    bytes_each: int


def exchange(method: str, url: str, body: bytes | None, headers: Mapping[str, str]) -> Json:
    answer: Json = json.loads(download(method, url, body, headers) or "{}")
    return answer


def download(method: str, url: str, body: bytes | None, headers: Mapping[str, str]) -> bytes:
    try:
        with DIRECT.open(
            urllib.request.Request(url, body, dict(headers), method=method), timeout=300
        ) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as refusal:
        raise Failed(
            f"{method} {url} gave {refusal.code}: {refusal.read(300).decode(errors='replace')}"
        ) from None
    except OSError as error:
        raise Failed(f"{method} {url}: {error}") from None


def log_in(uri: str, credential: str) -> str:
    client_id, _, secret = credential.partition(":")
    form = {"grant_type": "client_credentials", "scope": "PRINCIPAL_ROLE:ALL"}
    body = urllib.parse.urlencode(form | {"client_id": client_id, "client_secret": secret}).encode()
    return str(exchange("POST", f"{uri.rstrip('/')}/v1/oauth/tokens", body, {})["access_token"])


class Client:
    """A client of one catalog. The paths of its requests, such as `namespaces`, follow the prefix."""

    def __init__(self, uri: str, warehouse: str | None = None, token: str | None = None) -> None:
        # Some catalogs vend credentials unless they are told not to.
        self.headers = {"Content-Type": "application/json", DELEGATION: "client-managed"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        root = f"{uri.rstrip('/')}/v1"
        query = f"?warehouse={urllib.parse.quote(warehouse, safe='')}" if warehouse else ""
        config = exchange("GET", f"{root}/config{query}", None, self.headers)
        prefix = config["overrides"].get("prefix") or config["defaults"].get("prefix", "")
        self.base = f"{root}/{prefix}".rstrip("/")

    def send(self, request: Request) -> Json:
        body = None if request.body is None else json.dumps(request.body).encode()
        return exchange(
            request.method, f"{self.base}/{request.path}", body, {**self.headers, **request.headers}
        )

    def loop(
        self, requests: Sequence[Request], connections: int, seconds: int, warm_up: bool = True
    ) -> Measurement:
        """Repeats the requests, after a warm-up in which each is sent at least once."""
        warmed = 0
        while warm_up and warmed < len(requests):
            warm_up_seconds = 1 + (2 * len(requests) // warmed if warmed else 0)
            warmed = self._play([requests], "loop", connections, warm_up_seconds).requests
        return self._play([requests], "loop", connections, seconds)

    def in_order(self, scripts: Sequence[Sequence[Request]], seconds: int) -> Measurement:
        """Sends each script in order on a connection of its own, until the script or the time runs out."""
        return self._play(scripts, "once", len(scripts), seconds)

    def _on_the_wire(self, request: Request) -> bytes:
        url = urllib.parse.urlsplit(self.base)
        body = "" if request.body is None else json.dumps(request.body, separators=(",", ":"))
        headers = {"Host": url.netloc, **self.headers, **request.headers}
        if body:
            headers["Content-Length"] = str(len(body))
        lines = [f"{request.method} {url.path}/{request.path} HTTP/1.1", *map(": ".join, headers.items())]
        return "\r\n".join([*lines, "", body]).encode()

    def _play(
        self,
        tapes: Sequence[Sequence[Request]],
        mode: Literal["loop", "once"],
        connections: int,
        seconds: int,
    ) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            for number, tape in enumerate(tapes):
                entries = (b"%d\n%s" % (len(raw), raw) for raw in map(self._on_the_wire, tape))
                Path(folder, str(number)).write_bytes(b"".join(entries))
            options = {"threads": len(tapes), "connections": connections, "duration": seconds, "timeout": 60}
            command = ["wrk", *(f"--{name}={value}" for name, value in options.items())]
            command += [f"--script={Path(__file__).with_name('tape.lua')}", self.base, "--", folder, mode]
            report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        requests, failures, size, micros, p50, p99 = map(int, report.splitlines()[-1].split())
        if failures or not requests:
            raise Failed(
                f"{failures} of {requests} requests like {tapes[0][0].method} {tapes[0][0].path} failed"
            )
        return Measurement(requests, requests / micros * 1e6, p50 / 1000, p99 / 1000, size // requests)
