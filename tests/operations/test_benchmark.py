"""Keeps the benchmark working, and checks the two causes of speed that only PostgreSQL can show.

No request may scan the rows of other tables, and a busy replica may not starve another's commits.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.paths import REPOSITORY
from support.processes import wait_until
from support.replies import ok
from support.server import Server
from support.servers.postgres import new_postgres_database, psql

BENCH = REPOSITORY / "bench"
SHARED = {"secret_key": "k" * 32, "root_credential": "root:secret"}
SCHEMA = {"type": "struct", "fields": []}


def ask(database, query):
    program = f"{os.environ['NUNATAK_TEST_POSTGRES_BIN']}/psql"
    return int(subprocess.check_output([program, "--tuples-only", database, "--command", query]))


@pytest.mark.wrk
def test_the_workloads_run_on_a_catalog_that_is_given_by_its_address(tmp_path):
    with Server(tmp_path) as server:
        command = [sys.executable, BENCH / "main.py", server.uri, "--seconds=1", "--rounds=1", "--shrink=50"]
        report = subprocess.check_output([*command, "--credential", server.credential], text=True)
        refused = subprocess.run([*command, "--credential", "root:wrong"], capture_output=True, text=True)
    # Local files have no credentials, so load-vended must not pass a plain load off as one.
    measured = re.findall(r"^\| `(\S+)` \|", report, re.MULTILINE)
    assert len(measured) == 12 and "load-vended" not in measured, report
    assert refused.returncode == 1 and "gave 401" in refused.stderr


@pytest.mark.postgres
@pytest.mark.s3
@pytest.mark.wrk
def test_the_studies_of_a_slow_store_of_growth_of_health_and_of_a_soak_run(tmp_path):
    command = [
        sys.executable,
        BENCH / "main.py",
        "--only=inspection,slow_store,linearity,soak,restrictions",
        "--shrink=50",
    ]
    command += ["--seconds=1", "--rounds=1"]
    variables = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests"), "TMPDIR": str(tmp_path)}
    report = subprocess.check_output(command, env=variables, text=True)
    for row in ("Expiring 201", "Compacting 4 files", "Removing an orphan", "A transaction", "| 2,000 |"):
        assert row in report, report
    for row in ("pass over 40 empty tables", "| A transaction's tables | 2 |", "| Open files |"):
        assert row in report, report
    assert "A cleaned table of 200 files" in report and "| 100 ms a call |" in report, report
    assert "health of 2,000 tables" in report and "| `nunatak inspect`" in report, report


@pytest.mark.java
@pytest.mark.postgres
@pytest.mark.s3
@pytest.mark.wrk
def test_no_append_of_32_writers_is_refused_on_a_slow_store(tmp_path):
    command = [sys.executable, BENCH / "main.py", "--only=many_writers", "--seconds=1", "--rounds=1"]
    variables = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests"), "TMPDIR": str(tmp_path)}
    report = subprocess.check_output(command, env=variables, text=True)
    refused = re.findall(r"^\| Nunatak, merging \| (\w+) \| 0 \| [\d,]+ \| (\d+) \|", report, re.MULTILINE)
    assert refused == [("PyIceberg", "0"), ("Java", "0")], report


@pytest.mark.postgres
def test_no_request_reads_through_the_rows_of_other_tables(tmp_path):
    database = new_postgres_database()
    tables = 20_000

    def rows_read():
        # PostgreSQL adds a connection's row counts to its statistics when the connection ends.
        connections = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        wait_until("only psql is connected", lambda: ask(database, connections) == 1)
        query = """SELECT seq_tup_read + (SELECT sum(idx_tup_read)
                                          FROM pg_stat_user_indexes WHERE relid = t.relid)
                   FROM pg_stat_user_tables AS t WHERE relname = '{}'"""
        return {name: ask(database, query.format(name)) for name in ("tabulars", "location_claims", "grants")}

    with Server(tmp_path, database_url=database, **SHARED) as server:
        server.create_catalog("bench", server.warehouse.as_uri())
        user = server.create_user("bench", "user", "TABLE_CREATE", "TABLE_WRITE_DATA")
        api = server.api("bench")
        for number in range(10):
            ok(api("POST", "namespaces", {"namespace": [f"n{number}"]}))
        ok(api("POST", "namespaces/n0/tables", {"name": "template", "schema": SCHEMA}))
    psql(database, f"--set=tables={tables}", "--set=principals=50", "--file", BENCH / "seed.sql")
    before = rows_read()

    with Server(tmp_path, database_url=database, **SHARED) as server:
        api = server.api("bench", user)
        reader = server.api("bench", f"p0:{user.split(':')[1]}")
        # From the sixth run of a statement, PostgreSQL may use another plan.
        for n in range(10):
            granted = n * 7919 % tables
            ok(reader("GET", f"namespaces/n{granted % 10}/tables/t{granted}"))
            assert len(ok(api("GET", "namespaces/n3/tables?pageToken=&pageSize=10"))["identifiers"]) == 10
            ok(api("POST", "namespaces/n3/tables", {"name": f"new{n}", "schema": SCHEMA}))
            change = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"k": "v"}}]}
            ok(api("POST", f"namespaces/n3/tables/new{n}", change))
            server.grant("bench", "p1", "TABLE_LIST", f"n3.new{n}")
    read = {name: count - before[name] for name, count in rows_read().items()}
    assert all(0 < count < 1000 for count in read.values()), read


@pytest.mark.postgres
@pytest.mark.parametrize("connection", [None, {"connectionType": "HADOOP"}], ids=["managed", "external"])
def test_a_busy_replica_does_not_starve_the_commits_of_another(tmp_path, connection):
    database = new_postgres_database()
    writers = 32
    commits = 15
    (tmp_path / "second").mkdir()
    with (
        Server(tmp_path, database_url=database, **SHARED) as first,
        Server(tmp_path / "second", allow_paths=first.warehouse, database_url=database, **SHARED) as second,
        ThreadPoolExecutor(writers) as pool,
    ):
        first.warehouse.mkdir(parents=True, exist_ok=True)
        base = first.warehouse.as_uri()
        first.create_catalog("lake", base, connection and connection | {"warehouse": base})
        first.create_tables("lake", t=None)
        apis = [first.api("lake"), second.api("lake")]

        def write(writer):
            for count in range(1, commits + 1):
                update = {"action": "set-properties", "updates": {f"w{writer}-{count}": "set"}}
                ok(
                    apis[writer % 2](
                        "POST", "namespaces/ns/tables/t", {"requirements": [], "updates": [update]}
                    )
                )

        list(pool.map(write, range(writers)))
        properties = ok(apis[0]("GET", "namespaces/ns/tables/t"))["metadata"]["properties"]
        assert list(properties.values()).count("set") == writers * commits
        assert (
            sum(each.metric('nunatak_commit_conflicts_total{cause="race"}') for each in (first, second)) > 0
        )
