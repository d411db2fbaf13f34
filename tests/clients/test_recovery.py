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
import s3
from backends import SCHEMA, VIEW_VERSION, set_property
from maintained import (
    EXPIRE,
    aged_table,
    cabled_lake,
    command,
    files_of,
    ids_in,
    jobs,
    local,
    make_old,
    new_table,
    restarted,
    rows,
    run,
)
from postgres import program

from server import Server, free_port, new_postgres_database, ok, psql, wait_until

MAINTENANCE = [{"operation": "compact"}, EXPIRE, {"operation": "remove-orphans", "olderThanMs": 0}]
TABLES = "namespaces/ns/tables"


def identifier(name):
    return {"namespace": ["ns"], "name": name}


class Site:
    """A server at one address, whose database can be put back as docs/operations.md says."""

    def __init__(self, stack, folder, database):
        self.stack, self.folder = stack, folder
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
        """The items by outcome and name."""
        output = command(self.server, "recover", "default", "--json", *options, status=status)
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
        ok(
            self.api(
                "POST", "namespaces/ns/register", {"name": name, "metadata-location": file, "overwrite": True}
            )
        )

    def end_hold(self, name):
        def verdicts():
            return len(re.findall("purged a dropped table|a purge deletes nothing", self.server.output()))

        earlier_jobs = self.server.metric("nunatak_jobs_total")
        earlier_verdicts = verdicts()
        self.server.manage("DELETE", f"catalogs/default/namespaces/ns/dropped-tables/{name}")
        # The count alone would not do: a recovery shows as finished just before it is counted.
        wait_until("the purge has a verdict", lambda: verdicts() > earlier_verdicts)
        wait_until("the purge has ended", lambda: self.server.metric("nunatak_jobs_total") > earlier_jobs)


@pytest.fixture
def site(stack, tmp_path):
    return Site(stack, tmp_path, "sqlite")


@pytest.fixture
def on_each(stack, tmp_path, database):
    return Site(stack, tmp_path, database)


def rival_of(file):
    """Another file on the same parent, as a server leaves it that dies before its swap."""
    path = local(file)
    rival = path.with_name(re.sub(r"[0-9a-f]{12}(?=\.metadata)", uuid.uuid4().hex[-12:], path.name))
    return shutil.copy(path, rival).as_uri()


@pytest.mark.parametrize("since", ["undrop", "successor", "register"])
def test_a_purge_that_was_called_off_is_not_revived(on_each, since):
    site = on_each
    table = aged_table(site.server)
    table.catalog.purge_table("ns.t")
    site.back_up()
    if since == "undrop":
        command(site.server, "undrop", "default.ns.t")
    elif since == "successor":
        table = aged_table(site.server, location=table.location())
    else:
        table.catalog.register_table("ns.t", table.metadata_location)
    before = files_of(table)

    site.restore()
    site.end_hold("t")
    assert files_of(table) == before
    (record,) = site.server.manage("GET", "audit?action=call-off-purge")["records"]
    assert "has been called off" in record["detail"]
    assert ("registered", "ns.t") in site.recover("--register")
    assert site.pointer("t") == table.metadata_location and ids_in(table) == [3]


def test_a_purge_that_nobody_called_off_survives_a_restore(site):
    table = aged_table(site.server)
    table.catalog.purge_table("ns.t")
    site.back_up()
    site.restore()
    assert site.recover() == {}
    site.end_hold("t")
    assert not local(table.location()).exists()


def test_a_table_that_was_undropped_and_maintained_since_can_be_undropped_again(site):
    table = aged_table(site.server)
    site.server.create_user("default", "ana", "TABLE_READ_DATA", table="ns.t")
    table.catalog.purge_table("ns.t")
    site.back_up()
    command(site.server, "undrop", "default.ns.t")
    table.refresh().overwrite(rows(4))
    run(site.server, EXPIRE)

    site.restore()
    assert "has deleted" in command(site.server, "undrop", "default.ns.t", status=4)
    assert list(site.recover()) == [("dropped", "ns.t")]
    command(site.server, "undrop", "default.ns.t")
    assert (
        ids_in(table) == [4]
        and site.server.manage("GET", "catalogs/default/catalog-roles/ana/grants")["grants"]
    )


