"""A file of declarations as the source of truth: dry runs, pruning, exports and rotations."""

import base64
import json
import shlex
import tomllib

import pytest
import requests
from standardwebhooks import Webhook

from support import manual
from support.cli import nunatak
from support.payloads import SCHEMA, set_property
from support.processes import wait_until
from support.replies import ok
from support.server import Server
from support.servers import s3
from support.stand_ins.http import stand_in

_, LAKE = manual.blocks("declarations.md", "Declarations")
(POLICY_AND_WEBHOOK,) = manual.blocks("declarations.md", "Policies and webhooks")
(ROTATION,) = manual.blocks("declarations.md", "Rotating a secret")
HOOK_SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()
NOTHING = "Nothing to change.\n"


@pytest.fixture
def server(tmp_path, database):
    with Server(tmp_path, database, allow_hosts="127.0.0.1") as server:
        yield server


def apply(server, text, options="", status=0, **variables):
    file = server.folder / "declared.toml"
    file.write_text(text)
    usual = {"ANA_SECRET": "first", "WAREHOUSE": str(server.warehouse)}
    usual |= {"HOOK_URL": "http://127.0.0.1:1/", "HOOK_SECRET": HOOK_SECRET}
    return nunatak(server, f"apply {options} {shlex.quote(str(file))}", status, **usual | variables)


def changes_so_far(server):
    return server.manage("GET", "events?cursor=latest")["cursor"]


def can_log_in(server, credential):
    form = {"grant_type": "client_credentials"}
    return requests.post(f"{server.uri}/v1/oauth/tokens", form, auth=tuple(credential.split(":"))).ok


def give(server, principal, role):
    server.manage("PUT", f"principals/{principal}/principal-roles", {"principalRole": {"name": role}})


def test_a_dry_run_lists_what_a_real_one_does_and_changes_nothing(server):
    text = LAKE + POLICY_AND_WEBHOOK
    before = changes_so_far(server)
    foreseen = apply(server, text, "--dry-run").splitlines()
    assert "Would grant TABLE_READ_DATA to reader in sales, on namespace shop" in foreseen
    assert apply(server, text, "--check", status=1).splitlines()[:-1] == foreseen
    assert changes_so_far(server) == before

    made = apply(server, text).splitlines()
    assert [line.split(" ", 1)[1] for line in made] == [line.split(" ", 2)[2] for line in foreseen]
    assert apply(server, text, "--check --prune") == NOTHING

    text = text.replace("enable = true", "enable = false").replace('sales" }', 'sales", owner = "ana" }')
    before = changes_so_far(server)
    assert apply(server, text, "--dry-run", HOOK_URL="http://127.0.0.1:2/").splitlines() == [
        "Would update catalog sales",
        '  properties.owner set to "ana"',
        "Would update policy sales.shop.expiry",
        '  content changed from {"enable":true} to {"enable":false}',
        "Would update webhook pipelines",
        "  url replaced",
    ]
    assert changes_so_far(server) == before


def test_what_was_added_by_hand_is_reported_and_then_pruned(server):
    text = LAKE + POLICY_AND_WEBHOOK
    apply(server, text)
    exported = nunatak(server, "export")
    give(server, "ana", "service_admin")
    eve = server.create_user("sales", "eve", "TABLE_READ_DATA")
    server.grant("sales", "reader", "CATALOG_MANAGE_CONTENT")
    server.manage(
        "PUT", "principal-roles/analysts/catalog-roles/sales", {"catalogRole": {"name": "catalog_admin"}}
    )
    server.manage("POST", "webhooks", {"name": "spy", "url": "http://127.0.0.1:1"})
    api = server.api("sales")
    ok(
        api(
            "POST",
            "namespaces/shop/policies",
            {"name": "p", "type": "system.snapshot-expiry", "content": '{"enable": true}'},
        )
    )
    ok(api("PUT", "namespaces/shop/policies/expiry/mappings", {"target": {"type": "catalog"}}))
    removals = [
        "delete policy sales.shop.p",
        "detach policy sales.shop.expiry from the catalog",
        "take the role catalog_admin in sales from analysts",
        "delete catalog role eve in sales",
        "revoke CATALOG_MANAGE_CONTENT from reader in sales",
        "delete webhook spy",
        "take the role service_admin from ana",
        "delete principal eve (with eve)",
        "delete principal role eve",
    ]

    before = changes_so_far(server)
    assert apply(server, text, "--check").splitlines() == [
        *(f"Not in the file: --prune would {removal}" for removal in removals),
        "The server has more than the file declares.",
    ]
    assert apply(server, text, "--check --prune", status=1).splitlines()[:9] == [
        f"Would {it}" for it in removals
    ]
    assert changes_so_far(server) == before

    assert len(apply(server, text, "--prune").splitlines()) == len(removals)
    assert nunatak(server, "export") == exported
    assert not can_log_in(server, eve) and can_log_in(server, "ana:first")
    assert apply(server, text, "--prune") == NOTHING


