"""dbt, through DuckDB, on PostgreSQL and MinIO, with only a preset on one namespace."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from support import engines

pytestmark = [pytest.mark.postgres, pytest.mark.s3]

MODELS = {
    "totals": """
        {{ config(materialized='table') }}
        SELECT writer, count(*) AS orders FROM {{ source('shop', 'orders') }} GROUP BY writer
    """,
    # A later run merges the rows from 2 on, so a row that it leaves alone still says 'first'.
    "history": """
        {{ config(materialized='incremental', unique_key='id') }}
        SELECT id, '{{ "later" if is_incremental() else "first" }}' AS run
        FROM {{ source('shop', 'orders') }}
        {% if is_incremental() %} WHERE id >= 2 {% endif %}
    """,
}


@pytest.fixture
def dbt_run(tmp_path, duckdb, shop):
    """Writes a project, and returns a function that runs it with a login and returns dbt's output."""
    project = {"name": "shop", "profile": shop.lake.name}
    sources = {"sources": [{"name": "shop", "tables": [{"name": "orders"}]}]}
    (tmp_path / "dbt_project.yml").write_text(yaml.safe_dump(project))
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "sources.yml").write_text(yaml.safe_dump(sources))
    for name, text in MODELS.items():
        (tmp_path / "models" / f"{name}.sql").write_text(text)

    # dbt's own DuckDB would download the extensions that the fixture has installed.
    (extensions,) = duckdb.execute("SELECT current_setting('extension_directory')").fetchone()
    no_downloads = {"extension_directory": extensions, "autoinstall_known_extensions": False}
    # dbt looks for a newer version only under --version, so its statistics are all there is to switch off.
    environment = engines.keyless_environment(tmp_path) | {"DO_NOT_TRACK": "1"}
    dbt = Path(os.environ["NUNATAK_TEST_DBT_AND_CLICKHOUSE"]) / "dbt"
    command = [dbt, "run", "--no-send-anonymous-usage-stats"]

    def run(lake, status=0):
        (block,) = lake.blocks("dbt")
        profiles = yaml.safe_load(block)
        profiles[lake.name]["outputs"]["dev"]["config_options"] = no_downloads
        (tmp_path / "profiles.yml").write_text(yaml.safe_dump(profiles))
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_writer_builds_a_table_and_an_incremental_model_twice(shop, dbt_run):
    dbt_run(shop.writer)
    assert shop.rows("shop.totals") == [("pyiceberg", 2)]
    assert shop.rows("shop.history") == [(1, "first"), (2, "first")]

    shop.catalog.load_table("shop.orders").append(shop.new_rows(3))
    dbt_run(shop.writer)
    assert shop.rows("shop.totals") == [("pyiceberg", 3)]
    assert shop.rows("shop.history") == [(1, "first"), (2, "later"), (3, "later")]
    assert shop.tables() == ["history", "orders", "totals"]


@pytest.mark.extended
def test_an_owner_builds_them_too(shop, dbt_run):
    dbt_run(shop.owner)
    assert shop.rows("shop.totals") == [("pyiceberg", 2)]
    assert shop.tables() == ["history", "orders", "totals"]


@pytest.mark.extended
def test_a_reader_builds_nothing_and_learns_which_privilege_it_lacks(shop, dbt_run):
    output = dbt_run(shop.reader, status=1)
    assert "TABLE_CREATE" in output
    assert shop.tables() == ["orders"]
