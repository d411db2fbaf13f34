-- Fills a PostgreSQL store with :tables tables, and :principals principals that each may read 100 of them.
--
-- The catalog `bench` must have the namespaces n0 to n9, the table `template`, and the principal `user`. Every new table
-- points at the template's file, and every new principal has the secret of `user`.
BEGIN;

INSERT INTO tabulars (id, namespace_id, kind, name, name_key, metadata_file, metadata_hash, folders)
SELECT md5('table' || number)::uuid, n.id, 'table', 't' || number, 't' || number, t.metadata_file, t.metadata_hash,
       regexp_replace(t.folders, '[^/]+/$', 't' || number || '-' || md5('folder' || number) || '/')
FROM generate_series(0, :tables - 1) AS number
JOIN namespaces AS n ON n.path = 'n' || number % 10
JOIN tabulars AS t ON t.name = 'template';

INSERT INTO location_claims SELECT folders, id, TRUE, FALSE FROM tabulars WHERE name <> 'template';

CREATE TEMPORARY TABLE people AS
SELECT number, md5('person' || number)::uuid AS id, 'p' || number AS name FROM generate_series(0, :principals - 1) AS number;

INSERT INTO principals
SELECT people.id, people.name, people.name, secret_hash, NULL, FALSE, 0, '{}', 0, 0, 1
FROM people JOIN principals ON principals.name = 'user';
INSERT INTO principal_roles SELECT id, name, FALSE, '{}', 0, 0, 1 FROM people;
INSERT INTO principal_role_members SELECT id, id FROM people;
INSERT INTO catalog_roles SELECT people.id, c.id, people.name, '{}', 0, 0, 1 FROM people JOIN catalogs AS c ON c.name = 'bench';
INSERT INTO catalog_role_holders SELECT id, id FROM people;

-- growth.py works out the same numbers.
INSERT INTO grants (catalog_role_id, object_id, tabular_id, privilege)
SELECT id, granted, granted, 'TABLE_READ_PROPERTIES'
FROM people, generate_series(0, 99) AS nth, CAST(md5('table' || (number * 100 + nth) * 7919 % :tables) AS uuid) AS granted;

UPDATE server_state SET access_epoch = access_epoch + 1;
COMMIT;

-- Or else PostgreSQL would do these in the middle of a measurement.
VACUUM ANALYZE;
CHECKPOINT;
