"""Logins, credentials and errors of REST upstreams, against a stand-in."""

import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.backends import on_backends
from support.payloads import SCHEMA, catalog_body, set_property
from support.processes import free_port, wait_until
from support.replies import ok, refusal, statuses
from support.server import Server
from support.servers import s3
from support.stand_ins.rest_catalog import LOADED, TABLE, error, upstream_and_server

OAUTH = {"authenticationType": "OAUTH", "clientId": "id", "clientSecret": "the-secret"}
VENDED = "vended-credentials"
KEYS = {"s3.access-key-id": "A", "s3.secret-access-key": "their-key", "s3.session-token-expires-at-ms": "9"}
PRIVATE = {"token": "their-token", "s3.signer.uri": "https://their-signer", "io-impl": "their.Class"}
PRIVATE |= {"client.refresh-credentials-endpoint": "v1/their-route", "s3.remote-signing-enabled": "true"}


@pytest.fixture
def upstream(tmp_path):
    with upstream_and_server(tmp_path) as upstream:
        yield upstream


def issue_tokens(upstream, lifetime):
    numbers = itertools.count(1)
    upstream.routes["POST /v1/oauth/tokens"] = lambda _: {
        "access_token": f"token-{next(numbers)}",
        "token_type": "Bearer",
        "expires_in": lifetime,
    }


def test_the_config_decides_the_routes_and_a_commit_is_forwarded_as_it_came(upstream):
    base = upstream.serve("/api", "a/b%2Fc")
    upstream.routes["GET /api/v1/config"]["overrides"] |= {
        "namespace-separator": "%2E",
        "uri": "http://127.0.0.1:1",
    }
    upstream.routes[f"GET {base}/namespaces/a%20b%2Ec%2Bd"] = {"properties": {"n": 1}}
    headers = {"header.X-Tenant": "sales", "header.X-Api-Key": "the-key"}
    api = upstream.connect(uri=f"{upstream.url}/api/v1/", remoteCatalogName="w h", properties=headers)
    assert ok(api("GET", "namespaces/a%20b%1Fc%2Bd"))["properties"] == {"n": "1"}
    assert upstream.received[0].query == {"warehouse": "w h"}
    assert {"x-tenant": "sales", "x-api-key": "the-key"}.items() <= upstream.received[-1].headers.items()
    assert upstream.server.manage("GET", "catalogs/ext")["connectionConfigInfo"]["properties"] == {
        "header.X-Tenant": "sales"
    }

    commit = {
        "requirements": [],
        "updates": [{"action": "add-schema", "schema": SCHEMA, "last-column-id": 1, "later": [2**63]}],
    }
    assert (
        ok(api("POST", TABLE, commit | {"identifier": {"namespace": ["x"], "name": "other"}}))["metadata"]
        == LOADED["metadata"]
    )
    assert json.loads(upstream.received[-1].body) == commit | {
        "identifier": {"namespace": ["ns"], "name": "t"}
    }

    before = len(upstream.received)
    assert api("GET", "namespaces/ns/tables/..%2F..%2Fother").status_code == 404
    assert api("GET", "namespaces/ns/views").status_code == 406 and len(upstream.received) == before
    assert not any("view" in endpoint for endpoint in upstream.server.config("ext").json()["endpoints"])


def test_listings_follow_every_page(upstream):
    upstream.serve()
    pages = {"": (["c"], "2"), "2": ([], "3 &"), "3 &": (["a", "b"], None)}

    def page(request):
        names, token = pages[request.query["pageToken"]]
        return {"namespaces": [[name] for name in names], "next-page-token": token}

    upstream.routes["GET /v1/namespaces"] = page
    api = upstream.connect()
    assert ok(api("GET", "namespaces"))["namespaces"] == [["a"], ["b"], ["c"]]
    pages["3 &"] = [], "2"
    assert "circle" in api("GET", "namespaces").text


