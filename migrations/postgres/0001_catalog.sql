-- Keys are COLLATE "C" so that they sort by bytes, as in SQLite: pages and location ranges rely on it.

CREATE TABLE server_state (
    only_row BOOLEAN PRIMARY KEY CHECK (only_row),
    -- Raised by every change to who may do what. Cached access data counts only at its own epoch.
    access_epoch BIGINT NOT NULL,
    bootstrapped BOOLEAN NOT NULL
);
INSERT INTO server_state VALUES (TRUE, 0, FALSE);

CREATE TABLE catalogs (
    id UUID PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL UNIQUE,
    case_sensitive BOOLEAN NOT NULL,
    -- JSON: type, properties and storage settings.
    definition TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    updated_ms BIGINT NOT NULL,
    version BIGINT NOT NULL
);

CREATE TABLE namespaces (
    id UUID PRIMARY KEY,
    catalog_id UUID NOT NULL REFERENCES catalogs,
    parent_id UUID REFERENCES namespaces,
    -- The ids of the catalog and of the enclosing namespaces, outermost first, 16 bytes each.
    ancestors BYTEA NOT NULL,
    -- The levels joined by U+001F, and the same folded if the catalog ignores case.
    path TEXT NOT NULL,
    path_key TEXT COLLATE "C" NOT NULL,
    properties TEXT NOT NULL,
    UNIQUE (catalog_id, path_key)
);
CREATE INDEX namespaces_by_parent ON namespaces (parent_id, path_key);
CREATE INDEX top_level_namespaces ON namespaces (catalog_id, path_key) WHERE parent_id IS NULL;

-- Tables and views, which share the names in a namespace.
CREATE TABLE tabulars (
    id UUID PRIMARY KEY,
    namespace_id UUID NOT NULL REFERENCES namespaces,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    name_key TEXT COLLATE "C" NOT NULL,
    metadata_file TEXT NOT NULL,
    metadata_hash BYTEA NOT NULL,
    -- Its rows in location_claims, one to a line, so that a load can vend without a second query.
    folders TEXT NOT NULL DEFAULT '',
    -- JSON: the record of a generic table, whose metadata_file is empty.
    generic TEXT,
    -- JSON: where it was imported from, until that catalog has let go of it.
    origin TEXT,
    UNIQUE (namespace_id, name_key)
);
CREATE INDEX tabulars_by_kind ON tabulars (namespace_id, kind, name_key);

-- Who owns which part of storage. Each prefix ends in a slash, and none starts with another.
CREATE TABLE location_claims (
    prefix TEXT COLLATE "C" PRIMARY KEY,
    -- A table or view, or the job that is purging a dropped one.
    owner_id UUID NOT NULL,
    -- False for a folder that is only kept from other tables: a purge leaves its files.
    purgeable BOOLEAN NOT NULL,
    purging BOOLEAN NOT NULL
);
CREATE INDEX location_claims_by_owner ON location_claims (owner_id);

CREATE TABLE jobs (
    id UUID PRIMARY KEY,
    -- JSON: the kind of job and its arguments.
    task TEXT NOT NULL,
    -- When a worker may take it. Taking it moves this ahead, which is the lease.
    due_ms BIGINT NOT NULL,
    -- Counts the takings. A worker whose count is no longer the latest has lost the job.
    attempt BIGINT NOT NULL,
    last_error TEXT
);
CREATE INDEX jobs_by_due_time ON jobs (due_ms);

-- An import's job has the same id, and is deleted when it ends.
CREATE TABLE imports (
    id UUID PRIMARY KEY,
    catalog_id UUID NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    request TEXT NOT NULL,
    principal TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    state TEXT NOT NULL,
    error TEXT
);
CREATE INDEX imports_by_catalog ON imports (catalog_id, id);

CREATE TABLE import_items (
    import_id UUID NOT NULL REFERENCES imports ON DELETE CASCADE,
    ordinal BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT,
    name TEXT,
    outcome TEXT NOT NULL,
    reason TEXT,
    PRIMARY KEY (import_id, ordinal)
);

CREATE TABLE principals (
    id UUID PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL UNIQUE,
    client_id TEXT NOT NULL UNIQUE,
    secret_hash TEXT NOT NULL,
    -- Still accepted after a rotation, until the next.
    previous_secret_hash TEXT,
    must_rotate BOOLEAN NOT NULL,
    -- Tokens carry this, so raising it ends them all.
    token_generation BIGINT NOT NULL,
    properties TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    updated_ms BIGINT NOT NULL,
    version BIGINT NOT NULL
);

CREATE TABLE principal_roles (
    id UUID PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL UNIQUE,
    federated BOOLEAN NOT NULL,
    properties TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    updated_ms BIGINT NOT NULL,
    version BIGINT NOT NULL
);

CREATE TABLE principal_role_members (
    principal_id UUID NOT NULL REFERENCES principals ON DELETE CASCADE,
    principal_role_id UUID NOT NULL REFERENCES principal_roles ON DELETE CASCADE,
    PRIMARY KEY (principal_id, principal_role_id)
);
CREATE INDEX principal_role_members_by_role ON principal_role_members (principal_role_id);

CREATE TABLE catalog_roles (
    id UUID PRIMARY KEY,
    catalog_id UUID NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    name TEXT COLLATE "C" NOT NULL,
    properties TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    updated_ms BIGINT NOT NULL,
    version BIGINT NOT NULL,
    UNIQUE (catalog_id, name)
);

CREATE TABLE catalog_role_holders (
    principal_role_id UUID NOT NULL REFERENCES principal_roles ON DELETE CASCADE,
    catalog_role_id UUID NOT NULL REFERENCES catalog_roles ON DELETE CASCADE,
    PRIMARY KEY (principal_role_id, catalog_role_id)
);
CREATE INDEX catalog_role_holders_by_role ON catalog_role_holders (catalog_role_id);

-- Grants name objects by id, so they follow a rename and cannot pass to a new object of the same name.
CREATE TABLE grants (
    catalog_role_id UUID NOT NULL REFERENCES catalog_roles ON DELETE CASCADE,
    -- The catalog, or whichever of the next two is set.
    object_id UUID NOT NULL,
    namespace_id UUID REFERENCES namespaces ON DELETE CASCADE,
    tabular_id UUID REFERENCES tabulars ON DELETE CASCADE,
    privilege TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (catalog_role_id, object_id, privilege)
);
CREATE INDEX grants_by_namespace ON grants (namespace_id) WHERE namespace_id IS NOT NULL;
CREATE INDEX grants_by_tabular ON grants (tabular_id) WHERE tabular_id IS NOT NULL;

-- Names, not ids: the trail outlives what it speaks of.
CREATE TABLE audit (
    -- Starts with the time, like a version 7 UUID.
    id UUID PRIMARY KEY,
    time_ms BIGINT NOT NULL,
    request_id TEXT NOT NULL,
    principal TEXT,
    action TEXT NOT NULL,
    catalog TEXT,
    object TEXT NOT NULL,
    outcome TEXT NOT NULL,
    detail TEXT
);
CREATE INDEX audit_by_principal ON audit (principal, id);
