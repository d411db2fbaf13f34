-- The Idempotency-Key headers that have been used lately.
CREATE TABLE request_keys (
    -- A hash of the principal and its key.
    id UUID PRIMARY KEY,
    -- Which of the requests with this key is the one that counts.
    attempt UUID NOT NULL,
    -- A keyed hash of that request's method, address and body.
    request BYTEA NOT NULL,
    created_ms BIGINT NOT NULL,
    -- JSON: how far it has got, and any reply that has been kept, sealed.
    progress TEXT NOT NULL
);
CREATE INDEX request_keys_by_age ON request_keys (created_ms);
