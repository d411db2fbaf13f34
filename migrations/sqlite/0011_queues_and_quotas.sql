-- The PostgreSQL migration of the same name explains the columns.
ALTER TABLE jobs ADD COLUMN queue TEXT;
ALTER TABLE jobs ADD COLUMN catalog_id BLOB;
ALTER TABLE jobs ADD COLUMN created_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN is_by_policy BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE jobs ADD COLUMN worker BLOB;
ALTER TABLE jobs ADD COLUMN open_attempt INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN is_stalled BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX jobs_by_lane ON jobs (queue, catalog_id, due_ms);

ALTER TABLE scan_plans ADD COLUMN account BLOB;
ALTER TABLE scan_plans ADD COLUMN charged INTEGER;
CREATE INDEX scan_plans_by_account ON scan_plans (account, charged);

ALTER TABLE request_keys ADD COLUMN account BLOB;
ALTER TABLE request_keys ADD COLUMN charged INTEGER;
CREATE INDEX request_keys_by_account ON request_keys (account, charged) WHERE account IS NOT NULL;

ALTER TABLE console_sessions ADD COLUMN account BLOB;
ALTER TABLE console_sessions ADD COLUMN charged INTEGER;
CREATE INDEX console_sessions_by_account ON console_sessions (account, charged);
