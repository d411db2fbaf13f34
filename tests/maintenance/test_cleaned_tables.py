"""Cleaned tables of what other writers leave, and refreshes that something interrupts."""

import contextlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from pyiceberg.catalog import load_catalog

from support.processes import wait_until
from support.proxied_storage import restarted, server_with_proxied_storage
from support.restrictions import comparison, redacted, table_path
from support.servers import s3
from support.tables import ids_in, local_path, new_table, rows

TABLE = table_path("ns.t")


class Reader:
    """Ana, whom each restriction on `ns.t` applies to."""

    def __init__(self, server, catalog="default"):
        self.server = server
        self.catalog = catalog
        self.credential = server.create_user(catalog, "ana", "TABLE_READ_DATA")

    def restrict(self, row_filter, **masks):
        body = {
            "rowFilter": row_filter,
            "masks": [{"column": column, "action": action} for column, action in masks.items()],
            "except": ["catalog_admin"],
        }
        self.server.manage("PUT", f"catalogs/{self.catalog}/{TABLE}/restrictions/r", body)

    def table(self):
        """Waits until the cleaned table shows the source's latest version."""
        api = self.server.api(self.catalog, self.credential)

        def is_current():
            api("GET", TABLE)
            view = self.server.manage("GET", f"catalogs/{self.catalog}/{TABLE}/view-as?principal=ana")
            status = view.get("cleanedTable", {})
            assert "problem" not in status, status
            return status.get("isCurrent")

        wait_until("the cleaned table is current", is_current)
        token = self.server.token(self.credential)
        return load_catalog("ana", uri=self.server.uri, token=token, warehouse=self.catalog).load_table(
            "ns.t"
        )

    def rows(self):
        return sorted(tuple(row.values()) for row in self.table().scan().to_arrow().to_pylist())


@pytest.mark.parametrize("version", [2, 3])
def test_each_kind_of_duckdb_commit(sqlite_server, duckdb, version):
    duckdb.execute(sqlite_server.output().split("DuckDB:\n")[1].split(";")[0])
    duckdb.execute("CREATE SCHEMA lake.ns")
    duckdb.execute(f"CREATE TABLE lake.ns.t (id BIGINT, name TEXT) WITH ('format-version' = {version})")
    ana = Reader(sqlite_server)
    ana.restrict(comparison("lt", "id", 15), name="mask-alphanum")
    assert ana.rows() == []
    for statement in [
        "INSERT INTO lake.ns.t SELECT range, 'a' || range FROM range(10)",
        "INSERT INTO lake.ns.t SELECT range, 'a' || range FROM range(10, 20)",
        "DELETE FROM lake.ns.t WHERE id IN (1, 11)",
        "DELETE FROM lake.ns.t WHERE id IN (2, 12)",
        "UPDATE lake.ns.t SET id = 19 - id WHERE id IN (3, 19)",
        "DELETE FROM lake.ns.t WHERE id < 10",
        "DELETE FROM lake.ns.t",
        "INSERT INTO lake.ns.t VALUES (7, 'b7')",
    ]:
        duckdb.execute(statement)
        allowed = duckdb.execute("FROM lake.ns.t WHERE id < 15").fetchall()
        assert ana.rows() == sorted((id, redacted(name)) for id, name in allowed), statement


def test_a_table_of_format_version_1_with_files_that_have_no_field_ids(sqlite_server):
    schema = pa.schema({"id": pa.int64(), "region": pa.string(), "ssn": pa.string()})
    table = new_table(sqlite_server, schema=schema, properties={"format-version": "1"})
    table.update_spec().add_identity("region").commit()
    for id, region in enumerate(["eu", "us"]):
        path = local_path(table.location()) / f"{region}.parquet"
        pq.write_table(pa.table({"ssn": ["123-45-6789"], "region": [region], "id": [id]}), path)
        table.add_files([path.as_uri()])
    ana = Reader(sqlite_server)
    ana.restrict(comparison("eq", "region", "eu"), ssn="show-last-4", region="mask-to-fixed-value")
    table.update_schema().rename_column("ssn", "number").commit()
    assert ana.rows() == [(0, "XXXXXXXX", "nnn-nn-6789")]
    assert ana.table().spec().is_unpartitioned()


@pytest.mark.s3
@pytest.mark.parametrize("moment", [b"/table/data/", b"/table/metadata/", b"/state/"])
def test_a_refresh_that_is_killed_halfway_goes_on_and_leaves_nothing_behind(tmp_path, moment):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        properties = server.manage("GET", "catalogs/lake")["properties"]
        server.manage(
            "PUT", "catalogs/lake", {"properties": properties | {"nunatak.cleaned.keep-replaced": "0"}}
        )
        table = new_table(server, "lake")
        table.append(rows(1, 11))
        ana = Reader(server, "lake")
        ana.restrict(comparison("lt", "id", 10))
        assert ana.rows() == [(1,)]
        with proxy.inject(server.process.kill, moment):
            # The server may die before it has answered, but only after it has made the commit.
            with contextlib.suppress(requests.ConnectionError):
                table.append(rows(2, 12))
            server.process.wait(timeout=120)
        with restarted(server) as ana.server:
            table.refresh().append(rows(3, 13))
            assert ana.rows() == [(id,) for id in ids_in(table) if id < 10]
            cleaned = ana.table()
            folder = cleaned.location().removeprefix(f"s3://{proxy.bucket}/")
            needed = len(list(cleaned.scan().plan_files()))
            wait_until(
                "only the needed files are left",
                lambda: len(s3.keys_below(proxy.store, proxy.bucket, f"{folder}/data/")) == needed,
            )


@pytest.mark.s3
def test_rules_that_change_while_a_table_is_being_cleaned_hold_at_once(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        new_table(server, "lake").append(rows(1, 2, 3))
        ana = Reader(server, "lake")
        ana.restrict(comparison("lt", "id", 3))
        api = server.api("lake", ana.credential)
        with proxy.inject(lambda: ana.restrict(comparison("lt", "id", 2)), b"/table/data/"):
            wait_until("the job writes", lambda: api("GET", TABLE) is not None and proxy.hits)
        assert ana.rows() == [(1,)]

        def cleaned_folders():
            return {key.split("/")[1] for key in s3.keys_below(proxy.store, proxy.bucket, "wh/_cleaned-")}

        wait_until("the table of the old rules has gone", lambda: len(cleaned_folders()) == 1)
