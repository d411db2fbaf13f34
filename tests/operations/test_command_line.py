"""The commands that are clients of the server."""

import json
import shlex
import subprocess

import pytest

from support import sample_data
from support.cli import nunatak, words
from support.processes import free_port
from support.sample_data import AS_SHOWN, HOSTILE_NAME, HOSTILE_TEXT, SNAPSHOT_ID
from support.server import Server
from support.stand_ins.http import stand_in
from support.tables import table_with_history


def test_an_administrator_sets_up_a_reader_who_sees_only_its_table(server):
    def run(line, **options):
        return nunatak(server, line, **options)

    run(f"catalogs create sales --location {server.warehouse.as_uri()}/sales --property a=1 --property b=2")
    assert json.loads(run("catalogs set sales --property a= --json"))["properties"].keys() == {
        "b",
        "default-base-location",
    }
    server.create_tables("sales", **{"a.b": None, "hidden": None})
    ana = {"NUNATAK_CREDENTIAL": run("principals create ana").split()[-1]}
    for line in [
        "roles create analysts",
        "roles assign analysts ana",
        "roles create readers --catalog sales",
        "roles assign readers analysts --catalog sales",
        """grants add table_read_data 'sales.ns."a.b"' --role readers""",
    ]:
        run(line)
    assert words(run("ls", **ana))[1][:2] == ["sales", "INTERNAL"]
    assert words(run("ls sales.ns", **ana)) == [["NAME", "KIND"], ['"a.b"', "table"]]
    assert words(run("search ns.", **ana))[1:] == [['sales.ns."a.b"', "table"]]
    assert "lacks TABLE_READ_PROPERTIES" in run("describe sales.ns.hidden", status=3, **ana)
    granted = ["TABLE_READ_DATA", "table", 'ns."a.b"', "readers", "analysts", "ana"]
    assert words(run("""grants list 'sales.ns."a.b"'"""))[-1] == granted
    assert "analysts: TABLE_READ_DATA" in run("""grants list 'sales.ns."a.b"' --principal ana""")
    assert json.loads(run("principals show ana --json"))["roles"] == ["analysts"]
    assert words(run("roles show analysts"))[-1] == ["sales", "readers"]
    assert words(run("roles show readers --catalog sales"))[-1] == granted[:3]
    refusals = json.loads(run("audit --principal ana --outcome refused --since 1h --json"))
    assert {refusal["object"] for refusal in refusals} == {"table ns.hidden"}

    run("grants revoke TABLE_READ_DATA sales --role readers --cascade")
    run("ls sales", status=3, **ana)
    run("roles unassign analysts ana")
    run("principals reset ana")
    assert "does not accept" in run("ls", status=3, **ana)
    last = json.loads(run("events --json").splitlines()[-1])
    assert last["type"] == "nunatak.reset-credentials" and run(f"events --cursor {last['sequence']}") == ""


def test_tables_are_described_and_every_command_gives_json(sqlite_server):
    table = table_with_history(sqlite_server)
    current = str(table.current_snapshot().snapshot_id)
    described = words(nunatak(sqlite_server, "describe default.ns.t"))
    assert ["Current", "snapshot", current] in described and ["id", "long"] in described
    history = json.loads(nunatak(sqlite_server, "history default.ns.t --json"))
    assert [one["id"] for one in history] == [str(one.snapshot_id) for one in reversed(table.snapshots())]
    job = json.loads(
        nunatak(sqlite_server, "maintain default.ns.t expire-snapshots --older-than 1s --dry-run --json")
    )
    for place in ("", "list default", "list default.ns.t"):
        assert words(nunatak(sqlite_server, f"jobs {place}"))[1][:3] == [
            job["id"],
            "default.ns.t",
            "expire-snapshots",
        ]
    assert "Would expire" in nunatak(sqlite_server, f"jobs show default.ns.t {job['id']}")
    assert json.loads(nunatak(sqlite_server, "jobs --json"))[0]["id"] == job["id"]
    assert "cancelled" in nunatak(sqlite_server, f"jobs cancel default.ns.t {job['id']}")
    sqlite_server.api("default")("DELETE", "namespaces/ns/tables/t")
    (sqlite_server.folder / "one.toml").write_text("[principals.p]")
    lines = f"""ls; ls default; search n; describe default; describe default.ns; catalogs; principals; roles;
        audit; grants list default; undrop default --list; undrop default.ns.t; describe default.ns.t; doctor;
        inspect default; policies enable default.ns; policies; policies explain default.ns.t;
        health; apply {sqlite_server.folder}/one.toml; principals delete p"""
    for line in lines.split(";"):
        assert json.loads(nunatak(sqlite_server, f"{line} --json")), line
    assert json.loads(nunatak(sqlite_server, "webhooks --json")) == []


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("history default", 2, "CATALOG.NAMESPACE.TABLE"),
        ("grants add READ default --role r", 2, "invalid value"),
        ("catalogs create c --location file:///x --storage '{'", 2, "--storage is not JSON"),
        ("ls --credential ''", 3, "set NUNATAK_CREDENTIAL"),
        ("describe default.no.such", 4, "no table, view or namespace"),
        ("roles create service_admin", 5, "already exists"),
        ("ls --url http://127.0.0.1:UNUSED", 6, "cannot reach"),
    ],
)
def test_the_exit_code_says_what_went_wrong(sqlite_server, line, status, cause):
    assert cause in nunatak(sqlite_server, line.replace("UNUSED", str(free_port())), status)


