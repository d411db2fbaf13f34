-- The PostgreSQL migration of the same name explains the columns.
CREATE TABLE policies (
    id BLOB PRIMARY KEY,
    namespace_id BLOB NOT NULL REFERENCES namespaces,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    policy_type TEXT NOT NULL,
    description TEXT,
    content TEXT NOT NULL,
    version INTEGER NOT NULL
);
CREATE INDEX policies_by_namespace ON policies (namespace_id, name_key);

CREATE TABLE policy_attachments (
    object_id BLOB NOT NULL,
    namespace_id BLOB REFERENCES namespaces ON DELETE CASCADE,
    tabular_id BLOB REFERENCES tabulars ON DELETE CASCADE,
    policy_id BLOB NOT NULL REFERENCES policies,
    policy_type TEXT NOT NULL,
    principal TEXT NOT NULL,
    parameters TEXT NOT NULL,
    PRIMARY KEY (object_id, policy_type)
);
CREATE INDEX policy_attachments_by_policy ON policy_attachments (policy_id);
CREATE INDEX policy_attachments_by_namespace ON policy_attachments (namespace_id) WHERE namespace_id IS NOT NULL;
CREATE INDEX policy_attachments_by_tabular ON policy_attachments (tabular_id) WHERE tabular_id IS NOT NULL;

ALTER TABLE grants ADD COLUMN policy_id BLOB REFERENCES policies ON DELETE CASCADE;
CREATE INDEX grants_by_policy ON grants (policy_id) WHERE policy_id IS NOT NULL;
CREATE TABLE policy_runs (
    tabular_id BLOB NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    operation TEXT NOT NULL,
    stamp TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    again_ms INTEGER NOT NULL,
    PRIMARY KEY (tabular_id, operation)
);
