"""Vended credentials on a real MinIO. No client here has storage keys of its own."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.catalog import load_catalog

from support.payloads import catalog_body
from support.processes import free_port, wait_until
from support.proxy import FaultProxy
from support.replies import ok, statuses
from support.server import Server
from support.servers import s3
from support.servers.s3 import allowed, client_from
from support.stand_ins.http import stand_in

pytestmark = pytest.mark.s3
VENDED = "vended-credentials"
TABLE = "namespaces/ns/tables/t"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(endpoint):
    return s3.new_bucket(endpoint)


def storage(endpoint, **extra):
    role = "arn:aws:iam::123456789012:role/lake"
    return {"storageType": "S3", "endpoint": endpoint, "roleArn": role, "credentials": s3.KEYS} | extra


@pytest.fixture
def server(tmp_path, endpoint, bucket):
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        server.create_catalog("lake", f"s3://{bucket}/wh", **storage(endpoint))
        yield server


def test_pyiceberg_and_duckdb_write_and_read_with_only_a_login(tmp_path, database, endpoint, bucket, duckdb):
    # The catalog has no keys, so the server finds these through AWS's standard credential chain.
    chain = {"AWS_ACCESS_KEY_ID": s3.KEYS["accessKeyId"], "AWS_SECRET_ACCESS_KEY": s3.KEYS["secretAccessKey"]}
    with Server(tmp_path, database, chain | {"HOME": str(tmp_path)}, allow_hosts="127.0.0.0/8") as server:
        server.create_catalog("lake", f"s3://{bucket}/wh", storageType="S3", endpoint=endpoint)
        credential = server.create_user("lake", "engineer", "CATALOG_MANAGE_CONTENT")
        catalog = load_catalog("lake", uri=server.uri, warehouse="lake", credential=credential)
        catalog.create_namespace("ns")
        rows = pa.table({"id": [1, 2]})
        with catalog.create_table_transaction("ns.snake", rows.schema) as transaction:
            transaction.append(rows)

        duckdb.execute(
            "ATTACH 'lake' AS lake (TYPE iceberg, ENDPOINT '{}', CLIENT_ID '{}', CLIENT_SECRET '{}')".format(
                server.uri, *credential.split(":")
            )
        )
        duckdb.execute("INSERT INTO lake.ns.snake VALUES (3); DELETE FROM lake.ns.snake WHERE id = 1")
        duckdb.execute("CREATE TABLE lake.ns.duck AS SELECT id * 10 AS id FROM lake.ns.snake")
        catalog.load_table("ns.duck").append(rows)
        assert sorted(catalog.load_table("ns.snake").scan().to_arrow()["id"].to_pylist()) == [2, 3]
        assert duckdb.execute("SELECT id FROM lake.ns.duck ORDER BY id").fetchall() == [
            (1,),
            (2,),
            (20,),
            (30,),
        ]

        folder = catalog.load_table("ns.snake").location().split("/", 3)[3]
        s3.client(endpoint).put_object(Bucket=bucket, Key=f"{folder}/marker/")
        server.hold_no_drops("lake")
        catalog.purge_table("ns.snake")
        wait_until("the purge ends", lambda: "purged a dropped table" in server.output())
        assert [key for key in s3.keys_below(endpoint, bucket, folder) if not key.endswith("/")] == []
        assert s3.keys_below(endpoint, bucket, "wh/ns/duck")


def test_a_credential_reaches_its_table_alone_and_writes_only_if_granted(server, endpoint, bucket):
    server.create_tables("lake", **{name: f"s3://{bucket}/wh/{name}" for name in ("t", "t2", "sibling")})
    keys = [f"wh/{name}/file" for name in ("t", "t2", "sibling")] + ["wh/t.txt", "outside"]
    for key in keys:
        s3.client(endpoint).put_object(Bucket=bucket, Key=key, Body=b"x")

    for privilege, writes in (("TABLE_READ_DATA", False), ("TABLE_WRITE_DATA", True)):
        api = server.api("lake", server.create_user("lake", privilege, privilege, table="ns.t"))
        loaded = api("GET", TABLE, delegation=f"remote-signing, {VENDED}").json()
        (credential,) = loaded["storage-credentials"]
        assert (
            credential["prefix"] == f"s3://{bucket}/wh/t"
            and credential["config"].items() <= loaded["config"].items()
        )
        assert s3.KEYS["secretAccessKey"] not in str(loaded)
        vended = client_from(endpoint, credential["config"])
        assert [allowed(vended.get_object, Bucket=bucket, Key=key) for key in keys] == [True] + [False] * 4
        assert [allowed(vended.put_object, Bucket=bucket, Key=key) for key in keys] == [writes] + [False] * 4
        assert allowed(vended.create_multipart_upload, Bucket=bucket, Key="wh/t/big") == writes
        prefixes = ["wh/t/", "wh/t", "wh/t2/", "wh/", ""]
        assert [allowed(vended.list_objects_v2, Bucket=bucket, Prefix=p) for p in prefixes] == [True] + [
            False
        ] * 4
        assert allowed(vended.delete_object, Bucket=bucket, Key=keys[0]) == writes

    blind = server.api("lake", server.create_user("lake", "blind", "TABLE_FULL_METADATA"))
    assert "s3.access-key-id" not in blind("GET", TABLE, delegation=VENDED).json()["config"]
    assert blind("GET", f"{TABLE}/credentials").status_code == 403
    assert server.api("lake")("GET", TABLE).json()["config"]["s3.endpoint"] == endpoint
    assert "storage-credentials" not in server.api("lake")("GET", TABLE).json()


def test_wildcards_in_names_and_locations_widen_nothing(server, endpoint, bucket):
    server.create_tables(
        "lake", **{"*?$'\"": None, "star": f"s3://{bucket}/wh/v*", "victim": f"s3://{bucket}/wh/victim"}
    )
    api = server.api("lake")
    odd = api("GET", "namespaces/ns/tables/%2A%3F%24%27%22", delegation=VENDED).json()
    own_key = odd["metadata"]["location"].split("/", 3)[3] + "/file"
    assert allowed(client_from(endpoint, odd["config"]).put_object, Bucket=bucket, Key=own_key)
    for loaded in (odd, api("GET", "namespaces/ns/tables/star", delegation=VENDED).json()):
        assert not allowed(
            client_from(endpoint, loaded["config"]).put_object, Bucket=bucket, Key="wh/victim/file"
        )


def test_a_table_may_span_buckets_and_keeps_access_to_where_it_was(server, endpoint, bucket):
    second = s3.new_bucket(endpoint)
    server.create_catalog(
        "wide", f"s3a://{bucket}/wide", **storage(endpoint, allowedLocations=[f"s3n://{second}/data"])
    )
    server.create_tables("wide", t=f"s3a://{bucket}/wide/old")
    api = server.api("wide")
    assert (
        api("GET", f"{TABLE}/credentials").json()["storage-credentials"][0]["prefix"]
        == f"s3a://{bucket}/wide/old"
    )
    updates = [{"action": "set-location", "location": f"s3://{bucket}/wide/new"}]
    updates += [{"action": "set-properties", "updates": {"write.data.path": f"s3://{second}/data/t"}}]
    assert api("POST", TABLE, {"updates": updates}).ok
    vended = client_from(endpoint, api("GET", TABLE, delegation=VENDED).json()["config"])
    places = [(bucket, "wide/old/f"), (bucket, "wide/new/f"), (second, "data/t/f"), (second, "wide/new/f")]
    assert [allowed(vended.put_object, Bucket=name, Key=key) for name, key in places] == [
        True,
        True,
        True,
        False,
    ]


def test_no_credential_is_given_for_another_tables_place(server, bucket):
    server.create_tables("lake", theirs=f"s3://{bucket}/wh/theirs")
    api = server.api("lake")
    for place in (
        f"s3a://{bucket}/wh/theirs/data",
        f"s3://{bucket}/wh",
        f"s3://{bucket}/elsewhere",
        "s3://other/wh/t",
    ):
        for staged in (True, False):
            for fields in ({"location": place}, {"properties": {"write.data.path": place}}):
                request = {"name": "t", "schema": {"fields": []}, "stage-create": staged} | fields
                assert api("POST", "namespaces/ns/tables", request, VENDED).status_code == 403
        assert api("GET", f"{TABLE}/credentials?staged={place}").status_code == 403


def test_clients_can_renew_and_a_conditional_load_always_brings_credentials(server, endpoint, bucket):
    server.create_tables("lake")
    credential = server.create_user("lake", "job", "TABLE_CREATE", "TABLE_WRITE_DATA")
    api = server.api("lake", credential)
    bearer = {"Authorization": f"Bearer {server.token(credential)}"}
    for staged in (True, False):
        request = {"name": "t", "schema": {"fields": []}, "stage-create": staged}
        created = api("POST", "namespaces/ns/tables", request, VENDED).json()
        assert int(created["config"]["s3.session-token-expires-at-ms"]) > (time.time() + 1700) * 1000
        refresh = f"{server.uri}/{created['config']['client.refresh-credentials-endpoint']}"
        (renewed,) = requests.get(refresh, headers=bearer).json()["storage-credentials"]
        key = created["metadata"]["location"].split("/", 3)[3] + "/file"
        assert allowed(client_from(endpoint, renewed["config"]).put_object, Bucket=bucket, Key=key)

    for etag in (api("GET", TABLE, delegation=VENDED).headers["ETag"], api("GET", TABLE).headers["ETag"]):
        assert api("GET", TABLE, delegation=VENDED, **{"If-None-Match": etag}).json()["storage-credentials"]
    server.manage("DELETE", "catalogs/lake/catalog-roles/job")
    assert api("GET", TABLE, delegation=VENDED, **{"If-None-Match": etag}).status_code == 403
    assert requests.get(refresh, headers=bearer).status_code == 403


def test_sts_is_asked_once_for_each_table_and_principal(server, endpoint, bucket):
    asked = []

    def relay(request, body):
        asked.append(parse_qs(body.decode()))
        reply = requests.post(endpoint, body, headers=dict(request.headers))
        return reply.status_code, {}, reply.content

    public = f"http://127.0.0.2:{free_port()}"
    with stand_in(relay) as sts:
        settings = storage(public, endpointInternal=endpoint, stsEndpoint=sts, externalId="x-1")
        server.create_catalog("split", f"s3://{bucket}/split", **settings)
        server.create_tables("split", t=None)
        for name in ("ana", "bo b"):
            api = server.api("split", server.create_user("split", name, "TABLE_READ_DATA"))
            with ThreadPoolExecutor(8) as pool:
                replies = list(
                    pool.map(lambda _, api=api: api("GET", TABLE, delegation=VENDED).json(), range(24))
                )
            assert {reply["config"]["s3.endpoint"] for reply in replies} == {public}
    assert [form["RoleSessionName"] for form in asked] == [
        ["nunatak-server"],
        ["nunatak-ana"],
        ["nunatak-bo_b"],
    ]
    assert all(form["ExternalId"] == ["x-1"] for form in asked)
    records = server.manage("GET", "audit?action=vend-credentials")["records"]
    assert [(record["principal"], record["detail"]) for record in records] == [
        ("bo b", "read"),
        ("ana", "read"),
    ]


def test_the_storage_check_names_the_step_that_fails(server, endpoint, bucket):
    assert statuses(server.check_storage("lake")) == "passed passed passed passed passed passed"
    assert s3.keys_below(endpoint, bucket, "wh/") == []

    wrong_keys = s3.KEYS | {"secretAccessKey": "not-the-secret"}
    server.create_catalog(
        "keys", f"s3://{bucket}/a", **storage(endpoint, credentials=wrong_keys, roleArn=None)
    )
    server.create_catalog("bucket", "s3://no-such-bucket/a", **storage(endpoint))
    for catalog, cause in (("keys", "SignatureDoesNotMatch"), ("bucket", "does not exist")):
        check = server.check_storage(catalog)
        assert statuses(check) == "failed" + " skipped" * 5
        assert cause in check["write"]["message"] and "s3:PutObject" in check["write"]["fix"]

    def ignores_the_policy(*_):
        request = AWSRequest(
            "POST",
            endpoint,
            {"Content-Type": "application/x-www-form-urlencoded"},
            "Action=AssumeRole&Version=2011-06-15",
        )
        SigV4Auth(Credentials(*s3.KEYS.values()), "sts", "us-east-1").add_auth(request)
        return 200, {}, requests.post(endpoint, request.body, headers=dict(request.headers)).content

    for name, sts, expected in (
        (
            "no-sts",
            lambda *_: (403, {}, b"<Code>AccessDenied</Code>"),
            "passed passed passed failed skipped passed",
        ),
        ("lax-sts", ignores_the_policy, "passed passed passed passed failed passed"),
    ):
        with stand_in(sts) as address:
            server.create_catalog(
                name, f"s3://{bucket}/{name}", **storage(endpoint, stsEndpoint=address, roleArn=None)
            )
            assert statuses(server.check_storage(name)) == expected


def test_repeated_loads_ask_neither_the_store_nor_its_token_service(server):
    server.create_tables("lake", t=None)
    api = server.api("lake")
    first = api("GET", TABLE, delegation=VENDED).json()
    assert server.metric('nunatak_storage_operations_total{operation="vend"}') == 1
    series = ["nunatak_storage_operations_total", 'nunatak_database_statements_total{source="request"}']
    operations, statements = map(server.metric, series)
    assert [api("GET", TABLE, delegation=VENDED).json() for _ in range(5)] == [first] * 5
    assert list(map(server.metric, series)) == [operations, statements + 5]


def test_vending_resumes_by_itself_after_an_outage_of_sts(server, endpoint, bucket):
    with contextlib.closing(FaultProxy(endpoint)) as sts:
        server.create_catalog("split", f"s3://{bucket}/split", **storage(endpoint, stsEndpoint=sts.url))
        server.create_tables("split", t=None)
        api = server.api("split")
        with sts.inject("lose-request", b""):
            during = api("GET", TABLE, delegation=VENDED)
        assert (during.status_code, during.headers["Retry-After"]) == (503, "1")
        after = wait_until("it vends again", lambda: api("GET", TABLE, delegation=VENDED) or None)
        assert after.json()["storage-credentials"]


def test_the_delegation_header_of_old_clients_asks_for_credentials(server, endpoint, bucket):
    server.create_tables("lake", t=f"s3://{bucket}/wh/t")
    config = server.api("lake")("GET", TABLE, delegation="true").json()["config"]
    assert allowed(client_from(endpoint, config).put_object, Bucket=bucket, Key="wh/t/file")
    assert "storage-credentials" not in server.api("lake")("GET", TABLE, delegation="false").json()


def test_the_endpoint_ends_in_a_slash_for_clickhouse_or_where_it_was_given_one(server, endpoint, bucket):
    def endpoint_for(agent):
        loaded = server.api("lake")("GET", TABLE, delegation=VENDED, **{"User-Agent": agent}).json()
        return loaded["config"]["s3.endpoint"]

    server.create_tables("lake", t=None)
    assert [endpoint_for("PyIceberg/0.12"), endpoint_for("ClickHouse/26.1")] == [endpoint, f"{endpoint}/"]
    server.manage("PUT", "catalogs/lake", {"storageConfigInfo": storage(f"{endpoint}/")})
    assert [endpoint_for("PyIceberg/0.12"), endpoint_for("ClickHouse/26.1")] == [f"{endpoint}/"] * 2


def mirror_of_a_table(server, endpoint, bucket):
    """Creates the catalog `copy`, which has been notified of `ns.t`."""
    server.create_tables("lake", t=f"s3://{bucket}/wh/t")
    file = server.api("lake")("POST", f"{TABLE}/unregister").json()["metadata-location"]
    body = catalog_body("copy", f"s3://{bucket}/wh", **storage(endpoint)) | {"type": "EXTERNAL"}
    server.manage("POST", "catalogs", body)
    server.grant("copy", "catalog_admin", "CATALOG_MANAGE_CONTENT")
    notification = {"notification-type": "CREATE", "payload": {"timestamp": 1, "metadata-location": file}}
    ok(server.api("copy")("POST", f"{TABLE}/notifications", notification))


def sign(api, endpoint, bucket, method):
    request = {
        "region": "us-east-1",
        "uri": f"{endpoint}/{bucket}/wh/t/file",
        "method": method,
        "headers": {},
    }
    return api("POST", f"{TABLE}/sign", request).status_code


def test_a_mirror_gives_only_read_access_even_to_a_writer(server, endpoint, bucket):
    mirror_of_a_table(server, endpoint, bucket)
    s3.client(endpoint).put_object(Bucket=bucket, Key="wh/t/file", Body=b"x")
    api = server.api("copy")
    vended = client_from(endpoint, api("GET", TABLE, delegation=VENDED).json()["config"])
    calls = [vended.get_object, vended.put_object, vended.delete_object]
    assert [allowed(call, Bucket=bucket, Key="wh/t/file") for call in calls] == [True, False, False]
    assert [sign(api, endpoint, bucket, method) for method in ("GET", "PUT")] == [200, 403]


@pytest.mark.parametrize(
    ("catalog", "key"),
    [
        ("copy", "polaris.config.enable.credential.vending"),
        ("front", "enable.credential.vending"),
        ("front", "polaris.config.allow-federated-catalogs-credential-vending"),
    ],
)
def test_an_external_catalog_can_switch_vending_off(server, endpoint, bucket, catalog, key):
    if catalog == "copy":
        mirror_of_a_table(server, endpoint, bucket)
    else:
        server.create_tables("lake", t=f"s3://{bucket}/wh/t")
        client_id, secret = server.credential.split(":")
        login = {"authenticationType": "OAUTH", "clientId": client_id, "clientSecret": secret}
        connection = {"connectionType": "ICEBERG_REST", "uri": server.uri, "remoteCatalogName": "lake"}
        connection |= {"authenticationParameters": login}
        server.create_catalog("front", f"s3://{bucket}/wh", connection, **storage(endpoint))
    api = server.api(catalog)
    assert "s3.secret-access-key" in api("GET", TABLE, delegation=VENDED).text

    assert "warnings" not in server.manage("PUT", f"catalogs/{catalog}", {"properties": {key: "false"}})
    loaded = api("GET", TABLE, delegation=f"{VENDED},remote-signing")
    assert ok(loaded)["config"]["s3.endpoint"] == endpoint
    assert "access-key" not in loaded.text and "sign" not in " ".join(loaded.json()["config"])
    assert ok(api("GET", f"{TABLE}/credentials")) == {"storage-credentials": []}
    assert sign(api, endpoint, bucket, "GET") == 403