def test_one_token_is_shared_and_renewed_once_on_a_401(upstream):
    upstream.serve()
    issue_tokens(upstream, 3600)
    api = upstream.connect(OAUTH | {"scopes": ["a", "b"]})
    with ThreadPoolExecutor(8) as pool:
        assert all(reply.ok for reply in pool.map(lambda _: api("GET", TABLE), range(16)))
    (login,) = upstream.requests_to("/tokens")
    assert login.form == {
        "grant_type": "client_credentials",
        "scope": "a b",
        "client_id": "id",
        "client_secret": "the-secret",
    }

    route = f"POST /v1/{TABLE}"
    upstream.routes[route] = lambda request: (
        LOADED if request.headers["authorization"] == "Bearer token-2" else error(401)
    )
    ok(api("POST", TABLE, set_property("k")))
    upstream.routes[route] = error(401)
    reply = api("POST", TABLE, set_property("k"))
    assert refusal(reply) == (502, "BadGatewayException") and "Catalog ext" in reply.text
    assert len(upstream.requests_to("/tokens")) == 3

    upstream.routes[route] = lambda request: error(
        400, message=f"You sent {request.headers['authorization']}"
    )
    assert "token-3" not in api("POST", TABLE, set_property("k")).text


def test_a_token_is_renewed_before_it_expires(upstream):
    upstream.serve()
    issue_tokens(upstream, 1)
    api = upstream.connect(OAUTH)
    wait_until(
        "a later token is used",
        lambda: ok(api("GET", TABLE)) and upstream.received[-1].headers["authorization"] == "Bearer token-3",
    )


def test_a_token_file_is_read_as_it_rotates_and_only_from_allowed_folders(upstream):
    upstream.serve()
    server = upstream.server
    server.warehouse.mkdir(exist_ok=True)
    file = server.warehouse / "token"
    api = upstream.connect({"authenticationType": "BEARER", "bearerTokenFile": str(file)})
    assert "bearerTokenFile" in api("GET", TABLE).text
    for content, token in (("first\n", "first"), ("\ufeff second\r\n", "second")):
        file.write_text(content)
        ok(api("GET", TABLE))
        assert upstream.received[-1].headers["authorization"] == f"Bearer {token}"

    file.unlink()
    (server.folder / "private").write_text("private")
    file.symlink_to(server.folder / "private")
    assert "NUNATAK_ALLOW_PATHS" in api("GET", TABLE).text


@pytest.mark.parametrize("in_config", [True, False])
def test_upstream_credentials_reach_writers_only_and_nothing_private_reaches_anyone(upstream, in_config):
    upstream.serve(defaults=PRIVATE | {"client.region": "eu-west-1"})
    offer = (
        {"config": KEYS | PRIVATE}
        if in_config
        else {
            "config": PRIVATE,
            "storage-credentials": [{"prefix": "s3://theirs/t", "config": KEYS | PRIVATE}],
        }
    )
    # The upstream sends its credentials whether or not it is asked for them.
    upstream.routes[f"GET /v1/{TABLE}"] = upstream.routes[f"POST /v1/{TABLE}"] = LOADED | offer
    server = upstream.server
    root = upstream.connect()
    reader, writer = (
        server.api("ext", server.create_user("ext", p, p, table="ns.t"))
        for p in ("TABLE_READ_DATA", "TABLE_WRITE_DATA")
    )

    loaded = ok(writer("GET", TABLE, delegation=VENDED))
    assert upstream.received[-1].headers["x-iceberg-access-delegation"] == VENDED
    passed = KEYS | {"client.refresh-credentials-endpoint": f"v1/ext/{TABLE}/credentials"}
    assert loaded["config"] == passed | {"client.region": "eu-west-1"}
    assert loaded["storage-credentials"] == [{"prefix": "s3://theirs/t", "config": passed}]
    assert ok(writer("GET", f"{TABLE}/credentials"))["storage-credentials"] == loaded["storage-credentials"]

    others = [
        reader("GET", TABLE, delegation=f"{VENDED},remote-signing"),
        reader("GET", f"{TABLE}/credentials"),
    ]
    others += [writer("GET", TABLE), root("POST", TABLE, set_property("k")), server.config("ext")]
    assert all(
        reply.ok and "their-" not in reply.text and "their.Class" not in reply.text for reply in others
    )

    connection = {"connectionType": "ICEBERG_REST", "uri": upstream.url}
    for passing, gets in (("readers", [True, True]), ("nobody", [False, False])):
        server.manage(
            "PUT",
            "catalogs/ext",
            {"connectionConfigInfo": connection | {"properties": {"nunatak.pass-credentials-to": passing}}},
        )
        assert [
            "their-key" in user("GET", TABLE, delegation=VENDED).text for user in (reader, writer)
        ] == gets


