"""Who may act for a user, and with which rights. `test_restrictions_in_engines.py` has a real Trino."""

import base64
import json

import pytest
import requests

from support import console
from support.payloads import SCHEMA, VIEW_VERSION, set_property
from support.replies import ok
from support.restrictions import comparison, question, table_path, trust
from support.tables import table_with_history

TABLE = table_path("ns.t")
RUN_AS_OWNER = "trino.run-as-owner"
TOKEN_TYPE = "urn:ietf:params:oauth:token-type"
IN_TRINO = {"table": {"catalogName": "default", "schemaName": "ns", "tableName": "t"}}


def unsigned_jwt(user):
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, {"sub": user})]
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class Engine:
    """The principal `trino`, which is trusted for users, on a server where Ana may read `ns.t`."""

    def __init__(self, server):
        self.server = server
        self.table = table_with_history(server)
        self.ana = server.create_user("default", "ana", "TABLE_READ_DATA")
        self.credential = server.create_user("default", "trino", "CATALOG_READ_PROPERTIES")
        trust(server, "trino", "users")
        self.opa_path = server.manage("GET", "principals/trino/opa")["path"]

    def exchange(self, subject, actor=None, subject_type="jwt"):
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": subject,
            "subject_token_type": f"{TOKEN_TYPE}:{subject_type}",
        }
        if actor:
            form |= {"actor_token": actor, "actor_token_type": f"{TOKEN_TYPE}:access_token"}
        return requests.post(f"{self.server.uri}/v1/oauth/tokens", form)

    def token_of(self, user):
        return ok(self.exchange(unsigned_jwt(user), self.server.token(self.credential)))["access_token"]

    def call(self, token, method="GET", path=f"catalog/v1/default/{TABLE}", body=None):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.request(method, f"{self.server.origin}/api/{path}", json=body, headers=headers)

    def ask(self, route, operation, user="ana", **resources):
        return requests.post(
            f"{self.server.origin}{self.opa_path}/{route}", json=question(operation, user, **resources)
        )

    def restrict(self):
        body = {
            "rowFilter": comparison("gt", "id", 2),
            "masks": [{"column": "id", "action": "mask-to-fixed-value"}],
            "except": ["catalog_admin"],
        }
        self.server.manage("PUT", f"catalogs/default/{TABLE}/restrictions/r", body)


@pytest.fixture
def engine(server):
    return Engine(server)


def test_only_a_trusted_engine_gets_a_users_token(engine):
    server = engine.server
    for actor in (
        None,
        server.token(),
        server.token(engine.ana),
        engine.token_of("ana"),
        unsigned_jwt("trino"),
    ):
        assert engine.exchange(unsigned_jwt("root"), actor).status_code in (400, 401)
    own = server.token(engine.credential)
    assert "No principal has the name" in engine.exchange(unsigned_jwt("stranger"), own).text
    # Trino passes on what its user gives as a token of these types.
    for subject_type in ("access_token", "id_token"):
        assert not engine.exchange(unsigned_jwt("root"), own, subject_type).ok
    assert engine.call(own).status_code == 403

    token = engine.token_of("ana")
    ok(engine.call(token))
    assert engine.call(token, "POST", body=set_property("k")).status_code == 403
    (record,) = server.manage("GET", "audit?principal=ana&outcome=refused")["records"]
    assert (record["action"], record["engine"]) == ("commit-table", "trino")
    root = f"{server.origin}/console"
    assert "ana via trino" in console.signed_in(root, server.credential).get(f"{root}/activity").text


def test_an_administrators_name_gives_no_administrators_rights(engine):
    token = engine.token_of("root")
    assert engine.call(token).status_code == 403
    engine.server.manage("PUT", "principals/root/principal-roles", {"principalRole": {"name": "ana"}})
    engine.server.grant("default", "ana", "CATALOG_MANAGE_ACCESS")
    refreshed = ok(engine.exchange(token, subject_type="access_token"))["access_token"]
    for each in (token, refreshed):
        ok(engine.call(each))
        for method, path, body in [
            ("GET", "principals", None),
            ("GET", "principals/trino/opa", None),
            ("POST", "principals/root/rotate", None),
            ("POST", "catalogs/default/catalog-roles", {"catalogRole": {"name": "mine"}}),
            ("PUT", f"catalogs/default/{TABLE}/restrictions/r", {}),
            ("GET", "catalogs/default/audit", None),
        ]:
            assert engine.call(each, method, f"management/v1/{path}", body).status_code == 403, path


@pytest.mark.parametrize("ending", ["distrust", "reset", "delete"])
def test_all_that_an_engine_holds_ends_with_the_trust(engine, ending):
    server = engine.server
    token = engine.token_of("ana")
    ok(engine.call(token))
    ok(engine.ask("allow", "ExecuteQuery"))
    if ending == "distrust":
        trust(server, "trino", None)
    elif ending == "reset":
        server.manage("POST", "principals/trino/reset")
    else:
        server.manage("DELETE", "principals/trino")
    assert engine.call(token).status_code == 401
    assert not engine.exchange(token, subject_type="access_token").ok
    assert engine.ask("allow", "ExecuteQuery").status_code == 401


