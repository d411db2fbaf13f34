"""`nunatak import --from-polaris`, from a stand-in that follows Polaris's specification."""

import json
import re

import pytest
from pyiceberg.catalog import load_catalog

from support import manual
from support.cli import nunatak
from support.payloads import SCHEMA, set_property
from support.processes import free_port
from support.replies import ok
from support.server import Server
from support.stand_ins.polaris import BUILT_IN_GRANTS, CREDENTIAL, REALM, TOKEN, running_polaris
from support.tables import files_below, ids_in, rows

PROPERTIES = {
    "owner": "finance",
    "polaris.config.drop-with-purge.enabled": "false",
    "polaris.config.allow.unstructured.table.location": "false",
    "polaris.config.cleanup.on.catalog.drop": "true",
}
GRANTS = [
    {"type": "namespace", "namespace": ["shop"], "privilege": "TABLE_LIST"},
    {"type": "policy", "namespace": ["shop"], "policyName": "tidy", "privilege": "POLICY_READ"},
    {"type": "table", "namespace": ["shop"], "tableName": "orders", "privilege": "TABLE_READ_DATA"},
    {"type": "table", "namespace": ["shop"], "tableName": "raw", "privilege": "TABLE_READ_PROPERTIES"},
    {"type": "view", "namespace": ["shop"], "viewName": "recent", "privilege": "VIEW_READ_PROPERTIES"},
]


@pytest.fixture
def server(tmp_path, database):
    with Server(tmp_path, database, allow_hosts="127.0.0.1") as server:
        yield server


@pytest.fixture
def polaris(server):
    """An installation with one of everything. Its table `shop.orders` is `polaris.orders`."""
    with running_polaris(server.warehouse / "polaris") as polaris:
        polaris.principals["ana"] = {"clientId": "a1b2c3", "properties": {"team": "sales"}}
        polaris.principal_roles |= {"analysts": {"properties": {"since": "2024"}}, "sso": {"federated": True}}
        polaris.members["analysts"] = ["ana"]

        lake = polaris.add_catalog("lake", properties=PROPERTIES | {"s3.secret-access-key": "hunter2"})
        lake.add_namespace("shop", note="kept")
        lake.add_namespace("shop", "eu west")
        lake.add_namespace("custom", location=f"{lake.base}/elsewhere/")
        polaris.orders = lake.add_table("shop", "orders")
        polaris.orders.append(rows(1, 2))
        # A rename leaves a table in the folder of its old namespace.
        lake.add_table("shop", "eu west", "moved", location=f"{lake.base}/elsewhere/moved").append(rows(3))
        lake.add_view("shop", "recent")
        lake.generic_tables["shop", "raw"] = {"format": "csv", "base-location": f"{lake.base}/shop/raw"}
        off = {"enable": False}
        targets = [(), ("shop", "eu west", "moved")]
        lake.add_policy("shop", "tidy", kind="snapshot-expiry", content=off, attached_to=targets)
        lake.add_policy("custom", "small", kind="data-compaction", content=off, attached_to=[("shop",)])
        unknown = {"type": "catalog", "privilege": "SEMANTIC_MODEL_LIST"}
        lake.roles["readers"] = {"held_by": ["analysts", "sso"], "grants": [*GRANTS, unknown]}
        lake.roles["readers"]["properties"] = {"why": "reports"}
        lake.roles["catalog_admin"]["grants"].append({"type": "catalog", "privilege": "TABLE_WRITE_DATA"})
        yield polaris
        assert polaris.changes == []


def move(server, polaris, options="", status=0):
    line = f"import --from-polaris {polaris.url} --polaris-realm {REALM} {options}"
    output = nunatak(server, line, status, POLARIS_CREDENTIAL=CREDENTIAL)
    for secret in ("hunter2", "polaris-secret", TOKEN):
        assert secret not in output + server.output()
    return output


