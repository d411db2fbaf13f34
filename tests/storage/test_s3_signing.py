"""Remote signing on a real SeaweedFS that has static keys and no STS, and on a real MinIO."""

import base64
import hashlib
import io
import re

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog import load_catalog

from support.replies import statuses
from support.server import Server
from support.servers import s3
from support.stand_ins.http import stand_in

pytestmark = pytest.mark.s3
TABLE = "namespaces/ns/tables/t"


@pytest.fixture(scope="module", params=["seaweedfs", "minio"])
def store(request):
    return request.param


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory, store):
    with getattr(s3, store)(tmp_path_factory.mktemp(store)) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(endpoint):
    return s3.new_bucket(endpoint)


@pytest.fixture
def server(tmp_path, store, endpoint, bucket):
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        storage = {"storageType": "S3", "endpoint": endpoint, "credentials": s3.KEYS}
        server.create_catalog("lake", f"s3://{bucket}/wh", **storage, stsUnavailable=store == "seaweedfs")
        yield server


without_sts = pytest.mark.parametrize("store", ["seaweedfs"], indirect=True)


@without_sts
def test_pyiceberg_writes_and_reads_by_remote_signing(server):
    credential = server.create_user("lake", "engineer", "CATALOG_MANAGE_CONTENT")
    asking = {"header.X-Iceberg-Access-Delegation": "remote-signing"}
    catalog = load_catalog("lake", uri=server.uri, warehouse="lake", credential=credential, **asking)
    catalog.create_namespace("ns")
    rows = pa.table({"id": [1, 2], "kind": ["a b", "é=+"]})
    with catalog.create_table_transaction("ns.t", rows.schema) as transaction:
        transaction.append(rows)
    table = catalog.load_table("ns.t")
    with table.update_spec() as update:
        update.add_identity("kind")
    table.append(rows)
    table.delete("id = 1")
    assert catalog.load_table("ns.t").scan().to_arrow()["kind"].to_pylist() == ["é=+", "é=+"]
    catalog.create_table("ns.other", rows.schema).append(rows)
    assert len(table.scan().to_arrow()) == 2
    assert statuses(server.check_storage("lake")) == "passed passed passed skipped skipped passed"


@without_sts
def test_a_store_that_turns_out_to_have_no_sts_still_serves_loads(server, endpoint, bucket):
    with stand_in(lambda *_: (403, {}, b"<Code>AccessDenied</Code>")) as sts:
        storage = {"storageType": "S3", "endpoint": endpoint, "stsEndpoint": sts, "credentials": s3.KEYS}
        server.create_catalog("hopeful", f"s3://{bucket}/h", **storage)
        server.create_tables("hopeful", t=None)
        api = server.api("hopeful")
        assert "storage-credentials" not in api("GET", TABLE, delegation="vended-credentials").json()
        either = api("GET", TABLE, delegation="vended-credentials,remote-signing")
        assert "remote-signing-config" in either.json()
        refused = api("GET", f"{TABLE}/credentials")
        assert refused.status_code == 502 and "STS" in refused.text


def test_without_a_role_the_store_narrows_the_catalogs_own_keys(server, endpoint, bucket):
    server.create_catalog(
        "vends", f"s3://{bucket}/v", storageType="S3", endpoint=endpoint, credentials=s3.KEYS
    )
    server.create_tables("vends", t=f"s3://{bucket}/v/t", t2=f"s3://{bucket}/v/t2")
    config = server.api("vends")("GET", TABLE, delegation="vended-credentials").json()["config"]
    vended = s3.client_from(endpoint, config)
    vended.upload_fileobj(io.BytesIO(bytes(9 << 20)), bucket, "v/t/in-parts")
    listings = [
        s3.allowed(vended.list_objects_v2, Bucket=bucket, Prefix=p) for p in ("v/t/", "v/t2/", "v/t", "")
    ]
    assert listings == [True, False, False, False]
    assert not s3.allowed(vended.create_multipart_upload, Bucket=bucket, Key="v/t2/big")


@without_sts
def test_signing_is_announced_both_ways_and_only_when_asked_for(server):
    server.create_tables("lake", t=None)
    api = server.api("lake")
    loaded = api("GET", TABLE, delegation="vended-credentials,remote-signing").json()
    assert loaded["remote-signing-config"] == {"properties": {}}
    assert loaded["config"]["s3.remote-signing-enabled"] == "true"
    assert (
        loaded["config"]["signer.endpoint"]
        == loaded["config"]["s3.signer.endpoint"]
        == f"v1/lake/{TABLE}/sign"
    )
    plain = api("GET", TABLE, delegation="vended-credentials").json()
    assert set(plain) == {"metadata-location", "metadata", "config"} and "s3.signer" not in plain["config"]
    assert not any(key in str([loaded, plain]) for key in s3.KEYS.values())
    config = server.config("lake")
    assert "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/sign" in config.json()["endpoints"]


