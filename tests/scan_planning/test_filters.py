"""Filters as clients write them. test_java.py compares random ones with Java's planner."""

import datetime
import decimal
import functools
import math
import uuid

import pyarrow as pa
import pytest
from pyiceberg import expressions as e
from pyiceberg.catalog import load_catalog
from pyiceberg.transforms import BucketTransform, DayTransform, IdentityTransform

from support.replies import ok
from support.server import Server

ARROW = pa.schema(
    {
        "id": pa.int32(),
        "kind": pa.string(),
        "at": pa.timestamp("us", "UTC"),
        "price": pa.decimal128(9, 2),
        "ratio": pa.float64(),
        "key": pa.uuid(),
        "tags": pa.list_(pa.string()),
    }
)
MARCH = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
KEYS = [uuid.UUID(int=1), uuid.UUID(int=1 << 127), uuid.UUID(int=3)]
# Each row is written to a file of its own.
ROWS = [
    (1, "a", MARCH - datetime.timedelta(microseconds=1), decimal.Decimal("1.50"), -0.0, KEYS[0].bytes, ["x"]),
    (2, "b", MARCH, decimal.Decimal("-2.25"), math.nan, KEYS[1].bytes, []),
    (3, None, None, None, 2.5, KEYS[2].bytes, None),
]
TABLE = "namespaces/ns/tables/t"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        server.own, server.served = (
            load_catalog(mode, uri=server.uri, token=server.token(), **{"scan-planning-mode": mode})
            for mode in ("client", "server")
        )
        server.own.create_namespace("ns")
        table = server.own.create_table("ns.t", ARROW)
        with table.update_spec() as spec:
            spec.add_field("id", BucketTransform(4)).add_field("kind", IdentityTransform()).add_field(
                "at", DayTransform()
            )
        for row in ROWS:
            table.append(pa.Table.from_pylist([dict(zip(ARROW.names, row, strict=True))], ARROW))
        yield server


def plan(lake, condition, **options):
    return lake.api("default")(
        "POST", f"{TABLE}/plan", {"filter": condition, "stats-fields": ["id"]} | options
    )


def residuals(reply):
    """The residual filter of each planned file, by the id of the file's one row."""
    tasks = ok(reply)["file-scan-tasks"]
    bounds = [bytes.fromhex(task["data-file"]["lower-bounds"]["values"][0]) for task in tasks]
    return {bound[0]: task["residual-filter"] for bound, task in zip(bounds, tasks, strict=True)}


def ref(name):
    return {"type": "reference", "name": name}


def call(function, *arguments):
    return {"type": "apply", "function": function, "arguments": list(arguments)}


def compare(left, operator, right):
    return {"type": operator, "left": left, "right": right}


def old(term, operator, value):
    """A predicate in the older form of the REST specification, with `term` and `value`."""
    return {"type": operator, "term": term, "value": value}


def negated(child):
    return {"type": "not", "child": child}


