"""iceberg-go and iceberg-rust on PostgreSQL and MinIO, with only a preset on one namespace.

Each is driven by a small program in `tests/clients`. The two programs take the same commands.
"""

import os
import subprocess

import pytest

from support import engines, manual
from support.jobs import run_all_jobs
from support.paths import TESTS

pytestmark = [pytest.mark.postgres, pytest.mark.s3]

each_language = pytest.mark.parametrize(
    "language",
    [
        pytest.param("go", marks=[pytest.mark.extended, pytest.mark.go]),
        pytest.param("rust", marks=pytest.mark.extended),
    ],
)


class ClientError(Exception):
    pass


@pytest.fixture
def run(language, tmp_path):
    """A function that runs one command with a login, and returns the lines of its output in order."""

    def run(lake, *arguments):
        settings, _ = lake.blocks(f"iceberg-{language}")
        if language == "go":
            (tmp_path / ".iceberg-go.yaml").write_text(settings)
        done = subprocess.run(
            [os.environ[f"NUNATAK_TEST_{language.upper()}_CLIENT"], *arguments],
            input=settings if language == "rust" else "",
            env=engines.keyless_environment(tmp_path),
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise ClientError(done.stderr)
        return sorted(done.stdout.splitlines())

    return run


def test_the_programs_connect_with_the_code_in_the_manual():
    _, go = manual.blocks("engines.md", "iceberg-go")
    _, rust = manual.blocks("engines.md", "iceberg-rust")
    assert (TESTS / "clients" / "go" / "connect.go").read_text() == f"package main\n\n{go}"
    assert (TESTS / "clients" / "rust" / "src" / "connect.rs").read_text() == rust


@each_language
def test_a_reader_reads_its_namespace_and_changes_nothing(shop, run):
    assert run(shop.reader, "list", "shop") == ["orders"]
    assert run(shop.reader, "read", "shop.orders") == ["1 pyiceberg", "2 pyiceberg"]
    with pytest.raises(ClientError, match="TABLE_READ_PROPERTIES"):
        run(shop.reader, "read", "payroll.salaries")
    with pytest.raises(ClientError, match="TABLE_CREATE"):
        run(shop.reader, "create", "shop.new")
    with pytest.raises(ClientError, match="AccessDenied"):
        run(shop.reader, "append", "shop.orders", "3")
    with pytest.raises(ClientError, match="TABLE_DROP"):
        run(shop.reader, "drop", "shop.orders")
    assert shop.rows("shop.orders") == [(1, "pyiceberg"), (2, "pyiceberg")]


@each_language
def test_a_writer_creates_a_table_writes_it_in_turn_with_pyiceberg_and_drops_it(shop, run, language, duckdb):
    engines.attach_duckdb(duckdb, shop.reader)
    run(shop.writer, "create", "shop.new")
    run(shop.writer, "append", "shop.new", "1")
    shop.catalog.load_table("shop.new").append(shop.new_rows(2))
    run(shop.writer, "append", "shop.new", "3")

    expected = [(1, language), (2, "pyiceberg"), (3, language)]
    assert shop.rows("shop.new") == expected
    assert duckdb.execute(f"FROM {shop.lake.name}.shop.new ORDER BY id").fetchall() == expected
    assert run(shop.writer, "read", "shop.new") == [f"{number} {writer}" for number, writer in expected]

    run(shop.writer, "drop", "shop.new")
    assert shop.tables() == ["orders"]


@each_language
def test_the_files_that_maintenance_writes_are_read_and_built_on(shop, run, language, duckdb):
    engines.attach_duckdb(duckdb, shop.writer)
    run(shop.writer, "append", "shop.orders", "3")
    duckdb.execute(f"DELETE FROM {shop.lake.name}.shop.orders WHERE id = 1")
    if language == "go":
        # DuckDB names the format in lower case. When iceberg-go takes that, the manual's note can go.
        with pytest.raises(ClientError, match="only parquet format is implemented, got parquet"):
            run(shop.reader, "read", "shop.orders")
    else:
        assert run(shop.reader, "read", "shop.orders") == ["2 pyiceberg", "3 rust"]

    run_all_jobs(shop.lake.server, shop.lake.name, "shop.orders")
    run(shop.writer, "append", "shop.orders", "4")
    assert run(shop.reader, "read", "shop.orders") == ["2 pyiceberg", f"3 {language}", f"4 {language}"]
    assert shop.rows("shop.orders") == [(2, "pyiceberg"), (3, language), (4, language)]
