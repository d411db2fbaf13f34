"""How long jobs and transactions take on a store that needs 100 ms for each call, as S3 can.

Each row is set up at full speed, is measured once, and then checks that the work was really done.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from client import Failed
from lab import CATALOG, Lab, Nunatak, serve
from policy_pass import policy_pass_seconds
from report import Effort, print_table
from support.jobs import EXPIRE, jobs_path
from support.memory_cap import memory_mb
from support.payloads import set_property
from support.replies import ok
from support.servers import s3
from support.servers.postgres import new_postgres_database
from support.slow_proxy import SlowProxy
from support.streaming_table import new_history
from support.tables import files_below, ids_in, local_path, new_table

DELAY_SECONDS = 0.1
MINUTES_IN_A_WEEK = 10_080
PARTITIONS = 100
METADATA_FILES = 311
TABLES_IN_TRANSACTION = 100
EMPTY_TABLES = 2000
DELETED_FILES = [10_000, 100_000]
Row = list[str | float]


@dataclass(frozen=True)
class Setting:
    """A server whose calls to MinIO pass the proxy. Clients reach MinIO directly."""

    server: Any
    database: str
    endpoint: str
    proxy: Any

    def measure(self, work: str, run: Callable[[], object]) -> Row:
        with self.proxy.slowed(DELAY_SECONDS):
            start = time.perf_counter()
            run()
            seconds = time.perf_counter() - start
        return [work, seconds, f"{self.proxy.calls:,}", str(self.proxy.most_at_once)]


def require(is_done: bool, work: str) -> None:
    if not is_done:
        raise Failed(f"{work} did not leave what it should have")


def finish_job(server: Any, table: str, request: dict[str, Any]) -> None:
    """Runs a job to its end, however long that takes."""
    path = jobs_path(CATALOG, f"ns.{table}")
    job = server.manage("POST", path, request)
    while job["state"] == "running" and not job.get("error"):
        time.sleep(0.05)
        job = server.manage("GET", f"{path}/{job['id']}")
    if job["state"] != "finished":
        raise Failed(f"{request['operation']} failed: {job.get('error')}")


def expiry(setting: Setting, effort: Effort) -> Row:
    commits = max(MINUTES_IN_A_WEEK // effort.shrink, 2)
    api = setting.server.api(CATALOG)
    history = new_history(api, "week")
    history.stream(commits)
    history.write_to_minio(setting.endpoint)
    history.commit(api, "week")
    require(history.left_in_minio(setting.endpoint) == history.files.keys(), "writing the history")
    row = setting.measure(
        f"Expiring {commits:,} commits of a streaming writer",
        lambda: finish_job(setting.server, "week", EXPIRE),
    )
    snapshots = ok(api("GET", "namespaces/ns/tables/week"))["metadata"]["snapshots"]
    left = history.left_in_minio(setting.endpoint)
    require(len(snapshots) == 1 and left == history.needed_by_the_last_snapshot(), "the expiry")
    return row


def compaction(setting: Setting, effort: Effort) -> Row:
    partitions = max(PARTITIONS // effort.shrink, 2)
    schema = pa.schema({"id": pa.int64(), "part": pa.int64()})
    table = new_table(setting.server, CATALOG, "ns.parts", schema)
    with table.update_spec() as spec:
        spec.add_identity("part")
    ids = list(range(200 * partitions))
    for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]):
        table.append(pa.table({"id": half, "part": [id % partitions for id in half]}, schema))
    row = setting.measure(
        f"Compacting {len(list(table.scan().plan_files()))} files in {partitions} partitions",
        lambda: finish_job(setting.server, "parts", {"operation": "compact"}),
    )
    require(ids_in(table) == ids and len(list(table.scan().plan_files())) == partitions, "the compaction")
    return row


def orphan(setting: Setting, effort: Effort) -> Row:
    """Each metadata file but the first has added a snapshot, and all the snapshots stay."""
    metadata_files = max(METADATA_FILES // effort.shrink, 2)
    api = setting.server.api(CATALOG)
    history = new_history(api, "orphaned")
    history.stream(metadata_files - 1)
    unused = history.data_file().path
    history.write_to_minio(setting.endpoint)
    history.commit(api, "orphaned", at_once=1)
    row = setting.measure(
        f"Removing an orphan among {metadata_files} metadata files",
        lambda: finish_job(setting.server, "orphaned", {"operation": "remove-orphans", "olderThanMs": 0}),
    )
    require(history.left_in_minio(setting.endpoint) == history.files.keys() - {unused}, "orphan removal")
    return row


def transaction(setting: Setting, effort: Effort) -> Row:
    names = [f"t{number}" for number in range(max(TABLES_IN_TRANSACTION // effort.shrink, 2))]
    setting.server.create_tables(CATALOG, **dict.fromkeys(names))
    changes = [{"identifier": {"namespace": ["ns"], "name": name}} | set_property("k") for name in names]
    with serve(setting.database) as uncached:
        api = uncached.api(CATALOG)
        row = setting.measure(
            f"A transaction of {len(names)} uncached tables",
            lambda: api("POST", "transactions/commit", {"table-changes": changes}).raise_for_status(),
        )
        tables = [ok(api("GET", f"namespaces/ns/tables/{name}")) for name in names]
    require(all("k" in table["metadata"]["properties"] for table in tables), "the transaction")
    return row


def policy_pass(lab: Lab, effort: Effort) -> Row:
    tables = EMPTY_TABLES // effort.shrink
    database = new_postgres_database()
    with contextlib.closing(SlowProxy(lab.s3_endpoint)) as proxy, serve(database, jobs="none") as server:
        base = f"s3://{s3.new_bucket(lab.s3_endpoint)}/warehouse"
        server.create_catalog(CATALOG, base, **lab.storage(), endpointInternal=proxy.url)
        nunatak = Nunatak(server, database, server.credential)
        seconds = policy_pass_seconds(nunatak, tables, proxy.slowed(DELAY_SECONDS))
        work = f"A policy's pass over {tables:,} empty tables"
        return [work, seconds, f"{proxy.calls:,}", str(proxy.most_at_once)]


def expiry_memory(files: int) -> Row:
    """Expires one snapshot of many local files in a new server. All are in one manifest."""
    with serve(new_postgres_database()) as server:
        server.create_catalog(CATALOG, server.warehouse.as_uri())
        api = server.api(CATALOG)
        history = new_history(api, "t")
        history.add_snapshot("append", [history.manifest([history.data_file() for _ in range(files)])])
        history.add_snapshot("overwrite", [history.manifest([history.data_file()])])
        history.write_locally()
        history.commit(api, "t")
        before = memory_mb(server.process.pid, "VmRSS")
        # This sets the peak back to the present figure.
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        finish_job(server, "t", EXPIRE)
        peak = memory_mb(server.process.pid, "VmHWM")
        require(len(files_below(local_path(history.location), "*.parquet")) == 1, "the expiry")
    return [f"{files:,}", before, peak]


def slow_store(lab: Lab, effort: Effort) -> None:
    def rows() -> Iterator[Row]:
        database = new_postgres_database()
        with contextlib.closing(SlowProxy(lab.s3_endpoint)) as proxy, serve(database) as server:
            base = f"s3://{s3.new_bucket(lab.s3_endpoint)}/warehouse"
            server.create_catalog(CATALOG, base, **lab.storage(), endpointInternal=proxy.url)
            for measure in (expiry, compaction, orphan, transaction):
                yield measure(Setting(server, database, lab.s3_endpoint, proxy), effort)
        yield policy_pass(lab, effort)

    print_table("On a store with 100 ms a call", ["Work", "Seconds", "Calls", "Most at once"], rows())
    print_table(
        "The server's memory during an expiry",
        ["Files deleted", "MB before", "Peak MB"],
        (expiry_memory(files // effort.shrink) for files in DELETED_FILES),
    )
