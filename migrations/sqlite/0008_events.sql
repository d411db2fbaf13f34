-- The PostgreSQL migration of the same name explains the tables.
ALTER TABLE audit ADD COLUMN arrival INTEGER;
ALTER TABLE audit ADD COLUMN event_number INTEGER;
ALTER TABLE audit ADD COLUMN target TEXT;
CREATE INDEX audit_by_arrival ON audit (arrival) WHERE arrival IS NOT NULL;
CREATE UNIQUE INDEX audit_by_event_number ON audit (event_number) WHERE event_number IS NOT NULL;
CREATE INDEX audit_by_object ON audit (object, id);

CREATE TABLE event_state (
    only_row BOOLEAN PRIMARY KEY CHECK (only_row),
    last_number INTEGER NOT NULL,
    last_expired INTEGER NOT NULL
);

CREATE TABLE webhooks (
    id BLOB PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    definition TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    delivered INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    last_error TEXT
);

CREATE TABLE announced_changes (
    id BLOB PRIMARY KEY,
    records TEXT NOT NULL,
    announced_ms INTEGER NOT NULL
);