def report_of(server, polaris, options="", status=0):
    return json.JSONDecoder().raw_decode(move(server, polaris, f"--json {options}", status))[0]


def names(server, path, field):
    return [item["name"] for item in server.manage("GET", path)[field]]


def attached(server, query):
    policies = ok(server.api("lake")("GET", f"applicable-policies?{query}"))["applicable-policies"]
    return [policy["name"] for policy in policies if not policy["inherited"]]


def test_everything_arrives_and_a_reader_works_as_before(server, polaris):
    files = files_below(polaris.folder, "*.parquet") | files_below(polaris.folder, "*.json")
    report = report_of(server, polaris, "--source-retired")
    assert files == files_below(polaris.folder, "*.parquet") | files_below(polaris.folder, "*.json")
    assert names(server, "catalogs", "catalogs") == ["default", "lake"]
    base = polaris.catalogs["lake"].base
    assert server.manage("GET", "catalogs/lake")["properties"] == PROPERTIES | {"default-base-location": base}
    assert server.manage("GET", "principals/ana")["properties"] == {"team": "sales"}
    assert server.manage("GET", "principal-roles/analysts")["properties"] == {"since": "2024"}
    assert server.manage("GET", "principal-roles/sso")["federated"]

    role = "catalogs/lake/catalog-roles/readers"
    assert server.manage("GET", role)["properties"] == {"why": "reports"}
    assert names(server, f"{role}/principal-roles", "roles") == ["analysts", "sso"]
    grants = server.manage("GET", f"{role}/grants")["grants"]
    assert len(grants) == len(GRANTS) and all(grant in grants for grant in GRANTS)

    root = server.api("lake")
    assert ok(root("GET", "namespaces/shop"))["properties"] == {"note": "kept", "location": f"{base}/shop"}
    assert ok(root("GET", "namespaces/custom"))["properties"] == {"location": f"{base}/elsewhere/"}
    policy = ok(root("GET", "namespaces/shop/policies/tidy"))["policy"]
    assert (policy["content"], policy["description"]) == ('{"enable": false}', "From Polaris")
    places = ["", "namespace=shop", "namespace=custom", "namespace=shop%1Feu%20west&target-name=moved"]
    assert [attached(server, place) for place in places] == [["tidy"], ["small"], [], ["tidy"]]
    assert root("DELETE", "namespaces/shop/tables/orders?purgeRequested=true").status_code == 403
    outside = {"name": "new", "schema": SCHEMA, "location": f"{base}/elsewhere/new"}
    assert root("POST", "namespaces/shop/tables", outside).status_code == 403
    ok(root("POST", "namespaces/shop%1Feu%20west/tables/moved", set_property("k")))

    login = report["credentials"]["ana"]
    assert login["clientId"] == "a1b2c3"
    credential = f"a1b2c3:{login['clientSecret']}"
    catalog = load_catalog("lake", uri=server.uri, warehouse="lake", credential=credential)
    assert ids_in(catalog.load_table("shop.orders")) == [1, 2]
    ana = server.api("lake", credential)
    assert ok(ana("GET", "namespaces/shop/views/recent"))["metadata"]["current-version-id"] == 1
    assert ok(ana("GET", "namespaces/shop/generic-tables/raw"))["table"]["format"] == "csv"
    assert ana("GET", "namespaces/shop%1Feu%20west/tables/moved").status_code == 403

    assert [line.split(":")[0] for line in report["notCarried"]] == [
        "the principals' secrets",
        "property s3.secret-access-key of catalog lake",
        "the grant of SEMANTIC_MODEL_LIST to readers in lake",
        "the server's own settings",
    ]
    assert any("cleanup.on.catalog.drop has no effect" in remark for remark in report["remarks"])


