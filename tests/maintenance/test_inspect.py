"""`nunatak inspect`, `policies`, `jobs`, `rollback` and `history`, on tables that have real files."""

import html
import json
import re
import shlex
import time
from datetime import datetime, timedelta, timezone

from pyiceberg.catalog import load_catalog

from support.cli import nunatak, words
from support.console import signed_in
from support.jobs import jobs_path
from support.processes import wait_until
from support.server import Server
from support.tables import files_below, files_of, ids_in, local_path, new_table, rows

JOBS = ["compact", "rewrite-manifests", "expire-snapshots", "remove-orphans"]


def table_of(server, name, files, **options):
    table = new_table(server, name=name, **options)
    for row in range(files):
        table.append(rows(row))
    return table


def inspect(server, line="default"):
    """What `inspect --json` prints, once no table is pending."""
    return wait_until(
        "all tables have been inspected",
        lambda: not (found := json.loads(nunatak(server, f"inspect {line} --json")))["pending"] and found,
    )


def operations(entries):
    return [entry["operation"] for entry in entries]


def test_the_worst_come_first_and_the_advice_makes_them_healthy(server):
    table_of(server, "ns.fine", 1)
    table_of(server, "ns.some", 5)
    table_of(server, "other.it's many", 7, properties={"history.expire.max-snapshot-age-ms": "1"})
    before = files_below(server.warehouse)
    assert [each["table"]["name"] for each in inspect(server)["tables"]] == ["it's many", "some", "fine"]
    listed = words(nunatak(server, "inspect default.ns --unhealthy"))
    assert [row[:5] + row[7:] for row in listed[1:]] == [
        ["default.ns.some", "5", "5", "0", "5", "compact,", "rewrite-manifests"]
    ]
    limited = inspect(server, "default --limit 1")
    assert (len(limited["tables"]), limited["total"], limited["unhealthy"]) == (1, 3, 2)
    assert files_below(server.warehouse) == before

    for name in ("default.ns.some", shlex.quote("default.other.it's many")):
        shown = nunatak(server, f"inspect {name}").splitlines()
        commands = [line.removeprefix("  nunatak ") for line in shown if line.startswith("  nunatak ")]
        assert len(commands) >= 2
        for command in commands:
            nunatak(server, command)
        assert nunatak(server, f"inspect {name} --unhealthy") == "The table is healthy.\n"
    assert inspect(server, "default --unhealthy")["tables"] == []
    assert "rewrite-manifests: finished" in nunatak(server, "inspect default.ns")


def test_a_job_that_would_be_refused_is_not_advised(sqlite_server):
    properties = {"history.expire.max-snapshot-age-ms": "1", "gc.enabled": "false"}
    table = table_of(sqlite_server, "ns.t", 2, properties=properties)
    for name in ("default", "default.ns.t"):
        health = inspect(sqlite_server, name)["tables"][0]["health"]
        assert (health["advice"], operations(health["obstacles"])) == ([], ["expire-snapshots"])
        assert "gc.enabled" in nunatak(sqlite_server, f"inspect {name}")
    failure = nunatak(sqlite_server, "maintain default.ns.t expire-snapshots", 1)
    assert "gc.enabled" in failure and "Next step: " in failure
    (job,) = json.loads(nunatak(sqlite_server, "jobs --state failed --json"))
    assert job["nextStep"] in nunatak(sqlite_server, f"jobs show default.ns.t {job['id']}")

    table.transaction().remove_properties("gc.enabled").commit_transaction()
    health = inspect(sqlite_server)["tables"][0]["health"]
    assert (operations(health["advice"]), health["obstacles"]) == (["expire-snapshots"], [])


def test_a_table_that_cannot_be_read_comes_first_and_a_rollback_mends_it(sqlite_server):
    table_of(sqlite_server, "ns.many", 5)
    table = table_of(sqlite_server, "ns.t", 2)
    local_path(table.current_snapshot().manifest_list).unlink()
    for name in ("default", "default.ns.t"):
        assert "does not exist" in inspect(sqlite_server, name)["tables"][0]["problem"]
        assert "It cannot be read: " in nunatak(sqlite_server, f"inspect {name}")
    nunatak(sqlite_server, f"rollback default.ns.t --to {table.snapshots()[0].snapshot_id}")
    assert [each["table"]["name"] for each in inspect(sqlite_server, "default --unhealthy")["tables"]] == [
        "many"
    ]


def test_no_expiry_is_advised_that_would_delete_what_a_policy_keeps(sqlite_server):
    table_of(sqlite_server, "ns.t", 2, properties={"history.expire.max-snapshot-age-ms": "1"})

    def advice():
        return operations(inspect(sqlite_server, "default.ns.t")["tables"][0]["health"]["advice"])

    assert advice() == ["expire-snapshots"]
    nunatak(
        sqlite_server, "policies create default.ns.p expire-snapshots --older-than 30d --attach default.ns"
    )
    assert advice() == []


