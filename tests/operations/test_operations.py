"""What docs/operations.md and docs/declarations.md promise."""

import contextlib
import json
import os
import re
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import trustme

from support import manual
from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.processes import free_port, is_listening, running, wait_until
from support.proxy import FaultProxy
from support.replies import ok
from support.server import Server
from support.servers.postgres import new_postgres_database, psql

TABLE = "namespaces/ns/tables/t"
_, DECLARED = manual.blocks("declarations.md", "Declarations")


def nunatak(folder, *arguments, **variables):
    command = [os.environ["NUNATAK_TEST_BINARY"], *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=120)


def apply(server, text, **variables):
    (server.folder / "declared.toml").write_text(text, newline="")
    variables = {"ANA_SECRET": "first", "WAREHOUSE": str(server.warehouse)} | variables
    return nunatak(
        server.folder,
        "apply",
        "declared.toml",
        NUNATAK_URL=f"{server.uri}/",
        NUNATAK_CREDENTIAL=server.credential,
        **variables,
    )


def test_declarations_are_applied_once_and_then_only_where_they_differ(tmp_path, database, stack):
    server = stack.enter_context(Server(tmp_path, database, allow_hosts="127.0.0.1"))
    # `apply` tries out new keys, at a store that is never up.
    keyed = """
        [catalogs.cloud]
        properties = { default-base-location = "s3://b/wh", "table-default.format-version" = 3 }
        storageConfigInfo.storageType = "S3"
        storageConfigInfo.endpoint = "http://127.0.0.1:1"
        storageConfigInfo.credentials = { accessKeyId = "a", secretAccessKey = "${KEY}" }
    """
    assert "Created catalog sales" in apply(server, DECLARED + keyed, KEY="one").stdout
    ana = server.api("sales", "ana:first")
    assert ok(ana("GET", "namespaces?parent=shop"))["namespaces"] == [["shop", "eu"]]
    assert ana("POST", "namespaces", {"namespace": ["hers"]}).status_code == 403

    server.manage("PUT", "catalogs/sales", {"properties": {"by": "hand"}})
    before = server.manage("GET", "catalogs")
    as_windows_saves_it = "\ufeff" + (DECLARED + keyed).replace("\n", "\r\n")
    assert apply(server, as_windows_saves_it, KEY="one").stdout == "Nothing to change.\n"
    assert server.manage("GET", "catalogs") == before and ana("GET", "namespaces").ok

    changed = apply(server, DECLARED + keyed, KEY="two", ANA_SECRET="second")
    assert changed.stdout == "Set the credential of ana\nUpdated catalog cloud\n"
    assert ana("GET", "namespaces").status_code == 401 and server.token("ana:second")


def test_a_bad_declaration_is_named_and_no_secret_is_quoted(tmp_path):
    with Server(tmp_path) as server:
        for text, cause in (
            (DECLARED.replace("heldBy", "holders"), "catalogs.sales.roles.reader.holders"),
            (DECLARED.replace("TABLE_READ_DATA", "READ"), "READ"),
            (DECLARED.replace("ANA_SECRET", "UNSET"), "UNSET is not set"),
            (DECLARED.replace('type = "namespace"', 'type = "catalog"'), "`namespace` is not a field"),
            (DECLARED.replace('"FILE"', '"FILE", allowedLocation = []'), "`allowedLocation` is not a field"),
            (DECLARED.replace("default-base-location", "a.b = 1, default-base-location"), "quote a key"),
            (
                'catalogs.all.connectionConfigInfo = { connectionType = "ROUTED", route = [] }',
                "`route` is not a field",
            ),
            ('principals.ana.clientId = "a"', "clientId needs a clientSecret"),
            ('principals.root.clientSecret = "hunter2"', "would end this run"),
            ('principals.ana = "hunter2"', "principals.ana"),
            ("\nkey = hunter2", "line 2"),
        ):
            done = apply(server, text)
            assert done.returncode == 1 and cause in done.stderr and "hunter2" not in done.stderr, done.stderr
        assert len(server.manage("GET", "principal-roles")["roles"]) == 1
        assert "catalog sales: " in apply(server, DECLARED, WAREHOUSE="/elsewhere").stderr
        generated = apply(server, "[principals.bo]").stdout
        assert server.token(re.search(r"once: (\S+)", generated)[1])


