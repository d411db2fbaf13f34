CREATE TABLE policies (
    -- Derived from its namespace's id and its name_key.
    id UUID PRIMARY KEY,
    namespace_id UUID NOT NULL REFERENCES namespaces,
    name TEXT NOT NULL,
    name_key TEXT COLLATE "C" NOT NULL,
    policy_type TEXT NOT NULL,
    description TEXT,
    content TEXT NOT NULL,
    version BIGINT NOT NULL
);
CREATE INDEX policies_by_namespace ON policies (namespace_id, name_key);

CREATE TABLE policy_attachments (
    -- The policy's catalog, or whichever of the next two is set.
    object_id UUID NOT NULL,
    namespace_id UUID REFERENCES namespaces ON DELETE CASCADE,
    tabular_id UUID REFERENCES tabulars ON DELETE CASCADE,
    policy_id UUID NOT NULL REFERENCES policies,
    policy_type TEXT NOT NULL,
    -- Who attached it.
    principal TEXT NOT NULL,
    -- JSON.
    parameters TEXT NOT NULL,
    PRIMARY KEY (object_id, policy_type)
);
CREATE INDEX policy_attachments_by_policy ON policy_attachments (policy_id);
CREATE INDEX policy_attachments_by_namespace ON policy_attachments (namespace_id) WHERE namespace_id IS NOT NULL;
CREATE INDEX policy_attachments_by_tabular ON policy_attachments (tabular_id) WHERE tabular_id IS NOT NULL;

ALTER TABLE grants ADD COLUMN policy_id UUID REFERENCES policies ON DELETE CASCADE;
CREATE INDEX grants_by_policy ON grants (policy_id) WHERE policy_id IS NOT NULL;

-- For each table and operation, the last job that a policy has started.
CREATE TABLE policy_runs (
    tabular_id UUID NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    operation TEXT NOT NULL,
    -- The table's metadata file, and the policy's id and version. Another of either calls for another job.
    stamp TEXT NOT NULL,
    started_ms BIGINT NOT NULL,
    -- When what was too young then has come of age. 0 if there is no such time.
    again_ms BIGINT NOT NULL,
    PRIMARY KEY (tabular_id, operation)
);
