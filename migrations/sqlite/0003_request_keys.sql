-- The PostgreSQL migration of the same name explains the table.
CREATE TABLE request_keys (
    id BLOB PRIMARY KEY,
    attempt BLOB NOT NULL,
    request BLOB NOT NULL,
    created_ms INTEGER NOT NULL,
    progress TEXT NOT NULL
);
CREATE INDEX request_keys_by_age ON request_keys (created_ms);