def fill(server):
    """Makes something of every kind, and returns a function that reads it all back from a server."""
    assert apply(server, DECLARED).returncode == 0
    server.create_tables("default", t=None, **{"é 'x\\": None})
    ok(server.api("default")("POST", TABLE, set_property("k")))
    server.create_catalog(
        "sealed", "s3://b/wh", storageType="S3", credentials={"accessKeyId": "a", "secretAccessKey": "b"}
    )
    ok(server.api("default")("POST", "namespaces/ns/generic-tables", {"name": "g", "format": "csv"}))
    trial = server.manage(
        "POST", "catalogs/sales/imports", {"from": "default", "dryRun": True, "sourceEntries": "remove"}
    )
    report = f"catalogs/sales/imports/{trial['id']}"
    wait_until("the import has ended", lambda: server.manage("GET", report)["state"] == "finished")
    token = server.token()

    def state(server):
        paths = [
            "catalog/v1/default/namespaces/ns/tables",
            f"catalog/v1/default/{TABLE}",
            "catalog/v1/sealed/namespaces",
            "catalog/polaris/v1/default/namespaces/ns/generic-tables/g",
            f"management/v1/{report}/items",
        ]
        paths += ["catalog/v1/sales/namespaces/shop%1Feu", "management/v1/audit?action=commit-table"]
        paths += [
            f"management/v1/{path}"
            for path in ("catalogs", "principals", "catalogs/sales/catalog-roles/reader/grants")
        ]
        assert server.api("sales", "ana:first")("GET", "namespaces").ok
        return [
            ok(requests.get(f"{server.origin}/api/{path}", headers={"Authorization": f"Bearer {token}"}))
            for path in paths
        ]

    return state


@pytest.mark.postgres
def test_a_server_moves_from_sqlite_to_postgres_and_is_restored_from_a_dump(tmp_path):
    target = new_postgres_database()
    restored = new_postgres_database()
    with Server(tmp_path) as server:
        state = fill(server)
        before = state(server)
        credential = server.credential
        assert "stop it first" in nunatak(tmp_path, "copy-database", "--to", target).stderr
    copied = nunatak(tmp_path, "copy-database", "--to", target)
    assert copied.returncode == 0 and "NUNATAK_SECRET_KEY" in copied.stdout, copied.stderr
    assert "give an empty one" in nunatak(tmp_path, "copy-database", NUNATAK_COPY_TO=target).stderr

    same = {"secret_key": (tmp_path / "nunatak-data/secret-key").read_text(), "root_credential": credential}
    with Server(tmp_path, database_url=target, **same) as server:
        assert state(server) == before
        taken = {"name": "u", "schema": SCHEMA, "location": before[1]["metadata"]["location"]}
        assert server.api("default")("POST", "namespaces/ns/tables", taken).status_code == 403
        subprocess.run(
            [f"{os.environ['NUNATAK_TEST_POSTGRES_BIN']}/pg_dump", "--file", tmp_path / "backup.sql", target],
            check=True,
        )
        later = ok(server.api("default")("POST", TABLE, set_property("later")))["metadata-location"]

    psql(restored, "--file", tmp_path / "backup.sql")
    with Server(tmp_path, database_url=restored, **same) as server:
        assert state(server) == before
        caught_up = server.api("default")(
            "POST", "namespaces/ns/register", {"name": "t", "metadata-location": later, "overwrite": True}
        )
        assert "later" in ok(caught_up)["metadata"]["properties"]


