-- Who is signed in to the console.
CREATE TABLE console_sessions (
    -- Of the cookie, so that the database gives nobody a way in.
    hash BYTEA PRIMARY KEY,
    -- JSON.
    identity TEXT NOT NULL,
    expires_ms BIGINT NOT NULL
);
CREATE INDEX console_sessions_by_expiry ON console_sessions (expires_ms);
