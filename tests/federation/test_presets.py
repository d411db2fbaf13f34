"""What each hosted service is sent, against stand-ins built from its documentation."""

import json
from urllib.parse import quote

import pytest
from pyiceberg.catalog import load_catalog

from support.jobs import run_job
from support.payloads import SCHEMA, set_property
from support.replies import ok, refusal
from support.stand_ins.aws import Sts
from support.stand_ins.google_cloud import google_stand_in
from support.stand_ins.http import stand_in
from support.stand_ins.rest_catalog import LOADED, TABLE, error, upstream_and_server
from support.tables import ARROW_SCHEMA, local_path, make_old

OAUTH = {"authenticationType": "OAUTH", "clientId": "id", "clientSecret": "secret"}
TOKEN = {"access_token": "issued", "token_type": "bearer", "expires_in": 3600}
BUCKET_ARN = "arn:aws:s3tables:eu-north-1:123456789012:bucket/lake"
UNSUPPORTED = 406, "UnsupportedOperationException"
UNITY = "/api/2.1/unity-catalog"


@pytest.fixture
def upstream(tmp_path):
    with upstream_and_server(tmp_path) as upstream:
        yield upstream


def load_and_commit(upstream, api, warehouse):
    """Lists, loads and commits, and returns the upstream's requests apart from those for tokens."""
    assert ok(api("GET", "namespaces/ns/tables"))["identifiers"][0]["name"] == "t"
    assert ok(api("GET", TABLE, delegation="vended-credentials"))["metadata"] == LOADED["metadata"]
    ok(api("POST", TABLE, set_property("k")))
    assert upstream.requests_to("/v1/config")[-1].query.get("warehouse") == warehouse
    return [request for request in upstream.received if "token" not in request.path]


@pytest.mark.parametrize(
    ("preset", "root"), [("POLARIS", "/api/catalog"), ("snowflake-open-catalog", "/polaris/api/catalog")]
)
def test_polaris_and_open_catalog(upstream, preset, root):
    upstream.serve(root, "sales")
    upstream.routes[f"POST {root}/v1/oauth/tokens"] = TOKEN
    api = upstream.connect(
        OAUTH, preset=preset, remoteCatalogName="sales", properties={"header.Polaris-Realm": "r"}
    )
    sent = load_and_commit(upstream, api, "sales")
    assert {(request.headers["authorization"], request.headers["polaris-realm"]) for request in sent} == {
        ("Bearer issued", "r")
    }
    (login,) = upstream.requests_to("/tokens")
    assert (login.form["scope"], login.headers.get("polaris-realm")) == ("PRINCIPAL_ROLE:ALL", "r")


def test_horizon_takes_a_secret_with_no_client_id_and_drops_only_with_purge(upstream):
    upstream.serve("/polaris/api/catalog", "DB")
    upstream.routes["POST /polaris/api/catalog/v1/oauth/tokens"] = TOKEN
    login = {"authenticationType": "OAUTH", "clientSecret": "pat", "scopes": ["session:role:ETL"]}
    api = upstream.connect(login, preset="SNOWFLAKE_HORIZON", remoteCatalogName="DB")
    load_and_commit(upstream, api, "DB")
    assert refusal(api("DELETE", TABLE)) == UNSUPPORTED
    ok(api("DELETE", f"{TABLE}?purgeRequested=true"))
    assert upstream.received[0].form == {
        "grant_type": "client_credentials",
        "scope": "session:role:ETL",
        "client_secret": "pat",
    }


def check_aws_limits(upstream, api):
    staged = {"name": "u", "schema": SCHEMA, "stage-create": True}
    assert (
        refusal(api("POST", "namespaces/ns/tables", staged))
        == refusal(api("GET", "namespaces/ns/views"))
        == UNSUPPORTED
    )
    assert api("POST", "namespaces", {"namespace": ["ns", "child"]}).status_code == 400
    assert ok(api("GET", "namespaces?parent=ns"))["namespaces"] == []
    assert not any("views" in endpoint for endpoint in upstream.server.config("ext").json()["endpoints"])