def test_a_dry_run_lists_what_a_real_one_does_and_changes_nothing(server, polaris):
    before = server.manage("GET", "events?cursor=latest")["cursor"]
    foreseen = report_of(server, polaris, "--dry-run --source-retired")
    assert server.manage("GET", "events?cursor=latest")["cursor"] == before
    assert foreseen["credentials"] == {}

    def subjects(report):
        sentences = (sentence.removeprefix("Would ") for sentence in report["changes"])
        return {sentence.split(" ", 1)[1] for sentence in sentences}

    done = report_of(server, polaris, "--source-retired")
    assert subjects(done) - subjects(foreseen) == {"the properties of catalog lake"}
    assert subjects(foreseen) < subjects(done)
    assert foreseen["notCarried"] == done["notCarried"]


def test_the_manuals_steps_catch_up_with_polaris_and_delete_nothing_until_it_is_retired(server, polaris):
    (steps,) = [block for block in manual.blocks("moving-from-polaris.md", "The steps") if "import" in block]
    rehearsal, first, last = re.findall(r"(?m)^ *nunatak import --from-polaris \S+ *([^#\n]*)", steps)
    assert "Would import table shop.orders in lake" in move(server, polaris, rehearsal)
    output = move(server, polaris, first)
    assert re.search(r"Not carried:\n(  .*\n)*  the attachment of policy shop.tidy", output)
    assert attached(server, "") == []

    root = server.api("lake")
    orders = "namespaces/shop/tables/orders"
    snapshot = polaris.orders.current_snapshot().snapshot_id
    expiry = {"requirements": [], "updates": [{"action": "remove-snapshots", "snapshot-ids": [snapshot]}]}
    assert not root("POST", orders, expiry).ok
    again = report_of(server, polaris, first)
    assert again["changes"] == [] and "not the same here" not in str(again["notCarried"])

    polaris.orders.append(rows(5))
    polaris.catalogs["lake"].add_table("shop", "late")
    report = report_of(server, polaris, last)
    assert report["credentials"] == {}
    assert ok(root("GET", orders))["metadata-location"] == polaris.orders.metadata_location
    ok(root("GET", "namespaces/shop/tables/late"))
    assert attached(server, "") == ["tidy"]
    assert names(server, "catalogs", "catalogs") == ["default", "lake"]
    ok(root("POST", orders, expiry))


def test_external_catalogs_arrive_as_far_as_their_secrets_allow(server, polaris):
    copy = polaris.add_catalog("copy", type="EXTERNAL")
    copy.add_namespace("synced")
    synced = copy.add_table("synced", "t")
    hadoop = (polaris.folder / "old").as_uri()
    (polaris.folder / "old" / "sales").mkdir(parents=True)
    implicit = {"authenticationParameters": {"authenticationType": "IMPLICIT"}}
    connection = {"connectionType": "HADOOP", "uri": hadoop, "warehouse": hadoop} | implicit
    polaris.add_catalog("old", type="EXTERNAL", connectionConfigInfo=connection)
    login = {"authenticationType": "OAUTH", "clientId": "id", "tokenUri": f"{polaris.url}/token"}
    connection = {"connectionType": "ICEBERG_REST", "uri": polaris.url, "authenticationParameters": login}
    remote = polaris.add_catalog("remote", type="EXTERNAL", connectionConfigInfo=connection)
    remote.roles["guests"] = {"held_by": ["analysts"], "grants": []}

    report = report_of(server, polaris, "--catalog copy old remote")
    assert names(server, "catalogs", "catalogs") == ["copy", "default", "old"]
    assert any(line.startswith("catalog remote: Polaris does not give") for line in report["notCarried"])
    assert ok(server.api("old")("GET", "namespaces"))["namespaces"] == [["sales"]]

    api = server.api("copy")
    table = "namespaces/synced/tables/t"
    assert ok(api("GET", table))["metadata-location"] == synced.metadata_location
    assert api("POST", table, set_property("k")).status_code == 400
    synced.append(rows(1))
    move(server, polaris, "--catalog copy")
    assert ok(api("GET", table))["metadata-location"] == synced.metadata_location
    synced.append(rows(2))
    payload = {"timestamp": 1, "metadata-location": synced.metadata_location}
    ok(api("POST", f"{table}/notifications", {"notification-type": "UPDATE", "payload": payload}))
    assert ok(api("GET", table))["metadata-location"] == synced.metadata_location

    server.create_catalog("remote", remote.base, connection | {"authenticationParameters": {}})
    move(server, polaris, "--catalog remote")
    assert names(server, "principal-roles/analysts/catalog-roles/remote", "roles") == ["guests"]


