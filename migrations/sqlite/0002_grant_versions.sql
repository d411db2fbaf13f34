-- The PostgreSQL migration of the same name explains this.
ALTER TABLE catalog_roles ADD COLUMN grants_version INTEGER NOT NULL DEFAULT 0;

CREATE TRIGGER grants_added AFTER INSERT ON grants BEGIN
    UPDATE catalog_roles SET grants_version = grants_version + 1 WHERE id = NEW.catalog_role_id;
END;

CREATE TRIGGER grants_moved AFTER UPDATE ON grants BEGIN
    UPDATE catalog_roles SET grants_version = grants_version + 1 WHERE id = NEW.catalog_role_id;
END;

CREATE TRIGGER grants_removed AFTER DELETE ON grants BEGIN
    UPDATE catalog_roles SET grants_version = grants_version + 1 WHERE id = OLD.catalog_role_id;
END;
