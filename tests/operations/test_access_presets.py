"""The presets reader, writer and owner, on the command line and in declarations.

`tests/engines` has what each preset lets a real engine do.
"""

import pytest

from support import manual
from support.cli import nunatak
from support.payloads import SCHEMA, set_property
from support.tables import new_table

ORDERS = "namespaces/shop/tables/orders"
READER = {"NAMESPACE_READ_PROPERTIES", "TABLE_READ_DATA", "VIEW_READ_PROPERTIES"}


@pytest.fixture
def server(sqlite_server):
    new_table(sqlite_server, name="shop.orders")
    new_table(sqlite_server, name="other.secrets")
    return sqlite_server


def new_person(server, name):
    return nunatak(server, f"principals create {name}").split()[-1]


def abilities(server, credential):
    """Which of four ever wider things the login may do in `shop`. It must reach nothing outside."""
    api = server.api("default", credential)
    assert api("GET", "namespaces/other/tables/secrets").status_code == 403
    assert api("POST", "namespaces", {"namespace": ["top"]}).status_code == 403
    staged = {"name": "new", "schema": SCHEMA, "stage-create": True}
    replies = {
        "read": api("GET", ORDERS),
        "write": api("POST", ORDERS, set_property("k")),
        "create": api("POST", "namespaces/shop/tables", staged),
        "manage": api("POST", "namespaces/shop/properties", {"updates": {"k": "v"}}),
    }
    assert {reply.status_code for reply in replies.values()} <= {200, 403}
    return [ability for ability, reply in replies.items() if reply.ok]


def privileges(server, role, catalog="default"):
    grants = server.manage("GET", f"catalogs/{catalog}/catalog-roles/{role}/grants")["grants"]
    return {grant["privilege"] for grant in grants}


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("reader", ["read"]),
        ("writer", ["read", "write", "create"]),
        ("OWNER", ["read", "write", "create", "manage"]),
    ],
)
def test_one_command_gives_a_preset_and_one_takes_it_back(server, preset, expected):
    ana = new_person(server, "ana")
    for _ in range(2):
        said = nunatak(server, f"grants add {preset} default.shop --principal ana")
        assert said == f"Granted {preset.lower()} on namespace shop to ana\n"
    assert abilities(server, ana) == expected
    nunatak(server, f"grants revoke {preset} default.shop --principal ana")
    assert abilities(server, ana) == []


def test_revoking_a_preset_leaves_another_whole(server):
    new_person(server, "ana")
    nunatak(server, "grants add writer default.shop --principal ana")
    as_writer = privileges(server, "personal-ana")
    assert "has not been granted reader" in nunatak(
        server, "grants revoke reader default.shop --principal ana", 2
    )
    assert "--cascade" in nunatak(server, "grants revoke reader default.shop --principal ana --cascade", 2)
    nunatak(server, "roles create others")
    nunatak(server, "roles assign personal-ana others --catalog default")
    assert "--role" in nunatak(server, "grants revoke writer default.shop --principal ana", 2)
    server.manage("DELETE", "principal-roles/others")
    assert privileges(server, "personal-ana") == as_writer

    nunatak(server, "grants add reader default.shop --principal ana")
    nunatak(server, "grants revoke writer default.shop --principal ana")
    assert privileges(server, "personal-ana") == READER


def test_an_owner_lets_a_team_in_but_only_to_its_namespace(server):
    owner = {"NUNATAK_CREDENTIAL": new_person(server, "owner")}
    member = new_person(server, "member")
    for line in [
        "grants add owner default.shop --principal owner",
        "roles create team",
        "roles assign team member",
        "grants add reader default.shop --principal-role team",
    ]:
        nunatak(server, line)
    assert abilities(server, member) == ["read"]
    nunatak(server, "grants add writer default.shop --role team", **owner)
    assert abilities(server, member) == ["read", "write", "create"]
    for place in ("default.other --namespace", "default"):
        assert "CATALOG_MANAGE_ACCESS" in nunatak(
            server, f"grants add reader {place} --role team", 3, **owner
        )


def test_a_mistake_is_named_and_leaves_no_role_behind(server):
    new_person(server, "ana")
    for line, status, cause in [
        ("reader default.shop.orders --principal ana", 2, "applies to a namespace or a catalog"),
        ("reader default.shopp --principal ana", 4, "shopp"),
        ("reader default.shop --principal anna", 4, "anna"),
        ("raeder default.shop --principal ana", 2, "reader"),
        ("reader default.shop", 2, "--principal"),
    ]:
        assert cause in nunatak(server, f"grants add {line}", status), line
    assert [role["name"] for role in server.manage("GET", "principal-roles")["roles"]] == ["service_admin"]


def test_a_file_declares_presets_and_prunes_what_they_no_longer_need(server, tmp_path):
    (declared,) = manual.blocks("declarations.md", "Presets")
    file = tmp_path / "lake.toml"
    server.create_catalog("sales", (server.warehouse / "sales").as_uri())
    new_table(server, "sales", "shop.orders")
    nunatak(server, "roles create engineers")

    file.write_text(declared)
    nunatak(server, f"apply {file}")
    assert "TABLE_WRITE_DATA" in privileges(server, "shop-writers", "sales")
    assert "Granted" not in nunatak(server, f"apply {file}")

    file.write_text(declared.replace('"writer"', '"reader"'))
    nunatak(server, f"apply --prune {file}")
    assert privileges(server, "shop-writers", "sales") == READER

    for mistake, cause in [
        (('"writer"', '"editor"'), "editor"),
        ((', namespace = ["shop"]', ""), "namespace"),
    ]:
        file.write_text(declared.replace(*mistake))
        assert cause in nunatak(server, f"apply {file}", 1)
