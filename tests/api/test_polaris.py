"""Runs Apache Polaris's own command line and API models against Nunatak."""

import functools
import json
import os
import re
from pathlib import Path

import jsonschema
import requests
import yaml
from apache_polaris.sdk.management import ApiClient, Configuration, PolarisDefaultApi, models

from support.cli import nunatak, run_command, run_polaris_cli
from support.payloads import catalog_body
from support.processes import free_port
from support.server import Server


def test_polariss_hadoop_example_works_and_our_own_types_do_not_break_the_cli(server):
    polaris = functools.partial(run_polaris_cli, server)
    folder = f"{server.warehouse.as_uri()}/hadoop"
    (server.warehouse / "hadoop" / "sales").mkdir(parents=True)
    polaris(
        f"catalogs create analytics_hadoop --type external --storage-type file "
        f"--default-base-location {folder} --catalog-connection-type hadoop --catalog-uri {folder} "
        f"--hadoop-warehouse {folder} --catalog-authentication-type implicit"
    )
    assert polaris("namespaces list --catalog analytics_hadoop") == [{"namespace": "sales"}]

    # Polaris's guide also does this with curl, with a bare body and at the path without /api.
    connection = {"connectionType": "HADOOP", "uri": folder, "warehouse": folder}
    connection["authenticationParameters"] = {"authenticationType": "IMPLICIT"}
    connection["properties"] = {"suppress-permission-error": "true"}
    bearer = {"Authorization": f"Bearer {server.token()}"}
    body = catalog_body("by_curl", folder, connection)
    assert (
        requests.post(f"{server.origin}/management/v1/catalogs", json=body, headers=bearer).status_code == 201
    )
    assert server.api("by_curl")("GET", "namespaces").json()["namespaces"] == [["sales"]]

    ours = {
        "glue": {"connectionType": "GLUE", "region": "eu-west-1"},
        "unity": {"connectionType": "UNITY", "uri": "https://unity.invalid", "remoteCatalogName": "main"},
        "signed": {"connectionType": "ICEBERG_REST", "preset": "GLUE", "region": "eu-west-1"},
    }
    ours["signed"]["authenticationParameters"] = {"authenticationType": "SIGV4"}
    for name, connection in ours.items():
        server.create_catalog(name, folder, connection)
    listed = {catalog["name"]: catalog for catalog in polaris("catalogs list")}
    assert set(listed) == {"default", "analytics_hadoop", "by_curl", *ours}
    assert listed["analytics_hadoop"]["connectionConfigInfo"]["warehouse"] == folder
    polaris("catalogs update glue --set-property owner=finance")
    assert server.manage("GET", "catalogs/glue")["connectionConfigInfo"]["connectionType"] == "GLUE"


def test_the_cli_manages_everything(server):
    polaris = functools.partial(run_polaris_cli, server)

    def names(command):
        return [item["name"] for item in polaris(command)]

    def credential_from(command, *login):
        return "{clientId}:{clientSecret}".format(**polaris(command, *login)[0])

    polaris(
        f"catalogs create sales --storage-type file --default-base-location {server.warehouse.as_uri()}/sales"
    )
    polaris("catalogs update sales --set-property owner=finance")
    assert polaris("catalogs get sales")[0]["properties"]["owner"] == "finance"
    assert names("catalogs list") == ["default", "sales"]
    polaris("namespaces create eu --catalog sales")
    polaris("namespaces create eu.de --catalog sales --property k=v")
    location = (server.warehouse / "sales/eu/de").as_uri()
    assert polaris("namespaces get eu.de --catalog sales")[0]["properties"] == {
        "k": "v",
        "location": location,
    }

    alice = credential_from("principals create alice")
    polaris("principals update alice --set-property team=bi")
    polaris("principal-roles create analysts")
    polaris("principal-roles grant analysts --principal alice")
    polaris("catalog-roles create reader --catalog sales")
    polaris("catalog-roles grant reader --catalog sales --principal-role analysts")
    role = "--catalog sales --catalog-role reader"
    polaris(f"privileges namespace grant NAMESPACE_LIST --namespace eu {role}")
    polaris(f"privileges catalog grant TABLE_READ_DATA {role}")
    polaris(f"privileges catalog revoke TABLE_READ_DATA {role}")
    assert polaris(f"privileges list {role}") == [
        {"type": "namespace", "namespace": ["eu"], "privilege": "NAMESPACE_LIST"}
    ]
    assert names("principal-roles list --principal alice") == ["analysts"]
    assert names("catalog-roles list sales --principal-role analysts") == ["reader"]

    alice = credential_from("principals rotate-credentials alice", alice)
    assert polaris("namespaces list --catalog sales --parent eu", alice) == [{"namespace": "eu.de"}]
    alice = credential_from("principals reset alice")
    assert polaris("namespaces list --catalog sales", alice) == [{"namespace": "eu"}]

    polaris("catalog-roles revoke reader --catalog sales --principal-role analysts")
    polaris("principal-roles revoke analysts --principal alice")
    polaris("catalog-roles delete reader --catalog sales")
    polaris("principal-roles delete analysts")
    polaris("principals delete alice")
    polaris("namespaces delete eu.de --catalog sales")
    polaris("namespaces delete eu --catalog sales")
    polaris("catalogs delete sales")
    assert (names("catalogs list"), names("principals list")) == (["default"], ["root"])