def test_an_unchanged_table_is_asked_for_every_time_and_sent_once(upstream):
    upstream.serve()
    api = upstream.connect()
    sent = []

    def publish(etag, table):
        def answer(request):
            if request.headers.get("if-none-match") == etag:
                return 304, None
            sent.append(etag)
            return table | {"config": KEYS}

        upstream.routes[f"GET /v1/{TABLE}"] = answer
        upstream.reply_headers = {"ETag": etag}

    for etag in ('"one"', 'W/"two"'):
        table = LOADED | {"metadata": LOADED["metadata"] | {"new-field": etag}}
        publish(etag, table)
        assert [ok(api("GET", TABLE)) for _ in range(3)] == [table | {"config": {}}] * 3
    assert sent == ['"one"', 'W/"two"'] and len(upstream.requests_to("/t")) == 6

    # The ETag says nothing about credentials, nor about another choice of snapshots.
    assert ok(api("GET", TABLE, delegation=VENDED))["storage-credentials"]
    ok(api("GET", f"{TABLE}?snapshots=refs"))
    assert len(sent) == 4
    assert ok(api("GET", TABLE))["config"] == {}
    upstream.routes[f"GET /v1/{TABLE}"] = error(404, "NoSuchTableException")
    assert refusal(api("GET", TABLE)) == (404, "NoSuchTableException")


def test_an_upstream_with_no_credentials_to_give_still_creates_and_loads(upstream):
    upstream.serve()
    for route in (f"GET /v1/{TABLE}", "POST /v1/namespaces/ns/tables"):
        upstream.routes[route] = lambda request: (
            error(400) if "x-iceberg-access-delegation" in request.headers else LOADED
        )
    api = upstream.connect()
    ok(api("POST", "namespaces/ns/tables", {"name": "t", "schema": SCHEMA}, VENDED))
    assert [request.method for request in upstream.received].count("POST") == 1
    ok(api("POST", "namespaces/ns/tables", {"name": "t", "schema": SCHEMA, "stage-create": True}, VENDED))
    ok(api("GET", TABLE, delegation=VENDED))


def test_a_location_cannot_be_chosen_to_get_another_tables_upstream_credentials(upstream):
    upstream.serve()
    upstream.routes["GET /v1/namespaces"] = lambda request: {
        "namespaces": [] if "parent" in request.query else [["ns"]]
    }
    api = upstream.connect()
    for location, status in (("s3://theirs/t/data", 403), ("s3://theirs", 403), ("s3://theirs/t2", 200)):
        assert (
            api(
                "POST", "namespaces/ns/tables", {"name": "u", "schema": SCHEMA, "location": location}
            ).status_code
            == status
        )
    assert (
        api(
            "POST", "namespaces/ns/register", {"name": "u", "metadata-location": LOADED["metadata-location"]}
        ).status_code
        == 403
    )


def test_grants_end_with_a_drop_that_may_have_happened(upstream):
    upstream.serve()
    upstream.routes[f"DELETE /v1/{TABLE}"] = error(504)
    api = upstream.connect()
    reader = upstream.server.api(
        "ext", upstream.server.create_user("ext", "reader", "TABLE_READ_DATA", table="ns.t")
    )
    assert [
        reader("GET", TABLE).status_code,
        api("DELETE", TABLE).status_code,
        reader("GET", TABLE).status_code,
    ] == [200, 500, 403]


