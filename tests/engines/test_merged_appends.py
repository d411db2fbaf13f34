"""Which late appends the server puts on the branch's new head, and which it refuses.

PyIceberg builds a commit on the version that it has loaded, so a table that was loaded earlier is a late
writer. Its retries are off here, and each refusal reaches the test.
"""

import json

import pytest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import write_manifest_list
from pyiceberg.table import CommitTableRequest, TableIdentifier
from pyiceberg.table.update import AssertTableUUID
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, StringType

from support.jobs import EXPIRE, run_all_jobs, run_job
from support.replies import ok
from support.tables import files_of, ids_in, local_path, new_table, rows

PATH = "namespaces/ns/tables/t"
MERGE = "nunatak.merge-appends"
NO_RETRIES = {"commit.retry.num-retries": "0"}
FLINK = {"flink.job-id": "job", "flink.operator-id": "sink", "flink.max-committed-checkpoint-id": "1"}


@pytest.fixture
def table(sqlite_server):
    """A table that merges appends, with the row 0."""
    table = new_table(sqlite_server, properties=NO_RETRIES | {MERGE: "true"})
    table.append(rows(0))
    return table


def copy_of(table):
    return table.catalog.load_table(table.name())


def prepared(table, change):
    """The body of the commit that `change` makes of a transaction. It is not sent, but its files exist."""
    transaction = table.transaction()
    change(transaction)
    request = CommitTableRequest(
        identifier=TableIdentifier(namespace=["ns"], name=table.name()[-1]),
        requirements=(*transaction._requirements, AssertTableUUID(uuid=table.metadata.table_uuid)),
        updates=transaction._updates,
    )
    return json.loads(request.model_dump_json())


def refusal_of(server, body):
    reply = server.api("default")("POST", PATH, body)
    assert reply.status_code == 409, reply.text
    return reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("of_catalog", "of_table", "is_merged"),
    [(None, None, False), ("true", None, True), ("true", "false", False), ("false", "TRUE", True)],
)
def test_the_tables_property_goes_before_the_catalogs(server, of_catalog, of_table, is_merged):
    if of_catalog:
        server.manage("PUT", "catalogs/default", {"properties": {MERGE: of_catalog}})
    table = new_table(server, properties=NO_RETRIES | ({MERGE: of_table} if of_table else {}))
    late = prepared(table, lambda transaction: transaction.append(rows(2)))
    table.append(rows(1))
    assert server.api("default")("POST", PATH, late).status_code == (200 if is_merged else 409)
    assert ids_in(table) == ([1, 2] if is_merged else [1])


def test_a_mistyped_setting_is_refused(sqlite_server, table):
    typo = {"properties": {MERGE: "yes"}}
    for reply in (
        sqlite_server.try_to_manage("PUT", "catalogs/default", typo),
        sqlite_server.api("default")(
            "POST", PATH, {"updates": [{"action": "set-properties", "updates": typo["properties"]}]}
        ),
    ):
        assert reply.status_code == 400 and MERGE in reply.text


def test_a_merged_snapshot_keeps_its_id_and_outlives_its_clients_list(sqlite_server, table):
    body = prepared(table, lambda transaction: transaction.append(rows(2, 3), {"own": "kept"}))
    sent = body["updates"][0]["snapshot"]
    table.append(rows(1))
    head = table.current_snapshot()
    table.manage_snapshots().create_branch(head.snapshot_id, "main", min_snapshots_to_keep=5).commit()
    ok(sqlite_server.api("default")("POST", PATH, body))

    merged = table.refresh().current_snapshot()
    assert (merged.snapshot_id, merged.parent_snapshot_id) == (sent["snapshot-id"], head.snapshot_id)
    totals = [merged.summary[key] for key in ("total-records", "total-data-files", "own")]
    assert (merged.sequence_number, totals) == (3, ["4", "3", "kept"])
    assert table.refs()["main"].min_snapshots_to_keep == 5
    run_all_jobs(sqlite_server)
    assert not local_path(sent["manifest-list"]).exists() and ids_in(table) == [0, 1, 2, 3]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_commit_that_is_sent_twice_appends_once_and_succeeds_twice(sqlite_server, table, is_late):
    body = prepared(table, lambda transaction: transaction.append(rows(2)))
    if is_late:
        table.append(rows(1))
    api = sqlite_server.api("default")
    first = ok(api("POST", PATH, body))
    assert ok(api("POST", PATH, body)) == first
    copy_of(table).append(rows(3))
    ok(api("POST", "transactions/commit", {"table-changes": [body]}))
    assert ids_in(table) == ([0, 1, 2, 3] if is_late else [0, 2, 3])


