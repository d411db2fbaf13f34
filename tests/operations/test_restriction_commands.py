"""Restrictions and trusted engines, as the command line and a file of declarations manage them."""

import base64
import json
import shlex
import tomllib

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog import load_catalog

from support import manual
from support.cli import nunatak, run_command, words
from support.processes import wait_until
from support.replies import ok
from support.tables import ids_in, new_table

TABLE = "default.shop.orders"
RESTRICTIONS = "catalogs/default/namespaces/shop/tables/orders/restrictions"
ORDERS = pa.table(
    {
        "id": [1, 2, 3, 4],
        "region": ["eu", "us", "asia", None],
        "card": ["1111-2222"] * 4,
        "price": [1.5, None, 20.0, 30.0],
    }
)
NOTHING = "Nothing to change.\n"
DECLARED = manual.blocks("declarations.md", "Restrictions and trusted engines")[0].replace("sales", "default")
RESTRICTION, ENGINE = DECLARED.split("\n\n")


@pytest.fixture
def server(sqlite_server):
    new_table(sqlite_server, name="shop.orders", schema=ORDERS.schema).append(ORDERS)
    return sqlite_server


def restrict(server, name, *options, status=0):
    options = ["--except", "catalog_admin", *options]
    return run_command(server, "restrictions", "set", TABLE, name, *options, status=status)


def listed(server):
    return json.loads(nunatak(server, "restrictions list default --json"))


def read_as(server, credential):
    api = server.api("default", credential)
    wait_until("the cleaned table is ready", lambda: api("GET", "namespaces/shop/tables/orders").ok)
    client = load_catalog("c", uri=server.uri, token=server.token(credential), warehouse="default")
    return client.load_table("shop.orders")


def apply(server, text, options="", status=0):
    """Returns what `apply` prints, but for the credential of a new principal."""
    file = server.folder / "declared.toml"
    file.write_text(text)
    output = nunatak(server, f"apply {options} {shlex.quote(str(file))}", status)
    return "".join(line for line in output.splitlines(keepends=True) if "only this once" not in line)


def properties_of(server, principal):
    return server.manage("GET", f"principals/{principal}")["properties"]


def test_the_manuals_commands_set_show_and_lift_a_restriction(server):
    ana = server.create_user("default", "ana", "TABLE_READ_DATA")
    (block,) = manual.blocks("command-line.md", "Restricting a table")
    setting, listing, viewing, removing = (
        shlex.split(line, comments=True)[1:] for line in block.splitlines()
    )

    confirmation, warning = run_command(server, *setting).splitlines()
    assert confirmation == f"Set restriction eu-only on {TABLE}"
    assert "Nothing is enforced" in warning
    row = [TABLE, "eu-only", "catalog_admin", "card=show-last-4", "region", "=", "'eu'"]
    assert words(run_command(server, *listing))[1] == row
    assert words(nunatak(server, f"restrictions list {TABLE}"))[1:] == [row]
    assert "will be made at the first load" in run_command(server, *viewing)

    seen = read_as(server, ana).scan().to_arrow()
    assert (seen["id"].to_pylist(), seen["card"].to_pylist()) == ([1], ["nnnn-2222"])
    view = run_command(server, *viewing)
    assert all(it in view for it in ["a part of the table", "region = 'eu'", "up to date"]), view
    by_role = json.loads(nunatak(server, f"restrictions view-as {TABLE} --principal-role ana --json"))
    assert by_role["restrictions"] == ["eu-only"]
    assert "the whole table" in nunatak(server, f"restrictions view-as {TABLE}")

    run_command(server, *removing)
    assert listed(server) == []
    assert "has no restriction eu-only" in run_command(server, *removing, status=4)


