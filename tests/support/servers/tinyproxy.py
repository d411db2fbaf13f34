"""Runs Tinyproxy, a real HTTP proxy, which demands a login."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from support.processes import free_port, running

PASSWORD = "proxy-password"


@dataclass(frozen=True)
class Tinyproxy:
    port: int
    log: Path

    @property
    def url(self):
        return f"http://nunatak:{PASSWORD}@127.0.0.1:{self.port}"

    def has_served(self, url):
        """Whether a request or a tunnel to the port of `url` has come through the proxy."""
        port = re.search(r":(\d+)", url)[1]
        return bool(re.search(rf"Request \(.*\): \w+ \S*:{port}\b", self.log.read_text()))


@contextlib.contextmanager
def tinyproxy(folder):
    proxy = Tinyproxy(free_port(), folder / "tinyproxy.log")
    settings = [f"Port {proxy.port}", "Listen 127.0.0.1", f"BasicAuth nunatak {PASSWORD}"]
    settings += [f'LogFile "{proxy.log}"', "LogLevel Connect"]
    (folder / "tinyproxy.conf").write_text("\n".join(settings) + "\n")
    with running(["tinyproxy", "-d", "-c", folder / "tinyproxy.conf"], proxy.port):
        yield proxy