def test_what_fails_is_listed_and_the_rest_goes_on(server, polaris):
    server.create_user("default", "ana")
    polaris.add_catalog("default")
    polaris.add_catalog("closed")
    polaris.closed.add("closed")
    lake = polaris.catalogs["lake"]
    lake.add_table("shop", "stray", location=(polaris.folder / "stray").as_uri())

    failed = report_of(server, polaris, status=1)["failed"]
    expected = {
        "principal ana": "another client id",
        "table shop.stray in lake": "allowed locations",
        "catalog default": "another type or base location",
        "catalog closed": "reading from Polaris: Polaris says ForbiddenException",
    }
    assert [line.split(": ")[0] for line in failed] == list(expected)
    assert all(reason in line for line, reason in zip(failed, expected.values(), strict=True))
    assert names(server, "principals/ana/principal-roles", "roles") == ["ana"]
    ok(server.api("lake")("GET", "namespaces/shop/tables/orders"))
    assert names(server, "catalogs", "catalogs") == ["default", "lake"]


def test_a_wrong_address_or_login_is_named_and_a_token_will_do(server, polaris, tmp_path):
    start = f"import --from-polaris {polaris.url} --polaris-realm {REALM}"
    assert "set POLARIS_CREDENTIAL" in nunatak(server, start, 2)
    assert "not accept POLARIS_CREDENTIAL" in nunatak(server, start, 3, POLARIS_CREDENTIAL="admin:wrong")
    nowhere = f"import --from-polaris http://127.0.0.1:{free_port()}"
    assert "(--from-polaris)" in nunatak(server, nowhere, 6, POLARIS_CREDENTIAL=CREDENTIAL)
    assert "no catalog in Polaris named pond" in move(server, polaris, "--catalog pond", status=4)
    assert names(server, "principals", "principals") == ["root"]

    (tmp_path / "token").write_text(f"{TOKEN}\n")
    nunatak(server, f"{start} --polaris-token-file {tmp_path / 'token'}")
    ok(server.api("lake")("GET", "namespaces/shop/tables/orders"))


def test_what_changed_in_polaris_between_runs_is_never_passed_over_in_silence(server, polaris):
    lake = polaris.catalogs["lake"]
    move(server, polaris)
    lake.writer.rename_table(("shop", "orders"), ("shop", "renamed"))
    lake.add_table("shop", "late", location=f"{lake.base}/elsewhere/late")
    lake.policies["shop", "tidy"]["content"] = '{"enable": false, "config": {}}'
    lake.definition["properties"]["polaris.config.drop-with-purge.enabled"] = "true"
    lake.namespaces["shop",] |= {"note": "changed", "since": "today"}
    lake.roles["catalog_admin"] = {"held_by": ["analysts"], "grants": BUILT_IN_GRANTS[:1]}

    report = report_of(server, polaris, "--source-retired", status=1)
    failed = dict(line.split(": ", 1) for line in report["failed"])
    assert failed.keys() == {"table shop.orders in lake", "table shop.renamed in lake"}
    assert "drop it here without a purge" in failed["table shop.orders in lake"]
    assert {line.split(":")[0] for line in report["notCarried"]} > {
        "policy shop.tidy in lake, with its attachments",
        "property polaris.config.drop-with-purge.enabled of catalog lake",
        "property note of namespace shop in lake",
        "property since of namespace shop in lake",
        "the revocation of catalog_admin in lake from service_admin",
        "the revocation of CATALOG_MANAGE_METADATA from catalog_admin in lake",
    }
    assert [attached(server, ""), attached(server, "namespace=shop")] == [[], ["small"]]

    root = server.api("lake")
    ok(root("DELETE", "namespaces/shop/tables/orders"))
    lake.roles["readers"]["grants"] = []
    move(server, polaris, "--source-retired")
    listed = ok(root("GET", "namespaces/shop/tables"))["identifiers"]
    assert [table["name"] for table in listed] == ["late", "renamed"]


