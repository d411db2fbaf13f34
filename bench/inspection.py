"""How long the health of 100,000 tables takes to list, and to work out for the first time."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import requests

from client import Failed, Json
from growth import NAMESPACES
from lab import CATALOG, Lab
from report import Effort, print_table
from support.cli import run_command
from support.replies import ok
from support.servers.postgres import psql
from support.tables import new_table, rows

TABLES = 100_000
GIVE_UP_AFTER_SECONDS = 3600
# The server reads no manifest outside a table's own folders.
SHARE_FOLDERS = "UPDATE tabulars SET folders = (SELECT folders FROM tabulars WHERE name = 'template')"
LET_READ_DATA = """UPDATE grants SET privilege = 'TABLE_READ_DATA' WHERE tabular_id IS NOT NULL;
    UPDATE catalog_roles SET grants_version = grants_version + 1;
    UPDATE server_state SET access_epoch = access_epoch + 1"""
# The tables are all alike. This gives a tenth of them a rank, so that there is something to sort.
RANK_A_TENTH = """UPDATE table_health SET severity = 1 + get_byte(uuid_send(tabular_id), 1)
    WHERE get_byte(uuid_send(tabular_id), 0) < 26"""


def inspection(lab: Lab, effort: Effort) -> None:
    tables = max(2000, TABLES // effort.shrink)
    with lab.nunatak() as nunatak:
        server = nunatak.server
        for namespace in NAMESPACES:
            ok(server.api(CATALOG)("POST", "namespaces", {"namespace": [namespace]}))
        new_table(server, CATALOG, "n0.template").append(rows(1))
        sizes = [f"--set=tables={tables}", "--set=principals=1"]
        psql(nunatak.database, *sizes, "--file", Path(__file__).with_name("seed.sql"))
        psql(nunatak.database, "--command", SHARE_FOLDERS, "--command", LET_READ_DATA, "--command", "VACUUM")
        root = server.token()
        reader = server.token("p0:" + nunatak.credential.partition(":")[2])

        def ask(query: str = "", token: str = root) -> Json:
            url = f"{server.origin}/api/management/v1/catalogs/{CATALOG}/health?{query}"
            page: Json = ok(requests.get(url, headers={"Authorization": f"Bearer {token}"}))
            if not page["tables"]:
                raise Failed(f"health?{query} lists no table")
            return page

        def milliseconds(work: Callable[[], object]) -> float:
            taken = []
            for _ in range(5 * effort.rounds):
                start = time.perf_counter()
                work()
                taken.append(1000 * (time.perf_counter() - start))
            return statistics.median(taken)

        def measurements() -> Iterator[list[str | float]]:
            started = time.monotonic()
            yield ["The worst 100, during the first inspection, in ms", milliseconds(ask)]
            while (page := ask("pageSize=1"))["pending"]:
                if time.monotonic() - started > GIVE_UP_AFTER_SECONDS:
                    raise Failed(f"{page['pending']} tables have still not been inspected")
                time.sleep(2)
            if page["unhealthy"]:
                raise Failed(f"a table is not found healthy: {page['tables'][0]}")
            yield ["The first inspection of all tables, in seconds", time.monotonic() - started]

            psql(nunatak.database, "--command", RANK_A_TENTH, "--command", "VACUUM ANALYZE")
            requests_to_time: dict[str, Callable[[], object]] = {
                "The worst 100": ask,
                "The worst 1,000 of the unhealthy": partial(ask, "unhealthy=true&pageSize=1000"),
                "The worst 100 of one namespace": partial(ask, "namespace=n3"),
                "With grants on 100 tables": partial(ask, token=reader),
                "`nunatak inspect`, with its login": partial(run_command, server, "inspect", CATALOG),
            }
            for title, work in requests_to_time.items():
                yield [f"{title}, in ms", milliseconds(work)]

        print_table(f"The health of {tables:,} tables", ["What", "Median"], measurements())
