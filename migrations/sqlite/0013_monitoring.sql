-- When a job of each queue last succeeded and last failed, by the database's clock. 0 means never.
CREATE TABLE job_outcomes (
    queue TEXT PRIMARY KEY,
    succeeded_ms BIGINT NOT NULL,
    failed_ms BIGINT NOT NULL
);

-- These lead from the name of a table or a view to the names that it had before.
CREATE INDEX audit_departures ON audit (object, id)
WHERE action IN ('drop-table', 'drop-view', 'drop-generic-table', 'unregister-table', 'rename-table', 'rename-view');
CREATE INDEX audit_moves ON audit (COALESCE(detail, object), id)
WHERE action IN ('rename-table', 'rename-view', 'undrop-table', 'undrop-view');

-- Earlier versions kept the name of a deleted principal. An OIDC user's name ends in the issuer.
UPDATE policy_attachments SET principal = 'system$policy'
WHERE principal NOT IN (SELECT name FROM principals) AND principal NOT LIKE '% (http%)' AND principal <> 'anonymous';
UPDATE dropped_attachments SET principal = 'system$policy'
WHERE principal NOT IN (SELECT name FROM principals) AND principal NOT LIKE '% (http%)' AND principal <> 'anonymous';