@pytest.fixture
def send(server, endpoint, bucket):
    """A function that has a request signed for table `t`, and sends it to the store.

    It returns the store's reply, or the signer's if that refused. `afterwards` may tamper with the
    request once it has been signed.
    """
    server.create_tables("lake", t=f"s3://{bucket}/wh/t", t2=f"s3://{bucket}/wh/t2")
    s3.client(endpoint).put_object(Bucket=bucket, Key="wh/t2/secret", Body=b"secret")
    users = {
        name: server.create_user("lake", name, f"TABLE_{name}_DATA", table="ns.t")
        for name in ("READ", "WRITE")
    }

    def send(method, path, body="", headers=None, user="WRITE", afterwards=None):
        request = {"region": "us-east-1", "method": method, "uri": f"{endpoint}/{bucket}{path}", "body": body}
        request["headers"] = {name: [value] for name, value in (headers or {}).items()}
        reply = server.api("lake", users[user])("POST", f"{TABLE}/sign", request)
        if not reply.ok:
            return reply
        assert s3.KEYS["secretAccessKey"] not in reply.text
        signed = {name: values[0] for name, values in reply.json()["headers"].items()}
        sent = {"data": body, "headers": signed}
        if afterwards:
            afterwards(sent)
        return requests.request(method, reply.json()["uri"], **sent)

    return send


def is_unsigned(reply):
    return reply.status_code == 403 and "not signed" in reply.text


def test_reads_writes_and_multipart_uploads_are_signed_within_the_table(server, send):
    assert send("PUT", "/wh/t/a", "rows").ok
    assert send("GET", "/wh/t/a", user="READ").text == "rows"
    upload = re.search("<UploadId>(.*?)<", send("POST", "/wh/t/big?uploads").text)[1]
    etag = send("PUT", f"/wh/t/big?partNumber=1&uploadId={upload}", "part").headers["ETag"]
    part = f"<Part><PartNumber>1</PartNumber><ETag>{etag}</ETag></Part>"
    parts = f"<CompleteMultipartUpload>{part}</CompleteMultipartUpload>"
    assert send("POST", f"/wh/t/big?uploadId={upload}", parts).ok
    assert send("GET", "/wh/t/big").text == "part"

    assert is_unsigned(send("PUT", "/wh/t/a", "rows", user="READ"))
    assert is_unsigned(send("GET", "/wh/t2/secret")) and is_unsigned(send("GET", "/wh/t/%2e%2e%2ft2/secret"))
    assert len(server.manage("GET", "audit?action=sign&outcome=refused")["records"]) == 3


def test_a_listing_is_signed_for_the_table_alone(send):
    for prefix in ("wh/t/", "wh/t"):
        listing = send("GET", f"?list-type=2&prefix={prefix}", user="READ")
        assert listing.ok and {key[:5] for key in re.findall("<Key>(.*?)<", listing.text)} == {"wh/t/"}
    assert is_unsigned(send("GET", "?list-type=2&prefix=wh/t2/")) and is_unsigned(send("GET", "?list-type=2"))
    for start in ("start-after", "continuation-token"):
        assert "wh/t2/secret" not in send("GET", f"?list-type=2&prefix=wh/t/&{start}=wh/t2/0").text


def test_the_source_of_a_copy_must_be_in_the_table(send, bucket):
    send("PUT", "/wh/t/a", "rows")
    assert send("PUT", "/wh/t/b", headers={"x-amz-copy-source": f"/{bucket}/wh/t/a"}).ok
    assert send("GET", "/wh/t/b").text == "rows"
    theirs = {"x-amz-copy-source": f"/{bucket}/wh/t2/secret"}
    assert is_unsigned(send("PUT", "/wh/t/c", headers=theirs))
    send("PUT", "/wh/t/c", afterwards=lambda sent: sent["headers"].update(theirs))
    assert send("GET", "/wh/t/c").text != "secret"


def test_a_bulk_delete_is_signed_for_exactly_its_keys(send, endpoint, bucket):
    def delete(*keys, **options):
        body = "<Delete>" + "".join(f"<Object><Key>{key}</Key></Object>" for key in keys) + "</Delete>"
        digest = base64.b64encode(hashlib.md5(body.encode()).digest()).decode()
        return send("POST", "?delete", body, {"Content-MD5": digest}, **options)

    send("PUT", "/wh/t/a", "rows")
    assert is_unsigned(delete("wh/t/a", "wh/t2/secret"))
    delete("wh/t/a", afterwards=lambda sent: sent.update(data=sent["data"].replace("wh/t/a", "wh/t2/secret")))
    assert s3.keys_below(endpoint, bucket, "wh/t2/secret") == ["wh/t2/secret"]
    assert delete("wh/t/a").ok
    assert s3.keys_below(endpoint, bucket, "wh/t/a") == []
