-- The one clock by which holds and leases run, whatever time a replica thinks it is.
CREATE VIEW clock AS SELECT floor(extract(epoch FROM statement_timestamp()) * 1000)::BIGINT AS now_ms;

-- The server that answers. After a failover another does, and it may have missed the last changes.
CREATE VIEW instance AS SELECT
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::BIGINT AS started_us,
    current_setting('transaction_read_only')::BOOLEAN AS is_read_only;

-- A recovery's job has the same id, and is deleted when it ends.
CREATE TABLE recoveries (
    id UUID PRIMARY KEY,
    catalog_id UUID NOT NULL REFERENCES catalogs ON DELETE CASCADE,
    -- JSON: what was asked, and how far it has got.
    recovery TEXT NOT NULL
);
CREATE INDEX recoveries_by_catalog ON recoveries (catalog_id, id);

CREATE TABLE recovery_items (
    recovery_id UUID NOT NULL REFERENCES recoveries ON DELETE CASCADE,
    ordinal BIGINT NOT NULL,
    -- JSON.
    item TEXT NOT NULL,
    PRIMARY KEY (recovery_id, ordinal)
);