def test_a_running_sqlite_is_backed_up_and_restored(tmp_path):
    restored = tmp_path / "restored"
    restored.mkdir()
    with Server(tmp_path) as server:
        state = fill(server)
        before = state(server)
        with (
            contextlib.closing(sqlite3.connect(tmp_path / "nunatak-data/nunatak.db")) as live,
            contextlib.closing(sqlite3.connect(restored / "nunatak.db")) as backup,
        ):
            live.backup(backup)
    (restored / "secret-key").write_bytes((tmp_path / "nunatak-data/secret-key").read_bytes())
    with Server(
        tmp_path, data_dir=restored, allow_paths=server.warehouse, root_credential=server.credential
    ) as server:
        assert state(server) == before


@pytest.mark.postgres
def test_it_waits_for_postgres_alive_but_not_ready(tmp_path):
    port = free_port()
    database = new_postgres_database()
    origin = f"http://127.0.0.1:{port}"
    settings = {"NUNATAK_SECRET_KEY": "k" * 32, "NUNATAK_LISTEN": f"127.0.0.1:{port}"}
    with contextlib.closing(FaultProxy(database)) as proxy, contextlib.ExitStack() as server:
        with proxy.inject("lose-request", b""):
            environment = settings | {"NUNATAK_DATABASE_URL": proxy.url}
            server.enter_context(
                running([os.environ["NUNATAK_TEST_BINARY"], "serve"], port, cwd=tmp_path, env=environment)
            )
            wait_until("it has tried again", lambda: proxy.hits > 1)
            paths = ("health/live", "health/ready", "v1/config")
            assert [requests.get(f"{origin}/{path}").status_code for path in paths] == [200, 503, 503]
            assert "waiting for its database" in nunatak(tmp_path, "health", NUNATAK_URL=origin).stderr
        wait_until("it is ready", lambda: nunatak(tmp_path, "health", NUNATAK_URL=origin).returncode == 0)
    missing = nunatak(tmp_path, "serve", **settings, NUNATAK_DATABASE_URL=f"{database}_missing")
    assert missing.returncode == 1 and "does not exist" in missing.stderr


@on_backends("hadoop-gcs")
def test_a_shutdown_finishes_the_commit_in_progress(backend, federating_server, api, table, tmp_path):
    reached = threading.Event()
    released = threading.Event()
    with (
        ThreadPoolExecutor(1) as pool,
        backend.proxy.inject(lambda: (reached.set(), released.wait()), backend.swap_marker),
    ):
        commit = pool.submit(api, "POST", table, set_property("k"))
        assert reached.wait(60)
        federating_server.process.terminate()
        try:
            wait_until(
                "it refuses new clients",
                lambda: not is_listening(int(federating_server.origin.rsplit(":", 1)[1])),
            )
            assert federating_server.process.poll() is None
        finally:
            released.set()
        ok(commit.result())
    assert federating_server.process.wait() == 0
    with backend.server(tmp_path / "next") as server:
        assert "k" in ok(server.api("ext")("GET", table))["metadata"]["properties"]


def test_it_serves_tls_and_a_silent_client_holds_up_nobody(tmp_path, monkeypatch):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    for name, pem in (
        ("ca", authority.cert_pem),
        ("cert", issued.cert_chain_pems[0]),
        ("key", issued.private_key_pem),
        ("other", authority.private_key_pem),
    ):
        pem.write_to_path(tmp_path / name)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca"))
    with (
        Server(tmp_path, tls_cert="cert", tls_key="key") as server,
        socket.create_connection(("127.0.0.1", int(server.origin.rsplit(":", 1)[1]))),
    ):
        assert server.uri.startswith("https://")
        server.create_tables("default", t=None)
        assert nunatak(tmp_path, "health", NUNATAK_URL=server.origin, SSL_CERT_FILE="ca").returncode == 0
        assert nunatak(tmp_path, "health", NUNATAK_URL=server.origin.replace("https", "http")).returncode == 1
    for key, cause in (("other", "together"), ("ca", "PEM private key"), ("", "both")):
        assert (
            cause
            in nunatak(
                tmp_path, "serve", NUNATAK_LISTEN="127.0.0.1:0", NUNATAK_TLS_CERT="cert", NUNATAK_TLS_KEY=key
            ).stderr
        )


