-- A change's audit record is also its event. It gets an arrival at the end of its transaction, and trades that for a
-- number once it is visible. So numbers appear in order, however transactions overlap.
ALTER TABLE audit ADD COLUMN arrival BIGINT;
ALTER TABLE audit ADD COLUMN event_number BIGINT;
-- JSON: the namespace, table or view by its parts.
ALTER TABLE audit ADD COLUMN target TEXT;
-- Above the arrivals that a copy from SQLite can bring.
CREATE SEQUENCE audit_arrivals START 1000000000000;
CREATE INDEX audit_by_arrival ON audit (arrival) WHERE arrival IS NOT NULL;
CREATE UNIQUE INDEX audit_by_event_number ON audit (event_number) WHERE event_number IS NOT NULL;
CREATE INDEX audit_by_object ON audit (object, id);

-- Has no row until the first event is numbered.
CREATE TABLE event_state (
    only_row BOOLEAN PRIMARY KEY CHECK (only_row),
    last_number BIGINT NOT NULL,
    -- Events up to this one may have been deleted for their age.
    last_expired BIGINT NOT NULL
);

CREATE TABLE webhooks (
    id UUID PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL UNIQUE,
    -- JSON: the address, the filter and the sealed signing secret.
    definition TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    -- The number of the last event that it is done with.
    delivered BIGINT NOT NULL,
    -- A lease, as in jobs.
    due_ms BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    -- Since the last success.
    failures BIGINT NOT NULL,
    last_error TEXT
);

-- Changes that are on their way to an external catalog. What a crash leaves here is recorded as in doubt.
CREATE TABLE announced_changes (
    id UUID PRIMARY KEY,
    -- JSON: its audit records.
    records TEXT NOT NULL,
    announced_ms BIGINT NOT NULL
);