def test_pruning_to_nothing_keeps_the_data_and_the_callers_own_access(server):
    apply(server, LAKE)
    ok(server.api("sales")("POST", "namespaces/shop/tables", {"name": "t", "schema": SCHEMA}))
    deployer = server.create_user("sales", "deployer", "TABLE_READ_DATA")
    give(server, "deployer", "service_admin")
    server.manage(
        "PUT", "principal-roles/analysts/catalog-roles/sales", {"catalogRole": {"name": "deployer"}}
    )

    # A file without people leaves them alone.
    assert apply(server, "", "--prune") == NOTHING
    text = "[principals]\n[principalRoles.analysts]\n[catalogs.sales]"
    report = json.loads(apply(server, text, "--prune --json", NUNATAK_CREDENTIAL=deployer))
    assert report["changes"] == [
        "Took the role deployer in sales from analysts",
        "Deleted catalog role reader in sales",
        "Deleted principal ana (with analysts)",
    ]
    assert len(report["kept"]) == 3
    assert "Catalog default is not in the file" in report["remarks"][-1]
    ok(server.api("sales", deployer)("GET", "namespaces/shop/tables/t"))
    ok(server.api("default")("GET", "namespaces"))


def test_a_grant_or_an_attachment_waits_for_its_table(server):
    waiting = LAKE.replace(
        "grants = [",
        'grants = [{ type = "table", namespace = ["shop"], tableName = "t", privilege = "TABLE_DROP" }, ',
    ) + POLICY_AND_WEBHOOK.replace('"namespace", path = ["shop"]', '"table-like", path = ["shop", "t"]')
    output = apply(server, waiting)
    assert "Cannot grant TABLE_DROP to reader in sales, on table shop.t, which does not exist yet" in output
    assert "Cannot attach policy sales.shop.expiry to table shop.t" in output and "Created webhook" in output
    assert apply(server, waiting, "--check --prune").endswith(NOTHING)

    ok(server.api("sales")("POST", "namespaces/shop/tables", {"name": "t", "schema": SCHEMA}))
    apply(server, waiting, "--check", status=1)
    assert len(apply(server, waiting).splitlines()) == 2
    assert server.api("sales", "ana:first")("DELETE", "namespaces/shop/tables/t").status_code == 204


def test_a_name_that_is_spelled_otherwise_is_not_pruned_where_case_is_ignored(server):
    text = (LAKE + POLICY_AND_WEBHOOK).replace(
        "properties = {", 'properties = { "nunatak.case-sensitive" = false,'
    )
    apply(server, text)
    assert apply(server, text.replace("shop", "Shop"), "--prune") == NOTHING


def test_a_policy_with_more_targets_than_a_listing_usually_shows_is_compared_whole(sqlite_server):
    names = [[f"n{number}"] for number in range(120)]
    targets = ", ".join(f'{{ type = "namespace", path = {json.dumps(name)} }}' for name in names)
    text = f"""
        [catalogs.default]
        namespaces = {json.dumps(names)}
        [catalogs.default.policies."n0.p"]
        type = "system.snapshot-expiry"
        content = {{ enable = false }}
        attachedTo = [{targets}]
        [catalogs.default.roles.catalog_admin]
        grants = [{{ type = "catalog", privilege = "CATALOG_MANAGE_CONTENT" }}]
    """
    apply(sqlite_server, text)
    assert apply(sqlite_server, text, "--check --prune") == NOTHING


