"""What Nunatak costs: time in front of another catalog, memory, and time to start."""

import contextlib
import os
import statistics
import subprocess
import time
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from client import Client, Failed, Request, exchange
from lab import Lab, new_folder
from report import Effort, print_table
from support.memory_cap import memory_mb
from support.processes import free_port
from tables import Table, new_namespace
from workloads import GZIP, LONG_HISTORY, SHORT_HISTORY, VENDED

CACHE_MB = 128


def federation(lab: Lab, effort: Effort) -> None:
    """Loads the reference server's tables directly, through its REST API, and through its database."""
    with lab.reference() as reference, lab.nunatak() as nunatak:
        url = urllib.parse.urlsplit(reference.database)
        server = nunatak.server
        connections = {
            "rest": {"connectionType": "ICEBERG_REST", "uri": reference.uri},
            "jdbc": {
                "connectionType": "JDBC",
                "uri": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
                "remoteCatalogName": "rest_backend",
                "warehouse": reference.warehouse,
                "authenticationParameters": {
                    "authenticationType": "BASIC",
                    "username": url.username,
                    "password": "-",
                },
            },
        }
        for name, connection in connections.items():
            server.create_catalog(name, reference.warehouse, connection, **lab.storage())
            server.manage("POST", f"catalogs/{name}/catalog-roles", {"catalogRole": {"name": "user"}})
            server.manage(
                "PUT", f"principal-roles/user/catalog-roles/{name}", {"catalogRole": {"name": "user"}}
            )
            server.grant(name, "user", "TABLE_WRITE_DATA")
        clients = [Client(reference.uri), *map(nunatak.client, connections)]
        namespace = new_namespace(clients[0])

        def rows() -> Iterator[list[str | float]]:
            for history in (SHORT_HISTORY, LONG_HISTORY // effort.shrink):
                table = Table.create(clients[0], namespace, f"t{history}", history)
                # The JVM takes a while to compile its hot paths.
                clients[0].loop([table.load()], 4, 3 * effort.seconds)
                for how, headers in (("", {}), (", vended", VENDED)):
                    loads = [
                        partial(client.loop, [table.load(headers)], 1, effort.seconds) for client in clients
                    ]
                    direct, rest, jdbc = (
                        each.p50_ms for each in effort.compare(dict(enumerate(loads))).values()
                    )
                    yield [f"{history:,} snapshots{how}", direct, rest, rest - direct, jdbc]

        header = ["Table", "Upstream itself", "Through its REST API", "Added", "Through its database"]
        print_table("Median milliseconds of a federated load", header, rows())


def cache(lab: Lab, effort: Effort) -> None:
    """Reads ten times as much metadata as the cache holds, each table in turn."""
    budget = (CACHE_MB << 20) // effort.shrink
    with lab.nunatak() as nunatak, ThreadPoolExecutor(4) as pool:
        client = nunatak.client()
        create = partial(Table.create, client, new_namespace(client), history=300)
        size = client.loop([create("first").load()], 1, 1).bytes_each
        tables = list(pool.map(create, (f"t{n}" for n in range(10 * budget // size))))

        def row(name: str, headers: dict[str, str], query: str = "") -> list[str | float]:
            with nunatak.replica(cache_size=str(budget)) as fresh:
                reader = fresh.client()
                idle = fresh.memory_mb("VmRSS")
                loads = [Request("GET", table.path + query, headers=headers) for table in tables]
                measured = reader.loop(loads, 8, effort.seconds)
                return [name, measured.per_second, idle, fresh.memory_mb("VmHWM") - idle]

        print_table(
            f"{len(tables):,} tables of {size // 1000} KB, and a cache of {budget / 2**20:.0f} MB",
            ["Loads", "Cold loads a second", "Idle MB", "Peak MB above idle"],
            [row("Plain", {}), row("gzip", GZIP), row("`snapshots=refs`", {}, "?snapshots=refs")],
        )


def start(_: Lab, effort: Effort) -> None:
    """Times the first and a later start of a server that has no settings but its port, and so uses SQLite."""

    def run_in(folder: Path) -> tuple[float, float]:
        began = time.perf_counter()
        with ready_server([os.environ["NUNATAK_TEST_BINARY"]], folder) as pid:
            elapsed = time.perf_counter() - began
            time.sleep(effort.seconds)
            return elapsed * 1000, memory_mb(pid, "VmRSS")

    folders = [new_folder() for _ in range(effort.rounds)]
    starts = {name: [run_in(folder) for folder in folders] for name in ("First", "Later")}
    print_table(
        "Starting on SQLite",
        ["Start", "Ready after, ms", "Resident when idle, MB"],
        ([name, *map(statistics.median, zip(*runs, strict=True))] for name, runs in starts.items()),
    )


@contextlib.contextmanager
def ready_server(program: list[str], folder: Path) -> Iterator[int]:
    """Serves from the folder with no settings but a port, and gives the process id once it is ready."""
    port = free_port()
    command = [*program, "serve", f"--listen=127.0.0.1:{port}"]
    with subprocess.Popen(command, cwd=folder, env={}, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise Failed("the server did not start")
                time.sleep(0.001)
            yield process.pid
        finally:
            process.terminate()


def is_ready(port: int) -> bool:
    try:
        return bool(exchange("GET", f"http://127.0.0.1:{port}/health/ready", None, {}))
    except Failed:
        return False
