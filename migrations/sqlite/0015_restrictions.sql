-- The PostgreSQL migration of the same name explains the columns.
ALTER TABLE tabulars ADD COLUMN restrictions TEXT;
CREATE INDEX restricted_tabulars ON tabulars (namespace_id) WHERE restrictions IS NOT NULL;
ALTER TABLE dropped ADD COLUMN restrictions TEXT;
CREATE INDEX restricted_dropped ON dropped (catalog_id) WHERE restrictions IS NOT NULL;

CREATE TABLE cleaned_tables (
    id BLOB PRIMARY KEY,
    catalog_id BLOB NOT NULL,
    tabular_id BLOB NOT NULL,
    rules_key BLOB,
    rules TEXT NOT NULL,
    folder TEXT NOT NULL,
    salt BLOB NOT NULL,
    state_file TEXT,
    shown TEXT,
    seen_file TEXT NOT NULL,
    problem TEXT,
    used_ms INTEGER NOT NULL,
    tidy_ms INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    UNIQUE (tabular_id, catalog_id, rules_key)
);

CREATE TABLE vouched_views (
    catalog_id BLOB NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    view_uuid TEXT NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (catalog_id, view_uuid)
);

ALTER TABLE audit ADD COLUMN engine TEXT;