def calls(base):
    """Every operation in Polaris's specification: its id, its arguments, and the status that it promises."""

    def body(model, **fields):
        return getattr(models, model).from_dict(fields)

    catalog = {"type": "INTERNAL", "name": "c", "properties": {"default-base-location": base}}
    catalog |= {"storageConfigInfo": {"storageType": "FILE"}}
    update = {"currentEntityVersion": 1, "properties": {"k": "v"}}
    grant = {"type": "table", "namespace": ["ns"], "tableName": "t", "privilege": "TABLE_READ_DATA"}
    return [
        ("createCatalog", [body("CreateCatalogRequest", catalog=catalog)], 201),
        ("updateCatalog", ["c", body("UpdateCatalogRequest", **update)], 200),
        ("getCatalog", ["c"], 200),
        ("listCatalogs", [], 200),
        ("createPrincipal", [body("CreatePrincipalRequest", principal={"name": "p"})], 201),
        ("updatePrincipal", ["p", body("UpdatePrincipalRequest", **update)], 200),
        ("getPrincipal", ["p"], 200),
        ("listPrincipals", [], 200),
        ("rotateCredentials", ["p"], 200),
        ("resetCredentials", ["p", body("ResetPrincipalRequest", clientId="chosen")], 200),
        ("createPrincipalRole", [body("CreatePrincipalRoleRequest", principalRole={"name": "pr"})], 201),
        ("updatePrincipalRole", ["pr", body("UpdatePrincipalRoleRequest", **update)], 200),
        ("getPrincipalRole", ["pr"], 200),
        ("listPrincipalRoles", [], 200),
        ("createCatalogRole", ["default", body("CreateCatalogRoleRequest", catalogRole={"name": "cr"})], 201),
        ("updateCatalogRole", ["default", "cr", body("UpdateCatalogRoleRequest", **update)], 200),
        ("getCatalogRole", ["default", "cr"], 200),
        ("listCatalogRoles", ["default"], 200),
        ("assignPrincipalRole", ["p", body("GrantPrincipalRoleRequest", principalRole={"name": "pr"})], 201),
        (
            "assignCatalogRoleToPrincipalRole",
            ["pr", "default", body("GrantCatalogRoleRequest", catalogRole={"name": "cr"})],
            201,
        ),
        ("addGrantToCatalogRole", ["default", "cr", body("AddGrantRequest", grant=grant)], 201),
        ("listGrantsForCatalogRole", ["default", "cr"], 200),
        ("listPrincipalRolesAssigned", ["p"], 200),
        ("listAssigneePrincipalsForPrincipalRole", ["pr"], 200),
        ("listCatalogRolesForPrincipalRole", ["pr", "default"], 200),
        ("listAssigneePrincipalRolesForCatalogRole", ["default", "cr"], 200),
        (
            "revokeGrantFromCatalogRole",
            ["default", "cr", False, body("RevokeGrantRequest", grant=grant)],
            201,
        ),
        ("revokeCatalogRoleFromPrincipalRole", ["pr", "default", "cr"], 204),
        ("revokePrincipalRole", ["p", "pr"], 204),
        ("deleteCatalogRole", ["default", "cr"], 204),
        ("deletePrincipalRole", ["pr"], 204),
        ("deletePrincipal", ["p"], 204),
        ("deleteCatalog", ["c"], 204),
    ]