def test_what_others_wrote_cannot_act_on_the_terminal(sqlite_server):
    sample_data.add_hostile_names(sqlite_server)
    table = shlex.quote(f"default.odd.{HOSTILE_NAME}")
    for line, shown in [
        ("ls default.odd", HOSTILE_NAME),
        ("describe default.odd.v", f"  SELECT 1\n  -- {AS_SHOWN}\n"),
        (f"describe {table}", AS_SHOWN),
        (f"history {table}", f"{SNAPSHOT_ID}  "),
        ("inspect default.odd", HOSTILE_NAME),
        ("audit", HOSTILE_NAME),
        ("events", HOSTILE_NAME),
    ]:
        output = nunatak(sqlite_server, line)
        as_json = nunatak(sqlite_server, f"{line} --json")
        assert shown in output and (output + as_json).replace("\n", "").isprintable(), line
    assert json.loads(nunatak(sqlite_server, "describe default.odd.v --json"))["properties"] == {
        "comment": HOSTILE_TEXT
    }


def test_the_doctor_names_what_fails_and_how_to_fix_it(tmp_path):
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        assert "FAILED" not in nunatak(server, "doctor")
        hive = {"connectionType": "HIVE", "uri": f"thrift://127.0.0.1:{free_port()}"}
        options = f"--location {server.warehouse.as_uri()}/h --connection '{json.dumps(hive)}'"
        nunatak(server, f"catalogs create hive {options}")
        server.create_catalog("blocked", (server.warehouse / "file" / "below").as_uri())
        (server.warehouse / "file").write_text("")
        findings = json.loads(nunatak(server, "doctor --json", 1).rsplit("nunatak:", 1)[0])
        failed = [finding for finding in findings if finding["status"] == "failed"]
        assert [finding["check"].split(":")[0] for finding in failed] == [
            "The storage of blocked",
            "The connection of hive",
        ]
        assert all(finding["fix"] and finding["message"] for finding in failed)
        assert "reset-root" in nunatak(server, "doctor", 1, NUNATAK_CREDENTIAL="root:wrong")
        reader = server.create_user("default", "reader", "TABLE_LIST")
        assert "skipped  The storage of default" in nunatak(server, "doctor", NUNATAK_CREDENTIAL=reader)
    assert "nunatak serve" in nunatak(server, "doctor", 1)
    # A host that is no longer allowed is answered with 403, as a missing privilege is.
    with Server(tmp_path, root_credential=server.credential) as server:
        assert "FAILED   The connection of hive" in nunatak(server, "doctor hive", 1)


def test_bash_completes_commands(sqlite_server):
    script = nunatak(sqlite_server, "completions bash")
    ask = 'COMP_WORDS=(nunatak grants re); COMP_CWORD=2; _nunatak nunatak re grants; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
    assert done.stdout == "revoke\n", done.stderr


def test_the_audit_trail_of_a_table_has_its_earlier_names_within_a_time_range(sqlite_server):
    sqlite_server.create_tables("default", old=None, other=None)
    names = {
        "source": {"namespace": ["ns"], "name": "old"},
        "destination": {"namespace": ["ns"], "name": "new"},
    }
    assert sqlite_server.api("default")("POST", "tables/rename", names).ok

    def actions(times):
        records = json.loads(nunatak(sqlite_server, f"audit --table default.ns.new --json {times}"))
        return [record["action"] for record in records]

    assert actions("--since 2020-01-01 --until '2999-01-01 12:00'") == ["rename-table", "create-table"]
    assert actions("--until 1h") == []
    assert "expected an age" in nunatak(sqlite_server, "audit --since yesterday", status=2)


def test_a_proxy_in_the_environment_is_used_except_for_loopback(sqlite_server):
    proxied = []

    def proxy(request, _):
        proxied.append(request.path)
        return 502, {}, b""

    with stand_in(proxy) as address:
        for origin in (sqlite_server.origin, sqlite_server.origin.replace("127.0.0.1", "localhost")):
            nunatak(sqlite_server, "health", HTTP_PROXY=address, NUNATAK_URL=origin)
        assert proxied == []
        nunatak(sqlite_server, "health", status=1, HTTP_PROXY=address, NUNATAK_URL="http://nunatak.invalid")
        assert proxied[0].startswith("http://nunatak.invalid/")
