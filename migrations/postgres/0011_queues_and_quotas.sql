-- Replicas of the previous version leave all these columns at their defaults.

-- The job's lane. A worker fills in both where they are null.
ALTER TABLE jobs ADD COLUMN queue TEXT;
ALTER TABLE jobs ADD COLUMN catalog_id UUID;
ALTER TABLE jobs ADD COLUMN created_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN is_by_policy BOOLEAN NOT NULL DEFAULT FALSE;
-- The process that took the job last, and the attempt whose outcome it has yet to record, or 0.
ALTER TABLE jobs ADD COLUMN worker UUID;
ALTER TABLE jobs ADD COLUMN open_attempt BIGINT NOT NULL DEFAULT 0;
-- The attempts that ended in an error, and those in a row that ended with no outcome.
ALTER TABLE jobs ADD COLUMN failures BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN crashes BIGINT NOT NULL DEFAULT 0;
-- Whether the running attempt is waiting for storage that does not answer.
ALTER TABLE jobs ADD COLUMN is_stalled BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX jobs_by_lane ON jobs (queue, catalog_id, due_ms);

-- The quota that a row counts against, and all the bytes charged to that quota up to this row.
ALTER TABLE scan_plans ADD COLUMN account UUID;
ALTER TABLE scan_plans ADD COLUMN charged BIGINT;
CREATE INDEX scan_plans_by_account ON scan_plans (account, charged);

ALTER TABLE request_keys ADD COLUMN account UUID;
ALTER TABLE request_keys ADD COLUMN charged BIGINT;
CREATE INDEX request_keys_by_account ON request_keys (account, charged) WHERE account IS NOT NULL;

ALTER TABLE console_sessions ADD COLUMN account UUID;
ALTER TABLE console_sessions ADD COLUMN charged BIGINT;
CREATE INDEX console_sessions_by_account ON console_sessions (account, charged);
