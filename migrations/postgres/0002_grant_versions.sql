-- Raised by every change to a catalog role's grants, so that a change to one role leaves what is cached of the others.
-- A trigger, because grants also go by cascade.
ALTER TABLE catalog_roles ADD COLUMN grants_version BIGINT NOT NULL DEFAULT 0;

CREATE FUNCTION raise_grants_version() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    UPDATE catalog_roles SET grants_version = grants_version + 1 WHERE id IN (SELECT catalog_role_id FROM changed);
    RETURN NULL;
END
$$;

CREATE TRIGGER grants_added AFTER INSERT ON grants REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION raise_grants_version();
CREATE TRIGGER grants_moved AFTER UPDATE ON grants REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION raise_grants_version();
CREATE TRIGGER grants_removed AFTER DELETE ON grants REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION raise_grants_version();