def test_the_opa_key_is_no_token_and_stays_out_of_the_records(engine):
    server = engine.server
    key = engine.opa_path.rsplit("/", 1)[1]
    assert engine.call(key).status_code == 401
    assert ok(engine.ask("allow", "DropTable", resource=IN_TRINO)) == {"result": False}
    assert requests.post(f"{server.origin}{engine.opa_path}/allow", "{").status_code == 400
    assert requests.post(f"{server.origin}{engine.opa_path}/other").status_code == 404
    engine.opa_path = engine.opa_path.replace(key, server.token(engine.credential))
    assert engine.ask("allow", "ExecuteQuery").status_code == 401
    metrics = requests.get(f"{server.origin}/metrics").text
    assert key not in f"{server.output()} {server.manage('GET', 'audit')} {metrics}"


def test_only_an_engine_that_applies_restrictions_gets_the_table_itself(engine):
    engine.restrict()
    token = engine.token_of("ana")
    cleaned = ok(engine.call(token))
    assert "/_cleaned-" in cleaned["metadata"]["location"] and "read-restrictions" not in cleaned
    # The cleaned table must not be filtered and masked a second time.
    assert ok(engine.ask("row-filters", "GetRowFilters", resource=IN_TRINO)) == {"result": []}

    trust(engine.server, "trino", "users-and-restrictions")
    live = ok(engine.call(token))
    assert live["metadata"]["location"] == engine.table.location()
    assert [each["snapshot-id"] for each in live["metadata"]["snapshots"]] == [
        engine.table.current_snapshot().snapshot_id
    ]
    assert live["read-restrictions"]["required-column-projections"] == [
        {"field-id": 1, "action": "mask-to-fixed-value"}
    ]
    assert '{"type": "reference", "id": 1}' in json.dumps(live["read-restrictions"]["required-row-filter"])
    assert "/_cleaned-" in ok(engine.call(engine.server.token(engine.ana)))["metadata"]["location"]


def test_what_is_not_known_is_denied(engine):
    def allows(operation, user="ana", **table):
        resource = {"table": IN_TRINO["table"] | table}
        return ok(engine.ask("allow", operation, user, resource=resource))["result"]

    assert allows("SelectFromColumns")
    assert not allows("OperationOfALaterTrino", "root")
    assert not allows("SelectFromColumns", "stranger")
    assert not allows("SelectFromColumns", catalogName="postgres")
    assert not allows("ReadSystemInformation", "prometheus")
    properties = {"nunatak.trino-open-catalogs": "default, postgres", "nunatak.trino-operators": "prometheus"}
    trust(engine.server, "trino", "users", properties)
    assert allows("SelectFromColumns", catalogName="postgres")
    assert not allows("DropTable")
    assert not allows("SetViewAuthorization", catalogName="postgres")
    assert allows("ReadSystemInformation", "prometheus") and not allows("ReadSystemInformation")
    assert ok(engine.ask("row-filters", "GetRowFilters", "stranger", resource=IN_TRINO)) == {
        "result": [{"expression": "FALSE"}]
    }


def test_a_reset_of_the_users_own_secret_does_not_end_its_session_in_the_engine(engine):
    token = engine.token_of("ana")
    engine.server.manage("POST", "principals/ana/reset")
    ok(engine.call(token))
    ok(engine.call(ok(engine.exchange(token, subject_type="access_token"))["access_token"]))


def test_no_engine_acts_for_a_user_whose_session_another_could_name(engine):
    for name in ("ana-admin", "bob-admin"):
        engine.server.create_user("default", name)
    refusal = engine.exchange(unsigned_jwt("ana-admin"), engine.server.token(engine.credential))
    assert "could hand its token to the principal ana" in refusal.text
    answers = [ok(engine.ask("allow", "ExecuteQuery", user))["result"] for user in ("ana-admin", "bob-admin")]
    assert answers == [False, True]


def test_an_owner_is_shown_only_for_sql_that_the_owner_stored_and_to_an_engine_that_filters(engine):
    engine.server.grant("default", "ana", "VIEW_FULL_METADATA")
    token = engine.token_of("ana")
    views = "catalog/v1/default/namespaces/ns/views"
    view = {"name": "v", "schema": SCHEMA, "view-version": VIEW_VERSION, "properties": {RUN_AS_OWNER: "ana"}}
    ok(engine.call(token, "POST", views, view))

    def owner():
        return ok(engine.call(token, path=f"{views}/v"))["metadata"]["properties"].get(RUN_AS_OWNER)

    assert owner() is None
    trust(engine.server, "trino", "users-and-restrictions")
    assert owner() == "ana"
    # A comment on a column sends back the SQL that was loaded, whoever had put it there.
    other = VIEW_VERSION | {"representations": [{"type": "sql", "dialect": "spark", "sql": "select 2"}]}
    updates = [
        {"action": "add-view-version", "view-version": other},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    ok(engine.call(token, "POST", f"{views}/v", {"updates": updates}))
    assert owner() is None


def test_a_misspelled_trust_is_refused(sqlite_server):
    body = {"principal": {"name": "trino", "properties": {"nunatak.trusted-engine": "true"}}}
    reply = sqlite_server.try_to_manage("POST", "principals", body)
    assert reply.status_code == 400 and "users-and-restrictions" in reply.text
