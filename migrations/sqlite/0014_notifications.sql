-- In a catalog that is fed by notifications, the timestamp of the last one that the table has taken.
ALTER TABLE tabulars ADD COLUMN notified_at BIGINT;
