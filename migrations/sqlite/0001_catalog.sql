-- The PostgreSQL migration of the same name explains the tables.

CREATE TABLE server_state (
    only_row BOOLEAN PRIMARY KEY CHECK (only_row),
    access_epoch INTEGER NOT NULL,
    bootstrapped BOOLEAN NOT NULL
);
INSERT INTO server_state VALUES (TRUE, 0, FALSE);

CREATE TABLE catalogs (
    id BLOB PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    case_sensitive BOOLEAN NOT NULL,
    definition TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    version INTEGER NOT NULL
);

CREATE TABLE namespaces (
    id BLOB PRIMARY KEY,
    catalog_id BLOB NOT NULL REFERENCES catalogs,
    parent_id BLOB REFERENCES namespaces,
    ancestors BLOB NOT NULL,
    path TEXT NOT NULL,
    path_key TEXT NOT NULL,
    properties TEXT NOT NULL,
    UNIQUE (catalog_id, path_key)
);
CREATE INDEX namespaces_by_parent ON namespaces (parent_id, path_key);
CREATE INDEX top_level_namespaces ON namespaces (catalog_id, path_key) WHERE parent_id IS NULL;

CREATE TABLE tabulars (
    id BLOB PRIMARY KEY,
    namespace_id BLOB NOT NULL REFERENCES namespaces,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    metadata_file TEXT NOT NULL,
    metadata_hash BLOB NOT NULL,
    folders TEXT NOT NULL DEFAULT '',
    generic TEXT,
    origin TEXT,
    UNIQUE (namespace_id, name_key)
);
CREATE INDEX tabulars_by_kind ON tabulars (namespace_id, kind, name_key);

CREATE TABLE location_claims (
    prefix TEXT PRIMARY KEY,
    owner_id BLOB NOT NULL,
    purgeable BOOLEAN NOT NULL,
    purging BOOLEAN NOT NULL
);
CREATE INDEX location_claims_by_owner ON location_claims (owner_id);

CREATE TABLE jobs (
    id BLOB PRIMARY KEY,
    task TEXT NOT NULL,
    due_ms INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    last_error TEXT
);
CREATE INDEX jobs_by_due_time ON jobs (due_ms);

CREATE TABLE imports (
    id BLOB PRIMARY KEY,
    catalog_id BLOB NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    request TEXT NOT NULL,
    principal TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    state TEXT NOT NULL,
    error TEXT
);
CREATE INDEX imports_by_catalog ON imports (catalog_id, id);

CREATE TABLE import_items (
    import_id BLOB NOT NULL REFERENCES imports ON DELETE CASCADE,
    ordinal INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT,
    name TEXT,
    outcome TEXT NOT NULL,
    reason TEXT,
    PRIMARY KEY (import_id, ordinal)
);

CREATE TABLE principals (
    id BLOB PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    client_id TEXT NOT NULL UNIQUE,
    secret_hash TEXT NOT NULL,
    previous_secret_hash TEXT,
    must_rotate BOOLEAN NOT NULL,
    token_generation INTEGER NOT NULL,
    properties TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    version INTEGER NOT NULL
);

CREATE TABLE principal_roles (
    id BLOB PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    federated BOOLEAN NOT NULL,
    properties TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    version INTEGER NOT NULL
);

CREATE TABLE principal_role_members (
    principal_id BLOB NOT NULL REFERENCES principals ON DELETE CASCADE,
    principal_role_id BLOB NOT NULL REFERENCES principal_roles ON DELETE CASCADE,
    PRIMARY KEY (principal_id, principal_role_id)
);
CREATE INDEX principal_role_members_by_role ON principal_role_members (principal_role_id);

CREATE TABLE catalog_roles (
    id BLOB PRIMARY KEY,
    catalog_id BLOB NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    name TEXT NOT NULL,
    properties TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    version INTEGER NOT NULL,
    UNIQUE (catalog_id, name)
);

CREATE TABLE catalog_role_holders (
    principal_role_id BLOB NOT NULL REFERENCES principal_roles ON DELETE CASCADE,
    catalog_role_id BLOB NOT NULL REFERENCES catalog_roles ON DELETE CASCADE,
    PRIMARY KEY (principal_role_id, catalog_role_id)
);
CREATE INDEX catalog_role_holders_by_role ON catalog_role_holders (catalog_role_id);

CREATE TABLE grants (
    catalog_role_id BLOB NOT NULL REFERENCES catalog_roles ON DELETE CASCADE,
    object_id BLOB NOT NULL,
    namespace_id BLOB REFERENCES namespaces ON DELETE CASCADE,
    tabular_id BLOB REFERENCES tabulars ON DELETE CASCADE,
    privilege TEXT NOT NULL,
    PRIMARY KEY (catalog_role_id, object_id, privilege)
);
CREATE INDEX grants_by_namespace ON grants (namespace_id) WHERE namespace_id IS NOT NULL;
CREATE INDEX grants_by_tabular ON grants (tabular_id) WHERE tabular_id IS NOT NULL;

CREATE TABLE audit (
    id BLOB PRIMARY KEY,
    time_ms INTEGER NOT NULL,
    request_id TEXT NOT NULL,
    principal TEXT,
    action TEXT NOT NULL,
    catalog TEXT,
    object TEXT NOT NULL,
    outcome TEXT NOT NULL,
    detail TEXT
);
CREATE INDEX audit_by_principal ON audit (principal, id);