@pytest.mark.parametrize(("obstacle", "status"), [("changed", 0), ("refused", 1)])
def test_a_wide_policy_waits_for_the_exceptions_inside_it(server, polaris, obstacle, status):
    lake = polaris.catalogs["lake"]
    lake.attachments.clear()

    def add_expiry(name, targets, **config):
        content = {"enable": True, "config": config}
        lake.add_policy("shop", name, kind="snapshot-expiry", content=content, attached_to=targets)

    add_expiry("short", [(), ("shop",), ("custom",), ("shop", "eu west")], max_snapshot_age_days=5)
    lake.attachments[()].append(("custom", "small"))
    if obstacle == "changed":
        add_expiry("long", [], max_snapshot_age_days=30)
        move(server, polaris)
    add_expiry("long", [("shop", "orders")], max_snapshot_age_days=365, min_snapshot_to_keep=0)

    report = report_of(server, polaris, "--source-retired", status)
    places = ["", "namespace=shop", "namespace=custom", "namespace=shop%1Feu%20west"]
    assert [attached(server, place) for place in places] == [["small"], [], ["short"], ["short"]]
    assert [line.split(": ")[0] for line in report["notCarried"] if "to table shop.orders," in line] == [
        "the attachment of policy shop.short in lake to namespace shop",
        "the attachment of policy shop.short in lake to the catalog",
    ]

    nunatak(server, "policies attach lake.shop.tidy lake.shop.orders")
    move(server, polaris, "--source-retired", status)
    assert [sorted(attached(server, place)) for place in places[:2]] == [["short", "small"], ["short"]]


def test_an_exception_is_attached_before_the_policy_around_it(server, polaris):
    changes = report_of(server, polaris, "--source-retired")["changes"]
    places = [line.split(" to ")[1] for line in changes if line.startswith("Attached policy shop.tidy")]
    assert places == ["table shop.eu west.moved", "the catalog"]


def test_a_run_outlasts_its_token(server, polaris):
    polaris.token_lifetime = 5
    assert "Would import view shop.recent in lake" in move(server, polaris, "--dry-run")


def test_read_only_tables_keep_the_link_until_the_last_run(server, polaris):
    orders = "namespaces/shop/tables/orders"
    for _ in range(2):
        move(server, polaris, "--read-only")
        assert names(server, "catalogs", "catalogs") == ["default", "lake", "polaris-lake"]
    assert server.api("lake")("POST", orders, set_property("k")).status_code == 409
    move(server, polaris, "--source-retired")
    assert names(server, "catalogs", "catalogs") == ["default", "lake"]
    ok(server.api("lake")("POST", orders, set_property("k")))


def test_the_link_goes_even_if_the_job_is_refused(server, polaris):
    move(server, polaris)
    role = "catalogs/lake/catalog-roles/catalog_admin/grants"
    server.manage("POST", role, BUILT_IN_GRANTS[1])
    for privilege in ("NAMESPACE_LIST", "TABLE_READ_PROPERTIES"):
        server.manage("PUT", role, {"type": "catalog", "privilege": privilege})
    assert "lacks CATALOG_MANAGE_METADATA" in move(server, polaris, status=1)
    assert names(server, "catalogs", "catalogs") == ["default", "lake"]
