"""Sets restrictions, and works out without the server what they should leave of a table.

`masked` is a second implementation of the masks, written from Iceberg's specification. `plain` brings
the values of all engines to one form, so that rows can be compared.
"""

import hashlib
import re
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

from pyiceberg import types

from support.processes import wait_until

SOURCE_SNAPSHOT = "nunatak.source-snapshot-id"


def table_path(name):
    return "namespaces/{}/tables/{}".format(*name.split("."))


def restrict(lake, table, row_filter=None, masks=None, name="rule", spared=()):
    """Restricts a table for everybody but the lake's own login and the roles in `spared`."""
    body = {
        "masks": [{"column": column, "action": action} for column, action in (masks or {}).items()],
        "except": [f"{lake.name}-user", *spared],
    }
    if row_filter is not None:
        body["rowFilter"] = row_filter
    return lake.server.manage("PUT", f"catalogs/{lake.name}/{table_path(table)}/restrictions/{name}", body)


def trust(server, principal, level, properties=None):
    """Replaces a principal's properties. A `level` of None ends the trust."""
    properties = (properties or {}) | ({"nunatak.trusted-engine": level} if level else {})
    version = server.manage("GET", f"principals/{principal}")["entityVersion"]
    server.manage(
        "PUT", f"principals/{principal}", {"currentEntityVersion": version, "properties": properties}
    )


def question(operation, user="root", **resources):
    """A request as Trino's plugin for Open Policy Agent sends it."""
    return {
        "input": {"context": {"identity": {"user": user}}, "action": {"operation": operation} | resources}
    }


def comparison(kind, column, value):
    return {"type": kind, "term": column, "value": value}


def await_cleaned(lake, reader, table):
    """Waits until `reader` gets the table's latest version, and returns that load's reply."""
    path = table_path(table)
    source = lake.request("GET", path).json()["metadata"]
    api = lake.server.api(lake.name, reader.credential)

    def current_load():
        reply = api("GET", path, delegation="vended-credentials")
        assert reply.status_code in (200, 503), reply.text
        if not reply.ok:
            assert "still being made" in reply.text, lake.server.output()
            return None
        cleaned = reply.json()["metadata"]
        has_snapshot = cleaned["properties"].get(SOURCE_SNAPSHOT) == str(source["current-snapshot-id"])
        has_schema = cleaned["current-schema-id"] == source["current-schema-id"]
        return has_snapshot and has_schema and reply.json()

    return wait_until("the cleaned table is current", current_load)


def redacted(text):
    return re.sub("[0-9]", "n", re.sub("[^0-9(),.@-]", "x", text))


def hashed(value, kind):
    if isinstance(kind, types.StringType):
        return hashlib.sha256(value.encode()).hexdigest()
    if isinstance(kind, types.BinaryType):
        return hashlib.sha256(value).digest()
    width = 4 if isinstance(kind, types.IntegerType) else 8
    digest = hashlib.sha256(value.to_bytes(width, "little", signed=True)).digest()
    return int.from_bytes(digest[:width], "little", signed=True)


def fixed_value(kind):
    if isinstance(kind, types.StructType):
        return {field.name: fixed_value(field.field_type) for field in kind.fields}
    if isinstance(kind, types.FixedType):
        return bytes(len(kind))
    return {
        types.BooleanType: False,
        types.StringType: "XXXXXXXX",
        types.BinaryType: b"",
        types.UUIDType: uuid.UUID(int=0),
        types.DecimalType: Decimal(0),
        types.DateType: date(1970, 1, 1),
        types.TimeType: time(0),
        types.TimestampType: datetime(1970, 1, 1),
        types.TimestamptzType: datetime(1970, 1, 1, tzinfo=UTC),
        types.ListType: [],
        types.MapType: {},
    }.get(type(kind), 0)


def start_of_month(value):
    if not isinstance(value, datetime):
        return value.replace(day=1)
    in_utc = value.astimezone(UTC) if value.tzinfo else value
    return in_utc.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def masked(action, value, kind=types.StringType()):  # noqa: B008
    if action == "mask-to-fixed-value":
        return fixed_value(kind)
    if value is None or action == "replace-with-null":
        return None
    return {
        "mask-alphanum": lambda: redacted(value),
        "show-first-4": lambda: value[:4] + redacted(value[4:]),
        "show-last-4": lambda: redacted(value[:-4]) + value[-4:],
        "truncate-to-month": lambda: start_of_month(value),
        "truncate-to-year": lambda: start_of_month(value).replace(month=1),
        "sha-256-global": lambda: hashed(value, kind),
    }[action]()


def plain(value, kind):
    """A value of any engine's, with a tuple for a struct, a dict for a map, and moments in UTC."""
    if value is None:
        return None
    if isinstance(kind, types.StructType):
        members = value.values() if isinstance(value, dict) else value
        return tuple(plain(each, field.field_type) for each, field in zip(members, kind.fields, strict=True))
    if isinstance(kind, types.ListType):
        return [plain(each, kind.element_type) for each in value]
    if isinstance(kind, types.MapType):
        return {key: plain(each, kind.value_type) for key, each in dict(value).items()}
    if isinstance(kind, types.TimestamptzType):
        # PySpark gives a moment in this machine's zone, and does not say so.
        return value.astimezone(UTC)
    if isinstance(kind, types.UUIDType):
        return str(value)
    return bytes(value) if isinstance(value, bytearray) else value