def test_a_catalogs_administrator_applies_and_exports_that_catalog_alone(server):
    apply(server, LAKE)
    owner = {"NUNATAK_CREDENTIAL": server.create_user("sales", "owner")}
    server.manage(
        "PUT", "principal-roles/owner/catalog-roles/sales", {"catalogRole": {"name": "catalog_admin"}}
    )
    own_part = LAKE[LAKE.index("[catalogs.sales]") :] + POLICY_AND_WEBHOOK.split("[webhooks")[0]
    own_part = own_part.replace("reader", "viewer").replace('sales" }', 'sales", team = "shop" }')

    output = apply(server, own_part, "--prune", **owner)
    assert "Gave analysts the role viewer in sales" in output and "Deleted catalog role reader" in output
    assert "Updated catalog sales" in output and "Attached policy" in output
    kept = "Not in the file, but the caller's own access: --prune does not"
    assert apply(server, own_part, "--check --prune", **owner).splitlines() == [
        f"{kept} take the role catalog_admin in sales from owner",
        f"{kept} delete catalog role owner in sales",
        "Nothing to change, but the caller's roles have access that the file lacks.",
    ]
    assert can_log_in(server, "ana:first")
    assert "only a service_admin" in apply(server, LAKE, status=3, **owner)

    exported = nunatak(server, "export", **owner)
    assert list(tomllib.loads(exported)) == ["catalogs"] and exported == nunatak(
        server, "export --catalog sales"
    )


def test_an_export_has_no_secret_and_rebuilds_the_same_state_elsewhere(server, tmp_path):
    apply(server, LAKE + POLICY_AND_WEBHOOK)
    odd = 'a."b" ${X} é\u202e\'\\'
    server.manage("POST", "principal-roles", {"principalRole": {"name": odd, "federated": True}})
    server.manage("PUT", "catalogs/sales", {"properties": {odd: f"{odd}\n$${{"}})
    ok(server.api("sales")("POST", "namespaces", {"namespace": [odd]}))
    content = '{"enable": true, "version": null}'
    policy = {"name": "p", "type": "system.orphan-file-removal", "content": content, "description": odd}
    ok(server.api("sales")("POST", f"namespaces/{requests.utils.quote(odd, safe='')}/policies", policy))
    keys = {"accessKeyId": "hunter2", "secretAccessKey": "hunter2"}
    server.create_catalog(
        "cloud", "s3://b/wh", storageType="S3", endpoint="http://127.0.0.1:1", credentials=keys
    )
    login = {"authenticationType": "BEARER", "bearerToken": "hunter2"}
    connection = {
        "connectionType": "ICEBERG_REST",
        "uri": "http://127.0.0.1:1",
        "authenticationParameters": login,
    }
    server.create_catalog("remote", f"{server.warehouse.as_uri()}/remote", connection)
    routes = {"connectionType": "ROUTED", "defaultCatalog": "sales"}
    server.manage("POST", "catalogs", {"name": "all", "type": "EXTERNAL", "connectionConfigInfo": routes})

    exported = nunatak(server, "export")
    assert not any(secret in exported for secret in ("hunter2", "first", "whsec_"))
    assert apply(server, exported, "--check --prune") == NOTHING

    (tmp_path / "other").mkdir()
    with Server(tmp_path / "other", "sqlite", allow_hosts="127.0.0.1", allow_paths=server.warehouse) as other:
        apply(other, exported.replace('"BEARER"', '"BEARER", bearerToken = "again"'), "--prune")
        assert tomllib.loads(nunatak(other, "export")) == tomllib.loads(exported)


