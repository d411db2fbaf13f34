"""How long 2,000 small files take to compact, and in how much memory, for Nunatak and for a local Spark."""

import datetime
import statistics
import time
import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pyiceberg.io.pyarrow import parquet_file_to_data_file, schema_to_pyarrow
from pyiceberg.table import Table
from pyspark import SparkContext

from client import Failed
from lab import CATALOG, Lab, Nunatak, new_folder
from report import Effort, print_table
from support import engines
from support.jobs import run_job
from support.memory_cap import memory_mb
from support.tables import new_table

FILES = 2000
ROWS_IN_EACH = 2000
DAYS = 10
FILES_IN_COMMIT = 20
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "day": pa.date32(),
        "at": pa.timestamp("us", "UTC"),
        "user": pa.string(),
        "kind": pa.string(),
        "amount": pa.float64(),
    }
)


def events(file: int) -> Any:
    ids = range(file * ROWS_IN_EACH, (file + 1) * ROWS_IN_EACH)
    day = datetime.date(2026, 1, 1 + file % DAYS)
    columns = {
        "id": ids,
        "day": [day] * len(ids),
        "at": [1_767_225_600_000_000 + 1_000_003 * number for number in ids],
        "user": [f"user-{number * 7919 % 100_003}" for number in ids],
        "kind": [("view", "click", "buy")[number * number % 7 % 3] for number in ids],
        "amount": pc.round(pc.multiply(pc.random(len(ids), initializer=file), 100), 2),
    }
    return pa.table(columns, SCHEMA)


def fragmented_table(nunatak: Nunatak, files: int) -> Table:
    """Creates a table of many small files, as a streaming writer leaves it."""
    table: Table = new_table(nunatak.server, CATALOG, "compaction.events", SCHEMA)
    with table.update_spec() as spec:
        spec.add_identity("day")
    with_ids = schema_to_pyarrow(table.schema())
    for first in range(0, files, FILES_IN_COMMIT):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for file in range(first, min(first + FILES_IN_COMMIT, files)):
                path = f"{table.location()}/data/{uuid.uuid4()}.parquet"
                with table.io.new_output(path).create(overwrite=True) as output:
                    pyarrow.parquet.write_table(
                        events(file).cast(with_ids), output, compression="zstd", store_schema=False
                    )
                append.append_data_file(parquet_file_to_data_file(table.io, table.metadata, path))
    return table


def undo_after_checking(table: Table, files: int) -> None:
    """Checks that a compaction kept every row, and rolls it back so that the next one has the same work."""
    snapshot = table.refresh().snapshots()[-1]
    left = len(list(table.scan().plan_files()))
    ids = table.scan(selected_fields=("id",)).to_arrow()["id"]
    has_every_row_once = len(ids) == pc.count_distinct(ids).as_py() == files * ROWS_IN_EACH
    if left != DAYS or not has_every_row_once or not snapshot.parent_snapshot_id:
        raise Failed(f"a compaction left {left} files with {len(ids)} rows")
    table.manage_snapshots().rollback_to_snapshot(snapshot.parent_snapshot_id).commit()


def compaction(lab: Lab, effort: Effort) -> None:
    files = max(FILES // effort.shrink, 5 * DAYS)

    def row(name: str, table: Table, compact: Any, pid: int) -> list[str | float]:
        seconds = []
        for _ in range(effort.rounds + 1):
            start = time.perf_counter()
            compact()
            seconds.append(time.perf_counter() - start)
            undo_after_checking(table, files)
        return [name, seconds[0], statistics.median(seconds[1:]), memory_mb(pid, "VmHWM")]

    def rows(nunatak: Nunatak) -> Iterator[list[str | float]]:
        table = fragmented_table(nunatak, files)
        server = nunatak.server
        yield row(
            "Nunatak",
            table,
            lambda: run_job(server, {"operation": "compact"}, CATALOG, "compaction.events"),
            server.process.pid,
        )
        settings = engines.spark_settings(engines.Lake(server, CATALOG, lab.s3_endpoint, "", server.uri))
        settings[f"spark.sql.catalog.{CATALOG}.cache-enabled"] = "false"
        with engines.running_spark(
            new_folder(), settings, jvm_options=["-Djava.net.preferIPv4Stack=true"]
        ) as spark:
            call = f"CALL {CATALOG}.system.rewrite_data_files('compaction.events')"
            gateway: Any = SparkContext._gateway
            yield row("Spark", table, lambda: spark.sql(call).collect(), gateway.proc.pid)

    # With more memory, the server works on more groups at once, and takes more.
    with lab.nunatak(memory_limit="512MB") as nunatak:
        print_table(
            f"Compacting {files:,} files",
            ["Engine", "First run, s", "Later runs, s", "Peak MB"],
            rows(nunatak),
        )