@on_backends("hadoop-s3")
def test_a_reader_gets_our_own_read_only_credential_and_no_table_takes_anothers_folder(backend, tmp_path):
    endpoint = backend.storage["endpoint"]
    bucket = backend.base.split("/")[2]
    base = f"s3://{bucket}/rest"
    (tmp_path / "theirs").mkdir()
    with (
        Server(tmp_path / "theirs", allow_hosts="127.0.0.1") as theirs,
        Server(tmp_path, allow_hosts="127.0.0.1") as ours,
    ):
        theirs.create_catalog("lake", base, **backend.storage)
        theirs.create_tables("lake", t=f"{base}/t")
        login = {"authenticationType": "BEARER", "bearerToken": theirs.token()}
        connection = {
            "connectionType": "ICEBERG_REST",
            "uri": theirs.uri,
            "remoteCatalogName": "lake",
            "authenticationParameters": login,
        }
        ours.create_catalog("ext", base, connection, **backend.storage)
        for privilege, writes in (("TABLE_READ_DATA", False), ("TABLE_WRITE_DATA", True)):
            user = ours.api("ext", ours.create_user("ext", privilege, privilege, table="ns.t"))
            vended = s3.client_from(endpoint, ok(user("GET", TABLE, delegation=VENDED))["config"])
            assert s3.allowed(vended.list_objects_v2, Bucket=bucket, Prefix="rest/t/")
            assert s3.allowed(vended.put_object, Bucket=bucket, Key="rest/t/file") == writes
        details = [
            record["detail"] for record in ours.manage("GET", "audit?action=vend-credentials")["records"]
        ]
        assert details == ["from the upstream", "read"]

        staged = "namespaces/ns/tables/new/credentials?staged="
        ok(theirs.api("lake")("POST", TABLE, set_property("write.data.path", f"{base}/files")))
        s3.client(endpoint).put_object(Bucket=bucket, Key="rest/files/a.parquet")
        places = [f"{base}/t", f"{base}/t/data", base, f"{base}/files", f"{base}/free"]
        assert [ours.api("ext")("GET", staged + place).status_code for place in places] == [403] * 4 + [200]


def test_each_upstream_failure_keeps_its_meaning(upstream):
    upstream.serve()
    api = upstream.connect()
    unknown = 500, "CommitStateUnknownException"
    for answer, on_commit, on_load in (
        (error(409), (409, "CommitFailedException"), 409),
        (error(404, "BaseException"), (404, "NoSuchTableException"), 404),
        (error(403), (403, "ForbiddenException"), 403),
        ((403, {"message": "The token has expired"}), (502, "BadGatewayException"), 502),
        (error(401), (502, "BadGatewayException"), 502),
        ((303, b""), (502, "BadGatewayException"), 502),
        (error(500), unknown, 502),
        ((502, b"<html>"), unknown, 502),
        (error(503), unknown, 503),
        ((200, b"<html>"), unknown, 502),
        ({"metadata": "text"}, unknown, 502),
    ):
        upstream.routes[f"GET /v1/{TABLE}"] = upstream.routes[f"POST /v1/{TABLE}"] = answer
        before = len(upstream.requests_to(TABLE))
        assert (refusal(api("POST", TABLE, set_property("k"))), api("GET", TABLE).status_code) == (
            on_commit,
            on_load,
        )
        assert len(upstream.requests_to(TABLE)) == before + 2
    assert not upstream.requests_to("/login")


def test_a_commit_is_sent_again_only_if_throttled_or_under_an_idempotency_key(upstream):
    upstream.serve(**{"idempotency-key-lifetime": "PT30M"})
    answers = iter([error(429), error(503), LOADED, error(503), error(409)])
    upstream.routes[f"POST /v1/{TABLE}"] = lambda _: next(answers)
    api = upstream.connect()
    ok(api("POST", TABLE, set_property("k")))
    assert len({request.headers["idempotency-key"] for request in upstream.requests_to(TABLE)}) == 1
    assert refusal(api("POST", TABLE, set_property("k"))) == (500, "CommitStateUnknownException")


def test_a_repeat_under_one_key_still_gives_the_upstreams_reason(upstream):
    upstream.serve()
    upstream.routes[f"POST /v1/{TABLE}"] = error(500, message="variant needs version 3")
    api = upstream.connect()
    key = {"Idempotency-Key": str(uuid.uuid4())}
    first, repeat = (api("POST", TABLE, set_property("k"), **key) for _ in range(2))
    assert refusal(repeat) == (500, "CommitStateUnknownException")
    assert "variant needs version 3" in first.text and repeat.text == first.text
    assert len(upstream.requests_to(TABLE)) == 1


