"""Runs the commands in the manual."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support import manual
from support.paths import DOCS
from support.server import Server
from support.tables import new_table


def test_the_way_from_an_empty_server_to_a_read_only_analyst(tmp_path, database):
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "first-analyst.md").read_text(), re.DOTALL)
    with Server(tmp_path, database) as server:
        # The first block is the one that the reader fills in.
        own_values = f"URL={server.origin} ROOT={server.credential} LAKE={server.warehouse.as_uri()}"
        assert re.findall(r"^(\w+)=", blocks[0], re.MULTILINE) == ["URL", "ROOT", "LAKE"]
        steps = [f"{{\n{block}\n}} > {number}.out" for number, block in enumerate(blocks[1:])]
        subprocess.run(
            ["bash", "-euo", "pipefail", "-c", "\n".join([own_values, *steps])], cwd=tmp_path, check=True
        )

    loaded, refused, explained, trail = (
        json.loads((tmp_path / f"{n}.out").read_text()) for n in range(len(steps))[-4:]
    )
    assert loaded["metadata"]["schemas"][0]["fields"][0]["name"] == "id"
    assert refused["error"]["message"] == "Principal ana lacks TABLE_DROP on table shop.orders"
    held = [entry["privilege"] for entry in explained["privileges"]]
    assert held == ["TABLE_LIST", "TABLE_READ_PROPERTIES", "TABLE_READ_DATA"]
    assert [record["action"] for record in trail["records"]] == ["drop-table"]


@pytest.mark.parametrize("block", manual.blocks("command-line.md", "Giving access"), ids=["preset", "roles"])
def test_a_reader_on_the_command_line(sqlite_server, block):
    new_table(sqlite_server, name="shop.orders")
    folder = Path(os.environ["NUNATAK_TEST_BINARY"]).parent
    variables = {
        "PATH": f"{folder}:/usr/bin:/bin",
        "NUNATAK_URL": sqlite_server.origin,
        "NUNATAK_CREDENTIAL": sqlite_server.credential,
    }
    output = subprocess.check_output(["bash", "-ec", block], env=variables, text=True)
    ana = sqlite_server.api("default", re.search(r"only this once: (\S+)", output)[1])
    assert [ana(method, "namespaces/shop/tables/orders").status_code for method in ("GET", "DELETE")] == [
        200,
        403,
    ]