def test_an_undrop_is_refused_if_a_copy_has_expired_its_snapshot(site):
    table = aged_table(site.server, name="ns.a")
    table.catalog.drop_table("ns.a")
    copy = table.catalog.register_table("ns.b", table.metadata_location)
    copy.overwrite(rows(4))
    run(site.server, EXPIRE, "default", "ns.b")
    table.catalog.drop_table("ns.b")
    assert table.current_snapshot().manifest_list in command(site.server, "undrop", "default.ns.a", status=4)

    manifest = local(copy.current_snapshot().manifests(copy.io)[0].manifest_path)
    manifest.unlink()
    assert manifest.name in command(site.server, "undrop", "default.ns.b", status=4)


def test_no_job_touches_a_table_that_is_behind_until_it_has_been_recovered(on_each):
    site = on_each
    table = aged_table(site.server)
    for row in (0, 1, 2, 4):
        table.append(rows(row))
    policy = {"name": "p", "type": "system.data-compaction", "content": json.dumps({"enable": True})}
    ok(site.api("POST", "namespaces/ns/policies", policy))
    ok(site.api("PUT", "namespaces/ns/policies/p/mappings", {"target": {"type": "catalog"}}))
    site.back_up()
    table.append(rows(5))
    before, head = files_of(table), table.metadata_location

    site.restore(maintenance_interval="1s")
    failed = wait_until(
        "the policy has tried",
        lambda: [job for job in site.server.manage("GET", jobs())["jobs"] if job.get("error")],
    )
    for job in [failed[0], *(run(site.server, request) for request in MAINTENANCE[1:])]:
        assert job["state"] == "failed" and "nunatak recover" in job["error"] and head in job["error"]
    assert files_of(table) == before

    assert "It is behind storage" in command(site.server, "doctor", "--tables", status=1)
    assert site.recover("--dry-run")["behind", "ns.t"]["metadataLocation"] == head and ids_in(table) == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert list(site.recover()) == [("caught-up", "ns.t")] and ids_in(table) == [0, 1, 2, 3, 4, 5]
    wait_until("the policy has compacted it", lambda: len(table.refresh().scan().plan_files()) == 1)
    assert "ok       The tables of default" in command(site.server, "doctor", "--tables")
    assert site.server.manage("GET", "audit?action=recover-table")["records"][0]["principal"] == "root"


def test_a_stale_table_that_is_purged_keeps_its_later_commits(site):
    table = aged_table(site.server)
    site.back_up()
    table.append(rows(4))
    before = files_of(table)
    site.restore()
    table.catalog.purge_table("ns.t")
    site.end_hold("t")
    assert files_of(table) == before


def test_each_kind_of_history_is_followed_to_its_head(site):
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
        new_table(site.server, name=f"ns.{name}", properties=own)
    ok(site.api("POST", "namespaces/ns/views", {"name": "v", "schema": SCHEMA, "view-version": VIEW_VERSION}))
    site.back_up()

    ok(site.api("POST", f"{TABLES}/gzip", set_property("write.metadata.compression-codec", "gzip")))
    move = {"action": "set-location", "location": (site.server.warehouse / "elsewhere").as_uri()}
    ok(site.api("POST", f"{TABLES}/moved", {"updates": [move]}))
    lost_to_a_clean_up = local(site.pointer("cleaned"))
    counts = {"long": 9, "cleaned": 9, "trimmed": 3, "outgrown": 9, "gzip": 1, "moved": 1}
    heads = {name: [site.commit(name) for _ in range(count)][-1] for name, count in counts.items()}
    view = [ok(site.api("POST", "namespaces/ns/views/v", set_property("k", value))) for value in "ab"][-1]

    for file in sorted(lost_to_a_clean_up.parent.iterdir())[:5]:
        file.unlink()

    site.restore(jobs="none")
    assert set(site.recover()) == {("caught-up", f"ns.{name}") for name in [*heads, "v"]}
    assert {name: site.pointer(name) for name in heads} == heads
    assert ok(site.api("GET", "namespaces/ns/views/v"))["metadata-location"] == view["metadata-location"]
    assert (
        site.api("POST", TABLES, {"name": "n", "schema": SCHEMA, "location": move["location"]}).status_code
        == 403
    )
    assert site.recover() == {}


def test_a_fork_is_reported_and_stops_all_jobs_until_someone_has_chosen(site):
    table = aged_table(site.server)
    site.back_up()
    for row in (4, 5):
        table.append(rows(row))
    lost = table.metadata_location
    site.restore()
    for _ in range(3):
        written_too_soon = site.commit("t")

    item = site.recover(status=1)["undecided", "ns.t"]
    assert set(item["candidates"]) == {lost, written_too_soon} and site.pointer("t") == written_too_soon
    assert "forked" in run(site.server, MAINTENANCE[2])["error"]
    site.choose("t", lost)
    assert site.recover() == {}
    assert [run(site.server, request)["state"] for request in MAINTENANCE] == ["finished"] * 3
    assert ids_in(table) == [3, 4, 5]


