"""PyIceberg's server-side planning of files that lack their partition's column, as Hive's do."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import EqualTo
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from support.tables import local_path, new_table

MOMENT = datetime(1970, 1, 1, 0, 0, 2)
# Each case is a type, one of its values, and that value as a manifest holds it.
READABLE = [
    (pa.date32(), date(1970, 1, 3), 2),
    (pa.time64("us"), time(0, 0, 2), 2_000_000),
    (pa.timestamp("us"), MOMENT, 2_000_000),
    (pa.timestamp("us", "UTC"), MOMENT.replace(tzinfo=UTC), 2_000_000),
    (pa.string(), "0102", "0102"),
    (pa.int64(), 7, 7),
    (pa.float64(), 0.5, 0.5),
    (pa.bool_(), True, True),
]
UNREADABLE = [
    (pa.decimal128(9, 2), Decimal("1.10"), Decimal("1.10")),
    (pa.binary(), b"\x01\x02", b"\x01\x02"),
    (pa.binary(2), b"\x01\x02", b"\x01\x02"),
]


def partitioned_table(server, arrow_type):
    table = new_table(server, schema=pa.schema({"id": pa.int64(), "p": arrow_type}))
    table.update_spec().add_identity("p").commit()
    return table


def add_file_without_the_column(table, partition):
    path = local_path(table.location()) / "migrated.parquet"
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    pyarrow.parquet.write_table(pa.table({"id": [1]}, schema), path)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(partition),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
        value_counts={1: 1},
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def scan(server, mode, value):
    client = load_catalog("c", uri=server.uri, token=server.token(), **{"scan-planning-mode": mode})
    return client.load_table("ns.t").scan(row_filter=EqualTo("p", value)).to_arrow().to_pylist()


@pytest.mark.parametrize(("arrow_type", "value", "stored"), READABLE, ids=[str(case[0]) for case in READABLE])
def test_the_value_comes_from_the_partition(sqlite_server, arrow_type, value, stored):
    add_file_without_the_column(partitioned_table(sqlite_server, arrow_type), stored)
    for mode in ("client", "server"):
        assert scan(sqlite_server, mode, value) == [{"id": 1, "p": value}]


@pytest.mark.parametrize(("arrow_type", "value", "stored"), UNREADABLE, ids=["decimal", "binary", "fixed"])
def test_a_value_that_pyiceberg_would_misread_fails_only_where_it_is_needed(
    sqlite_server, arrow_type, value, stored
):
    table = partitioned_table(sqlite_server, arrow_type)
    table.append(pa.table({"id": [0], "p": pa.array([value], arrow_type)}))
    assert scan(sqlite_server, "server", value) == [{"id": 0, "p": value}]
    add_file_without_the_column(table, stored)
    assert len(scan(sqlite_server, "client", value)) == 2
    with pytest.raises(IndexError):
        scan(sqlite_server, "server", value)