def check_against_specification(specification, operation_id, status, body):
    operations = (operation for item in specification["paths"].values() for operation in item.values())
    (operation,) = (
        found for found in operations if isinstance(found, dict) and found["operationId"] == operation_id
    )
    content = {str(code): reply for code, reply in operation["responses"].items()}[str(status)].get("content")
    assert bool(content) == bool(body)
    if content:
        jsonschema.Draft4Validator(specification | content["application/json"]["schema"]).validate(
            json.loads(body)
        )


def test_all_33_operations_answer_in_polariss_shapes(tmp_path):
    """The SDK's models are generated from the specification, and refuse a reply that does not fit them.

    NUNATAK_TEST_POLARIS_SPEC may name the specification's own file, to validate against that as well.
    """
    path = os.environ.get("NUNATAK_TEST_POLARIS_SPEC")
    specification = path and yaml.safe_load(Path(path).read_text())
    with Server(tmp_path) as server:
        headers = {"Authorization": f"Bearer {server.token()}"}
        namespaces = f"{server.uri}/v1/default/namespaces"
        requests.post(namespaces, json={"namespace": ["ns"]}, headers=headers)
        requests.post(
            f"{namespaces}/ns/tables", json={"name": "t", "schema": {"fields": []}}, headers=headers
        )
        api = PolarisDefaultApi(
            ApiClient(Configuration(f"{server.origin}/api/management/v1", access_token=server.token()))
        )
        operations = calls(server.warehouse.as_uri())
        for operation_id, arguments, status in operations:
            method = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), operation_id)
            reply = getattr(api, f"{method}_with_http_info")(*arguments)
            assert reply.status_code == status, operation_id
            assert (reply.data is None) == (not reply.raw_data), operation_id
            if specification:
                check_against_specification(specification, operation_id, status, reply.raw_data)
    assert len({operation_id for operation_id, *_ in operations}) == 33


def test_each_command_that_shows_a_catalog_warns_of_a_property_without_effect(sqlite_server, tmp_path):
    server = sqlite_server
    key = "polaris.config.cleanup.on.catalog.drop"
    warning = f"{key} has no effect: deleting a catalog deletes no file"
    file = tmp_path / "lake.toml"
    file.write_text("[catalogs.c]")
    for line in [
        f"catalogs create c --location {server.warehouse.as_uri()}/c --property {key}=true",
        "catalogs set c --property owner=ana",
        "catalogs",
        "describe c",
        f"apply {file}",
        "doctor",
    ]:
        assert warning in run_command(server, *line.split()), line
    findings = [finding for finding in json.loads(nunatak(server, "doctor --json")) if "warning" in finding]
    assert [(finding["status"], finding["message"]) for finding in findings] == [("passed", warning)]
    assert run_polaris_cli(server, "catalogs get c")[0]["properties"][key] == "true"


def test_a_mirror_is_made_checked_and_exported_as_one(sqlite_server, tmp_path):
    server = sqlite_server
    folder = server.warehouse.as_uri()
    nunatak(server, f"catalogs create ours --mirror --location {folder}/ours")
    assert "connection" not in nunatak(server, "doctor ours")
    file = tmp_path / "lake.toml"
    file.write_text(nunatak(server, "export"))
    nunatak(server, "catalogs delete ours")
    nunatak(server, f"apply {file}")
    (catalog,) = run_polaris_cli(server, "catalogs get ours")
    assert catalog["type"] == "EXTERNAL" and not catalog.get("connectionConfigInfo")

    file.write_text("[catalogs.default]\nmirror = true")
    assert "fixed when a catalog is created" in nunatak(server, f"apply {file}", 2)


def test_the_second_port_answers_the_health_check_of_polariss_compose_files(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Server(tmp_path, metrics_listen=address):
        assert requests.get(f"http://{address}/q/health").json() == {"status": "UP"}
        assert "nunatak_database_up 1" in requests.get(f"http://{address}/q/metrics").text
