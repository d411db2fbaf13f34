"""Real engines append to one table at once, while it is maintained and a replica keeps dying."""

import collections
import contextlib
import itertools
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb as duckdb_module
import pytest
from py4j.protocol import Py4JJavaError
from pyiceberg.catalog import load_catalog
from pyspark.errors import PySparkException

from support import engines
from support.faults.deployments import Deployment
from support.faults.lifecycle import EXPECTED_ERRORS
from support.jobs import run_job
from support.processes import wait_until
from support.proxied_storage import server_with_proxied_storage
from support.servers.postgres import new_postgres_database
from support.tables import ids_in, new_table, rows

# PyIceberg cannot write format version 3, nor DuckDB version 1.
WRITERS = {
    1: ["java", "spark", "pyiceberg"],
    2: ["java", "spark", "pyiceberg", "duckdb"],
    3: ["java", "spark", "duckdb"],
}
FIRST_IDS = {"java": 10**6, "spark": 2 * 10**6, "pyiceberg": 3 * 10**6, "duckdb": 4 * 10**6}
# The table starts with these rows, which are then deleted one by one.
DOOMED = range(-50, 0)
ROUNDS = 3
# Without a limit, a job that is slow on a busy machine would leave the next one still more files, and the
# appends could keep Spark's deletes out for good.
TRIES_IN_A_STEP = 6
ERRORS = (*EXPECTED_ERRORS, PySparkException, Py4JJavaError, duckdb_module.Error)
MERGED = 'nunatak_append_merges_total{outcome="merged"}'


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """Two replicas on local files. The first stays up."""
    folder = tmp_path_factory.mktemp("replicas")
    with contextlib.ExitStack() as stack:
        replicas = Deployment()
        replicas.start_replicas(
            stack, folder, 2, database_url=new_postgres_database(), allow_paths=folder / "lake"
        )
        replicas.server.create_catalog("default", (folder / "lake").as_uri())
        replicas.server.manage("PUT", "catalogs/default", {"properties": {"nunatak.merge-appends": "true"}})
        # A job that died with its replica would wait for its lease to end.
        replicas.settings["jobs"] = "none"
        replicas.stop(replicas.ports[1])
        replicas.start(replicas.ports[1])
        yield replicas


@pytest.fixture(scope="module")
def spark(replicas, tmp_path_factory):
    server = replicas.server
    lake = engines.Lake(server, "default", "", "", server.uri)
    settings = engines.spark_settings(lake) | {"spark.sql.catalog.default.cache-enabled": "false"}
    settings = {key.replace("catalog.default", "catalog.lake"): value for key, value in settings.items()}
    with engines.running_spark(tmp_path_factory.mktemp("spark"), settings) as session:
        session.sql("CREATE NAMESPACE lake.ns")
        yield session


class Crowd:
    """Runs clients side by side, and records which of their changes were acknowledged."""

    def __init__(self, pool):
        self.pool = pool
        self.stopping = threading.Event()
        self.acknowledged = collections.defaultdict(list)
        self.clients = []
        self.allowed = collections.Counter()
        self.java = None

    def allow(self, names):
        """Lets each of these clients try a few more changes."""
        for name in names:
            self.allowed[name] = TRIES_IN_A_STEP
        if "java" in names:
            self.java.stdin.write(f"{TRIES_IN_A_STEP}\n".encode())
            self.java.stdin.flush()

    def keep_calling(self, name, change, ids):
        def repeat():
            while not self.stopping.wait(0.3):
                if self.allowed[name] <= 0:
                    continue
                self.allowed[name] -= 1
                id = next(ids)
                try:
                    change(id)
                    self.acknowledged[name].append(id)
                except ERRORS as error:
                    print(name, id, str(error)[:300])

        self.clients.append(self.pool.submit(repeat))

    @contextlib.contextmanager
    def with_java(self, token, name, uris):
        command = ["java", *engines.SMALL_JVM, "-classpath", os.environ["NUNATAK_TEST_CLASSPATH"]]
        command += ["nunatak.Appenders", token, name, str(FIRST_IDS["java"]), *uris]
        self.java = process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.clients.append(self.pool.submit(self.acknowledged["java"].extend, map(int, process.stdout)))
        try:
            yield
        finally:
            self.stopping.set()
            process.stdin.close()
            process.wait()
        for client in self.clients:
            client.result()

    def wait_for_progress(self, names):
        before = {name: len(self.acknowledged[name]) for name in names}

        def have_all_committed():
            late = [name for name, count in before.items() if len(self.acknowledged[name]) == count]
            self.allow(late)
            return not late

        wait_until(f"each of {names} has committed", have_all_committed)


