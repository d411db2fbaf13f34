-- Scans that a client may ask more of. Their tasks are not stored, but made again from the table's manifests.
CREATE TABLE scan_plans (
    id UUID PRIMARY KEY,
    -- A hash of the table's id and the principal.
    holder UUID NOT NULL,
    expires_ms BIGINT NOT NULL,
    -- JSON: the snapshot, the schema and the filter. Null once the plan is cancelled.
    scan TEXT
);
CREATE INDEX scan_plans_by_expiry ON scan_plans (expires_ms);

-- The latest reports that engines have sent on each table.
CREATE TABLE metrics_reports (
    tabular_id UUID NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    report_type TEXT NOT NULL,
    -- In the order of arrival.
    id UUID NOT NULL,
    report TEXT NOT NULL,
    PRIMARY KEY (tabular_id, report_type, id)
);
