-- JSON: the table's row filters and masks. They are on its row, so that the lookup of every request has them.
ALTER TABLE tabulars ADD COLUMN restrictions TEXT;
CREATE INDEX restricted_tabulars ON tabulars (namespace_id) WHERE restrictions IS NOT NULL;
ALTER TABLE dropped ADD COLUMN restrictions TEXT;
CREATE INDEX restricted_dropped ON dropped (catalog_id) WHERE restrictions IS NOT NULL;

-- The copies that restricted callers read. A row outlives its table and its catalog until its files are gone.
-- The job that works on one has the same id.
CREATE TABLE cleaned_tables (
    id UUID PRIMARY KEY,
    catalog_id UUID NOT NULL,
    tabular_id UUID NOT NULL,
    -- A hash of rules. Null once the copy is being deleted.
    rules_key UUID,
    -- JSON.
    rules TEXT NOT NULL,
    folder TEXT NOT NULL,
    salt BYTEA NOT NULL,
    -- The file from which the next refresh goes on.
    state_file TEXT,
    -- JSON: the version that readers get.
    shown TEXT,
    -- The source's metadata file when a refresh last ended, and why that one failed, if it did.
    seen_file TEXT NOT NULL,
    problem TEXT,
    used_ms BIGINT NOT NULL,
    -- When to delete the files that no version needs. 0 if there is none.
    tidy_ms BIGINT NOT NULL,
    -- When to look at it again even if the source has had no commit.
    due_ms BIGINT NOT NULL,
    UNIQUE (tabular_id, catalog_id, rules_key)
);

-- The views that a trusted engine may run with their owner's rights.
CREATE TABLE vouched_views (
    catalog_id UUID NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    view_uuid TEXT NOT NULL,
    -- A hash of the owner and the SQL, as that owner has stored them.
    digest BYTEA NOT NULL,
    PRIMARY KEY (catalog_id, view_uuid)
);

-- The trusted engine through which the principal has acted.
ALTER TABLE audit ADD COLUMN engine TEXT;
