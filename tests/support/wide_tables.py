"""Tables whose files are small and whose rows are not, for compaction under a memory limit.

Each function creates a table with PyIceberg and fills it. The data files are written with pyarrow's
own defaults but for Zstandard, so a page holds 1,024 values however wide they are. With
`page_rows=20_000` they are as PyIceberg writes them, with all of a file's values in one page.
"""

import hashlib
import uuid
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record

from support.server import Server
from support.tables import new_table

# How the wide values of `wide_rows` are stored.
SHAPES = {
    "repeated": "one value in every row, which a dictionary holds once",
    "distinct": "all different, in a dictionary page and then in plain pages",
    "plain": "all different, with no dictionary",
    "skewed": "all different, behind twenty times as many narrow rows",
    "nested": "four to a row, in a list",
}


def _append(table: Table, files: Iterable[pa.Table], **options: object) -> None:
    """Writes each Arrow table as one data file, and commits them together, without statistics."""
    schema = schema_to_pyarrow(table.schema())
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for rows in files:
            output = table.io.new_output(f"{table.location()}/data/{uuid.uuid4()}.parquet")
            with output.create() as stream:
                pyarrow.parquet.write_table(rows.cast(schema), stream, compression="zstd", **options)
            file = DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=output.location,
                file_format=FileFormat.PARQUET,
                partition=Record(),
                record_count=len(rows),
                file_size_in_bytes=len(output),
            )
            file.spec_id = table.spec().spec_id
            append.append_data_file(file)


def _text(number: int, size: int) -> str:
    pair = '"key": "value", '
    return f'{{"number": {number}, {pair * (size // len(pair))}"end": {number}}}'


def wide_rows(
    server: Server,
    shape: str,
    name: str = "ns.t",
    catalog: str = "default",
    files: int = 3,
    rows: int = 4096,
    row_bytes: int = 100_000,
    page_rows: int = 1024,
) -> Table:
    """A table whose files each have `rows` rows of compressible JSON, in one of the `SHAPES`."""
    assert shape in SHAPES, shape
    narrow_rows = 20 * rows if shape == "skewed" else 0
    count = narrow_rows + rows

    def value(number: int) -> str | list[str]:
        if shape == "nested":
            return [_text(number + part % 2, row_bytes // 4) for part in range(4)]
        return _text(0 if shape == "repeated" else number, row_bytes if number % count >= narrow_rows else 0)

    def file(index: int) -> pa.Table:
        ids = range(index * count, (index + 1) * count)
        return pa.table({"id": ids, "json": [value(number) for number in ids]}, schema)

    schema = pa.schema(
        {"id": pa.int64(), "json": pa.list_(pa.string()) if shape == "nested" else pa.string()}
    )
    table = new_table(server, catalog, name, schema)
    _append(table, map(file, range(files)), use_dictionary=shape != "plain", write_batch_size=page_rows)
    return table


def many_columns(
    server: Server,
    name: str = "ns.t",
    catalog: str = "default",
    columns: int = 10_000,
    files: int = 3,
    rows: int = 10,
) -> Table:
    """A table whose columns are longs and strings in turn."""

    def file(index: int) -> pa.Table:
        numbers = pa.array(range(index * rows, (index + 1) * rows), pa.int64())
        kinds = [numbers, numbers.cast(pa.string())]
        return pa.table({f"c{column}": kinds[column % 2] for column in range(columns)})

    table = new_table(server, catalog, name, file(0).schema)
    _append(table, map(file, range(files)))
    return table


def digests_of_rows(table: Table) -> list[bytes]:
    """A sorted hash of each row in the data files of a table that has no deletes."""
    digests = []
    for task in table.refresh().scan().plan_files():
        with table.io.new_input(task.file.file_path).open() as stream:
            for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(batch_size=256):
                digests += [hashlib.sha1(repr(row).encode()).digest() for row in batch.to_pylist()]
    return sorted(digests)
