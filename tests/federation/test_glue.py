"""What a real Glue account has beside plain tables: failures, databases that cannot be read, and links."""

import pytest

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.replies import ok
from support.stand_ins.glue import error

pytestmark = on_backends("glue")


@pytest.fixture
def glue(backend):
    glue = backend.stand_in
    yield glue
    for injected in (glue.failures, glue.refusals, glue.links):
        injected.clear()


def create_at(api, ns, name, location):
    return api("POST", f"namespaces/{ns}/tables", {"name": name, "schema": SCHEMA, "location": location})


def test_a_read_is_repeated_after_a_transient_failure_and_a_change_is_not(api, table, glue):
    internal = error("InternalServiceException", status=500)
    slow_source = error("FederationSourceException", FederationSourceErrorCode="OperationTimeoutException")
    for failures in ([internal, error("FederationSourceRetryableException")], [slow_source]):
        glue.failures += failures
        ok(api("GET", table))
    glue.failures += [internal] * 4
    assert (api("GET", table).status_code, len(glue.failures)) == (502, 1)

    glue.failures.clear()
    glue.refusals["UpdateTable", table.split("/")[1]] = internal
    glue.calls.clear()
    assert api("POST", table, set_property("k")).status_code == 500
    assert [operation for operation, *_ in glue.calls].count("UpdateTable") == 1


@pytest.mark.parametrize(
    ("source_code", "status"),
    [("InvalidResponseException", 500), ("PartialFailureException", 500), ("InvalidInputException", 502)],
)
def test_a_commit_is_in_doubt_unless_the_federated_source_has_refused_it(
    api, ns, table, glue, source_code, status
):
    glue.refusals["UpdateTable", ns] = error(
        "FederationSourceException", FederationSourceErrorCode=source_code
    )
    assert api("POST", table, set_property("k")).status_code == status


def test_databases_that_cannot_be_read_stop_no_create_in_another(backend, api, ns, table, glue):
    denied = error("AccessDeniedException", "Insufficient Lake Formation permission(s)")
    broken = error("FederationSourceException", FederationSourceErrorCode="InvalidCredentialsException")
    for name, operation, answer in (
        ("hidden", "GetDatabase", denied),
        ("closed", "GetTables", denied),
        ("federated", "GetTables", broken),
    ):
        ok(api("POST", "namespaces", {"namespace": [f"{ns}{name}"]}))
        glue.refusals[operation, f"{ns}{name}"] = answer
    ok(create_at(api, ns, "chosen", f"{backend.base}/{ns}-chosen"))
    for taken in (ok(api("GET", table))["metadata"]["location"], f"{backend.base}/{ns}closed.db/theirs"):
        assert "overlaps" in create_at(api, ns, "u", taken).text

    # A failure that may pass says nothing of what the database holds.
    glue.refusals["GetTables", f"{ns}federated"] = error("FederationSourceRetryableException")
    assert create_at(api, ns, "u", f"{backend.base}/{ns}-free").status_code == 502


def test_a_resource_link_is_read_and_never_changed(api, ns, table, glue):
    glue.links[ns, "link"] = (ns, "t")
    link = f"namespaces/{ns}/tables/link"
    file = ok(api("GET", table))["metadata-location"]
    rename = {"source": {"namespace": [ns], "name": "link"}, "destination": {"namespace": [ns], "name": "u"}}
    for request in (
        ("POST", link, set_property("k")),
        ("POST", "tables/rename", rename),
        ("POST", f"{link}/unregister"),
        ("DELETE", link),
    ):
        reply = api(*request)
        assert reply.status_code == 406 and f"its target, {ns}.t" in reply.text, reply.text
    assert not api("DELETE", f"{link}?purgeRequested=true").ok
    assert ok(api("GET", link))["metadata-location"] == file


def test_the_record_lists_the_write_paths_for_lake_formation(backend, api, ns, table, glue):
    def listed():
        record = ok(glue.forward("GetTable", {"DatabaseName": ns, "Name": "t"}))["Table"]
        return record["StorageDescriptor"].get("AdditionalLocations")

    elsewhere = f"{backend.base}/{ns}-data"
    ok(api("POST", table, set_property("write.data.path", elsewhere)))
    assert listed() == [elsewhere]
    removal = {"action": "remove-properties", "removals": ["write.data.path"]}
    ok(api("POST", table, {"requirements": [], "updates": [removal]}))
    assert listed() is None
