-- What the last inspection of each table has found. No commit touches this.
CREATE TABLE table_health (
    tabular_id UUID PRIMARY KEY REFERENCES tabulars ON DELETE CASCADE,
    -- As it was in tabulars. Another hash there means that the table has had a commit since.
    metadata_hash BYTEA NOT NULL,
    inspected_ms BIGINT NOT NULL,
    -- When to inspect the table again even if it has had no commit.
    due_ms BIGINT NOT NULL,
    -- 0 for a healthy table. The higher, the worse.
    severity BIGINT NOT NULL,
    -- The server's version and settings, and the catalog's version. They decide which advice works.
    setup TEXT NOT NULL,
    -- JSON.
    findings TEXT NOT NULL
);

-- When a replica last worked on a catalog's inspection. The others stay away for a while after that.
CREATE TABLE inspected_catalogs (
    catalog_id UUID PRIMARY KEY REFERENCES catalogs ON DELETE CASCADE,
    active_ms BIGINT NOT NULL
);

-- For each table and operation, why the last job failed or skipped work.
CREATE TABLE hindrances (
    tabular_id UUID NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    operation TEXT NOT NULL,
    -- The cause may have gone once the server's setup or the catalog's version differs, or the time has come.
    setup TEXT NOT NULL,
    catalog_version BIGINT NOT NULL,
    retry_ms BIGINT NOT NULL,
    -- JSON.
    hindrance TEXT NOT NULL,
    PRIMARY KEY (tabular_id, operation)
);

-- Earlier versions recorded no hindrances, so policies try once more wherever those failed or skipped work.
UPDATE policy_runs SET stamp = ''
WHERE EXISTS (
    SELECT 1 FROM maintenance AS m
    WHERE m.tabular_id = policy_runs.tabular_id
      AND m.job LIKE '%"operation":"' || policy_runs.operation || '"%'
      AND (m.job LIKE '%"state":"failed"%' OR m.job LIKE '%"Skipped %')
);

-- Leads from a table's name to the one that it had before.
CREATE INDEX audit_renames ON audit (catalog, detail, id) WHERE action = 'rename-table';