def test_a_rollback_is_not_undone(site):
    site.server.create_tables("default", t=None)
    first = site.commit("t")
    site.commit("t")
    site.commit("t")
    site.choose("t", first)
    assert site.recover() == {} and site.pointer("t") == first


def test_what_was_committed_after_a_rollback_is_among_the_candidates(site):
    site.server.create_tables("default", t=None)
    first = site.commit("t")
    site.commit("t")
    site.back_up()
    site.choose("t", first)
    head = site.commit("t")
    site.restore()
    assert head in site.recover(status=1)["undecided", "ns.t"]["candidates"]


def test_going_back_by_a_drop_and_a_registration_is_a_rollback_too(site):
    table = aged_table(site.server)
    earlier = table.metadata_location
    for row in (4, 5):
        table.append(rows(row))
    table.catalog.drop_table("ns.t")
    table.catalog.register_table("ns.t", earlier)
    assert site.recover() == {} and run(site.server, EXPIRE)["state"] == "finished"


def test_the_files_of_a_single_lost_commit_are_no_orphans_until_someone_has_chosen(site):
    table = aged_table(site.server)
    site.back_up()
    table.append(rows(4))
    lost, before = table.metadata_location, files_of(table)
    site.restore()
    head = site.commit("t")
    make_old(*before)
    assert lost in run(site.server, MAINTENANCE[2])["changes"]["notes"][0] and before <= files_of(table)
    assert site.recover()["stray", "ns.t"]["candidates"] == [lost]
    site.choose("t", head)
    assert run(site.server, MAINTENANCE[2])["changes"]["deletedFiles"] == 4


def test_a_file_that_a_crash_has_left_is_adopted_only_where_storage_proves_it(site):
    site.server.create_tables("default", passed=None, tied=None, foreign=None)
    site.back_up()
    stray = rival_of(site.commit("passed"))
    head = site.commit("passed")
    tied = [last := site.commit("tied"), rival_of(last)]
    foreign = local(site.commit("foreign"))
    foreign.rename(foreign.with_name(f"00001-{uuid.uuid4()}.metadata.json"))

    site.restore()
    stale = [site.pointer(name) for name in ("tied", "foreign")]
    items = site.recover(status=1)
    assert site.pointer("passed") == head and items["stray", "ns.passed"]["candidates"] == [stray]
    assert set(items["undecided", "ns.tied"]["candidates"]) == set(tied)
    assert "Another program" in items["undecided", "ns.foreign"]["reason"]
    assert [site.pointer(name) for name in ("tied", "foreign")] == stale


def test_a_transaction_is_adopted_whole_or_not_at_all(site):
    names = ["a", "b", "half", "other_half", "forked", "partner"]
    site.server.create_tables("default", **dict.fromkeys(names))
    site.back_up()
    whole = site.transact("a", "b")
    # As if the server had died between the writing of the two files.
    local(site.transact("half", "other_half")[1]).unlink()
    site.transact("forked", "partner")
    partner = site.commit("partner")
    rival_of(chosen := site.commit("forked"))

    site.restore()
    stale = [site.pointer(name) for name in names[2:]]
    items = site.recover(status=1)
    assert {name for outcome, name in items if outcome == "undecided"} == {
        "ns.half",
        "ns.forked",
        "ns.partner",
    }
    assert [site.pointer(name) for name in names] == whole + stale
    site.choose("forked", chosen)
    assert ("caught-up", "ns.partner") in site.recover(status=1) and site.pointer("partner") == partner


@pytest.mark.s3
def test_a_refused_commit_whose_file_could_not_be_deleted_is_never_adopted(tmp_path):
    with cabled_lake(tmp_path) as (server, cable):
        server.create_tables("lake", t=None)
        api = server.api("lake")
        before = ok(api("GET", f"{TABLES}/t"))["metadata-location"]

        # The table is renamed between the write and the swap, and from then on no deletion arrives.
        def refuse_it():
            ok(api("POST", "tables/rename", {"source": identifier("t"), "destination": identifier("u")}))
            cable.fault, cable.marker = "lose-request", b"?delete"

        with cable.faulty(refuse_it, b"/00001-"):
            assert api("POST", f"{TABLES}/t", set_property("k")).status_code == 404
        assert (
            len([key for key in s3.keys_below(cable.store, cable.bucket, "wh/") if key.endswith(".json")])
            == 2
        )
        assert "caught up 0" in command(server, "recover", "lake")
        assert ok(api("GET", f"{TABLES}/u"))["metadata-location"] == before


