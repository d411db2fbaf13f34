-- The PostgreSQL migration of the same name explains the columns.
CREATE TABLE table_health (
    tabular_id BLOB PRIMARY KEY REFERENCES tabulars ON DELETE CASCADE,
    metadata_hash BLOB NOT NULL,
    inspected_ms INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    severity INTEGER NOT NULL,
    setup TEXT NOT NULL,
    findings TEXT NOT NULL
);

CREATE TABLE inspected_catalogs (
    catalog_id BLOB PRIMARY KEY REFERENCES catalogs ON DELETE CASCADE,
    active_ms INTEGER NOT NULL
);

CREATE TABLE hindrances (
    tabular_id BLOB NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    operation TEXT NOT NULL,
    setup TEXT NOT NULL,
    catalog_version INTEGER NOT NULL,
    retry_ms INTEGER NOT NULL,
    hindrance TEXT NOT NULL,
    PRIMARY KEY (tabular_id, operation)
);

UPDATE policy_runs SET stamp = ''
WHERE EXISTS (
    SELECT 1 FROM maintenance AS m
    WHERE m.tabular_id = policy_runs.tabular_id
      AND m.job LIKE '%"operation":"' || policy_runs.operation || '"%'
      AND (m.job LIKE '%"state":"failed"%' OR m.job LIKE '%"Skipped %')
);

CREATE INDEX audit_renames ON audit (catalog, detail, id) WHERE action = 'rename-table';
