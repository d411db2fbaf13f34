-- The PostgreSQL migration of the same name explains the columns.
ALTER TABLE namespaces ADD COLUMN is_protected BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE tabulars ADD COLUMN is_protected BOOLEAN NOT NULL DEFAULT FALSE;
CREATE TABLE dropped (
    id BLOB PRIMARY KEY,
    catalog_id BLOB NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    ancestors BLOB NOT NULL,
    path TEXT NOT NULL,
    path_key TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    metadata_file TEXT NOT NULL,
    metadata_hash BLOB NOT NULL,
    generic TEXT,
    origin TEXT,
    claims TEXT NOT NULL,
    purge BOOLEAN NOT NULL,
    dropped_ms INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL
);
CREATE INDEX dropped_by_catalog ON dropped (catalog_id, id);
CREATE INDEX dropped_by_name ON dropped (catalog_id, path_key, name_key);
CREATE INDEX dropped_by_expiry ON dropped (expires_ms);

CREATE TABLE dropped_grants (
    dropped_id BLOB NOT NULL REFERENCES dropped ON DELETE CASCADE,
    catalog_role_id BLOB NOT NULL REFERENCES catalog_roles ON DELETE CASCADE,
    privilege TEXT NOT NULL,
    PRIMARY KEY (dropped_id, catalog_role_id, privilege)
);
CREATE INDEX dropped_grants_by_role ON dropped_grants (catalog_role_id);

CREATE TABLE dropped_attachments (
    dropped_id BLOB NOT NULL REFERENCES dropped ON DELETE CASCADE,
    policy_id BLOB NOT NULL REFERENCES policies ON DELETE CASCADE,
    policy_type TEXT NOT NULL,
    principal TEXT NOT NULL,
    parameters TEXT NOT NULL,
    PRIMARY KEY (dropped_id, policy_id)
);
CREATE INDEX dropped_attachments_by_policy ON dropped_attachments (policy_id);
