"""How far a cleaned table lags a commit to a table of many files."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Iterator

from pyiceberg.catalog import load_catalog
from pyiceberg.table import Table

from client import Failed
from compaction import ROWS_IN_EACH, TABLE, events, fragmented_table
from lab import CATALOG, Lab, Nunatak
from report import Effort, print_table
from slow_store import DELAY_SECONDS
from support.restrictions import SOURCE_SNAPSHOT, comparison, table_path
from support.slow_proxy import SlowProxy

FILES = 10_000
RESTRICTION = {"rowFilter": comparison("not-eq", "kind", "buy"), "except": ["catalog_admin"]}


class Reader:
    """A caller whom the restriction applies to."""

    def __init__(self, nunatak: Nunatak, table: Table) -> None:
        self.table = table
        self.api = nunatak.server.api(CATALOG, nunatak.credential)
        self.catalog = load_catalog(
            "reader",
            uri=nunatak.server.uri,
            token=nunatak.server.token(nunatak.credential),
            warehouse=CATALOG,
        )

    def seconds_until_current(self) -> float:
        """Loads the table until it shows the source's latest snapshot."""
        start = time.perf_counter()
        wanted = str(self.table.metadata.current_snapshot_id)
        while True:
            reply = self.api("GET", table_path(TABLE))
            if reply.ok and reply.json()["metadata"]["properties"][SOURCE_SNAPSHOT] == wanted:
                return time.perf_counter() - start
            if not reply.ok and "still being made" not in reply.text:
                raise Failed(f"a load of the cleaned table gave {reply.text}")

    def require_the_allowed_rows(self, first_id: int) -> None:
        latest = f"id >= {first_id}"
        allowed = self.table.scan(f"{latest} AND kind != 'buy'").to_arrow().num_rows
        shown = self.catalog.load_table(TABLE).scan(latest).to_arrow().num_rows
        if not shown == allowed > 0:
            raise Failed(f"the cleaned table has {shown} of the latest rows, and not {allowed}")
        files = [len(list(each.scan().plan_files())) for each in (self.table, self.catalog.load_table(TABLE))]
        if len(set(files)) > 1:
            raise Failed(f"the source and the cleaned table have {files} files")


def restrictions(lab: Lab, effort: Effort) -> None:
    files = FILES // effort.shrink
    appended = itertools.count(files)
    with lab.nunatak() as nunatak, contextlib.closing(SlowProxy(lab.s3_endpoint)) as proxy:
        table = fragmented_table(nunatak, files, events)
        reader = Reader(nunatak, table)

        def row(store: str, mask: str) -> list[str | float]:
            """Another mask needs another cleaned table, for which every file is rewritten."""
            restriction = RESTRICTION | {"masks": [{"column": "user", "action": mask}]}
            nunatak.server.manage(
                "PUT", f"catalogs/{CATALOG}/{table_path(TABLE)}/restrictions/r", restriction
            )
            first = reader.seconds_until_current()
            lags = []
            for file in itertools.islice(appended, 3 * effort.rounds):
                table.append(events(file))
                lags.append(reader.seconds_until_current())
            reader.require_the_allowed_rows(files * ROWS_IN_EACH)
            return [store, first, statistics.median(lags), max(lags)]

        def rows() -> Iterator[list[str | float]]:
            yield row("MinIO", "sha-256-global")
            storage = lab.storage() | {"endpointInternal": proxy.url}
            nunatak.server.manage("PUT", f"catalogs/{CATALOG}", {"storageConfigInfo": storage})
            with proxy.slowed(DELAY_SECONDS):
                yield row("100 ms a call", "sha-256-query-local")

        header = ["Store", "First version, s", "Lag after an append, median s", "Longest s"]
        print_table(f"A cleaned table of {files:,} files", header, rows())
