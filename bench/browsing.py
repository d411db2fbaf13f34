"""How long the console's pages take among 100,000 tables, in a managed catalog and in an external one."""

import statistics
import time
from collections.abc import Iterator

import requests

from client import Failed
from growth import SeededCatalog
from lab import CATALOG, Lab
from report import Effort, print_table
from support.console import signed_in
from support.servers.postgres import new_postgres_database, psql

TABLES = 100_000
FILL_JDBC = """INSERT INTO iceberg_tables
    (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
    SELECT 'jdbc', 'n' || number % 10, 't' || number, 'none', 'TABLE'
    FROM generate_series(0, {last}) AS number"""


def browsing(lab: Lab, effort: Effort) -> None:
    tables = max(1000, TABLES // effort.shrink)
    with lab.nunatak() as nunatak:
        SeededCatalog(nunatak, tables, 1, effort.seconds)
        server = nunatak.server
        database = new_postgres_database()
        jdbc = {
            "connectionType": "JDBC",
            "uri": database.replace("nunatak@", ""),
            "remoteCatalogName": "jdbc",
        }
        jdbc["uri"] = jdbc["uri"].replace("postgres:", "jdbc:postgresql:") + "?user=nunatak"
        server.create_catalog("jdbc", (server.warehouse / "jdbc").as_uri(), jdbc)
        server.create_tables("jdbc")
        psql(database, "--command", FILL_JDBC.format(last=tables - 1), "--command", "ANALYZE")
        root = f"{server.origin}/console"
        administrator = signed_in(root, server.credential)
        reader = signed_in(root, "p0:" + nunatak.credential.partition(":")[2])

        def milliseconds(browser: requests.Session, path: str) -> float:
            taken = []
            for _ in range(5 * effort.rounds):
                start = time.perf_counter()
                page = browser.get(f"{root}/catalogs/{path}").text
                taken.append(1000 * (time.perf_counter() - start))
                if 'class="entry"' not in page:
                    raise Failed(f"{path} shows no table")
            return statistics.median(taken)

        def rows() -> Iterator[list[str | float]]:
            visits = [(administrator, CATALOG), (reader, CATALOG), (administrator, "jdbc")]
            pages = {
                "A namespace's first page": "namespaces/n0",
                "Searching for one table": "search?text=t0",
                "Searching for what every name has": "search?text=t",
            }
            for title, page in pages.items():
                yield [title, *(milliseconds(browser, f"{catalog}/{page}") for browser, catalog in visits)]

        header = ["Median ms", "Managed", "Managed, with grants on 100 tables", "JDBC"]
        print_table(f"The console among {tables:,} tables", header, rows())