def test_a_renewed_certificate_is_served_without_a_restart_and_a_broken_one_is_not(tmp_path):
    old, new = trustme.CA(), trustme.CA()
    for name, authority in (("old", old), ("new", new)):
        (tmp_path / name).mkdir()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(tmp_path / name / "ca")
        issued.cert_chain_pems[0].write_to_path(tmp_path / name / "cert")
        issued.private_key_pem.write_to_path(tmp_path / name / "key")
    (tmp_path / "current").symlink_to("old")

    def is_from(name):
        with contextlib.suppress(requests.exceptions.SSLError):
            return requests.get(f"{server.origin}/health/ready", verify=tmp_path / name / "ca").ok
        return False

    with Server(tmp_path, tls_cert="current/cert", tls_key="current/key") as server:
        (tmp_path / "old" / "cert").write_bytes((tmp_path / "new" / "cert").read_bytes())
        wait_until("the mismatch is logged", lambda: "cannot be used together" in server.output())
        assert is_from("old") and not is_from("new")

        # This is how Kubernetes renews a Secret.
        (tmp_path / "next").symlink_to("new")
        (tmp_path / "next").rename(tmp_path / "current")
        wait_until("the new certificate is served", lambda: is_from("new"))
        assert not is_from("old")


def test_behind_a_proxy_clients_are_given_the_public_address(tmp_path):
    port = free_port()
    with (
        contextlib.closing(FaultProxy(f"http://127.0.0.1:{port}")) as proxy,
        Server(tmp_path, listen=f"127.0.0.1:{port}", public_url=f"{proxy.url}/") as server,
    ):
        assert server.origin == proxy.url
        assert (
            server.config("default").json()["defaults"]["oauth2-server-uri"]
            == f"{proxy.url}/api/catalog/v1/oauth/tokens"
        )


def test_metrics_and_logs_tell_what_happened_without_names(tmp_path):
    with Server(tmp_path, log_format="json") as server:
        server.create_tables("default", t=None, private=None)
        server.create_catalog("private", f"{server.warehouse.as_uri()}/h", {"connectionType": "HADOOP"})
        ok(server.api("private")("GET", "namespaces"))
        api = server.api("default")
        ok(api("GET", TABLE))
        api("BREW", "private")
        stale = set_property("k") | {
            "requirements": [{"type": "assert-current-schema-id", "current-schema-id": 9}]
        }
        api("POST", TABLE, stale, **{"X-Request-ID": "job-7"})
        server.hold_no_drops("default")
        ok(api("DELETE", "namespaces/ns/tables/private?purgeRequested=true"))

        def scrape():
            lines = requests.get(f"{server.origin}/metrics").text.splitlines()
            return {
                line.rsplit(" ", 1)[0]: float(line.rsplit(" ", 1)[1])
                for line in lines
                if line and line[0] != "#"
            }

        wait_until("the purge is counted", lambda: scrape()['nunatak_jobs_total{outcome="finished"}'] == 1)
        metrics = scrape()
        route = "/api/catalog/v1/{prefix}/namespaces/{namespace}/tables/{table}"
        for series in (
            f'nunatak_http_requests_total{{method="POST",route="{route}",status="409"}}',
            f'nunatak_http_request_duration_seconds_bucket{{method="GET",route="{route}",le="+Inf"}}',
            'nunatak_http_requests_total{method="other",route="other",status="404"}',
            'nunatak_commit_conflicts_total{cause="requirement"}',
            'nunatak_upstream_duration_seconds_count{backend="HADOOP",outcome="answered"}',
        ):
            assert metrics[series] == 1
        assert metrics['nunatak_metadata_cache_requests_total{result="hit"}'] > 0 and "private" not in str(
            metrics
        )
        (line,) = [json.loads(line) for line in server.output().splitlines() if "job-7" in line]
        assert (line["span"]["request_id"], line["status"], line["route"]) == ("job-7", 409, route)