def test_the_appends_of_a_transaction_are_merged_all_or_none(sqlite_server, table):
    other = new_table(sqlite_server, name="ns.other", properties=NO_RETRIES)
    changes = [prepared(each, lambda transaction: transaction.append(rows(2))) for each in (table, other)]
    for each in (table, other):
        each.append(rows(1))
    api = sqlite_server.api("default")
    before = files_of(table)
    assert api("POST", "transactions/commit", {"table-changes": changes}).status_code == 409
    assert files_of(table) == before
    other.transaction().set_properties({MERGE: "true"}).commit_transaction()
    ok(api("POST", "transactions/commit", {"table-changes": changes}))
    assert (ids_in(table), ids_in(other)) == ([0, 1, 2], [1, 2])


HARMLESS = {
    "a delete": lambda server, table: table.delete("id = 0"),
    "a compaction": lambda server, table: run_job(server, {"operation": "compact"}),
    "an optional column": lambda server, table: table.update_schema().add_column("c", StringType()).commit(),
    "a rename": lambda server, table: (
        table.update_schema().rename_column("id", "key").commit(),
        table.update_schema().rename_column("key", "id").commit(),
    ),
    "another branch": lambda server, table: table.append(rows(9), branch="side"),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_late_append_follows_other_work(sqlite_server, table, change):
    late = copy_of(table)
    table.append(rows(1))
    HARMLESS[change](sqlite_server, table)
    before = ids_in(table)
    late.append(rows(2))
    assert ids_in(table) == [*before, 2]
    assert table.current_snapshot().schema_id == table.schema().schema_id


def roll_back(table, steps):
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[-1 - steps].snapshot_id).commit()


def require_a_column(_, table):
    with table.update_schema(allow_incompatible_changes=True) as schema:
        schema.add_column("needed", LongType(), required=True)


def replace_the_table(server, table):
    """Java's REPLACE TABLE removes the branch, and adds a snapshot without a parent."""
    ok(
        server.api("default")(
            "POST", PATH, {"updates": [{"action": "remove-snapshot-ref", "ref-name": "main"}]}
        )
    )
    table.refresh().append(rows(7))


def drop_a_column(_, table):
    table.update_schema().add_column("other", LongType()).delete_column("id").commit()


def upgrade(server, _):
    update = {"action": "upgrade-format-version", "format-version": 3}
    ok(server.api("default")("POST", PATH, {"updates": [update]}))


