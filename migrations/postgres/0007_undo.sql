ALTER TABLE namespaces ADD COLUMN is_protected BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE tabulars ADD COLUMN is_protected BOOLEAN NOT NULL DEFAULT FALSE;

-- Dropped tables and views that can still be restored. Their namespaces may have gone since.
CREATE TABLE dropped (
    -- Starts with the time. A purge that is waiting for expires_ms is the job with this id.
    id UUID PRIMARY KEY,
    catalog_id UUID NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    -- As in namespaces, but ending in the namespace's own id.
    ancestors BYTEA NOT NULL,
    path TEXT NOT NULL,
    path_key TEXT COLLATE "C" NOT NULL,
    -- As in tabulars.
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    name_key TEXT COLLATE "C" NOT NULL,
    metadata_file TEXT NOT NULL,
    metadata_hash BYTEA NOT NULL,
    generic TEXT,
    origin TEXT,
    -- JSON: the prefixes that it had claimed, each with whether it was purgeable.
    claims TEXT NOT NULL,
    purge BOOLEAN NOT NULL,
    dropped_ms BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL
);
CREATE INDEX dropped_by_catalog ON dropped (catalog_id, id);
CREATE INDEX dropped_by_name ON dropped (catalog_id, path_key, name_key);
CREATE INDEX dropped_by_expiry ON dropped (expires_ms);

CREATE TABLE dropped_grants (
    dropped_id UUID NOT NULL REFERENCES dropped ON DELETE CASCADE,
    catalog_role_id UUID NOT NULL REFERENCES catalog_roles ON DELETE CASCADE,
    privilege TEXT NOT NULL,
    PRIMARY KEY (dropped_id, catalog_role_id, privilege)
);
CREATE INDEX dropped_grants_by_role ON dropped_grants (catalog_role_id);

CREATE TABLE dropped_attachments (
    dropped_id UUID NOT NULL REFERENCES dropped ON DELETE CASCADE,
    policy_id UUID NOT NULL REFERENCES policies ON DELETE CASCADE,
    policy_type TEXT NOT NULL,
    principal TEXT NOT NULL,
    parameters TEXT NOT NULL,
    PRIMARY KEY (dropped_id, policy_id)
);
CREATE INDEX dropped_attachments_by_policy ON dropped_attachments (policy_id);