def test_a_connection_is_checked_and_its_secrets_replaced_but_never_shown_or_redirected(upstream):
    upstream.serve()
    token = {"access_token": "t", "token_type": "bearer"}
    upstream.routes["POST /v1/oauth/tokens"] = lambda request: (
        token
        if request.form["client_secret"] == "right-secret"
        else (401, {"error": "invalid_client", "error_description": str(request.form)})
    )
    server = upstream.server
    upstream.connect(OAUTH)
    check = server.check("ext", "connection")
    assert (
        statuses(check) == "failed skipped skipped"
        and "invalid_client" in check["list-namespaces"]["message"]
    )

    def update(credential=None, **fields):
        connection = server.manage("GET", "catalogs/ext")["connectionConfigInfo"] | fields
        return server.try_to_manage("PUT", "catalogs/ext", {"connectionConfigInfo": connection}, credential)

    manager = server.create_user("ext", "manager", "CATALOG_MANAGE_CONTENT")
    right = OAUTH | {"clientSecret": "right-secret"}
    ok(update(manager, authenticationParameters=right))
    for widening in ({"header.X-Tenant": "a"}, {"nunatak.pass-credentials-to": "readers"}):
        assert update(manager, properties=widening).status_code == 403
    ok(update(properties={"header.X-Tenant": "a"}))
    assert statuses(server.check("ext", "connection")) == "passed passed passed"

    elsewhere = f"http://127.0.0.1:{free_port()}"
    assert "needs its secrets again" in update(uri=elsewhere).text
    assert update(manager, uri=elsewhere, authenticationParameters=right).status_code == 403
    assert update(connectionType="UNITY").status_code == 400
    ok(update(uri=elsewhere, authenticationParameters=right))
    dead = server.api("ext")("POST", TABLE, set_property("k"))
    assert dead.status_code == 503 and "Catalog ext" in dead.text

    stored = b"".join(file.read_bytes() for file in (server.folder / "nunatak-data").glob("*.*"))
    shown = str(
        [server.manage("GET", "catalogs"), server.manage("GET", "audit"), check, server.output(), stored]
    )
    assert "the-secret" not in shown and "right-secret" not in shown and "manager" in str(stored)


def test_bad_connections_are_refused_by_name(tmp_path):
    rest = {"connectionType": "ICEBERG_REST", "uri": "https://catalog.invalid"}
    with Server(tmp_path) as server:
        for connection, cause in (
            ({"connectionType": "BIGQUERY"}, "HADOOP"),
            ({"connectionType": "ICEBERG_REST"}, "needs uri"),
            ({"connectionType": "GLUE"}, "needs region"),
            ({"connectionType": "HIVE", "uri": "http://hive.invalid"}, "thrift://"),
            ({"connectionType": "HIVE", "uri": "thrift://127.0.0.1:1"}, "NUNATAK_ALLOW_HOSTS"),
            ({"connectionType": "HADOOP", "warehouse": "file:///"}, "NUNATAK_ALLOW_PATHS"),
            ({"connectionType": "HADOOP", "properties": {"s3.secret-access-key": "hunter2"}}, "credentials"),
            (rest | {"uri": "http://127.0.0.1:1"}, "NUNATAK_ALLOW_HOSTS"),
            (rest | {"uri": "https://me:hunter2@catalog.invalid"}, "password"),
            (rest | {"preset": "other"}, "S3_TABLES"),
            (rest | {"properties": {"header.Host": "x"}}, "header.Host"),
            (rest | {"properties": {"nunatak.timeout-seconds": "0"}}, "nunatak.timeout-seconds"),
            (rest | {"authenticationParameters": {"authenticationType": "OAUTH"}}, "clientSecret"),
            (rest | {"authenticationParameters": {"authenticationType": "GCP"}}, "NUNATAK_ALLOW_HOSTS"),
            (
                rest
                | {
                    "authenticationParameters": {
                        "authenticationType": "BEARER",
                        "bearerTokenFile": "/nowhere",
                    }
                },
                "NUNATAK_ALLOW_PATHS",
            ),
        ):
            reply = server.try_to_manage(
                "POST", "catalogs", catalog_body("bad", server.warehouse.as_uri(), connection)
            )
            assert reply.status_code == 400 and cause in reply.text and "hunter2" not in reply.text, (
                reply.text
            )