def test_a_declared_webhook_signs_with_the_declared_secret_and_keeps_its_place(server):
    received = []

    def receive(request, body):
        received.append(Webhook(HOOK_SECRET).verify(body, dict(request.headers)))
        return 204, {}, b""

    (server.folder / "secret").write_text(f"{HOOK_SECRET}\n")
    text = LAKE + POLICY_AND_WEBHOOK.replace("${HOOK_SECRET}", f"${{file:{server.folder}/secret}}")
    assert "whsec_" not in apply(server, text)
    server.create_tables("sales", t=None)
    ok(server.api("sales")("POST", "namespaces/ns/tables/t", set_property("k")))
    wait_until("the delivery fails", lambda: server.metric("nunatak_webhooks_failing") == 1)
    assert server.metric("nunatak_webhook_backlog") > 0

    with stand_in(receive) as address:
        assert apply(server, text, HOOK_URL=address) == "Updated webhook pipelines\n"
        wait_until("it has caught up", lambda: server.metric("nunatak_webhook_backlog") == 0)
    assert [event["type"] for event in received] == ["nunatak.commit-table"]
    refusal = apply(server, LAKE + POLICY_AND_WEBHOOK, status=1, HOOK_SECRET="hunter2")
    assert "secret must be whsec_" in refusal and "hunter2" not in refusal
    direct = server.try_to_manage("PUT", "webhooks/pipelines", {"url": address, "secret": "hunter2"})
    assert direct.status_code == 400 and "secret must be whsec_" in direct.text


@pytest.mark.s3
def test_keys_that_do_not_work_replace_none_that_do(tmp_path, stack):
    store = stack.enter_context(s3.minio(tmp_path))
    server = stack.enter_context(Server(tmp_path, allow_hosts="127.0.0.1"))
    text = f"""
        [catalogs.cloud]
        properties = {{ default-base-location = "s3://{s3.new_bucket(store)}/wh" }}
        storageConfigInfo.storageType = "S3"
        storageConfigInfo.endpoint = "{store}"
        storageConfigInfo.credentials = {{ accessKeyId = "rootuser", secretAccessKey = "${{KEY}}" }}
    """
    apply(server, text, KEY="mistyped")
    assert apply(server, text, KEY=s3.KEYS["secretAccessKey"]) == "Updated catalog cloud\n"
    for options in ("", "--dry-run"):
        refusal = apply(server, text, options, status=1, KEY="hunter2")
        assert "were kept" in refusal and "`write` fails" in refusal and "hunter2" not in refusal
    server.create_tables("cloud", t=None)


def test_a_secret_is_rotated_with_an_overlap_in_a_file(server):
    apply(server, LAKE)
    earlier = server.api("sales", "ana:first")
    both = LAKE.replace(LAKE[LAKE.index("[principals.ana]") : LAKE.index("[catalogs")], ROTATION)
    assert apply(server, both, ANA_NEW_SECRET="second") == "Set both secrets of ana\n"
    assert apply(server, both, "--prune", ANA_NEW_SECRET="second") == NOTHING
    assert can_log_in(server, "ana:first") and can_log_in(server, "ana:second")

    assert "--prune would end the other secret of ana" in apply(server, LAKE, ANA_SECRET="second")
    assert apply(server, LAKE, "--prune", ANA_SECRET="second") == "Ended the other secret of ana\n"
    assert not can_log_in(server, "ana:first") and can_log_in(server, "ana:second")
    ok(earlier("GET", "namespaces"))

    # The caller can rotate its own, and is not locked out by a file that has only the new one.
    client_id, secret = server.credential.split(":")
    own = f'[principals.root]\nclientId = "{client_id}"\nclientSecret = "new"\n'
    apply(server, own + f'previousClientSecret = "{secret}"')
    apply(server, own, "--prune")
    assert can_log_in(server, server.credential) and can_log_in(server, f"{client_id}:new")


