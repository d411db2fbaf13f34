-- Each table's latest maintenance jobs. One that is running also has a row in jobs, under the same id.
CREATE TABLE maintenance (
    id UUID PRIMARY KEY,
    tabular_id UUID NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    -- False once it has ended or been cancelled, which stops its worker.
    is_open BOOLEAN NOT NULL,
    -- JSON: the job as the API shows it.
    job TEXT NOT NULL,
    -- JSON: what it has to remember across a crash.
    intent TEXT
);
CREATE INDEX maintenance_by_table ON maintenance (tabular_id, id);
CREATE UNIQUE INDEX one_open_maintenance_per_table ON maintenance (tabular_id) WHERE is_open;
