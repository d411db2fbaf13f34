"""What a restore from a backup must not destroy, and the way back to the present. See docs/recovery.md."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.cli import run_command
from support.jobs import EXPIRE, jobs_path, run_job
from support.paths import DOCS
from support.payloads import SCHEMA, VIEW_VERSION, set_property
from support.processes import free_port, wait_until
from support.proxied_storage import restarted, server_with_proxied_storage
from support.replies import ok
from support.server import Server
from support.servers import s3
from support.servers.postgres import new_postgres_database, program, psql
from support.tables import files_of, ids_in, local_path, make_old, new_table, rows, table_with_history

MAINTENANCE = [{"operation": "compact"}, EXPIRE, {"operation": "remove-orphans", "olderThanMs": 0}]
TABLES = "namespaces/ns/tables"


def identifier(name):
    return {"namespace": ["ns"], "name": name}


class Deployment:
    """A server at one address, whose database can be put back as docs/operations.md says."""

    def __init__(self, stack, folder, database):
        self.stack = stack
        self.folder = folder
        self.settings = {
            "listen": f"127.0.0.1:{free_port()}",
            "root_credential": "root:s",
            "secret_key": "k" * 32,
        }
        self.server = stack.enter_context(Server(folder, database, **self.settings))
        self.url = self.server.database_url
        self.sqlite_file = folder / "nunatak-data" / "nunatak.db"
        self.api = self.server.api("default")

    def back_up(self):
        if self.url:
            subprocess.run([program("pg_dump"), "--file", self.folder / "backup.sql", self.url], check=True)
            return
        with contextlib.closing(sqlite3.connect(self.sqlite_file)) as database:
            database.execute("VACUUM INTO ?", [str(self.folder / "backup.db")])

    def stop(self):
        self.server.process.kill()
        self.server.process.wait()

    def restore(self, **settings):
        self.stop()
        if self.url:
            self.url = self.settings["database_url"] = new_postgres_database()
            psql(self.url, "--output", os.devnull, "--file", self.folder / "backup.sql")
        else:
            for ending in ("-wal", "-shm"):
                Path(f"{self.sqlite_file}{ending}").unlink(missing_ok=True)
            shutil.copy(self.folder / "backup.db", self.sqlite_file)
        self.server = self.stack.enter_context(Server(self.folder, **self.settings, **settings))

    def recover(self, *options, status=0):
        """Runs `nunatak recover`, and returns the items of its report by outcome and name."""
        output = run_command(self.server, "recover", "default", "--json", *options, status=status)
        items = json.JSONDecoder().raw_decode(output)[0]["items"]
        return {(item["outcome"], ".".join([*item["namespace"], item["name"]])): item for item in items}

    def pointer(self, name):
        return ok(self.api("GET", f"{TABLES}/{name}"))["metadata-location"]

    def commit(self, name, key="k"):
        return ok(self.api("POST", f"{TABLES}/{name}", set_property(key, uuid.uuid4().hex)))[
            "metadata-location"
        ]

    def transact(self, *names):
        changes = [set_property("k", uuid.uuid4().hex) | {"identifier": identifier(name)} for name in names]
        ok(self.api("POST", "transactions/commit", {"table-changes": changes}))
        return [self.pointer(name) for name in names]

    def choose(self, name, file):
        """Points the table at this metadata file, as an operator does to settle a doubt."""
        ok(
            self.api(
                "POST", "namespaces/ns/register", {"name": name, "metadata-location": file, "overwrite": True}
            )
        )

    def end_hold(self, name):
        """Ends the hold on a dropped table, and waits until its purge has run or been called off."""

        def verdicts():
            return len(re.findall("purged a dropped table|a purge deletes nothing", self.server.output()))

        earlier_jobs = self.server.metric("nunatak_jobs_total")
        earlier_verdicts = verdicts()
        self.server.manage("DELETE", f"catalogs/default/namespaces/ns/dropped-tables/{name}")
        # The count alone would not do: a recovery shows as finished just before it is counted.
        wait_until("the purge has a verdict", lambda: verdicts() > earlier_verdicts)
        wait_until("the purge has ended", lambda: self.server.metric("nunatak_jobs_total") > earlier_jobs)


@pytest.fixture
def deployment(stack, tmp_path):
    return Deployment(stack, tmp_path, "sqlite")


@pytest.fixture
def deployment_on_each_database(stack, tmp_path, database):
    return Deployment(stack, tmp_path, database)


def rival_of(file):
    """Copies a metadata file under a new name, like the file left by a server that died before its swap."""
    path = local_path(file)
    rival = path.with_name(re.sub(r"[0-9a-f]{12}(?=\.metadata)", uuid.uuid4().hex[-12:], path.name))
    return shutil.copy(path, rival).as_uri()


@pytest.mark.parametrize("since", ["undrop", "successor", "register"])
def test_a_purge_that_was_called_off_is_not_revived(deployment_on_each_database, since):
    deployment = deployment_on_each_database
    table = table_with_history(deployment.server)
    table.catalog.purge_table("ns.t")
    deployment.back_up()
    if since == "undrop":
        run_command(deployment.server, "undrop", "default.ns.t")
    elif since == "successor":
        table = table_with_history(deployment.server, location=table.location())
    else:
        table.catalog.register_table("ns.t", table.metadata_location)
    before = files_of(table)

    deployment.restore()
    deployment.end_hold("t")
    assert files_of(table) == before
    (record,) = deployment.server.manage("GET", "audit?action=call-off-purge")["records"]
    assert "has been called off" in record["detail"]
    assert ("registered", "ns.t") in deployment.recover("--register")
    assert deployment.pointer("t") == table.metadata_location and ids_in(table) == [3]


def test_a_purge_that_nobody_called_off_survives_a_restore(deployment):
    table = table_with_history(deployment.server)
    table.catalog.purge_table("ns.t")
    deployment.back_up()
    deployment.restore()
    assert deployment.recover() == {}
    deployment.end_hold("t")
    assert not local_path(table.location()).exists()


def test_a_table_that_was_undropped_and_maintained_since_can_be_undropped_again(deployment):
    table = table_with_history(deployment.server)
    deployment.server.create_user("default", "ana", "TABLE_READ_DATA", table="ns.t")
    table.catalog.purge_table("ns.t")
    deployment.back_up()
    run_command(deployment.server, "undrop", "default.ns.t")
    table.refresh().overwrite(rows(4))
    run_job(deployment.server, EXPIRE)

    deployment.restore()
    assert "has deleted" in run_command(deployment.server, "undrop", "default.ns.t", status=4)
    assert list(deployment.recover()) == [("dropped", "ns.t")]
    run_command(deployment.server, "undrop", "default.ns.t")
    assert (
        ids_in(table) == [4]
        and deployment.server.manage("GET", "catalogs/default/catalog-roles/ana/grants")["grants"]
    )


def test_an_undrop_is_refused_if_a_copy_has_expired_its_snapshot(deployment):
    table = table_with_history(deployment.server, name="ns.a")
    table.catalog.drop_table("ns.a")
    copy = table.catalog.register_table("ns.b", table.metadata_location)
    copy.overwrite(rows(4))
    run_job(deployment.server, EXPIRE, "default", "ns.b")
    table.catalog.drop_table("ns.b")
    assert table.current_snapshot().manifest_list in run_command(
        deployment.server, "undrop", "default.ns.a", status=4
    )

    manifest = local_path(copy.current_snapshot().manifests(copy.io)[0].manifest_path)
    manifest.unlink()
    assert manifest.name in run_command(deployment.server, "undrop", "default.ns.b", status=4)


def test_no_job_touches_a_table_that_is_behind_until_it_has_been_recovered(deployment_on_each_database):
    deployment = deployment_on_each_database
    table = table_with_history(deployment.server)
    for row in (0, 1, 2, 4):
        table.append(rows(row))
    policy = {"name": "p", "type": "system.data-compaction", "content": json.dumps({"enable": True})}
    ok(deployment.api("POST", "namespaces/ns/policies", policy))
    ok(deployment.api("PUT", "namespaces/ns/policies/p/mappings", {"target": {"type": "catalog"}}))
    deployment.back_up()
    table.append(rows(5))
    before = files_of(table)
    head = table.metadata_location

    deployment.restore(maintenance_interval="1s")
    failed = wait_until(
        "the policy has tried",
        lambda: [job for job in deployment.server.manage("GET", jobs_path())["jobs"] if job.get("error")],
    )
    for job in [failed[0], *(run_job(deployment.server, request) for request in MAINTENANCE[1:])]:
        assert job["state"] == "failed" and "nunatak recover" in job["error"] and head in job["error"]
    assert files_of(table) == before

    assert "It is behind storage" in run_command(deployment.server, "doctor", "--tables", status=1)
    assert deployment.recover("--dry-run")["behind", "ns.t"]["metadataLocation"] == head and ids_in(
        table
    ) == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert list(deployment.recover()) == [("caught-up", "ns.t")] and ids_in(table) == [0, 1, 2, 3, 4, 5]
    wait_until("the policy has compacted it", lambda: len(table.refresh().scan().plan_files()) == 1)
    assert "ok       The tables of default" in run_command(deployment.server, "doctor", "--tables")
    assert deployment.server.manage("GET", "audit?action=recover-table")["records"][0]["principal"] == "root"


def test_a_stale_table_that_is_purged_keeps_its_later_commits(deployment):
    table = table_with_history(deployment.server)
    deployment.back_up()
    table.append(rows(4))
    before = files_of(table)
    deployment.restore()
    table.catalog.purge_table("ns.t")
    deployment.end_hold("t")
    assert files_of(table) == before


def test_each_kind_of_history_is_followed_to_its_head(deployment):
    short_log = {"write.metadata.previous-versions-max": "2"}
    trimmed = short_log | {"write.metadata.delete-after-commit.enabled": "true"}
    properties = {
        "long": short_log,
        "cleaned": short_log,
        "trimmed": trimmed,
        "outgrown": trimmed,
        "gzip": {},
        "moved": {},
        "idle": {},
    }
    for name, own in properties.items():
        new_table(deployment.server, name=f"ns.{name}", properties=own)
    ok(
        deployment.api(
            "POST", "namespaces/ns/views", {"name": "v", "schema": SCHEMA, "view-version": VIEW_VERSION}
        )
    )
    deployment.back_up()

    ok(deployment.api("POST", f"{TABLES}/gzip", set_property("write.metadata.compression-codec", "gzip")))
    move = {"action": "set-location", "location": (deployment.server.warehouse / "elsewhere").as_uri()}
    ok(deployment.api("POST", f"{TABLES}/moved", {"updates": [move]}))
    lost_to_a_clean_up = local_path(deployment.pointer("cleaned"))
    counts = {"long": 9, "cleaned": 9, "trimmed": 3, "outgrown": 9, "gzip": 1, "moved": 1}
    heads = {name: [deployment.commit(name) for _ in range(count)][-1] for name, count in counts.items()}
    view = [ok(deployment.api("POST", "namespaces/ns/views/v", set_property("k", value))) for value in "ab"][
        -1
    ]

    for file in sorted(lost_to_a_clean_up.parent.iterdir())[:5]:
        file.unlink()

    deployment.restore(jobs="none")
    assert set(deployment.recover()) == {("caught-up", f"ns.{name}") for name in [*heads, "v"]}
    assert {name: deployment.pointer(name) for name in heads} == heads
    assert (
        ok(deployment.api("GET", "namespaces/ns/views/v"))["metadata-location"] == view["metadata-location"]
    )
    assert (
        deployment.api(
            "POST", TABLES, {"name": "n", "schema": SCHEMA, "location": move["location"]}
        ).status_code
        == 403
    )
    assert deployment.recover() == {}


def test_a_fork_is_reported_and_stops_all_jobs_until_someone_has_chosen(deployment):
    table = table_with_history(deployment.server)
    deployment.back_up()
    for row in (4, 5):
        table.append(rows(row))
    lost = table.metadata_location
    deployment.restore()
    for _ in range(3):
        written_too_soon = deployment.commit("t")

    item = deployment.recover(status=1)["undecided", "ns.t"]
    assert set(item["candidates"]) == {lost, written_too_soon} and deployment.pointer("t") == written_too_soon
    assert "forked" in run_job(deployment.server, MAINTENANCE[2])["error"]
    deployment.choose("t", lost)
    assert deployment.recover() == {}
    assert [run_job(deployment.server, request)["state"] for request in MAINTENANCE] == ["finished"] * 3
    assert ids_in(table) == [3, 4, 5]


def test_a_rollback_is_not_undone(deployment):
    deployment.server.create_tables("default", t=None)
    first = deployment.commit("t")
    deployment.commit("t")
    deployment.commit("t")
    deployment.choose("t", first)
    assert deployment.recover() == {} and deployment.pointer("t") == first


def test_what_was_committed_after_a_rollback_is_among_the_candidates(deployment):
    deployment.server.create_tables("default", t=None)
    first = deployment.commit("t")
    deployment.commit("t")
    deployment.back_up()
    deployment.choose("t", first)
    head = deployment.commit("t")
    deployment.restore()
    assert head in deployment.recover(status=1)["undecided", "ns.t"]["candidates"]


def test_going_back_by_a_drop_and_a_registration_is_a_rollback_too(deployment):
    table = table_with_history(deployment.server)
    earlier = table.metadata_location
    for row in (4, 5):
        table.append(rows(row))
    table.catalog.drop_table("ns.t")
    table.catalog.register_table("ns.t", earlier)
    assert deployment.recover() == {} and run_job(deployment.server, EXPIRE)["state"] == "finished"


def test_the_files_of_a_single_lost_commit_are_no_orphans_until_someone_has_chosen(deployment):
    table = table_with_history(deployment.server)
    deployment.back_up()
    table.append(rows(4))
    lost = table.metadata_location
    before = files_of(table)
    deployment.restore()
    head = deployment.commit("t")
    make_old(*before)
    assert lost in run_job(deployment.server, MAINTENANCE[2])["changes"]["notes"][0] and before <= files_of(
        table
    )
    assert deployment.recover()["stray", "ns.t"]["candidates"] == [lost]
    deployment.choose("t", head)
    assert run_job(deployment.server, MAINTENANCE[2])["changes"]["deletedFiles"] == 4


def test_a_file_that_a_crash_has_left_is_adopted_only_where_storage_proves_it(deployment):
    deployment.server.create_tables("default", passed=None, tied=None, foreign=None)
    deployment.back_up()
    stray = rival_of(deployment.commit("passed"))
    head = deployment.commit("passed")
    last = deployment.commit("tied")
    tied = [last, rival_of(last)]
    foreign = local_path(deployment.commit("foreign"))
    foreign.rename(foreign.with_name(f"00001-{uuid.uuid4()}.metadata.json"))

    deployment.restore()
    stale = [deployment.pointer(name) for name in ("tied", "foreign")]
    items = deployment.recover(status=1)
    assert deployment.pointer("passed") == head and items["stray", "ns.passed"]["candidates"] == [stray]
    assert set(items["undecided", "ns.tied"]["candidates"]) == set(tied)
    assert "Another program" in items["undecided", "ns.foreign"]["reason"]
    assert [deployment.pointer(name) for name in ("tied", "foreign")] == stale


def test_a_transaction_is_adopted_whole_or_not_at_all(deployment):
    names = ["a", "b", "half", "other_half", "forked", "partner"]
    deployment.server.create_tables("default", **dict.fromkeys(names))
    deployment.back_up()
    whole = deployment.transact("a", "b")
    # This looks as if the server had died between writing the two files.
    local_path(deployment.transact("half", "other_half")[1]).unlink()
    deployment.transact("forked", "partner")
    partner = deployment.commit("partner")
    chosen = deployment.commit("forked")
    rival_of(chosen)

    deployment.restore()
    stale = [deployment.pointer(name) for name in names[2:]]
    items = deployment.recover(status=1)
    assert {name for outcome, name in items if outcome == "undecided"} == {
        "ns.half",
        "ns.forked",
        "ns.partner",
    }
    assert [deployment.pointer(name) for name in names] == whole + stale
    deployment.choose("forked", chosen)
    assert ("caught-up", "ns.partner") in deployment.recover(status=1) and deployment.pointer(
        "partner"
    ) == partner


@pytest.mark.s3
def test_a_refused_commit_whose_file_could_not_be_deleted_is_never_adopted(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        server.create_tables("lake", t=None)
        api = server.api("lake")
        before = ok(api("GET", f"{TABLES}/t"))["metadata-location"]

        # The table is renamed between the write and the swap, and from then on no deletion arrives.
        def refuse_it():
            ok(api("POST", "tables/rename", {"source": identifier("t"), "destination": identifier("u")}))
            proxy.fault = "lose-request"
            proxy.marker = b"?delete"

        with proxy.inject(refuse_it, b"/00001-"):
            assert api("POST", f"{TABLES}/t", set_property("k")).status_code == 404
        assert (
            len([key for key in s3.keys_below(proxy.store, proxy.bucket, "wh/") if key.endswith(".json")])
            == 2
        )
        assert "caught up 0" in run_command(server, "recover", "lake")
        assert ok(api("GET", f"{TABLES}/u"))["metadata-location"] == before


@pytest.mark.s3
@pytest.mark.parametrize("repeated", ["after the first", "during the first"])
def test_a_commit_that_was_repeated_under_its_key_is_not_adopted_a_second_time(tmp_path, repeated):
    with ThreadPoolExecutor(1) as pool, server_with_proxied_storage(tmp_path) as (server, proxy):
        server.create_tables("lake", t=None)
        api = server.api("lake")
        key = {"Idempotency-Key": str(uuid.uuid4())}
        # Unlike a property with a fixed value, this changes the table each time that it is applied.
        updates = [{"action": "set-properties", "updates": {"k": value}} for value in "ab"]
        repeats = []

        def send():
            return api("POST", f"{TABLES}/t", {"updates": updates}, **key)

        def repeat():
            # From now on no file can be taken back, as if the server died just before it could do that.
            proxy.fault = "hang"
            proxy.marker = b"?delete"
            proxy.hits = 0
            repeats.append(pool.submit(send))
            # This gives the repeat time to arrive while the first is still held.
            time.sleep(0.5)

        if repeated == "during the first":
            proxy.fault = repeat
            proxy.marker = b"/00001-"
        committed = ok(send())["metadata-location"]
        if repeated == "after the first":
            repeat()
        wait_until("the repeat has ended or is stuck", lambda: repeats[0].done() or proxy.hits)
        server.process.kill()
        server.process.wait()
        proxy.marker = None

        with restarted(server) as server:
            run_command(server, "recover", "lake")
            assert ok(server.api("lake")("GET", f"{TABLES}/t"))["metadata-location"] == committed
        assert ok(repeats[0].result())["metadata-location"] == committed


def test_tables_that_only_storage_has_are_listed_and_registered_on_request(deployment):
    deployment.server.create_tables("default", purged=None, doomed=None)
    deployment.back_up()
    new = table_with_history(deployment.server, name="later.new")
    ok(
        deployment.api(
            "POST", "namespaces/ns/views", {"name": "v", "schema": SCHEMA, "view-version": VIEW_VERSION}
        )
    )
    new_table(deployment.server, name="ns.unwanted").catalog.purge_table("ns.unwanted")
    for name in ("purged", "doomed"):
        ok(deployment.api("DELETE", f"{TABLES}/{name}?purgeRequested=true"))
    deployment.end_hold("purged")

    deployment.restore()
    unknown = {("unknown", name) for name in ("later.new", "ns.v", "ns.unwanted")}
    assert set(deployment.recover(status=1)) == unknown | {
        ("unreadable", "ns.purged"),
        ("revived", "ns.doomed"),
    }
    assert "ns.purged" in run_command(deployment.server, "doctor", "default", "--tables", status=1)
    ok(deployment.api("DELETE", f"{TABLES}/purged"))
    assert deployment.api("GET", "namespaces/later").status_code == 404

    assert list(deployment.recover("--register", "--search", new.location())) == [("registered", "later.new")]
    assert set(deployment.recover("--register")) == {("registered", "ns.v"), ("unknown", "ns.unwanted")}
    assert ids_in(new) == [3] and deployment.api("GET", "namespaces/ns/views/v").ok


def test_the_doctor_names_a_missing_manifest_list(deployment):
    table = table_with_history(deployment.server)
    local_path(table.current_snapshot().manifest_list).unlink()
    assert "FAILED" not in run_command(deployment.server, "doctor")
    output = run_command(deployment.server, "doctor", "--tables", status=1)
    assert (
        "FAILED   The tables of default: ns.t" in output and table.current_snapshot().manifest_list in output
    )


@pytest.mark.postgres
def test_the_restore_procedure_works_as_written(stack, tmp_path):
    manual = (DOCS / "operations.md").read_text()
    section = manual.split("### Restoring")[1].split("\n## ")[0]
    own_values, *steps = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    deployment = Deployment(stack, tmp_path, "postgres")
    table = table_with_history(deployment.server)
    deployment.back_up()
    table.append(rows(4))
    later = table_with_history(deployment.server, name="ns.later")
    deployment.stop()

    deployment.settings["database_url"] = new_postgres_database()
    variables = {f"NUNATAK_{key.upper()}": value for key, value in deployment.settings.items()}
    variables |= {"NUNATAK_CREDENTIAL": "root:s", "CATALOGS": "default", "PORT": str(free_port())}
    variables["PATH"] = f"{Path(os.environ['NUNATAK_TEST_BINARY']).parent}:{program('')}:/usr/bin:/bin"
    assert set(re.findall(r"(\w+)=", own_values)) <= set(variables)
    # The trap only keeps a server from outliving a failure.
    script = "\n".join(["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *steps])
    subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=variables, check=True, timeout=300)

    with Server(tmp_path, **deployment.settings):
        assert ids_in(table) == [3, 4] and ids_in(later) == [3]
