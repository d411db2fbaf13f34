"""Everything that earlier versions stored still opens. Never change an archive in tests/stored: add
one.

With NUNATAK_TEST_STORE_AS=NAME, the test first adds the archives of the present version.
"""

import fcntl
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import requests
from pyiceberg.catalog import load_catalog

from support.jobs import jobs_path, run_job
from support.paths import TESTS
from support.payloads import SCHEMA, catalog_body, set_property
from support.processes import wait_until
from support.replies import ok
from support.restrictions import comparison, trust
from support.server import Server
from support.servers.postgres import new_postgres_database, psql, query
from support.tables import local_path, new_table, rows

ARCHIVES = TESTS / "stored"
# Metadata holds absolute locations, so the files have to be where they were.
HOME = Path("/tmp/nunatak-stored-data")
WAREHOUSE = HOME / "nunatak-data" / "warehouse"
SETTINGS = {"root_credential": "root:secret", "audit_retention": "36500d", "allow_hosts": "127.0.0.1"}
KEY = "0199a1b2-c3d4-7000-8000-000000000001"
TABLES = "namespaces/ns%1Fa%20b/tables"
RESTRICTED = "namespaces/ns/tables/restricted"
MIRRORED = "catalog/v1/copy/namespaces/ns/tables/t"


@pytest.fixture
def home():
    with open(f"{HOME}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(HOME, ignore_errors=True)
        HOME.mkdir()
        yield HOME
        shutil.rmtree(HOME)


def serve(postgres_url):
    return Server(
        HOME, **SETTINGS, **({"database_url": postgres_url, "secret_key": "k" * 32} if postgres_url else {})
    )


def call(server, method, path, body=None, credential=None, **headers):
    headers["Authorization"] = f"Bearer {server.token(credential)}"
    return requests.request(method, f"{server.origin}/api/{path}", json=body, headers=headers)


def create_ana(server):
    body = {"principal": {"name": "ana", "properties": {"team": "é"}}}
    return ok(call(server, "POST", "management/v1/principals", body, **{"Idempotency-Key": KEY}))


def files_for(server, credential):
    """The data files of the cleaned table that a restricted caller gets, once that is up to date."""
    api = server.api("lake", credential)
    status = f"catalogs/lake/{RESTRICTED}/view-as?principal=ana"
    wait_until(
        "it is current",
        lambda: api("GET", RESTRICTED).ok and server.manage("GET", status)["cleanedTable"]["isCurrent"],
    )
    return [
        task["data-file"]["file-path"] for task in ok(api("POST", f"{RESTRICTED}/plan"))["file-scan-tasks"]
    ]


def fill(server):
    """Makes one of each kind of object."""
    server.create_catalog("lake", (WAREHOUSE / "lake").as_uri(), allowedLocations=[WAREHOUSE.as_uri()])
    api = server.api("lake")
    for levels in (["ns"], ["ns", "a b"]):
        ok(api("POST", "namespaces", {"namespace": levels, "properties": {"owner": "ana"}}))
    for version in "123":
        properties = {
            "format-version": version,
            "write.metadata.compression-codec": "gzip" if version == "2" else "none",
        }
        ok(api("POST", TABLES, {"name": f"v{version}", "schema": SCHEMA, "properties": properties}))
        ok(api("POST", f"{TABLES}/v{version}", set_property("k")))
    ok(api("POST", f"{TABLES}/v1/metrics", {"report-type": "commit-report", "operation": "append"}))
    ok(api("POST", f"{TABLES}/v1/plan"))
    maintenance = f"catalogs/lake/{TABLES}/v1/maintenance"
    server.manage("POST", maintenance, {"operation": "remove-orphans"})
    wait_until("the job ends", lambda: server.manage("GET", maintenance)["jobs"][0]["state"] == "finished")
    sql = {"type": "sql", "dialect": "spark", "sql": "select 1"}
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": ["ns"]}
    ok(
        api(
            "POST",
            "namespaces/ns/views",
            {"name": "v", "schema": SCHEMA, "view-version": version | {"representations": [sql]}},
        )
    )
    ok(api("POST", "namespaces/ns/generic-tables", {"name": "g", "format": "csv", "doc": "Raw"}))

    theirs = (WAREHOUSE / "theirs").as_uri()
    server.manage("POST", "catalogs", catalog_body("copy", theirs) | {"type": "EXTERNAL"})
    ok(api("POST", TABLES, {"name": "theirs", "schema": SCHEMA, "location": f"{theirs}/t"}))
    file = ok(api("POST", f"{TABLES}/theirs/unregister"))["metadata-location"]
    notification = {"notification-type": "CREATE", "payload": {"timestamp": 7, "metadata-location": file}}
    ok(call(server, "POST", f"{MIRRORED}/notifications", notification))

    keys = {"accessKeyId": "id", "secretAccessKey": "sealed"}
    server.create_catalog(
        "cloud", "s3://b/w", storageType="S3", endpoint="http://127.0.0.1:1", credentials=keys
    )
    login = {"authenticationType": "BEARER", "bearerToken": "sealed"}
    rest = {"connectionType": "ICEBERG_REST", "uri": "http://127.0.0.1:1", "authenticationParameters": login}
    server.create_catalog("rest", (WAREHOUSE / "rest").as_uri(), rest)
    jdbc = {"connectionType": "JDBC", "uri": f"jdbc:sqlite:{WAREHOUSE}/old.db", "remoteCatalogName": "old"}
    server.create_catalog("old", (WAREHOUSE / "old").as_uri(), jdbc)
    server.create_tables("old", shared=None)
    server.grant("old", "catalog_admin", "TABLE_LIST", "ns.shared")
    routed = {
        "connectionType": "ROUTED",
        "defaultCatalog": "lake",
        "routes": [{"namespace": ["far"], "catalog": "old"}],
    }
    server.manage("POST", "catalogs", {"name": "all", "type": "EXTERNAL", "connectionConfigInfo": routed})
    started = server.manage("POST", "catalogs/lake/imports", {"from": "old"})
    wait_until(
        "the import ends",
        lambda: server.manage("GET", f"catalogs/lake/imports/{started['id']}")["state"] == "finished",
    )

    ana = create_ana(server)
    server.create_role("lake", "readers")
    server.create_role("lake", "outsiders", federated=True)
    server.manage("PUT", "principals/ana/principal-roles", {"principalRole": {"name": "readers"}})
    server.grant("lake", "readers", "TABLE_READ_DATA", "ns.shared")
    for grant in (
        {"type": "namespace", "privilege": "TABLE_LIST"},
        {"type": "view", "viewName": "v", "privilege": "VIEW_DROP"},
    ):
        server.manage(
            "PUT", "catalogs/lake/catalog-roles/readers/grants", {"grant": grant | {"namespace": ["ns"]}}
        )
    rotated = server.manage("POST", "principals/ana/rotate")

    content = json.dumps({"enable": False})
    ok(
        api(
            "POST",
            "namespaces/ns/policies",
            {"name": "p", "type": "system.snapshot-expiry", "content": content},
        )
    )
    ok(api("POST", "namespaces/ns/tables", {"name": "held", "schema": SCHEMA}))
    for target in ({"type": "catalog"}, {"type": "table-like", "path": ["ns", "held"]}):
        ok(api("PUT", "namespaces/ns/policies/p/mappings", {"target": target}))
    server.grant("lake", "readers", "TABLE_READ_DATA", "ns.held")
    for_ever = dict.fromkeys(["nunatak.drop-hold", "nunatak.cleaned.keep-unused"], "36500d")
    server.manage("PUT", "catalogs/lake", {"properties": for_ever})
    ok(api("DELETE", "namespaces/ns/tables/held?purgeRequested=true"))
    protection = f"catalogs/lake/{TABLES}/v3/protection"
    server.manage("PUT", protection, {"protected": True})

    new_table(server, "lake", "ns.restricted").append(rows(1, 2))
    server.grant("lake", "readers", "TABLE_READ_DATA", "ns.restricted")
    restriction = {"rowFilter": comparison("gt", "id", 1), "except": ["catalog_admin"]}
    server.manage("PUT", f"catalogs/lake/{RESTRICTED}/restrictions/r", restriction)
    credentials = ["{clientId}:{clientSecret}".format(**each["credentials"]) for each in (ana, rotated)]
    cleaned_files = files_for(server, credentials[-1])
    server.manage("POST", "principals", {"principal": {"name": "trino"}})
    trust(server, "trino", "users")

    ok(api("POST", "namespaces/ns/tables", {"name": "stray", "schema": SCHEMA}))
    ok(api("POST", "namespaces/ns/tables/stray/unregister"))
    recoveries = "catalogs/lake/recoveries"
    recovery = f"{recoveries}/{server.manage('POST', recoveries, {'dryRun': True})['id']}"
    wait_until("the recovery ends", lambda: server.manage("GET", recovery)["state"] == "finished")

    # A failed job leaves a hindrance, and the list of tables' health leaves findings.
    location = ok(api("POST", "namespaces/ns/tables", {"name": "lost", "schema": SCHEMA}))["metadata"][
        "location"
    ]
    snapshot = {"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": time.time_ns() // 1_000_000}
    snapshot |= {"manifest-list": f"{location}/metadata/gone.avro", "summary": {"operation": "append"}}
    main = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": 1}
    updates = [{"action": "add-snapshot", "snapshot": snapshot}, main]
    ok(api("POST", "namespaces/ns/tables/lost", {"requirements": [], "updates": updates}))
    assert run_job(server, {"operation": "rewrite-manifests"}, "lake", "ns.lost")["state"] == "failed"
    wait_until("all are inspected", lambda: server.manage("GET", "catalogs/lake/health")["pending"] == 0)

    server.manage("POST", "webhooks", {"name": "hook", "url": "http://127.0.0.1:1", "actions": ["protect"]})

    # A purge does not go on while its folder is a link, which leaves a job in the database.
    doomed = WAREHOUSE / "lake" / "doomed"
    ok(api("POST", "namespaces/ns/tables", {"name": "doomed", "schema": SCHEMA, "location": doomed.as_uri()}))
    doomed.symlink_to(doomed.rename(doomed.with_name("aside")))
    server.hold_no_drops("lake")
    ok(api("DELETE", "namespaces/ns/tables/doomed?purgeRequested=true"))
    wait_until("the purge has failed", lambda: "has become a link" in server.output())

    managed = [
        "catalogs",
        "principals",
        "principal-roles",
        "principals/ana/principal-roles",
        "catalogs/lake/catalog-roles",
    ]
    managed += [
        "catalogs/lake/catalog-roles/readers/grants",
        "catalogs/old/catalog-roles/catalog_admin/grants",
    ]
    managed += [f"catalogs/lake/{TABLES}/v1/metrics", maintenance, protection, "catalogs/lake/dropped-tables"]
    managed += ["catalogs/lake/imports", f"catalogs/lake/imports/{started['id']}/items", "audit?catalog=lake"]
    managed += ["catalogs/old/events?pageSize=3", recovery, f"{recovery}/items"]
    managed += [jobs_path("lake", "ns.lost"), "catalogs/lake/namespaces/ns/tables/lost/commits"]
    managed += [f"catalogs/lake/{RESTRICTED}/restrictions", "principals/trino/opa"]
    content = [
        "namespaces/ns",
        "namespaces?parent=ns",
        TABLES,
        "namespaces/ns/views/v",
        "namespaces/ns/tables/shared",
    ]
    paths = [f"management/v1/{path}" for path in managed]
    paths += [f"catalog/v1/lake/{path}" for path in [*content, *(f"{TABLES}/v{n}" for n in "123")]]
    paths += ["catalog/polaris/v1/lake/namespaces/ns/generic-tables/g", f"catalog/v1/all/{TABLES}/v1"]
    paths += ["catalog/polaris/v1/lake/applicable-policies", MIRRORED]
    return {
        "replies": {path: ok(call(server, "GET", path)) for path in paths},
        "credentials": credentials,
        "ana": ana,
        "notification": notification,
        "cleaned files": cleaned_files,
    }


def store(archive, postgres_url):
    with serve(postgres_url) as server:
        (HOME / "expected.json").write_text(json.dumps(fill(server)))
    doomed = WAREHOUSE / "lake" / "doomed"
    doomed.unlink()
    doomed.with_name("aside").rename(doomed)
    if postgres_url:
        dump = subprocess.check_output(
            [f"{os.environ['NUNATAK_TEST_POSTGRES_BIN']}/pg_dump", "--no-owner", postgres_url], text=True
        )
        # Older releases of psql do not know these commands.
        (HOME / "dump.sql").write_text(re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE))
    (HOME / "server.log").unlink()
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(HOME, ".")


def includes(actual, expected):
    """Whether `actual` has everything in `expected`. Later versions may add fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(key in actual and includes(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(includes, actual, expected))
    return actual == expected


def unpack(archive, postgres_url, statement):
    """Puts an archive's files and database in place, and runs a statement on the database."""
    subprocess.run(
        ["tar", "--extract", "--no-same-owner", "--file", archive, "--directory", HOME], check=True
    )
    if postgres_url:
        restoring = ["--output", os.devnull, "--file", HOME / "dump.sql"]
        psql(postgres_url, *restoring, "--command", f"SET search_path = public; {statement}")
    else:
        with closing(sqlite3.connect(HOME / "nunatak-data" / "nunatak.db", isolation_level=None)) as database:
            database.execute(statement)


def check_opens(archive, postgres_url):
    # Idempotency keys are deleted after an hour, so the stored ones are made to look new.
    unpack(archive, postgres_url, "UPDATE request_keys SET created_ms = 99999999999999")
    expected = json.loads((HOME / "expected.json").read_text())
    with serve(postgres_url) as server:
        for path, reply in expected["replies"].items():
            assert includes(actual := ok(call(server, "GET", path)), reply), (path, actual, reply)
        for credential in expected["credentials"]:
            ana = server.api("lake", credential)
            assert [
                ana("GET", path).status_code for path in ("namespaces/ns/tables/shared", f"{TABLES}/v1")
            ] == [200, 403]
        assert create_ana(server) == expected["ana"]
        if notification := expected.get("notification"):
            assert call(server, "POST", f"{MIRRORED}/notifications", notification).status_code == 409
        if cleaned_files := expected.get("cleaned files"):
            client = load_catalog("c", uri=server.uri, token=server.token(), warehouse="lake")
            client.load_table("ns.restricted").append(rows(0, 3))
            assert set(cleaned_files) < set(files := files_for(server, credential))
            assert sorted(
                id for file in files for id in pq.read_table(local_path(file))["id"].to_pylist()
            ) == [2, 3]
        assert server.config("cloud").ok and "cannot unseal" not in server.output()
        assert server.manage("GET", "webhooks/hook")["actions"] == ["protect"]
        wait_until("the purge is taken up again", lambda: not (WAREHOUSE / "lake" / "doomed").exists())

        tables = wait_until(
            "all are inspected",
            lambda: (
                (health := server.manage("GET", "catalogs/lake/health"))["pending"] == 0 and health["tables"]
            ),
        )
        assert {each["table"]["name"] for each in tables if "health" in each} >= {"v1", "v2", "v3", "shared"}

        server.manage("POST", "catalogs/lake/namespaces/ns/dropped-tables/held/restore", {})
        ok(ana("GET", "namespaces/ns/tables/held"))

        api = server.api("lake")
        table = ok(api("POST", f"{TABLES}/v2", set_property("later")))["metadata"]
        assert (
            api("POST", TABLES, {"name": "n", "schema": SCHEMA, "location": table["location"]}).status_code
            == 403
        )
        # An imported table must keep the file that its source still points at.
        shared = "namespaces/ns/tables/shared"
        ok(api("POST", shared, set_property("write.metadata.delete-after-commit.enabled", "true")))
        assert (
            api("POST", shared, set_property("write.metadata.previous-versions-max", "1")).status_code == 403
        )


def test_every_stored_version_opens_whole(home, database):
    def new_database():
        return new_postgres_database() if database == "postgres" else None

    if name := os.environ.get("NUNATAK_TEST_STORE_AS"):
        store(ARCHIVES / f"{name}-{database}.tar.gz", new_database())
    archives = sorted(ARCHIVES.glob(f"*-{database}.tar.gz"))
    assert archives
    for archive in archives:
        shutil.rmtree(home)
        home.mkdir()
        check_opens(archive, new_database())


@pytest.mark.parametrize(
    ("stored", "credited"),
    [("gone", "system$policy"), ("root", "root"), ("ana (https://login)", "ana (https://login)")],
)
def test_an_attachment_of_a_principal_that_was_deleted_earlier_loses_its_name(
    home, database, stored, credited
):
    url = new_postgres_database() if database == "postgres" else None
    statement = f"UPDATE policy_attachments SET principal = '{stored}'"
    unpack(ARCHIVES / f"schema-12-{database}.tar.gz", url, statement)
    with serve(url):
        names = "SELECT DISTINCT principal FROM policy_attachments"
        if url:
            assert query(url, names) == credited
        else:
            with closing(sqlite3.connect(HOME / "nunatak-data" / "nunatak.db")) as connection:
                assert connection.execute(names).fetchall() == [(credited,)]
