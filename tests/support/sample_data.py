"""Fills a server with data for the console and the command line to show.

`add_lake` adds catalogs that look like a real shop's. `add_hostile_names` adds objects whose names
and comments contain HTML and terminal escape codes, which must come out as plain text.
"""

import datetime
import random
from zoneinfo import ZoneInfo

import deltalake
import pyarrow as pa
from pyiceberg.transforms import DayTransform
from pyiceberg.types import StringType

from support.jobs import run_job
from support.replies import ok
from support.tables import new_table

HOSTILE_NAME = """<img src=x onerror="alert(1)">'&{{7*7}}"""
HOSTILE_TEXT = """</pre></code><script>alert(2)</script> "it's" \x1b[2J\x1b]0;owned\x07\x9b31m\r\u202e"""
# This is how HOSTILE_TEXT must be displayed, with its control characters escaped.
AS_SHOWN = (
    r"""</pre></code><script>alert(2)</script> "it's" \u001b[2J\u001b]0;owned\u0007\u009b31m\u000d\u202e"""
)
# This id is too large for a double, so it changes if anything reads it as a JavaScript number.
SNAPSHOT_ID = 9007199254740993123

ORDERS = pa.schema(
    [
        pa.field("order_id", pa.int64(), False, {"doc": "From the shop's own sequence"}),
        pa.field("placed_at", pa.timestamp("us", "UTC")),
        pa.field("customer", pa.string()),
        pa.field("total", pa.float64(), metadata={"doc": "In euros, with tax"}),
        pa.field("ship_to", pa.struct({"city": pa.string(), "country": pa.string()})),
        pa.field("coupons", pa.list_(pa.string())),
    ]
)


def create_view(api, namespace, name, sql, comment):
    version = {
        "version-id": 1,
        "timestamp-ms": 1_798_000_000_000,
        "schema-id": 0,
        "summary": {},
        "default-namespace": [namespace],
        "representations": [{"type": "sql", "sql": sql, "dialect": "spark"}],
    }
    fields = [{"id": 1, "name": "revenue", "type": "double", "required": False, "doc": comment}]
    view = {"name": name, "schema": {"type": "struct", "fields": fields}, "view-version": version}
    ok(api("POST", f"namespaces/{namespace}/views", view | {"properties": {"comment": comment}}))


def add_hostile_names(server, catalog="default"):
    """Adds a namespace named HOSTILE_NAME, and in `odd` a table of that name and a view `v`."""
    api = server.api(catalog)
    ok(api("POST", "namespaces", {"namespace": ["odd"]}))
    ok(api("POST", "namespaces", {"namespace": [HOSTILE_NAME]}))
    create_view(api, "odd", "v", f"SELECT 1\n-- {HOSTILE_TEXT}", HOSTILE_TEXT)
    fields = [{"id": 1, "name": HOSTILE_TEXT, "type": "long", "required": False, "doc": HOSTILE_TEXT}]
    table = {"name": HOSTILE_NAME, "schema": {"fields": fields}, "properties": {HOSTILE_TEXT: HOSTILE_TEXT}}
    changed = ok(api("POST", "namespaces/odd/tables", table))["metadata"]["last-updated-ms"]
    snapshot = {
        "snapshot-id": SNAPSHOT_ID,
        "sequence-number": 1,
        "timestamp-ms": changed,
        "manifest-list": "file:///none",
        "summary": {"operation": "append", "engine-name": HOSTILE_TEXT},
    }
    tag = {"action": "set-snapshot-ref", "ref-name": HOSTILE_TEXT, "type": "tag", "snapshot-id": SNAPSHOT_ID}
    change = {"identifier": {"namespace": ["odd"], "name": HOSTILE_NAME}, "requirements": []}
    change["updates"] = [{"action": "add-snapshot", "snapshot": snapshot}, tag]
    ok(api("POST", "transactions/commit", {"table-changes": [change]}))


def orders(first, count, day):
    rows = [
        {
            "order_id": number,
            "placed_at": datetime.datetime(2026, 12, day, number % 24, tzinfo=ZoneInfo("UTC")),
            "customer": f"c{number * 7919 % 5000}",
            "total": number * 37 % 20000 / 100,
            "ship_to": {"city": "Tromsø", "country": "NO"},
        }
        for number in range(first, first + count)
    ]
    return pa.Table.from_pylist(rows, ORDERS)


def add_lake(server):
    """Adds the catalog `lake`, whose `shop.orders` has a history, and the external catalog
    `archive`.

    Returns the credential of `ana`, who may read `shop.orders`.
    """
    server.create_catalog("lake", (server.warehouse / "lake").as_uri())
    server.create_catalog("archive", (server.warehouse / "archive").as_uri(), {"connectionType": "HADOOP"})
    properties = {
        "comment": "Every order from the web shop, streamed in as it is placed.",
        "owner": "checkout",
    }
    table = new_table(server, "lake", "shop.orders", ORDERS, properties=properties)
    with table.update_spec() as spec:
        spec.add_field("placed_at", DayTransform())
    sizes = random.Random(1)
    rows = 0
    for number in range(22):
        count = sizes.randrange(500, 6000)
        table.append(orders(rows, count, 20 + number // 8))
        rows += count
        if number == 13:
            run_job(server, {"operation": "compact"}, "lake", "shop.orders")
            table.refresh().manage_snapshots().create_tag(
                table.current_snapshot().snapshot_id, "week-51"
            ).commit()
    with table.update_schema() as update:
        update.add_column("channel", StringType(), "web, app or phone")
        update.rename_column("customer", "customer_id")
    for name in ("shop.customers", "shop.order_lines", "shop.products", "shop.returns", "finance.ledger"):
        new_table(server, "lake", name)
    new_table(server, "archive", "legacy.orders_2019")
    api = server.api("lake")
    clicks = server.warehouse / "lake" / "clicks"
    ok(api("POST", "namespaces", {"namespace": ["shop", "eu"]}))
    ok(api("DELETE", "namespaces/shop/tables/returns?purgeRequested=true"))
    create_view(
        api, "shop", "revenue", "SELECT sum(total) AS revenue\nFROM shop.orders", "All takings so far"
    )
    deltalake.write_deltalake(clicks, pa.table({"day": ["2026-12-24"], "page": ["/"]}), partition_by=["day"])
    delta = {"name": "clicks", "format": "delta", "base-location": clicks.as_uri()}
    ok(api("POST", "namespaces/shop/generic-tables", delta))
    server.create_user("lake", "checkout-writer", "TABLE_WRITE_DATA", table="shop.orders")
    return server.create_user("lake", "ana", "TABLE_READ_DATA", table="shop.orders")
