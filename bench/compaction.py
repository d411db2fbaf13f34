"""How long small files take to compact and to sort, and in how much memory, beside a local Spark."""

import datetime
import itertools
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pyiceberg.io.pyarrow import parquet_file_to_data_file, schema_to_pyarrow
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyspark import SparkContext

from client import Failed
from lab import CATALOG, Lab, Nunatak, new_folder
from report import Effort, print_table
from support import engines
from support.jobs import run_job
from support.memory_cap import memory_mb
from support.tables import new_table

TABLE = "compaction.events"
MEMORY_LIMIT = "512MB"
HEADINGS = ["Engine", "First run, s", "Later runs, s", "Peak MB"]
FILES = 2000
ROWS_IN_EACH = 2000
DAYS = 10
FILES_IN_COMMIT = 20
# In memory, these rows take four times the limit.
FILES_TO_SORT = 200
ROWS_IN_EACH_TO_SORT = 100_000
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


def visits(file: int) -> Any:
    """Rows in the order of their time, whose users come in no order."""
    rows = ROWS_IN_EACH_TO_SORT
    seeds = itertools.count(file * 10)

    def numbers_below(limit: int) -> Any:
        shares = pc.random(rows, initializer=next(seeds))
        return pc.cast(pc.floor(pc.multiply(shares, float(limit))), pa.int64())

    def texts(start: str, limit: int) -> Any:
        return pc.binary_join_element_wise(start, pc.cast(numbers_below(limit), pa.string()), "")

    ids = pa.array(range(file * rows, (file + 1) * rows))
    micros = pc.add(pc.multiply(ids, 100_003), 1_767_225_600_000_000)
    columns = {
        "id": ids,
        "at": pc.cast(micros, pa.timestamp("us", "UTC")),
        "user": texts("user-", 1_000_000),
        "session": texts("", 10**15),
        "page": texts("https://shop.example/products/", 20_000),
        "kind": pc.take(pa.array(["view", "click", "buy"]), numbers_below(3)),
        "amount": pc.divide(numbers_below(10_000), 100.0),
    }
    return pa.table(columns)


def fragmented_table(nunatak: Nunatak, files: int, rows_of: Callable[[int], Any]) -> Table:
    """Creates a table of many small files, as a streaming writer leaves it."""
    table: Table = new_table(nunatak.server, CATALOG, TABLE, rows_of(0).schema)
    if "day" in table.schema().column_names:
        with table.update_spec() as spec:
            spec.add_identity("day")
    with_ids = schema_to_pyarrow(table.schema())
    for first in range(0, files, FILES_IN_COMMIT):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for file in range(first, min(first + FILES_IN_COMMIT, files)):
                path = f"{table.location()}/data/{uuid.uuid4()}.parquet"
                with table.io.new_output(path).create(overwrite=True) as output:
                    pyarrow.parquet.write_table(
                        rows_of(file).cast(with_ids), output, compression="zstd", store_schema=False
                    )
                append.append_data_file(parquet_file_to_data_file(table.io, table.metadata, path))
    return table


def require_every_row_once(table: Table, rows: int) -> None:
    ids = table.scan(selected_fields=("id",)).to_arrow()["id"]
    if not len(ids) == pc.count_distinct(ids).as_py() == rows:
        raise Failed(f"a compaction left {len(ids)} rows of {rows}")


@dataclass(frozen=True)
class Contest:
    """One table, which Nunatak and Spark compact in turn."""

    table: Table
    # The arguments of Spark's `rewrite_data_files` after the table.
    spark_arguments: str
    # Fails unless the table has been compacted as it should.
    check: Callable[[], None]
    later_runs: int

    def row(self, name: str, compact: Callable[[], object], pid: int) -> list[str | float]:
        fragmented = self.table.refresh().metadata.current_snapshot_id or 0
        seconds = []
        for _ in range(self.later_runs + 1):
            start = time.perf_counter()
            compact()
            seconds.append(time.perf_counter() - start)
            self.table.refresh()
            self.check()
            # The next run has the same work.
            self.table.manage_snapshots().rollback_to_snapshot(fragmented).commit()
        return [name, seconds[0], statistics.median(seconds[1:]), memory_mb(pid, "VmHWM")]

    def rows(self, lab: Lab, nunatak: Nunatak) -> Iterator[list[str | float]]:
        server = nunatak.server
        request = {"operation": "compact"}
        yield self.row("Nunatak", lambda: run_job(server, request, CATALOG, TABLE), server.process.pid)
        settings = engines.spark_settings(engines.Lake(server, CATALOG, lab.s3_endpoint, "", server.uri))
        settings[f"spark.sql.catalog.{CATALOG}.cache-enabled"] = "false"
        with engines.running_spark(
            new_folder(), settings, jvm_options=["-Djava.net.preferIPv4Stack=true"]
        ) as spark:
            call = f"CALL {CATALOG}.system.rewrite_data_files(table => '{TABLE}'{self.spark_arguments})"
            gateway: Any = SparkContext._gateway
            yield self.row("Spark", lambda: spark.sql(call).collect(), gateway.proc.pid)


def compaction(lab: Lab, effort: Effort) -> None:
    files = max(FILES // effort.shrink, 5 * DAYS)
    # With more memory, the server works on more groups at once, and takes more.
    with lab.nunatak(memory_limit=MEMORY_LIMIT) as nunatak:
        table = fragmented_table(nunatak, files, events)

        def check() -> None:
            require_every_row_once(table, files * ROWS_IN_EACH)
            if (left := len(list(table.scan().plan_files()))) != DAYS:
                raise Failed(f"a compaction left {left} files")

        contest = Contest(table, "", check, effort.rounds)
        print_table(f"Compacting {files:,} files", HEADINGS, contest.rows(lab, nunatak))


def sorting(lab: Lab, effort: Effort) -> None:
    files = max(FILES_TO_SORT // effort.shrink, 5)
    with lab.nunatak(memory_limit=MEMORY_LIMIT) as nunatak:
        table = fragmented_table(nunatak, files, visits)
        with table.update_sort_order() as order:
            order.asc("user", IdentityTransform()).desc("at", IdentityTransform())
        table.transaction().set_properties(
            {"write.target-file-size-bytes": str(128 << 20)}
        ).commit_transaction()
        user = table.schema().find_field("user").field_id
        stored = sum(task.file.file_size_in_bytes for task in table.scan().plan_files())

        def check() -> None:
            require_every_row_once(table, files * ROWS_IN_EACH_TO_SORT)
            left = [task.file for task in table.scan().plan_files()]
            bounds = sorted((file.lower_bounds[user], file.upper_bounds[user]) for file in left)
            if any(earlier[1] > later[0] for earlier, later in itertools.pairwise(bounds)):
                raise Failed(f"the bounds of the sorted files overlap: {bounds}")

        # Spark takes minutes for each run.
        contest = Contest(table, ", strategy => 'sort'", check, later_runs=1)
        title = f"Sorting {files * visits(0).nbytes >> 20:,} MB of rows, {stored >> 20:,} MB in Parquet"
        print_table(title, HEADINGS, contest.rows(lab, nunatak))
