-- The PostgreSQL migration of the same name explains the table.
CREATE TABLE console_sessions (
    hash BLOB PRIMARY KEY,
    identity TEXT NOT NULL,
    expires_ms INTEGER NOT NULL
);
CREATE INDEX console_sessions_by_expiry ON console_sessions (expires_ms);
