"""How far a cleaned table lags a commit to a table of many files."""

import statistics
import time

from pyiceberg.catalog import load_catalog
from pyiceberg.table import Table

from client import Failed
from compaction import ROWS_IN_EACH, TABLE, events, fragmented_table
from lab import CATALOG, Lab, Nunatak
from report import Effort, print_table
from support.restrictions import SOURCE_SNAPSHOT, comparison, table_path

FILES = 10_000
RESTRICTION = {
    "rowFilter": comparison("not-eq", "kind", "buy"),
    "masks": [{"column": "user", "action": "sha-256-global"}],
    "except": ["catalog_admin"],
}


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


def restrictions(lab: Lab, effort: Effort) -> None:
    files = FILES // effort.shrink
    with lab.nunatak() as nunatak:
        table = fragmented_table(nunatak, files, events)
        nunatak.server.manage("PUT", f"catalogs/{CATALOG}/{table_path(TABLE)}/restrictions/r", RESTRICTION)
        reader = Reader(nunatak, table)
        first = reader.seconds_until_current()
        lags = []
        for file in range(files, files + 3 * effort.rounds):
            table.append(events(file))
            lags.append(reader.seconds_until_current())
        reader.require_the_allowed_rows(files * ROWS_IN_EACH)
        rows: list[list[str | float]] = [
            ["A new restriction, for which every file is rewritten", first, ""],
            ["An append of one file", statistics.median(lags), max(lags)],
        ]
        print_table(f"A cleaned table of {files:,} files", ["Lag after", "Seconds", "Longest"], rows)