@pytest.mark.java
@pytest.mark.postgres
@pytest.mark.parametrize("version", WRITERS)
def test_every_acknowledged_row_is_there_once(replicas, spark, duckdb, version):
    server = replicas.server
    name = f"ns.v{version}"
    properties = {
        "format-version": version,
        "commit.manifest.min-count-to-merge": 8,
        "commit.retry.num-retries": 20,
        "commit.retry.max-wait-ms": 200,
        "write.delete.mode": "copy-on-write" if version == 1 else "merge-on-read",
    }
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    spark.sql(f"CREATE TABLE lake.{name} (id bigint) TBLPROPERTIES ({pairs})")
    spark.sql(f"INSERT INTO lake.{name} SELECT * FROM range({DOOMED.start}, {DOOMED.stop})")
    token = server.token()
    uris = [f"http://127.0.0.1:{port}" for port in replicas.ports]
    duckdb.execute(f"ATTACH 'default' AS lake (TYPE iceberg, ENDPOINT '{uris[0]}', TOKEN '{token}')")
    appends = {
        "spark": lambda id: spark.sql(f"INSERT INTO lake.{name} VALUES ({id})"),
        "pyiceberg": lambda id: (
            load_catalog("c", uri=uris[id % 2], token=token).load_table(name).append(rows(id))
        ),
        "duckdb": lambda id: duckdb.execute(f"INSERT INTO lake.{name} VALUES ({id})"),
    }
    merged_before = server.metric(MERGED)
    everybody = [*WRITERS[version], "delete"]
    jobs = collections.Counter()

    with ThreadPoolExecutor(8) as pool, (crowd := Crowd(pool)).with_java(token, name, uris):
        for writer in appends.keys() & WRITERS[version]:
            crowd.keep_calling(writer, appends[writer], itertools.count(FIRST_IDS[writer]))
        crowd.keep_calling(
            "delete",
            lambda id: spark.sql(f"DELETE FROM lake.{name} WHERE id = {id}"),
            itertools.cycle(DOOMED[:-1]),
        )
        for round in itertools.count():
            started = time.time()
            crowd.wait_for_progress(everybody)
            crowd.allow(everybody)
            replicas.stop(replicas.ports[1])
            replicas.start(replicas.ports[1])
            crowd.allow(everybody)
            compaction = run_job(server, {"operation": "compact"}, "default", name)
            # Only what is older than this round expires, as no writer can still be reading it.
            expiry = {
                "operation": "expire-snapshots",
                "olderThanMs": int(1000 * (time.time() - started)) + 3000,
            }
            crowd.allow(everybody)
            expiry = run_job(server, expiry, "default", name)
            assert (compaction["state"], expiry["state"]) == ("finished", "finished"), (compaction, expiry)
            jobs.update(compacted=compaction["changes"]["rewritten"]["dataFiles"])
            jobs.update(expired=expiry["changes"]["expiredSnapshots"])
            if round + 1 >= ROUNDS and all(jobs.values()) and server.metric(MERGED) > merged_before:
                break
            assert round < 10 * ROUNDS, jobs
    print(
        {name: len(ids) for name, ids in crowd.acknowledged.items()},
        jobs,
        server.metric(MERGED) - merged_before,
    )

    def ids_of(frame):
        return collections.Counter(row.id for row in frame.collect())

    found = ids_of(spark.table(f"lake.{name}"))
    assert set(found.values()) == {1}
    assert {id for writer in WRITERS[version] for id in crowd.acknowledged[writer]} <= found.keys()
    assert not found.keys() & set(crowd.acknowledged["delete"]) and DOOMED[-1] in found
    assert sorted(id for (id,) in duckdb.execute(f"FROM lake.{name}").fetchall()) == sorted(found)
    if version == 3:
        assert engines.spark_rows(spark, f"SELECT count(DISTINCT _row_id) FROM lake.{name}") == [
            (len(found),)
        ]

    ((oldest,),) = engines.spark_rows(
        spark, f"SELECT snapshot_id FROM lake.{name}.history ORDER BY made_current_at LIMIT 1"
    )
    at_the_start = ids_of(spark.sql(f"SELECT id FROM lake.{name} VERSION AS OF {oldest}"))
    since = ids_of(spark.read.format("iceberg").option("start-snapshot-id", oldest).load(f"lake.{name}"))
    assert since and since == found - at_the_start


@pytest.mark.s3
def test_a_compaction_gets_in_between_appends_that_never_pause(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy), ThreadPoolExecutor(2) as pool:
        table = new_table(server, "lake", properties={"nunatak.merge-appends": "true"})
        for id in range(5):
            table.append(rows(id))
        # The job takes several of these for each try, and a writer only one or two for each append.
        proxy.delay = 0.2
        crowd = Crowd(pool)
        for writer in (1, 2):
            copy = table.catalog.load_table(table.name())
            crowd.keep_calling(
                "pyiceberg", lambda id, copy=copy: copy.append(rows(id)), itertools.count(writer * 1000)
            )
        try:
            crowd.wait_for_progress(["pyiceberg"])
            job = run_job(server, {"operation": "compact"}, "lake")
        finally:
            crowd.stopping.set()
        for client in crowd.clients:
            client.result()
        assert job["state"] == "finished" and job["changes"]["rewritten"]["dataFiles"] >= 5, job
        # No try of the job has been lost.
        assert server.metric("nunatak_commit_conflicts_total") == 0
        assert ids_in(table) == sorted([*range(5), *crowd.acknowledged["pyiceberg"]])
