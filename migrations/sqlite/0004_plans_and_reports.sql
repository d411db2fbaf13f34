-- The PostgreSQL migration of the same name explains the tables.
CREATE TABLE scan_plans (
    id BLOB PRIMARY KEY,
    holder BLOB NOT NULL,
    expires_ms INTEGER NOT NULL,
    scan TEXT
);
CREATE INDEX scan_plans_by_expiry ON scan_plans (expires_ms);

CREATE TABLE metrics_reports (
    tabular_id BLOB NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    report_type TEXT NOT NULL,
    id BLOB NOT NULL,
    report TEXT NOT NULL,
    PRIMARY KEY (tabular_id, report_type, id)
);