def test_skipped_work_is_shown_everywhere_and_done_once_the_cause_has_gone(tmp_path):
    # A policy tries again after 24 intervals in any case, which is longer than a test waits.
    interval = "6s"
    with Server(tmp_path, maintenance_interval=interval, compaction_limit="1") as server:
        table = table_of(server, "ns.t", 5)
        health = inspect(server)["tables"][0]["health"]
        assert (operations(health["advice"]), operations(health["obstacles"])) == (JOBS[1:2], JOBS[:1])
        nunatak(server, "policies create default.ns.p compact --attach default.ns.t")
        (job,) = wait_until(
            "the job has skipped work",
            lambda: json.loads(nunatak(server, "jobs list --skipped --state finished --json")),
        )[:1]
        assert job["skipped"][0]["files"] == 5
        for line in (
            "jobs",
            "jobs list default.ns.t",
            f"jobs show default.ns.t {job['id']}",
            "inspect default",
        ):
            assert re.search("finished.*skipped work", nunatak(server, line))
        console = f"{server.origin}/console"
        browser = signed_in(console, server.credential)
        tab = "catalogs/default/namespaces/ns/tables/t"
        for page in (
            "jobs",
            "catalogs/default/jobs?skipped=true",
            f"{tab}/health",
            f"{tab}/jobs/{job['id']}",
        ):
            assert "skipped work" in browser.get(f"{console}/{page}").text, page
        assert job["id"] not in browser.get(f"{console}/jobs?state=failed").text

    with Server(tmp_path, root_credential=server.credential, maintenance_interval=interval) as server:
        wait_until("it has been compacted", lambda: len(files_of(table, "*.parquet")) == 6)
        wait_until(
            "the job has ended", lambda: server.manage("GET", jobs_path())["jobs"][0]["state"] == "finished"
        )
        assert inspect(server)["tables"][0]["health"]["dataFiles"] == 1


def test_a_list_of_jobs_says_when_it_is_refused(sqlite_server):
    server = sqlite_server
    table_of(server, "ns.t", 1)
    assert nunatak(server, "jobs") == ""
    for _ in range(3):
        nunatak(server, "maintain default.ns.t compact")
    assert len(json.loads(nunatak(server, "jobs list default.ns --limit 2 --json"))) == 2
    assert json.loads(nunatak(server, "jobs list --operation remove-orphans --json")) == []
    browser = signed_in(f"{server.origin}/console", server.credential)
    newest = browser.get(f"{server.origin}/console/jobs?pageSize=1&state=finished").text
    older = browser.get(server.origin + html.unescape(re.search('href="([^"]*)">Older', newest)[1])).text
    assert [html.unescape(page).count("/tables/t/jobs/") for page in (newest, older)] == [1, 2]
    # This privilege shows imports, and no maintenance.
    manager = server.create_user("default", "manager", "CATALOG_MANAGE_METADATA")
    for place in ("", "list default", "list default.ns", "list default.ns.t"):
        refusal = nunatak(server, f"jobs {place}", 3, NUNATAK_CREDENTIAL=manager)
        assert "lacks TABLE_READ_DATA" in refusal and "none" not in refusal


def test_one_command_switches_all_maintenance_on(tmp_path, database):
    with Server(tmp_path, database, maintenance_interval="1s") as server:
        table = table_of(server, "ns.t", 5)
        enabled = nunatak(server, "policies enable default")
        assert [row[:3] for row in words(enabled)[1:]] == [
            [job, f"default.nunatak_policies.default-{job}", "default"] for job in JOBS
        ]
        assert nunatak(server, "policies enable default") == enabled

        def finished():
            jobs = server.manage("GET", f"{jobs_path()}?state=finished")["jobs"]
            return {job["request"]["operation"] for job in jobs}

        wait_until("each job has run", lambda: finished() == set(JOBS))
        assert ids_in(table) == list(range(5)) and len(table.scan().plan_files()) == 1
        assert len(table.snapshots()) > 5 and len(files_of(table, "*.parquet")) == 6


def test_switching_on_keeps_the_policies_that_others_have_made(sqlite_server):
    def run(line, status=0):
        return nunatak(sqlite_server, f"policies {line}", status)

    def in_force():
        return [row[1] for row in words(run("explain default.ns.t"))[1:]]

    new_table(sqlite_server)
    assert in_force() == ["none"] * 4
    run("create default.ns.year expire-snapshots --older-than 365d --attach default")
    run("create default.ns.never remove-orphans --off --attach default.ns")
    assert "policies set default.ns.never --on" in run("enable default.ns", 5)
    made = [f"default.ns.default-{job}" for job in JOBS]
    assert in_force() == [*made[:2], "default.ns.year", "default.ns.never"]

    run("detach default.ns.never default.ns")
    run(f"set {made[0]} --off --min-input-files 9")
    run("enable default.ns")
    assert in_force() == [*made[:2], "default.ns.year", made[3]]
    assert "merges 9 or more" in run(f"explain {made[0]}")


