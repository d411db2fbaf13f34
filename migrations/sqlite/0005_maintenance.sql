-- The PostgreSQL migration of the same name explains the table.
CREATE TABLE maintenance (
    id BLOB PRIMARY KEY,
    tabular_id BLOB NOT NULL REFERENCES tabulars ON DELETE CASCADE,
    is_open BOOLEAN NOT NULL,
    job TEXT NOT NULL,
    intent TEXT
);
CREATE INDEX maintenance_by_table ON maintenance (tabular_id, id);
CREATE UNIQUE INDEX one_open_maintenance_per_table ON maintenance (tabular_id) WHERE is_open;