def chain(depth):
    """`id = 2 or id = 3 or …`, nested as engines nest it."""
    terms = (old("id", "eq", value) for value in range(2, depth + 3))
    return functools.reduce(lambda left, right: compare(left, "or", right), terms)


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        (True, [1, 2, 3]),
        ({"type": "false"}, []),
        (chain(500), [2, 3]),
        (compare(ref("id"), "gt", 1), [2, 3]),
        (compare(2, "gt", {"type": "reference", "id": 1}), [1]),
        (compare(ref("id"), "lt", 2**40), [1, 2, 3]),
        (compare(ref("id"), "gt-eq", {"type": "literal", "value": 3.0, "data-type": "double"}), [3]),
        (compare(ref("kind"), "eq", "kind"), []),
        ({"type": "is-null", "child": ref("kind")}, [3]),
        (
            {
                "type": "in",
                "child": ref("kind"),
                "values": {"type": "literals", "values": ["b"], "data-type": "string"},
            },
            [2],
        ),
        ({"type": "not-in", "child": ref("kind"), "values": ["a", {"type": "literal", "value": "b"}]}, [3]),
        (compare(call("day", ref("at")), "eq", "2024-03-01"), [2]),
        (compare(call({"catalog": "iceberg_functions", "identifier": ["month"]}, ref("at")), "lt", 650), [1]),
        (compare(call(["bucket"], 4, ref("id")), "eq", 3), [3]),
        (old({"type": "transform", "transform": "truncate[2]", "term": "id"}, "eq", 2), [2, 3]),
        (old("at", "lt", "2024-03-01T01:00:00+01:00"), [1]),
        ({"type": "not-null", "term": {"type": "reference", "term": "kind"}}, [1, 2]),
        (old("price", "eq", "1.5"), [1]),
        (old("ratio", "eq", 0.0), [1, 2]),
        (old("key", "eq", str(KEYS[1])), [2]),
        # A null is not below anything, so in the present form it passes the negation.
        (negated(compare(ref("price"), "lt", "0.00")), [1, 3]),
        (negated(old("price", "lt", "0.00")), [1]),
        # The filters below cannot rule out any file.
        (compare(call(["sales", "day"], ref("at")), "eq", 1), [1, 2, 3]),
        (negated(compare(ref("id"), "eq", ref("ratio"))), [1, 2, 3]),
        (negated(compare(ref("id"), "lt", 2**40)), [1, 2, 3]),
        (old("price", "eq", "1.499"), [1, 2, 3]),
        (old("key", "gt", str(KEYS[2])), [1, 2, 3]),
        (old("tags.element", "eq", "y"), [1, 2, 3]),
    ],
)
def test_a_filter_leaves_the_files_that_may_match(lake, condition, ids):
    assert sorted(residuals(plan(lake, condition))) == ids


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        (old("KIND", "eq", "a"), "Cannot find field 'KIND'"),
        (old("id", "eq", "one"), '"one" does not fit id, of type int'),
        (old("id", "eq", None), "use is-null"),
        (old("ratio", "eq", "NaN"), "does not fit ratio"),
        (old("id", "like", 1), "no predicate of type 'like'"),
        (old("id", "starts-with", 1), "does not fit id"),
        ({"type": "is-nan", "term": "kind"}, "does not fit kind"),
        ({"type": "and", "left": True}, "'right' is missing"),
        (compare("id", "eq", 1), "a column needs a reference"),
        (compare({"type": "reference", "id": 99}, "eq", 1), "no field with id 99"),
        (compare(call("hour", ref("kind")), "eq", 1), "hour cannot take kind"),
        (compare(call("bucket", 0, ref("id")), "eq", 1), "bucket[0] is not a transform"),
        (old("at", "gt", 1_700_000_000 * 10**9), "does not fit at"),
        (chain(501), "levels deep"),
        ("id = 1", "'type' is missing"),
        (old("kind", "eq", "x" * (1 << 20)), "longer than"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_wrong_filter_is_refused_with_its_cause(lake, condition, cause):
    reply = plan(lake, condition)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"], reply.text[:500]


@pytest.mark.parametrize(
    "condition",
    [
        "true",
        "kind = 'a' or id > 2",
        "kind != 'a'",
        "kind is null",
        "kind not like 'b%'",
        "at >= '2024-03-01T00:00:00+00:00'",
        "price < 1.50",
        "ratio > 1.5",
        "ratio is nan",
        "id not in (1, 7)",
        e.LessThan("at", MARCH),
        e.In("price", [decimal.Decimal("1.50"), decimal.Decimal("9.00")]),
    ],
    ids=str,
)
def test_pyiceberg_gets_the_same_rows_from_the_servers_plan(lake, condition):
    before = lake.metric('nunatak_http_requests_total{method="POST"')
    own, served = (catalog.load_table("ns.t").scan(condition) for catalog in (lake.own, lake.served))
    expected = sorted(own.to_arrow()["id"].to_pylist())
    assert sorted(served.to_arrow()["id"].to_pylist()) == expected and served.count() == len(expected)
    assert lake.metric('nunatak_http_requests_total{method="POST"') == before + 2