DOUBTS = {
    "a rollback past the parent": (lambda _, table: roll_back(table, 2), "does not lead back"),
    "a rollback to the parent": (lambda _, table: roll_back(table, 1), "rolled back meanwhile"),
    "a replacement": (replace_the_table, "does not lead back"),
    "an expiry": (lambda server, _: run_job(server, EXPIRE), "the parent has expired"),
    "a required column": (require_a_column, "the schema has changed"),
    "a dropped column": (drop_a_column, "the schema has changed"),
    "a new spec": (
        lambda _, table: table.update_spec().add_field("id", BucketTransform(2), "bucket").commit(),
        "another partition spec",
    ),
    "an upgrade": (upgrade, "another format version"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_in_doubt_the_answer_is_a_conflict_that_says_why(sqlite_server, table, doubt):
    change, reason = DOUBTS[doubt]
    table.append(rows(1))
    late = prepared(table, lambda transaction: transaction.append(rows(3)))
    table.append(rows(2))
    change(sqlite_server, table)
    before = files_of(table)
    assert reason in refusal_of(sqlite_server, late)
    assert files_of(table) == before


def test_a_rollback_to_the_parent_is_seen_without_sequence_numbers(sqlite_server):
    table = new_table(sqlite_server, properties=NO_RETRIES | {MERGE: "true", "format-version": "1"})
    table.append(rows(0))
    before = prepared(table, lambda transaction: transaction.append(rows(8)))
    table.append(rows(1))
    roll_back(table, 1)
    after = prepared(table, lambda transaction: transaction.append(rows(9)))
    table.append(rows(2))
    assert "rolled back meanwhile" in refusal_of(sqlite_server, before)
    ok(sqlite_server.api("default")("POST", PATH, after))
    assert ids_in(table) == [0, 2, 9]


@pytest.mark.parametrize("is_its_own", [True, False])
def test_an_append_may_bring_the_statistics_of_its_own_snapshot(sqlite_server, table, is_its_own):
    body = prepared(table, lambda transaction: transaction.append(rows(2)))
    id = body["updates"][0]["snapshot"]["snapshot-id" if is_its_own else "parent-snapshot-id"]
    file = {"snapshot-id": id, "statistics-path": "ndv.stats", "blob-metadata": []}
    file |= {"file-size-in-bytes": 9, "file-footer-size-in-bytes": 8}
    body["updates"].append({"action": "set-statistics", "statistics": file})
    table.append(rows(1))
    assert sqlite_server.api("default")("POST", PATH, body).status_code == (200 if is_its_own else 409)
    assert [each.snapshot_id for each in table.refresh().metadata.statistics] == ([id] if is_its_own else [])


def test_an_append_to_an_empty_table_is_not_put_on_what_an_expiry_has_left(sqlite_server):
    table = new_table(sqlite_server, properties=NO_RETRIES | {MERGE: "true"})
    first, second = (prepared(table, lambda change, id=id: change.append(rows(id))) for id in (1, 2))
    table.append(rows(0))
    ok(sqlite_server.api("default")("POST", PATH, first))
    table.refresh().append(rows(3))
    run_job(sqlite_server, EXPIRE)
    # The snapshot that would show this one to be a repeat has gone.
    for body in (first, second):
        assert "does not lead back" in refusal_of(sqlite_server, body)
    assert ids_in(table) == [0, 1, 3]


@pytest.mark.parametrize(
    ("own", "other", "is_merged"),
    [
        (FLINK, FLINK | {"flink.max-committed-checkpoint-id": "2"}, False),
        (FLINK, {key: value for key, value in FLINK.items() if "operator" not in key}, False),
        (FLINK, FLINK | {"flink.job-id": "another"}, True),
        (FLINK, {}, True),
        ({"spark.sql.streaming.queryId": "a"}, {"spark.sql.streaming.queryId": "a"}, False),
        ({"spark.sql.streaming.queryId": "a"}, {"spark.sql.streaming.queryId": "b"}, True),
        ({"kafka.connect.offsets.topic.a": "{}"}, {"kafka.connect.offsets.topic.a": "{}"}, False),
        ({"kafka.connect.offsets.topic.a": "{}"}, {"kafka.connect.offsets.topic.b": "{}"}, True),
        ({"source-snapshot-id": "1"}, {}, False),
    ],
)
def test_a_writer_that_relies_on_the_conflict_gets_it(table, own, other, is_merged):
    late = copy_of(table)
    table.append(rows(1), other)
    table.append(rows(2))
    try:
        late.append(rows(3), own)
    except CommitFailedException as conflict:
        assert "was not merged" in str(conflict)
    assert ids_in(table) == ([0, 1, 2, 3] if is_merged else [0, 1, 2])


def call_it_an_append(body):
    for update in body["updates"]:
        if update["action"] == "add-snapshot":
            update["snapshot"]["summary"]["operation"] = "append"
    return body


def test_only_the_manifests_prove_an_append(sqlite_server, table):
    table.append(rows(1, 2))
    parent = table.current_snapshot()
    honest_delete = prepared(table, lambda transaction: transaction.delete("id = 0"))
    lies = [prepared(table, lambda change, id=id: change.delete(f"id = {id}")) for id in (0, 1)]

    # This one adds a file, and leaves one of its parent's manifests out without a word.
    silent = prepared(table, lambda transaction: transaction.append(rows(4)))
    snapshot = silent["updates"][0]["snapshot"]
    manifests = parent.model_copy(update={"manifest_list": snapshot["manifest-list"]}).manifests(table.io)
    snapshot["manifest-list"] += ".short"
    output = table.io.new_output(snapshot["manifest-list"])
    with write_manifest_list(2, output, snapshot["snapshot-id"], parent.snapshot_id, 3, "deflate") as writer:
        writer.add_manifests(manifests[:-1])

    missing = prepared(table, lambda transaction: transaction.append(rows(5)))
    local_path(missing["updates"][0]["snapshot"]["manifest-list"]).unlink()
    outside = prepared(table, lambda transaction: transaction.append(rows(6)))
    snapshot = outside["updates"][0]["snapshot"]
    moved = local_path(snapshot["manifest-list"]).rename(sqlite_server.warehouse / "list.avro")
    snapshot["manifest-list"] = moved.as_uri()

    table.append(rows(3))
    assert "not merged" not in refusal_of(sqlite_server, honest_delete)
    for body in [*map(call_it_an_append, lies), silent]:
        assert "do more than add data files" in refusal_of(sqlite_server, body)
    for body in (missing, outside):
        assert "cannot be read" in refusal_of(sqlite_server, body)
    assert ids_in(table) == [0, 1, 2, 3]


def test_a_clients_merging_of_manifests_is_kept_while_it_holds(table):
    for id in (1, 2):
        table.append(rows(id))
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
    plain = copy_of(table)
    table.transaction().set_properties(merging).commit_transaction()
    first, second = copy_of(table), copy_of(table)
    plain.append(rows(3))
    sizes = []
    for id, late in enumerate((first, second), 4):
        late.append(rows(id))
        manifests = late.current_snapshot().manifests(table.io)
        sizes.append([each.added_files_count + each.existing_files_count for each in manifests])
    assert sizes == [[4, 1], [1, 4, 1]] and ids_in(table) == list(range(6))


def files_in_manifests(table):
    manifests = table.refresh().current_snapshot().manifests(table.io)
    return [(each.added_files_count, each.existing_files_count) for each in manifests]


@pytest.mark.parametrize(
    ("properties", "earlier", "expected"),
    [
        ({}, 5, [(1, 0), (0, 5)]),
        ({}, 4, [(1, 0)] * 5),
        ({"commit.manifest-merge.enabled": "false"}, 5, [(1, 0)] * 6),
        ({"commit.manifest.target-size-bytes": "2000"}, 5, [(1, 0)] * 6),
    ],
)
def test_the_server_merges_small_manifests_at_half_of_the_clients_count(table, properties, earlier, expected):
    table.transaction().set_properties(
        properties | {"commit.manifest.min-count-to-merge": "10"}
    ).commit_transaction()
    late = copy_of(table)
    for id in range(1, earlier):
        table.append(rows(id))
    late.append(rows(earlier))
    assert files_in_manifests(table) == expected and ids_in(table) == list(range(earlier + 1))
    entries = table.inspect.entries().to_pylist()
    assert sorted((entry["sequence_number"], entry["snapshot_id"]) for entry in entries) == [
        (snapshot.sequence_number, snapshot.snapshot_id) for snapshot in table.snapshots()
    ]


def test_an_append_is_merged_although_another_manifest_cannot_be_read(table):
    table.transaction().set_properties({"commit.manifest.min-count-to-merge": "8"}).commit_transaction()
    late = copy_of(table)
    for id in (1, 2, 3):
        table.append(rows(id))
    local_path(table.current_snapshot().manifests(table.io)[0].manifest_path).write_bytes(b"damaged")
    late.append(rows(4))
    assert files_in_manifests(table) == [(1, 0)] * 5