def test_policies_are_made_and_changed_without_json(sqlite_server):
    def run(line, status=0):
        return nunatak(sqlite_server, f"policies {line}", status)

    new_table(sqlite_server)
    created = run("create default.ns.p expire-snapshots --older-than 36h --retain-last 3")
    assert "older than 36 hours" in created and "latest 3" in created
    assert words(run(""))[1][:3] == ["default.ns.p", "expire-snapshots", "nothing"]
    run("attach default.ns.p default.ns.t")
    changed = run("set default.ns.p --older-than 2d")
    assert "older than 2 days" in changed and "latest 3" in changed
    assert words(run("list default.ns"))[1][:3] == ["default.ns.p", "expire-snapshots", "default.ns.t"]

    content = json.dumps({"enable": True, "config": {"target_size": 1}})
    body = {"name": "typo", "type": "system.data-compaction", "content": content}
    assert sqlite_server.api("default")("POST", "namespaces/ns/policies", body).ok
    for command in (["list"], ["explain", "default.ns.typo"]):
        assert (
            "config.target_size has no effect" in sqlite_server.command("policies", *command).communicate()[0]
        )
    assert "still attached" in run("delete default.ns.p", 2)
    run("delete default.ns.p --detach-all")
    assert [each["policy"]["name"] for each in json.loads(run("list --json"))] == ["typo"]


def test_a_table_and_a_namespace_are_rolled_back_and_history_names_the_writers(server):
    first, second = (table_of(server, name, 1) for name in ("ns.t", "ns.u"))
    # A tag may look like a time.
    first.manage_snapshots().create_tag(first.current_snapshot().snapshot_id, "2020-01-01").commit()
    between = time.time_ns() // 1_000_000
    wait_until("time has passed", lambda: time.time_ns() // 1_000_000 > between)
    second.overwrite(rows(7))
    ana = server.create_user("default", "ana", "TABLE_WRITE_DATA")
    load_catalog("c", uri=server.uri, token=server.token(ana)).load_table("ns.t").append(rows(1))
    history = json.loads(nunatak(server, "history default.ns.t --json"))
    assert [each["principal"] for each in history] == ["ana", "root"]
    assert words(nunatak(server, "history default.ns.t"))[1][-2:] == ["main", "ana"]

    assert "Would roll" in nunatak(server, "rollback default.ns.t --to 2020-01-01 --dry-run")
    assert ids_in(first) == [0, 1]
    for to in ("2020-01-01", history[1]["id"], between):
        undo = nunatak(server, f"rollback default.ns.t --to {to}").split("To undo this: nunatak ")[1]
        assert ids_in(first) == [0]
        nunatak(server, undo)
        assert ids_in(first) == [0, 1]

    moment = datetime.fromtimestamp(between / 1000, timezone(timedelta(hours=2))).isoformat()
    assert "Would roll 2 of 2" in nunatak(server, f"rollback default.ns --to {moment} --dry-run")
    assert ids_in(second) == [7]
    assert "Rolled 2 of 2" in nunatak(server, f"rollback default.ns --to {moment}")
    assert ids_in(first) == ids_in(second) == [0]
    first.append(rows(2))
    assert ids_in(first) == [0, 2]


def test_bad_input_is_refused_with_its_cause(sqlite_server):
    table_of(sqlite_server, "ns.t", 1)
    for line, status, cause in [
        ("inspect default.ns.nope", 4, "no table, view or namespace default.ns.nope"),
        ("inspect nope", 4, "nope"),
        ("jobs list default.ns.nope", 4, "no table, view or namespace"),
        ("jobs list --state done", 2, "possible values"),
        ("jobs --skipped list", 2, "go after `list`"),
        ("rollback default --to 1h", 2, "name a table or a namespace"),
        ("rollback default.ns --to main", 2, "only to a time"),
        ("rollback default.ns.t --to 2999-01-01", 2, "in the future"),
        ("rollback default.ns.t --to 1d", 2, "no snapshot yet"),
        ("rollback default.ns.t --to -5", 4, "no snapshot -5"),
        ("rollback default.ns.t --to yesterday", 4, "no tag or branch yesterday"),
        ("policies create default.p compact", 2, "CATALOG.NAMESPACE.POLICY"),
        ("policies create default.ns.p compact --retain-last 2", 2, "compact takes no --retain-last"),
        ("policies create default.ns.p expire-snapshots --older-than 7", 2, "give it a unit"),
        ("policies create default.ns.p remove-orphans --older-than 1h", 2, "1 or more"),
        ("policies attach default.ns.p other", 2, "cannot be attached in catalog other"),
        ("policies explain default.ns.nope", 4, "no table, namespace or policy"),
        ("policies enable default.nope", 4, "nope"),
    ]:
        assert cause in nunatak(sqlite_server, line, status), line