def test_a_secret_is_rotated_with_an_overlap_by_command(server):
    old = server.create_user("default", "ana")
    (server.folder / "credential").write_text(f"{old}\n")
    as_ana = {"NUNATAK_CREDENTIAL": "", "NUNATAK_CREDENTIAL_FILE": str(server.folder / "credential")}
    new = nunatak(server, "principals rotate ana", **as_ana).split("once: ")[1].split()[0]
    assert can_log_in(server, old) and can_log_in(server, new)
    nunatak(server, "principals end-overlap ana", NUNATAK_CREDENTIAL=new)
    assert not can_log_in(server, old) and can_log_in(server, new)
    assert "only one secret" in nunatak(server, "principals end-overlap ana", status=4)
    assert "only one of" in nunatak(server, "ls", status=2, NUNATAK_TOKEN_FILE="token")


def test_a_grant_added_to_a_role_of_the_caller_is_reported_and_stays(sqlite_server):
    apply(sqlite_server, LAKE)
    sqlite_server.grant("sales", "catalog_admin", "TABLE_READ_DATA")
    first, last = apply(sqlite_server, LAKE, "--prune").splitlines()
    assert first.endswith("--prune does not revoke TABLE_READ_DATA from catalog_admin in sales")
    assert "access that the file lacks" in last


def test_a_dry_run_foresees_a_route_and_a_webhook_to_a_new_catalog(server):
    text = """
        catalogs.all.connectionConfigInfo = { connectionType = "ROUTED", defaultCatalog = "TARGET" }
        webhooks.hook = { url = "${HOOK_URL}", catalog = "TARGET" }
    """
    apply(server, text.replace("TARGET", "default"))
    text = text.replace("TARGET", "sales") + LAKE
    foreseen = apply(server, text, "--dry-run").splitlines()
    assert {"Would update catalog all", "Would update webhook hook"} <= set(foreseen)
    assert len(apply(server, text).splitlines()) == len(foreseen)


def test_a_policy_is_replaced_only_by_one_that_the_server_accepts(server):
    text = LAKE + POLICY_AND_WEBHOOK
    apply(server, text)
    renamed = text.replace("shop.expiry", "shop.renamed")
    assert "expected one of" in apply(server, renamed.replace("-expiry", "-expiri"), "--prune", status=1)
    report = apply(server, renamed.replace("enable =", "enabled ="), "--prune --json", status=2)
    assert '"error": "catalog sales: policy shop.renamed' in report
    assert apply(server, text, "--check --prune") == NOTHING
    assert apply(server, renamed, "--prune").splitlines() == [
        "Created policy sales.shop.renamed",
        "Deleted policy sales.shop.expiry",
        "Attached policy sales.shop.renamed to namespace shop",
    ]


def test_case_counts_in_an_external_catalog_whose_backend_tells_it(sqlite_server):
    external = 'connectionConfigInfo.connectionType = "HADOOP"\nnamespaces = [["shop"], ["Shop"]]'
    text = LAKE.replace('namespaces = [["shop", "eu"]]', external)
    apply(sqlite_server, text)
    assert apply(
        sqlite_server, text.replace('= ["shop"], priv', '= ["Shop"], priv'), "--prune"
    ).splitlines() == [
        "Granted TABLE_READ_DATA to reader in sales, on namespace Shop",
        "Revoked TABLE_READ_DATA from reader in sales, on namespace shop",
    ]


def test_one_who_manages_only_content_applies_namespaces_and_mistakes_are_named(sqlite_server):
    editor = sqlite_server.create_user("default", "editor", "CATALOG_MANAGE_CONTENT")
    text = 'catalogs.default = { properties.team = "shop", namespaces = [["shop"]] }'
    output = apply(sqlite_server, text, NUNATAK_CREDENTIAL=editor)
    assert output == "Updated catalog default\nCreated namespace shop in default\n"

    assert "it does not exist" in apply(sqlite_server, "[catalogs.defualt.roles.r]", status=2)
    taken = f'principals.other = {{ clientId = "{editor.split(":")[0]}", clientSecret = "s" }}'
    assert "principal editor has the client id" in apply(sqlite_server, taken, "--dry-run", status=1)
