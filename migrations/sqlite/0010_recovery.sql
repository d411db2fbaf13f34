-- The PostgreSQL migration of the same name explains these.
CREATE VIEW clock AS SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) AS now_ms;

CREATE VIEW instance AS SELECT 0 AS started_us, FALSE AS is_read_only;

CREATE TABLE recoveries (
    id BLOB PRIMARY KEY,
    catalog_id BLOB NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    recovery TEXT NOT NULL
);
CREATE INDEX recoveries_by_catalog ON recoveries (catalog_id, id);

CREATE TABLE recovery_items (
    recovery_id BLOB NOT NULL REFERENCES recoveries ON DELETE CASCADE,
    ordinal INTEGER NOT NULL,
    item TEXT NOT NULL,
    PRIMARY KEY (recovery_id, ordinal)
);