def test_s3_tables_signs_for_the_arns_region_and_drops_only_with_purge(upstream):
    upstream.serve("/iceberg", quote(BUCKET_ARN, safe=""))
    api = upstream.connect(preset="S3_TABLES", remoteCatalogName=BUCKET_ARN)
    sent = load_and_commit(upstream, api, BUCKET_ARN)
    assert {request.signer for request in sent} == {("AKIDTEST", "eu-north-1", "s3tables")}
    assert all("x-amz-content-sha256" in request.headers for request in sent)
    check_aws_limits(upstream, api)
    assert refusal(api("DELETE", TABLE)) == UNSUPPORTED
    ok(api("DELETE", f"{TABLE}?purgeRequested=true"))
    assert [request.query for request in upstream.received if request.method == "DELETE"] == [
        {"purgeRequested": "true"}
    ]


def s3_tables_in_a_role(upstream, stack, table_id="0a-1b", **login):
    """Connects to S3 Tables in a role, and returns the stand-in for STS."""
    base = upstream.serve("/iceberg", quote(BUCKET_ARN, safe=""))
    metadata = LOADED["metadata"] | {"location": "s3://63a8--table-s3"}
    upstream.routes[f"GET {base}/{TABLE}"] = LOADED | {"metadata": metadata, "config": {"tableId": table_id}}
    sts = Sts()
    login |= {"authenticationType": "SIGV4", "roleArn": "arn:aws:iam::123456789012:role/tables"}
    properties = {"sts.endpoint": stack.enter_context(stand_in(sts.answer))}
    upstream.connect(login, preset="S3_TABLES", remoteCatalogName=BUCKET_ARN, properties=properties)
    return sts


def test_s3_tables_gets_credentials_for_one_table_and_the_callers_access(upstream, stack):
    sts = s3_tables_in_a_role(upstream, stack)
    reads = ["s3tables:GetTableData", "s3tables:GetTableMetadataLocation"]
    for privilege, actions in (
        ("TABLE_READ_DATA", reads),
        ("TABLE_WRITE_DATA", [*reads, "s3tables:PutTableData"]),
    ):
        api = upstream.server.api("ext", upstream.server.create_user("ext", privilege, privilege))
        (credential,) = ok(api("GET", TABLE, delegation="vended-credentials"))["storage-credentials"]
        config = credential["config"]
        assert (credential["prefix"], config["client.region"]) == ("s3://63a8--table-s3", "eu-north-1")
        (statement,) = json.loads(sts.sessions[config["s3.session-token"]]["Policy"])["Statement"]
        assert (statement["Action"], statement["Resource"]) == (actions, f"{BUCKET_ARN}/table/0a-1b")
        assert ok(api("GET", f"{TABLE}/credentials"))["storage-credentials"] == [credential]
        assert "s3.session-token" not in api("GET", TABLE).text

    blind = upstream.server.api("ext", upstream.server.create_user("ext", "blind", "TABLE_READ_PROPERTIES"))
    assert "storage-credentials" not in ok(blind("GET", TABLE, delegation="vended-credentials"))
    assert upstream.server.check("ext", "connection")["vend"]["status"] == "passed"
    sts.room = 0
    assert "PackedPolicyTooLarge" in upstream.server.check("ext", "connection")["vend"]["message"]


@pytest.mark.parametrize("obstacle", [{"table_id": "*"}, {"sessionPolicy": "{}"}])
def test_s3_tables_gets_no_credential_that_could_reach_too_far(upstream, stack, obstacle):
    s3_tables_in_a_role(upstream, stack, **obstacle)
    assert "storage-credentials" not in ok(
        upstream.server.api("ext")("GET", TABLE, delegation="vended-credentials")
    )


@pytest.mark.parametrize(
    ("warehouse", "purge"), [("123456789012", "false"), ("123456789012:s3tablescatalog/b", "true")]
)
def test_glue_rest(upstream, warehouse, purge):
    upstream.serve("/iceberg", f"catalogs/{quote(warehouse, safe='')}")
    login = {"authenticationType": "SIGV4", "signingRegion": "us-west-2"}
    api = upstream.connect(login, preset="GLUE", remoteCatalogName=warehouse)
    assert {request.signer for request in load_and_commit(upstream, api, warehouse)} == {
        ("AKIDTEST", "us-west-2", "glue")
    }
    check_aws_limits(upstream, api)
    drops = {
        given: api("DELETE", f"{TABLE}?purgeRequested={given}").status_code for given in ("true", "false")
    }
    assert drops == {"true": 406, "false": 406} | {purge: 204}