def test_a_filter_treats_nulls_as_sql_does(server):
    ana = server.create_user("default", "ana", "TABLE_READ_DATA")
    for sql, ids in [
        ("region <> 'eu'", [2, 3]),
        ("NOT (region = 'us')", [1, 3]),
        ("region NOT IN ('eu', 'us')", [3]),
        ("region NOT LIKE 'a%'", [1, 2]),
        ("region <> 'eu' OR region IS NULL", [2, 3, 4]),
        ("NOT (price < 20 OR region = 'eu')", [3]),
        ("price NOT BETWEEN 10 AND 25.5", [1, 4]),
        (" OR ".join(f"id = {number}" for number in range(3, 500)), [3, 4]),
        ("FALSE", []),
    ]:
        restrict(server, "rule", "--where", sql)
        assert ids_in(read_as(server, ana)) == ids, sql


def test_a_filter_from_the_api_is_listed_with_its_meaning(server):
    for row_filter, shown in [
        ({"type": "not-eq", "term": "region", "value": "eu"}, "region <> 'eu' OR region IS NULL"),
        ({"type": "gt", "term": "id", "value": 2}, "id > 2"),
        ({"type": "not-nan", "term": "price"}, '{"type":"not-nan","term":"price"}'),
    ]:
        server.manage("PUT", f"{RESTRICTIONS}/rule", {"rowFilter": row_filter})
        assert nunatak(server, "restrictions list default").endswith(f"  {shown}\n")


def test_a_mistake_is_named_and_leaves_the_restriction_as_it_is(server):
    restrict(server, "rule", "--where", "id = 1")
    before = listed(server)
    for options, cause in [
        ([], "--where"),
        (["--where", ""], "expected a column"),
        (["--where", 'region <> "eu"'], "single quotes"),
        (["--where", "regoin = 'eu'"], "regoin"),
        (["--where", "id = 'one'"], "no value of id"),
        (["--where", "region < 500"], "no value of region"),
        (["--mask", "card"], "COLUMN=ACTION"),
        (["--mask", "card=blur"], "show-last-4"),
        (["--where", "id = 2", "--except", "nobody"], "nobody"),
    ]:
        assert cause in restrict(server, "rule", *options, status=2)
    assert listed(server) == before
    assert "a catalog, or a table" in nunatak(server, "restrictions list default.shop", status=2)
    ana = server.create_user("default", "ana", "TABLE_READ_DATA")
    refusal = nunatak(server, f"restrictions remove {TABLE} rule", status=3, NUNATAK_CREDENTIAL=ana)
    assert "CATALOG_MANAGE_ACCESS" in refusal


def test_a_restricted_administrator_manages_a_table_without_loading_it(server):
    nunatak(server, f"restrictions set {TABLE} everybody --where 'id = 1'")
    nunatak(server, "roles create readers --catalog default")
    assert "on table shop.orders" in nunatak(server, f"grants add TABLE_READ_DATA {TABLE} --role readers")
    assert "cleanedTable" not in json.loads(nunatak(server, f"restrictions view-as {TABLE} --json"))

    read_as(server, server.credential)
    description = run_command(server, "describe", TABLE)
    assert "is restricted for you" in description
    assert ["Rows", "1"] in words(description)


