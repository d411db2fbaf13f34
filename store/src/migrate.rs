//! Brings a database's schema up to date, and decides whether this version may run on a newer one.
//!
//! A migration that earlier versions cannot run on says so in its description in sqlx's table of
//! migrations. That is written in the migration's own transaction, so it is never missing.

use nunatak_migrations::MIGRATIONS;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, Executor, PgConnection, SqlSafeStr, SqlitePool};

use crate::OpenError;
use crate::db::{DbResult, Transaction};

/// Ends the description of a breaking migration. Released versions look for these very words.
const BREAKING: &str = " (breaking)";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const NO_SCHEMA_SELECTED: &str = "3F000";
/// What the creation of a schema answers if another replica has just created it.
const ALREADY_THERE: [&str; 2] = ["42P06", "23505"];

/// Builds the migrator for one database. `dialect` picks that database's SQL from each migration.
fn migrator(dialect: fn(&nunatak_migrations::Migration) -> &'static str) -> Migrator {
    let migrations = MIGRATIONS.iter().zip(1..).map(|(migration, version)| {
        Migration::new(
            version,
            description(migration).into(),
            MigrationType::Simple,
            dialect(migration).into_sql_str(),
            false,
        )
    });
    Migrator::with_migrations(migrations.collect())
}

fn description(migration: &nunatak_migrations::Migration) -> String {
    let mark = if migration.is_breaking { BREAKING } else { "" };
    format!("{}{mark}", migration.name)
}

/// Refuses any newer schema. SQLite has no rollouts, and our inserts there do not survive a new
/// column.
pub(crate) async fn sqlite(pool: &SqlitePool) -> Result<(), OpenError> {
    Ok(migrator(|migration| migration.sqlite).run(pool).await?)
}

/// Accepts a newer schema, unless one of its migrations is breaking. sqlx holds an advisory lock
/// while it migrates, so replicas that start together take turns.
pub(crate) async fn postgres(
    connection: &mut PgConnection,
    schema: Option<&str>,
) -> Result<(), OpenError> {
    let migrate = async {
        if let Some(schema) = schema {
            create_schema(connection, schema).await?;
        }
        check_not_another_programs(connection).await?;
        let mut migrator = migrator(|migration| migration.postgres);
        migrator.set_ignore_missing(true);
        Ok(migrator.run(&mut *connection).await?)
    };
    migrate.await.map_err(explain_missing_privilege)?;

    let known = MIGRATIONS.len() as i64;
    let sql = "SELECT version, description FROM _sqlx_migrations WHERE version > $1 ORDER BY 1";
    let newer: Vec<(i64, String)> = sqlx::query_as(sql)
        .bind(known)
        .fetch_all(connection)
        .await?;
    if let Some(version) = first_obstacle(known, &newer) {
        return Err(OpenError::Newer(version));
    }
    if let Some((newest, _)) = newer.last() {
        tracing::warn!(
            known,
            newest,
            "a newer version has migrated the database, in a way that this one can run on"
        );
    }
    Ok(())
}

/// Marks the migration for restrictions as breaking, once a table has one. Until then an earlier
/// version can run on this schema. Afterwards it would show every table whole.
pub(crate) const BAR_VERSIONS_WITHOUT_RESTRICTIONS: &str = "
    UPDATE _sqlx_migrations SET description = '0015_restrictions (breaking)'
    WHERE description = '0015_restrictions'
      AND EXISTS (SELECT 1 FROM tabulars WHERE restrictions IS NOT NULL)";

pub(crate) async fn bar_versions_without_restrictions(tx: &mut Transaction) -> DbResult<()> {
    tx.execute(BAR_VERSIONS_WITHOUT_RESTRICTIONS, &[]).await?;
    Ok(())
}

/// Every program that is built on sqlx records its migrations in a table of the same name. If ours
/// were added to another program's, neither would start again.
async fn check_not_another_programs(connection: &mut PgConnection) -> Result<(), OpenError> {
    let sql = "SELECT EXISTS (SELECT 1 FROM pg_tables
               WHERE schemaname = current_schema() AND tablename = '_sqlx_migrations')";
    let has_table: bool = sqlx::query_scalar(sql).fetch_one(&mut *connection).await?;
    if !has_table {
        return Ok(());
    }
    let sql = "SELECT version, description FROM _sqlx_migrations ORDER BY 1 LIMIT 1";
    let first: Option<(i64, String)> = sqlx::query_as(sql).fetch_optional(connection).await?;
    let ours = MIGRATIONS.first().map(|first| (1, description(first)));
    if first.is_some() && first != ours {
        return Err(OpenError::AnotherProgram);
    }
    Ok(())
}

/// Returns the first of the migrations after `known` that keeps this version from running. One that
/// follows a gap does too, since nothing says what the missing ones were.
fn first_obstacle(known: i64, newer: &[(i64, String)]) -> Option<i64> {
    for ((version, description), expected) in newer.iter().zip(known + 1..) {
        if *version != expected || description.ends_with(BREAKING) {
            return Some(*version);
        }
    }
    None
}

/// Creates the schema if it is missing. `IF NOT EXISTS` would need the privilege to create one even
/// where an administrator has made it beforehand.
async fn create_schema(connection: &mut PgConnection, schema: &str) -> Result<(), OpenError> {
    let sql = "SELECT format('CREATE SCHEMA %I', $1::TEXT)
               WHERE NOT EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = $1)";
    let statement: Option<String> = sqlx::query_scalar(sql)
        .bind(schema)
        .fetch_optional(&mut *connection)
        .await?;
    let Some(statement) = statement else {
        return Ok(());
    };
    // PostgreSQL itself has quoted the name.
    match connection.execute(AssertSqlSafe(statement)).await {
        Err(error) if !has_code(&error, &ALREADY_THERE) => Err(error.into()),
        _ => Ok(()),
    }
}

fn has_code(error: &sqlx::Error, codes: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| codes.contains(&&*code))
}

fn explain_missing_privilege(error: OpenError) -> OpenError {
    match error.cause() {
        Some(cause) if has_code(cause, &[INSUFFICIENT_PRIVILEGE, NO_SCHEMA_SELECTED]) => {
            OpenError::NotOwner(cause.to_string())
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_breaking_migration_stores_is_what_stops_the_version_before() {
        let stored = |version, is_breaking| {
            let migration = nunatak_migrations::Migration {
                is_breaking,
                ..MIGRATIONS[0]
            };
            (version, description(&migration))
        };
        assert_eq!(
            first_obstacle(5, &[stored(6, false), stored(7, false)]),
            None
        );
        assert_eq!(
            first_obstacle(5, &[stored(6, false), stored(7, true)]),
            Some(7)
        );
        assert_eq!(first_obstacle(5, &[stored(7, false)]), Some(7));
    }
}