def test_glue_rest_is_given_a_location_for_each_new_table(upstream):
    base = upstream.serve("/iceberg", "catalogs/123456789012")

    def create(request):
        location = json.loads(request.body).get("location") or ""
        return LOADED if location.startswith("s3://") else error(400, "InvalidInputException")

    upstream.routes[f"POST {base}/namespaces/ns/tables"] = create
    storage = {"storageType": "S3", "endpoint": upstream.url, "stsUnavailable": True}
    api = upstream.connect(
        storage=storage, base="s3a://lake/wh", preset="GLUE", region="us-west-2", catalogId="123456789012"
    )

    def sent_for(namespace_location=None, **fields):
        properties = {"location": namespace_location} if namespace_location else {}
        upstream.routes[f"GET {base}/namespaces/ns"] = {"namespace": ["ns"], "properties": properties}
        ok(api("POST", "namespaces/ns/tables", {"name": "u", "schema": SCHEMA} | fields))
        return json.loads(upstream.requests_to("/ns/tables")[-1].body)["location"]

    assert sent_for().startswith("s3://lake/wh/ns.db/u-") and sent_for() != sent_for()
    assert sent_for("s3://lake/wh/sales/").startswith("s3://lake/wh/sales/u-")
    assert sent_for("s3://not-allowed/sales").startswith("s3://lake/wh/ns.db/u-")
    assert sent_for(location="s3a://lake/wh/mine") == "s3://lake/wh/mine"


def test_any_service_can_be_signed_for(upstream):
    upstream.serve()
    api = upstream.connect({"authenticationType": "SIGV4", "signingRegion": "us-west-2"})
    api("GET", "namespaces/a%20b%1Fc/tables/%C3%A9%2F+")
    assert {request.signer for request in load_and_commit(upstream, api, None)} == {
        ("AKIDTEST", "us-west-2", "execute-api")
    }


def test_biglake_gets_a_google_token_and_no_request_for_credentials(upstream):
    upstream.serve("/iceberg/v1/restcatalog", "projects/1/catalogs/bucket")
    with google_stand_in() as google:
        login = {"authenticationType": "GCP", "serviceAccountKey": google.key_file}
        api = upstream.connect(
            login,
            preset="BIGLAKE",
            remoteCatalogName="gs://bucket",
            properties={"header.x-goog-user-project": "p"},
        )
        for request in load_and_commit(upstream, api, "gs://bucket"):
            assert (
                google.tokens[request.headers["authorization"].removeprefix("Bearer ")][0]
                == "server@example.iam"
            )
            assert (
                request.headers["x-goog-user-project"] == "p"
                and "x-iceberg-access-delegation" not in request.headers
            )


def test_lakekeeper_is_always_told_whether_to_purge_and_ignores_case(upstream):
    base = upstream.serve("/catalog", "1f0e")
    upstream.routes |= {"POST /idp/token": TOKEN, f"GET {base}/namespaces/ns/tables/T": LOADED}
    api = upstream.connect(
        OAUTH | {"tokenUri": f"{upstream.url}/idp/token"}, preset="LAKEKEEPER", remoteCatalogName="p/w"
    )
    load_and_commit(upstream, api, "p/w")
    reader = upstream.server.api(
        "ext", upstream.server.create_user("ext", "reader", "TABLE_READ_DATA", table="ns.t")
    )
    ok(reader("GET", "namespaces/ns/tables/T"))
    ok(api("DELETE", TABLE))
    assert upstream.received[-1].query == {"purgeRequested": "false"}


@pytest.mark.parametrize("given", ["", "/iceberg/dev"])
def test_nessie_serves_only_its_config_below_a_branch(upstream, given):
    upstream.serve("/iceberg", "dev%7Cwarehouse")
    upstream.routes[f"GET {given or '/iceberg'}/v1/config"] = upstream.routes.pop("GET /iceberg/v1/config")
    login = {"authenticationType": "BEARER", "bearerToken": "mine"}
    sent = load_and_commit(upstream, upstream.connect(login, preset="NESSIE", uri=upstream.url + given), None)
    assert {request.headers["authorization"] for request in sent} == {"Bearer mine"}


@pytest.mark.parametrize("login", [OAUTH, {"authenticationType": "BEARER", "bearerToken": "issued"}])
def test_databricks(upstream, login):
    upstream.serve(f"{UNITY}/iceberg-rest", "catalogs/main")
    upstream.routes["POST /oidc/v1/token"] = lambda request: (
        TOKEN if request.form["scope"] == "all-apis" else error(400)
    )
    api = upstream.connect(login, connectionType="UNITY", remoteCatalogName="main")
    assert {request.headers["authorization"] for request in load_and_commit(upstream, api, "main")} == {
        "Bearer issued"
    }