def test_an_engine_is_trusted_in_two_steps_and_named_in_the_audit_trail(server):
    server.create_user("default", "ana", "TABLE_READ_DATA")
    created = server.manage("POST", "principals", {"principal": {"name": "trino", "properties": {"a": "b"}}})
    credential = "{clientId}:{clientSecret}".format(**created["credentials"])
    assert "no trusted engine" in nunatak(server, "principals opa-settings trino", status=2)

    text = nunatak(server, "principals trust trino --trino-catalog iceberg=default --open-catalog tpch")
    settings = dict(line.split("=") for line in text.splitlines() if not line.startswith("#"))
    assert settings.pop("access-control.name") == "opa"
    assert {key: address.rsplit("/", 1)[1] for key, address in settings.items()} == {
        "opa.policy.uri": "allow",
        "opa.policy.batched-uri": "batch",
        "opa.policy.row-filters-uri": "row-filters",
        "opa.policy.batch-column-masking-uri": "column-masks",
    }
    action = {"operation": "AccessCatalog", "resource": {"catalog": {"name": "iceberg"}}}
    question = {"input": {"context": {"identity": {"user": "ana"}}, "action": action}}
    assert requests.post(settings["opa.policy.uri"], json=question).json()["result"] is True
    others = {"a": "b", "nunatak.trino-catalog.iceberg": "default", "nunatak.trino-open-catalogs": "tpch"}
    assert properties_of(server, "trino") == others | {"nunatak.trusted-engine": "users"}

    assert nunatak(server, "principals trust trino --restrictions") == text
    assert nunatak(server, "principals opa-settings trino") == text
    assert properties_of(server, "trino") == others | {"nunatak.trusted-engine": "users-and-restrictions"}
    assert ["Trusted", "for", "users-and-restrictions"] in words(nunatak(server, "principals show trino"))

    parts = [
        base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (b'{"alg":"none"}', b'{"sub":"ana"}')
    ]
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": ".".join(parts) + ".",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "actor_token": server.token(credential),
        "actor_token_type": "urn:ietf:params:oauth:token-type:access_token",
    }
    token = requests.post(f"{server.uri}/v1/oauth/tokens", form).json()["access_token"]
    path = f"{server.uri}/v1/default/namespaces/shop/tables/orders"
    assert requests.delete(path, headers={"Authorization": f"Bearer {token}"}).status_code == 403
    wait_until(
        "the refusal is in the trail", lambda: "ana via trino" in nunatak(server, "audit --action drop-table")
    )

    nunatak(server, "principals untrust trino")
    assert properties_of(server, "trino") == {"a": "b"}
    assert not requests.post(settings["opa.policy.uri"], json=question).ok


def test_declared_restrictions_come_after_their_roles_and_before_grants(server):
    text = RESTRICTION.replace('"catalog_admin"', '"writers", "catalog_admin"')
    text += """
        [catalogs.default.roles.readers]
        grants = [{ type = "catalog", privilege = "TABLE_READ_DATA" }]
        [catalogs.default.roles.writers]
    """
    steps = [
        "catalog role writers in default",
        f"restriction eu-only on table {TABLE}",
        "catalog role readers in default",
        "TABLE_READ_DATA to readers in default",
    ]
    assert [line.split(" ", 2)[2] for line in apply(server, text, "--dry-run").splitlines()[:4]] == steps
    assert listed(server) == []
    assert [line.split(" ", 1)[1] for line in apply(server, text).splitlines()[:4]] == steps
    assert json.loads(apply(server, text, "--json"))["changes"] == []

    changed = text.replace("region = 'eu'", "NOT region = 'us'").replace("show-last-4", "mask-alphanum")
    assert apply(server, changed, "--dry-run").splitlines()[:3] == [
        f"Would update restriction eu-only on table {TABLE}",
        "  rows changed from region = 'eu' to region <> 'us'",
        "  masks changed from card=show-last-4 to card=mask-alphanum",
    ]
    without_role = text.replace("[catalogs.default.roles.writers]", "")
    assert "writers, which --prune would delete" in apply(server, without_role, "--prune", status=2)


def test_only_a_file_that_speaks_of_restrictions_lifts_them(server):
    restrict(server, "by-hand", "--where", "id = 1")
    apply(server, "[catalogs.default]", "--prune")
    lift = f"restriction by-hand on table {TABLE}"
    assert f"--prune would lift {lift}" in apply(server, RESTRICTION)
    assert [it["name"] for it in listed(server)] == ["by-hand", "eu-only"]

    assert f"Lifted {lift}" in apply(server, RESTRICTION, "--prune")
    assert [it["name"] for it in listed(server)] == ["eu-only"]
    apply(server, "[catalogs.default.restrictions]", "--prune")
    assert listed(server) == []