def test_functions_and_unregistering_pass_through_only_to_an_upstream_that_has_them(upstream):
    functions = "/v1/{prefix}/namespaces/{namespace}/functions"
    added = [f"GET {functions}", f"GET {functions}/{{function}}"]
    added += ["POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/unregister"]
    upstream.serve(endpoints=added)
    upstream.serve("/plain")
    definition = {"definition-id": "", "parameters": [], "return-type": "int", "function-type": "udf"}
    definition |= {"current-version-id": 1, "versions": [], "new-field": 2**62}
    metadata = {"function-uuid": "9c12d441-03fe-4693-9a96-a0705ddf69c1", "format-version": 1}
    function = {"metadata": metadata | {"definitions": [definition], "definition-log": []}}
    listing = {
        "": {"identifiers": [["ns", "z"]], "next-page-token": "2"},
        "2": {"identifiers": [["ns", "a b"]]},
    }
    upstream.routes["GET /v1/namespaces/ns/functions"] = lambda request: listing[request.query["pageToken"]]
    upstream.routes["GET /v1/namespaces/ns/functions/a%20b"] = function
    upstream.routes[f"POST /v1/{TABLE}/unregister"] = LOADED | {"config": KEYS}
    server = upstream.server
    api = upstream.connect()

    assert ok(api("GET", "namespaces/ns/functions"))["identifiers"] == [["ns", "a b"], ["ns", "z"]]
    assert ok(api("GET", "namespaces/ns/functions/a%20b")) == function
    for missing in ("nope", "..%2Ftables%2Ft"):
        assert refusal(api("GET", f"namespaces/ns/functions/{missing}")) == (404, "NoSuchFunctionException")
    assert ok(api("POST", f"{TABLE}/unregister")) == LOADED
    assert set(added) <= set(server.config("ext").json()["endpoints"])

    connection = {"connectionType": "ICEBERG_REST", "uri": f"{upstream.url}/plain"}
    server.create_catalog("plain", server.warehouse.as_uri(), connection)
    server.create_tables("default")
    for catalog, lacking in {"plain": added, "default": added[:2]}.items():
        assert not set(lacking) & set(server.config(catalog).json()["endpoints"])
        assert server.api(catalog)("GET", "namespaces/ns/functions").status_code == 406


@pytest.mark.parametrize(
    ("route", "kind", "expected"),
    [
        ("namespaces/ns/tables", "NoSuchNamespaceException", "passed failed skipped"),
        (TABLE, "NoSuchTableException", "passed passed failed"),
    ],
)
def test_the_check_reports_a_name_that_is_always_listed_and_never_found(upstream, route, kind, expected):
    upstream.serve()
    upstream.routes[f"GET /v1/{route}"] = error(404, kind)
    upstream.connect()
    assert statuses(upstream.server.check("ext", "connection")) == expected


@pytest.mark.parametrize(
    ("load", "status", "drops"),
    [
        (error(500), 502, []),
        (error(503), 503, []),
        (error(404, "NoSuchTableException"), 404, []),
        (error(404, "NotFoundException"), 204, ["false"]),
        (error(403), 204, ["false"]),
        (error(400), 204, ["false"]),
        (LOADED | {"metadata": LOADED["metadata"] | {"format-version": 99}}, 204, ["false"]),
    ],
    ids=["fails", "is-down", "has-no-table", "has-no-file", "forbids", "refuses", "has-a-later-format"],
)
def test_no_purge_is_asked_for_a_table_that_cannot_be_checked(upstream, load, status, drops):
    upstream.serve()
    upstream.routes[f"GET /v1/{TABLE}"] = load
    assert upstream.connect()("DELETE", f"{TABLE}?purgeRequested=true").status_code == status
    assert [
        request.query["purgeRequested"] for request in upstream.received if request.method == "DELETE"
    ] == drops