@pytest.mark.parametrize("table_type", ["EXTERNAL", "MANAGED", "STREAMING_TABLE", None])
def test_databricks_is_asked_for_a_plain_drop_only_where_that_keeps_the_data(upstream, table_type):
    upstream.serve(f"{UNITY}/iceberg-rest", "catalogs/main")
    upstream.routes[f"GET {UNITY}/tables/main.ns.t"] = {"name": "t", "table_type": table_type}
    api = upstream.connect(connectionType="UNITY", remoteCatalogName="main")
    assert api("DELETE", TABLE).status_code == (204 if table_type == "EXTERNAL" else 406)
    ok(api("DELETE", f"{TABLE}?purgeRequested=true"))
    sent = [request.query["purgeRequested"] for request in upstream.received if request.method == "DELETE"]
    assert sent == (["false", "true"] if table_type == "EXTERNAL" else ["true"])


def test_no_orphans_are_removed_from_a_table_that_its_catalog_only_mirrors(upstream, tmp_path):
    owner = load_catalog(
        "owner", uri=f"sqlite:///{tmp_path}/owner.db", warehouse=upstream.server.warehouse.as_uri()
    )
    owner.create_namespace("ns")
    table = owner.create_table("ns.t", ARROW_SCHEMA)
    not_yet_published = local_path(table.location()) / "data" / "snow_1.parquet"
    make_old(not_yet_published)
    loaded = {"metadata-location": table.metadata_location}
    loaded["metadata"] = json.loads(local_path(table.metadata_location).read_text())
    route = f"{upstream.serve()}/{TABLE}"
    upstream.routes[f"GET {route}"] = loaded
    upstream.routes[f"POST {route}"] = error(
        400, "BadRequestException", "Cannot update table on external catalogs."
    )
    upstream.connect()
    upstream.server.manage("PUT", "catalogs/ext", {"properties": {"nunatak.allow-maintenance": "true"}})

    assert "takes no commits" in run_job(upstream.server, {"operation": "remove-orphans"}, "ext")["error"]
    assert not_yet_published.exists()
    upstream.routes[f"POST {route}"] = loaded
    assert run_job(upstream.server, {"operation": "remove-orphans"}, "ext")["changes"]["deletedFiles"] == 1


def test_open_source_unity_is_read_only_and_its_short_listings_are_completed(upstream):
    reads = [
        "namespaces",
        "namespaces/{namespace}",
        "namespaces/{namespace}/tables",
        "namespaces/{namespace}/tables/{table}",
    ]
    base = upstream.serve(
        f"{UNITY}/iceberg", "catalogs/main", endpoints=[f"GET /v1/{{prefix}}/{path}" for path in reads]
    )
    names = [f"n{number:03}" for number in range(103)]

    def native(key):
        def page(request):
            later = "page_token" in request.query
            entries = [{"name": name} for name in (names[100:] if later else names[:100])]
            return {key: entries, "next_page_token": None if later else "more"}

        return page

    upstream.routes |= {f"GET {UNITY}/{key}": native(key) for key in ("schemas", "tables")}
    upstream.routes[f"GET {base}/namespaces"] = {"namespaces": [[name] for name in names[:100]]}
    upstream.routes[f"GET {base}/namespaces/ns/tables/n101"] = LOADED
    upstream.routes[f"GET {base}/namespaces/ns/tables/n102"] = error(500, "NotFoundException")
    upstream.routes[f"GET {base}/namespaces/ns/tables/a.b"] = error(400, "BaseException")
    api = upstream.connect(connectionType="UNITY", remoteCatalogName="main")
    assert ok(api("GET", "namespaces"))["namespaces"] == [[name] for name in names]
    assert [entry["name"] for entry in ok(api("GET", "namespaces/ns/tables"))["identifiers"]] == [
        "n101",
        "n102",
        "t",
    ]
    assert api("GET", "namespaces/ns/tables/a.b").status_code == 404
    assert refusal(api("POST", TABLE, set_property("k"))) == refusal(api("DELETE", TABLE)) == UNSUPPORTED
    assert {request.method for request in upstream.received} == {"GET"}
    assert "POST /v1/{prefix}/namespaces" not in upstream.server.config("ext").json()["endpoints"]