def test_a_missing_table_waits_and_a_renamed_one_keeps_its_restriction(server):
    apply(server, RESTRICTION)
    names = {"source": {"name": "orders"}, "destination": {"name": "sales"}}
    ok(
        server.api("default")(
            "POST", "tables/rename", {k: v | {"namespace": ["shop"]} for k, v in names.items()}
        )
    )
    report = json.loads(apply(server, RESTRICTION, "--prune --check --json"))
    assert report["pending"] == [
        f"Cannot create restriction eu-only on table {TABLE}, which does not exist yet"
    ]
    assert any("may have been renamed" in remark for remark in report["remarks"])

    new_table(server, name="shop.orders", schema=ORDERS.schema)
    apply(server, RESTRICTION)
    assert [it["table"] for it in listed(server)] == [TABLE, "default.shop.sales"]


def test_an_export_brings_back_the_same_restrictions_and_trust(server):
    apply(server, DECLARED)
    restrict(server, "odd name", "--where", "region NOT IN ('it''s', '${HOME}') AND price > 1.50")
    deep = {"type": "is-nan", "term": "price"}
    for _ in range(90):
        deep = {"type": "not", "child": deep}
    for name, row_filter in {
        "nulls": {"type": "not-eq", "term": "region", "value": "eu"},
        "nan": {"type": "not", "child": {"type": "lt", "term": "price", "value": 2.5}},
        "deep": deep,
    }.items():
        server.manage("PUT", f"{RESTRICTIONS}/{name}", {"rowFilter": row_filter, "except": ["catalog_admin"]})
    exported = nunatak(server, "export")
    declared = tomllib.loads(exported)
    assert declared["principals"]["trino"] == tomllib.loads(ENGINE)["principals"]["trino"]
    restrictions = declared["catalogs"]["default"]["restrictions"]["shop.orders"]
    assert restrictions["nulls"]["where"] == "region <> 'eu' OR region IS NULL"
    assert restrictions["nan"]["rowFilter"]["type"] == "not"
    assert apply(server, exported, "--prune --check") == NOTHING

    for name in restrictions:
        run_command(server, "restrictions", "remove", TABLE, name)
    nunatak(server, "principals untrust trino")
    assert len(apply(server, exported).splitlines()) == len(restrictions) + 1
    assert tomllib.loads(nunatak(server, "export")) == declared


def test_declared_trust_is_set_raised_and_pruned(server):
    text = ENGINE + 'clientSecret = "secret"\n'
    assert "Would set the trust in trino as an engine" in apply(server, text, "--dry-run")
    apply(server, text)
    assert apply(server, text, "--prune") == NOTHING
    raised = text.replace('= "users"', '= "users-and-restrictions"')
    assert "changed from users to users-and-restrictions" in apply(server, raised, "--dry-run")
    apply(server, raised)

    assert "--prune would end the trust in trino" in apply(server, "[principals.trino]")
    assert properties_of(server, "trino")["nunatak.trusted-engine"] == "users-and-restrictions"
    apply(server, "[principals.trino]", "--prune")
    assert not properties_of(server, "trino")


def test_a_mistake_in_the_file_is_named_before_anything_changes(server):
    for old, new, cause in [
        ("where =", "filter =", "unknown field `filter`"),
        ("where =", "rowFilter =", "SQL goes in where"),
        ("except =", "rowFilter = true\nexcept =", "not both"),
        ("= 'eu'", "= eu", "shop.orders.eu-only: where: Invalid condition"),
        ("show-last-4", "blur", "unknown variant `blur`"),
        ('"shop.orders"', "orders", "NAMESPACE.TABLE"),
        ('= "users"', '= "yes"', "users or users-and-restrictions"),
        ('trustedEngine = "users"', "", "need a trustedEngine"),
    ]:
        assert cause in apply(server, DECLARED.replace(old, new), status=1)
    assert listed(server) == []
    assert server.try_to_manage("GET", "principals/trino").status_code == 404
