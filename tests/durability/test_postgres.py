"""PostgreSQL as operators run it: isolation levels, standbys, and replicas with wrong clocks."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support.jobs import jobs_path, run_job
from support.payloads import SCHEMA, set_property
from support.processes import clock_ahead_by, free_port, is_listening, wait_until
from support.replies import ok
from support.server import Server
from support.servers.postgres import ISOLATION_LEVELS, Postgres, host_list, new_postgres_database, query
from support.tables import files_of, ids_in, table_with_history

pytestmark = pytest.mark.postgres
TABLE = "namespaces/ns/tables/t"


@pytest.fixture
def replica(stack, tmp_path):
    """Starts servers that share their keys and their warehouse. The first creates the catalog `default`."""
    started = []

    def start(url, variables=None, **settings):
        folder = tmp_path / f"replica-{len(started)}"
        folder.mkdir()
        shared = {"secret_key": "k" * 32, "root_credential": "root:s", "allow_paths": tmp_path / "lake"}
        server = Server(folder, variables=variables, database_url=url, **shared, **settings)
        server.warehouse = tmp_path / "lake"
        started.append(stack.enter_context(server))
        if len(started) == 1:
            server.create_catalog("default", server.warehouse.as_uri())
        return server

    return start


def is_ready(server):
    return requests.get(f"{server.origin}/health/ready").ok


@pytest.mark.parametrize("level", ISOLATION_LEVELS)
def test_racing_changes_keep_their_promises_at_each_default_isolation_level(replica, level):
    url = new_postgres_database()
    query(url, f"ALTER DATABASE {url.rsplit('/', 1)[1]} SET default_transaction_isolation = '{level}'")
    server = replica(url)
    server.create_tables("default")
    api = server.api("default")

    def create(name, location):
        body = {"name": name, "schema": SCHEMA, "location": location.as_uri()}
        return api("POST", "namespaces/ns/tables", body).status_code

    def create_role(number):
        return server.try_to_manage(
            "POST", "principal-roles", {"principalRole": {"name": f"r{number}"}}
        ).status_code

    with ThreadPoolExecutor(8) as pool:
        for number in range(20):
            outer = server.warehouse / f"x{number}"
            race = pool.map(create, [f"outer{number}", f"inner{number}"], [outer, outer / "inner"])
            assert sorted(race) == [200, 403]
        assert set(pool.map(create_role, range(24))) == {201}


def test_a_list_of_hosts_leads_to_the_primary_before_and_after_a_failover(stack, replica):
    first = Postgres(stack)
    second = Postgres(stack, first, default_transaction_isolation="serializable")
    nowhere = f"postgres://nunatak@127.0.0.1:{free_port()}/postgres"
    server = replica(host_list(nowhere, second.url, first.url))
    server.create_tables("default", t=None)
    api = server.api("default")

    first.await_standby()
    first.stop(signal.SIGQUIT)
    assert not is_ready(server) and api("GET", TABLE).status_code == 503
    second.promote()
    first.follow(second)
    wait_until("the server has found the new primary", lambda: is_ready(server))
    assert ok(api("POST", TABLE, set_property("k")))["metadata"]["properties"]["k"] == "set"


def test_a_replica_whose_address_has_become_a_standby_serves_nothing(stack, replica):
    first = Postgres(stack)
    second = Postgres(stack, first)
    stale = replica(first.url)
    stale.create_tables("default", t=None)
    reader = stale.api("default", stale.create_user("default", "reader", "TABLE_READ_DATA"))
    ok(reader("GET", TABLE))

    first.await_standby()
    first.stop(signal.SIGQUIT)
    second.promote()
    first.follow(second)
    second.await_standby()
    assert not is_ready(stale) and reader("GET", TABLE).status_code == 503
    assert "standby" in stale.output()


def test_a_server_that_starts_on_a_standby_waits_for_its_promotion(stack, replica):
    first = Postgres(stack)
    replica(first.url)
    second = Postgres(stack, first)
    first.await_standby()
    port = free_port()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(replica, second.url, listen=f"127.0.0.1:{port}")
        wait_until("it listens", lambda: is_listening(port) or starting.done())
        assert requests.get(f"http://127.0.0.1:{port}/health/ready").status_code == 503
        second.promote()
        assert is_ready(starting.result())


def test_a_primary_that_was_made_read_only_is_left_for_its_successor(stack, replica):
    first = Postgres(stack)
    second = Postgres(stack, first)
    server = replica(host_list(first.url, second.url), jobs="none")
    server.create_tables("default", t=None)
    first.await_standby()
    second.promote()
    ok(replica(second.url).api("default")("POST", TABLE, set_property("k")))
    api = server.api("default")

    query(first.url, "ALTER SYSTEM SET default_transaction_read_only = on")
    query(first.url, "SELECT pg_reload_conf()")
    wait_until("the setting holds", lambda: query(first.url, "SHOW transaction_read_only") == "on")
    assert ok(api("GET", TABLE))["metadata"]["properties"]["k"] == "set"


def test_what_a_lagging_standby_never_had_is_not_served_from_a_cache(stack, replica):
    first = Postgres(stack)
    second = Postgres(stack, first)
    server = replica(host_list(first.url, second.url))
    server.create_tables("default", t=None)
    reader = server.api("default", server.create_user("default", "reader"))
    first.await_standby()
    second.stop(signal.SIGINT)
    server.grant("default", "reader", "TABLE_READ_DATA")
    ok(reader("GET", TABLE))

    first.stop(signal.SIGQUIT)
    second.start()
    second.promote()
    wait_until("the server has found the new primary", lambda: is_ready(server))
    # This makes as many changes as were lost, so that the database's counters are back where they
    # were.
    server.grant("default", "reader", "NAMESPACE_LIST")
    assert reader("GET", TABLE).status_code == 403


@pytest.mark.faketime
def test_a_replica_with_a_fast_clock_ends_no_hold_and_takes_over_no_lease(replica):
    url = new_postgres_database()
    right = replica(url, jobs="none")
    right.manage("PUT", "catalogs/default", {"properties": {"nunatak.drop-hold": "1h"}})
    held = table_with_history(right, name="ns.held")
    before = files_of(held)
    held.catalog.purge_table("ns.held")
    table_with_history(right, name="ns.leased")
    leased = right.manage("POST", jobs_path(name="ns.leased"), {"operation": "compact"})["id"]
    lease = "attempt = 1, due_ms = extract(epoch FROM now()) * 1000 + 600000"
    query(url, f"UPDATE jobs SET {lease} WHERE id = '{leased}'")

    fast = replica(url, clock_ahead_by("2h"))
    wait_until("it has said so", lambda: "clock differs" in fast.output())
    # Jobs are taken in the order in which they are due, so the other two come before this one.
    young = table_with_history(right)
    orphan = next(path for path in files_of(young) if path.suffix == ".parquet").with_name(
        "being-written.parquet"
    )
    orphan.touch()
    assert run_job(right, {"operation": "remove-orphans", "olderThanMs": 3_600_000})["state"] == "finished"

    assert orphan.exists() and before <= files_of(held)
    assert query(url, f"SELECT attempt FROM jobs WHERE id = '{leased}'") == "1"
    fast.manage("POST", "catalogs/default/namespaces/ns/dropped-tables/held/restore", {})
    assert ids_in(held) == [3]


@pytest.mark.faketime
def test_a_replica_with_a_fast_clock_gives_a_drop_its_true_hold(replica):
    fast = replica(new_postgres_database(), clock_ahead_by("2h"))
    fast.create_tables("default", t=None)
    ok(fast.api("default")("DELETE", TABLE))
    (dropped,) = next(iter(fast.manage("GET", "catalogs/default/dropped-tables").values()))
    assert dropped["dropTimestamp"] <= time.time() * 1000
    assert dropped["expiryTimestamp"] - dropped["dropTimestamp"] == 86_400_000


def test_a_process_takes_only_the_kinds_of_work_that_it_is_told_to(replica):
    url = new_postgres_database()
    api_replica = replica(url, jobs="none")
    api_replica.hold_no_drops("default")
    doomed = table_with_history(api_replica, name="ns.doomed")
    doomed.catalog.purge_table("ns.doomed")
    table_with_history(api_replica)
    path = f"{jobs_path()}/{api_replica.manage('POST', jobs_path(), {'operation': 'compact'})['id']}"

    replica(url, jobs="Maintenance, webhook")
    wait_until("the later job has ended", lambda: api_replica.manage("GET", path)["state"] == "finished")
    assert files_of(doomed) and api_replica.metric("nunatak_jobs_total") == 0
    replica(url, jobs="purge")
    wait_until("the purge has run", lambda: not files_of(doomed))
    with pytest.raises(AssertionError, match="expected all, none, or a comma list of purge"):
        replica(url, jobs="none,purge")
