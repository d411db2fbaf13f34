"""Small request bodies for the tests that call the HTTP API without a client library."""

SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
VIEW_VERSION = {
    "version-id": 1,
    "timestamp-ms": 1,
    "schema-id": 0,
    "summary": {},
    "default-namespace": ["ns"],
    "representations": [{"type": "sql", "dialect": "spark", "sql": "select 1"}],
}


def set_property(key, value="set"):
    """A commit that sets one property and has no requirements."""
    return {"requirements": [], "updates": [{"action": "set-properties", "updates": {key: value}}]}


def catalog_body(name, base, connection=None, **storage):
    """A catalog with the base location `base`. It is external if it has a connection."""
    external = {"type": "EXTERNAL", "connectionConfigInfo": connection} if connection else {}
    properties = {"default-base-location": base}
    return {
        "name": name,
        "properties": properties,
        "storageConfigInfo": {"storageType": "FILE"} | storage,
    } | external