@pytest.mark.s3
@pytest.mark.parametrize("repeated", ["after the first", "during the first"])
def test_a_commit_that_was_repeated_under_its_key_is_not_adopted_a_second_time(tmp_path, repeated):
    with ThreadPoolExecutor(1) as pool, cabled_lake(tmp_path) as (server, cable):
        server.create_tables("lake", t=None)
        api, key = server.api("lake"), {"Idempotency-Key": str(uuid.uuid4())}
        # Unlike a property with a fixed value, this changes the table each time that it is applied.
        updates = [{"action": "set-properties", "updates": {"k": value}} for value in "ab"]
        repeats = []

        def send():
            return api("POST", f"{TABLES}/t", {"updates": updates}, **key)

        def repeat():
            # From now on no file can be taken back, as if the server died just before it could do that.
            cable.fault, cable.marker, cable.hits = "hang", b"?delete", 0
            repeats.append(pool.submit(send))
            # This gives the repeat time to arrive while the first is still held.
            time.sleep(0.5)

        if repeated == "during the first":
            cable.fault, cable.marker = repeat, b"/00001-"
        committed = ok(send())["metadata-location"]
        if repeated == "after the first":
            repeat()
        wait_until("the repeat has ended or is stuck", lambda: repeats[0].done() or cable.hits)
        server.process.kill()
        server.process.wait()
        cable.marker = None

        with restarted(server) as server:
            command(server, "recover", "lake")
            assert ok(server.api("lake")("GET", f"{TABLES}/t"))["metadata-location"] == committed
        assert ok(repeats[0].result())["metadata-location"] == committed


def test_tables_that_only_storage_has_are_listed_and_registered_on_request(site):
    site.server.create_tables("default", purged=None, doomed=None)
    site.back_up()
    new = aged_table(site.server, name="later.new")
    ok(site.api("POST", "namespaces/ns/views", {"name": "v", "schema": SCHEMA, "view-version": VIEW_VERSION}))
    new_table(site.server, name="ns.unwanted").catalog.purge_table("ns.unwanted")
    for name in ("purged", "doomed"):
        ok(site.api("DELETE", f"{TABLES}/{name}?purgeRequested=true"))
    site.end_hold("purged")

    site.restore()
    unknown = {("unknown", name) for name in ("later.new", "ns.v", "ns.unwanted")}
    assert set(site.recover(status=1)) == unknown | {("unreadable", "ns.purged"), ("revived", "ns.doomed")}
    assert "ns.purged" in command(site.server, "doctor", "default", "--tables", status=1)
    ok(site.api("DELETE", f"{TABLES}/purged"))
    assert site.api("GET", "namespaces/later").status_code == 404

    assert list(site.recover("--register", "--search", new.location())) == [("registered", "later.new")]
    assert set(site.recover("--register")) == {("registered", "ns.v"), ("unknown", "ns.unwanted")}
    assert ids_in(new) == [3] and site.api("GET", "namespaces/ns/views/v").ok


def test_the_doctor_names_a_missing_manifest_list(site):
    table = aged_table(site.server)
    local(table.current_snapshot().manifest_list).unlink()
    assert "FAILED" not in command(site.server, "doctor")
    output = command(site.server, "doctor", "--tables", status=1)
    assert (
        "FAILED   The tables of default: ns.t" in output and table.current_snapshot().manifest_list in output
    )


@pytest.mark.postgres
def test_the_restore_procedure_works_as_written(stack, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
    section = manual.split("### Restoring")[1].split("\n## ")[0]
    own_values, *steps = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    site = Site(stack, tmp_path, "postgres")
    table = aged_table(site.server)
    site.back_up()
    table.append(rows(4))
    later = aged_table(site.server, name="ns.later")
    site.stop()

    site.settings["database_url"] = new_postgres_database()
    variables = {f"NUNATAK_{key.upper()}": value for key, value in site.settings.items()}
    variables |= {"NUNATAK_CREDENTIAL": "root:s", "CATALOGS": "default", "PORT": str(free_port())}
    variables["PATH"] = f"{Path(os.environ['NUNATAK_TEST_BINARY']).parent}:{program('')}:/usr/bin:/bin"
    assert set(re.findall(r"(\w+)=", own_values)) <= set(variables)
    # The trap only keeps a server from outliving a failure.
    script = "\n".join(["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *steps])
    subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=variables, check=True, timeout=300)

    with Server(tmp_path, **site.settings):
        assert ids_in(table) == [3, 4] and ids_in(later) == [3]
