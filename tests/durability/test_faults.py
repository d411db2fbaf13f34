"""No acknowledged commit is lost, whatever dies. docs/guarantees.md says how to make a run longer."""

import os
import random

import pytest

from support.faults.deployments import PostgresDeployment, SqliteDeployment
from support.faults.history import Read, Version, Write, violations
from support.faults.run import FaultRun
from support.servers import s3
from support.servers.postgres import ISOLATION_LEVELS

SEED = int(os.environ.get("NUNATAK_TEST_FAULT_SEED", 1))


@pytest.mark.postgres
@pytest.mark.s3
def test_three_replicas_keep_every_promise_under_faults(stack, tmp_path):
    commits = int(os.environ.get("NUNATAK_TEST_FAULT_COMMITS", 1000))
    run = FaultRun(PostgresDeployment(stack, tmp_path), SEED, lifecycle_clients=3, appenders=2)
    found = run.run(commits, int(os.environ.get("NUNATAK_TEST_FAULTS", 18)))
    print(dict(run.counts), len(run.reads), "reads", dict(run.deployment.outcomes))
    assert found == [], "\n".join(map(repr, found))
    expected = [
        "fail_over",
        "restore",
        "undrops",
        "drops with a purge",
        "maintenance jobs",
        "checks of a table's files",
        "repeats of an answered request",
        "commits that shared a file",
        "merged appends",
    ]
    expected += [f"acknowledged at {level}" for level in ISOLATION_LEVELS]
    assert [name for name in expected if not run.counts[name]] == [] and run.deployment.outcomes["caught-up"]
    assert run.counts["unknown"] and run.counts["retries under a key"] and run.reads
    assert run.counts["reads after a grant or a revocation"]


@pytest.mark.root
def test_sqlite_keeps_every_promise_under_kills_and_a_full_disk(stack, tmp_path):
    run = FaultRun(SqliteDeployment(stack, tmp_path), SEED)
    found = run.run(commits=1000, faults=12, pause=0.3)
    print(dict(run.counts), len(run.reads), "reads")
    assert found == [], "\n".join(map(repr, found))
    assert run.counts["unknown"] and run.counts["retries under a key"] and run.reads
    assert run.counts["reads after a grant or a revocation"]


@pytest.mark.postgres
@pytest.mark.s3
def test_the_run_catches_a_swap_that_does_not_compare(stack, tmp_path):
    # The proxy removes the comparison from the SQL on its way to PostgreSQL, so that the server
    # needs no switch for it. The replacement has the same length, which keeps the message valid.
    compare = b"metadata_file = $4 AND metadata_hash = $5"
    deployment = PostgresDeployment(
        stack, tmp_path, rewrite_sql=(compare, b"$4 = $4 AND $5 = $5".ljust(len(compare)))
    )
    assert "lost" in {kind for kind, _ in FaultRun(deployment, SEED).run(commits=200, faults=0)}


@pytest.mark.postgres
@pytest.mark.s3
def test_the_run_notices_a_missing_file(stack, tmp_path):
    deployment = PostgresDeployment(stack, tmp_path)
    run = FaultRun(deployment, SEED, lifecycle_clients=1)
    (lifecycle_client,) = run.lifecycle_clients
    lifecycle_client.create(random.Random(SEED))
    (key,) = [
        key
        for key in s3.keys_below(deployment.endpoint, deployment.bucket, "lake/k0/")
        if key.endswith(".parquet")
    ]
    deployment.s3.delete_object(Bucket=deployment.bucket, Key=key)
    lifecycle_client.check_live(lifecycle_client.call("GET", lifecycle_client.table)[1])
    lifecycle_client.call("DELETE", lifecycle_client.table)
    lifecycle_client.check_held(*lifecycle_client.held())
    assert run.missing_files == [
        (f"missing from a {state} table", f"s3://{deployment.bucket}/{key}") for state in ("live", "held")
    ]


def chain(table, *writes):
    return [Version(f"{table}{place}", write, snapshot=-1) for place, write in enumerate([0, *writes])]


def acknowledged(id, tables, began, ended, **details):
    return Write(id, tuple(tables), began, ended, "acknowledged", **details)


@pytest.mark.parametrize(
    ("kind", "writes", "reads", "in_a", "in_b"),
    [
        (
            None,
            [acknowledged(1, "ab", 1, 4), Write(2, ("a",), 0, 0.5)],
            [Read("a", 2, 3, "a0", 0)],
            [1, 2],
            [1],
        ),
        ("lost", [acknowledged(1, "a", 1, 2)], [], [], []),
        ("duplicated", [acknowledged(1, "a", 1, 2)], [], [1, 1], []),
        ("half-applied", [Write(1, ("a", "b"), 1, 2)], [], [1], []),
        ("applied though refused", [Write(1, ("a",), 1, 2, "refused")], [], [1], []),
        ("requirement ignored", [acknowledged(1, "a", 1, 2, required=7)], [], [1], []),
        ("invented", [], [], [1], []),
        ("stale or reordered", [acknowledged(1, "a", 1, 2)], [Read("a", 3, 4, "a0", 0)], [1], []),
        ("stale or reordered", [acknowledged(1, "a", 1, 2), acknowledged(2, "a", 3, 4)], [], [2, 1], []),
        (
            "stale or reordered",
            [acknowledged(1, "ab", 1, 9), acknowledged(2, "ab", 2, 8)],
            [],
            [1, 2],
            [2, 1],
        ),
        (
            "stale or reordered",
            [acknowledged(1, "ab", 1, 9)],
            [Read("a", 2, 3, "a1", 1), Read("b", 4, 5, "b0", 0)],
            [1],
            [1],
        ),
        ("read of a version that is not in the table's history", [], [Read("a", 1, 2, "a7", 7)], [], []),
    ],
)
def test_the_checker_names_each_kind_of_violation(kind, writes, reads, in_a, in_b):
    found = [
        found for found, _ in violations(writes, reads, {"a": chain("a", *in_a), "b": chain("b", *in_b)})
    ]
    assert found[:1] == ([kind] if kind else [])


@pytest.mark.parametrize(
    ("kind", "writes"),
    [
        (None, [acknowledged(1, "a", 1, 4), acknowledged(2, "a", 2, 3)]),
        ("applied though refused", [Write(1, ("a",), 1, 4, "refused"), acknowledged(2, "a", 2, 3)]),
        ("stale or reordered", [acknowledged(1, "a", 4, 5), acknowledged(2, "a", 2, 3)]),
        ("requirement ignored", [acknowledged(id, "a", 1, 2, required=-1) for id in (1, 2)]),
    ],
)
def test_the_checker_sees_every_write_of_a_group(kind, writes):
    versions = {"a": [*chain("a"), Version("a1", 2, -1, earlier=frozenset([1]))]}
    assert [found for found, _ in violations(writes, [], versions)][:1] == ([kind] if kind else [])
