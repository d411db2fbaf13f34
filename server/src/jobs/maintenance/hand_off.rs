//! Hands Spark the work that the server cannot do, or says what is skipped if there is no Spark.

use std::sync::Arc;

use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_catalog::{Error, ErrorKind, Kind, Result};
use nunatak_manifests::{Limits, Obstacles, keeps_to_its_folders};
use nunatak_metadata::properties::gc_enabled;
use nunatak_storage::Location;

use super::Journal;
use super::table::{Table, Version};
use crate::jobs::Worker;
use crate::spark::Spark;
use crate::spark::sql::{dotted, literal};

const NO_SPARK: &str = "Set NUNATAK_SPARK_CONNECT to have Spark do it";

/// `guard` runs first, and fails if the statement should not.
async fn run(
    spark: &Spark,
    journal: &mut Journal<'_>,
    guard: Option<String>,
    statement: String,
) -> Result<()> {
    journal.job.changes.spark_statement = Some(statement.clone());
    if journal.job.request.dry_run {
        return Ok(());
    }
    journal.save(None).await?;
    let session = spark.session();
    for statement in guard.into_iter().chain([statement]) {
        journal.during("Spark is working".into(), session.run(&statement)).await?;
    }
    Ok(())
}

pub(super) async fn compaction(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    Obstacles(obstacles): Obstacles,
    limits: Limits,
) -> Result<()> {
    if obstacles.is_empty() {
        return Ok(());
    }
    let Version { document, manifests, .. } = table.load().await?;
    // Any writer can name any file in a manifest, and Spark would copy it into the table with its own rights.
    let check = keeps_to_its_folders(Arc::clone(&document), manifests);
    let spark = match (journal.during("Checking where its files are".into(), check).await?, &worker.spark) {
        (false, _) => Err("Spark is not given a table with files outside its folders"),
        (true, spark) => spark.as_ref().ok_or(NO_SPARK),
    };
    for (reason, files) in &obstacles {
        journal.note(match spark {
            Ok(_) => format!("{files} file(s) are for Spark, since {reason}"),
            Err(why) => format!("Skipped {files} file(s), since {reason}. {why}"),
        });
    }
    let (Ok(spark), catalog) = (spark, table.catalog().name.as_str()) else { return Ok(()) };
    let parts = [catalog].into_iter().chain(table.name.namespace.levels()).chain([table.name.name.as_str()]);
    let (name, metadata) = (dotted(parts), document.table()?);
    // The procedure parses the name again, and fills in variables however they were escaped.
    if name.contains("${") {
        return Err(ErrorKind::Unsupported.with(format!("Spark would read a variable in the name {name}")));
    }
    // Spark's catalog of this name could lead anywhere.
    let guard = format!(
        "SELECT assert_true(count(*) = 1, 'the catalog of this name in Spark has another table') FROM IDENTIFIER({}) WHERE snapshot_id = {}",
        literal(&format!("{name}.snapshots")),
        metadata.current_snapshot_id().unwrap_or(-1),
    );
    let strategy = if metadata.default_sort_order()?.fields.is_empty() { "binpack" } else { "sort" };
    let target =
        limits.target_bytes.map(|bytes| format!(", 'target-file-size-bytes', '{bytes}'")).unwrap_or_default();
    let statement = format!(
        "CALL {}.system.rewrite_data_files(table => {}, strategy => '{strategy}', options => map('min-input-files', '{}'{target}))",
        dotted([catalog]),
        literal(&name),
        limits.min_input_files,
    );
    run(spark, journal, Some(guard), statement).await
}

pub(super) async fn delta(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    location: &str,
) -> Result<()> {
    let (backend, missing) = (table.backend().await?, || Error::no_such(Kind::Generic, &table.name));
    let record =
        backend.directory().generic_tables().ok_or_else(missing)?.load_generic(&table.name).await?.record;
    if record.base_location.as_deref() != Some(location) {
        return Err(missing());
    }
    // Spark works with its own rights, so the place has to be one that this catalog may use.
    let folder = table.storage.resolve_for_table(&Location::parse(location)?)?;
    table.check_apart(&folder).await?;
    let (path, request) = (literal(location), &journal.job.request);
    let statement = match request.operation {
        MaintenanceOperation::Compact => format!("OPTIMIZE {path}"),
        // Delta ignores a RETAIN clause since 4.1, and could so delete what the request meant to keep.
        MaintenanceOperation::RemoveOrphans
            if request.locations.is_some() || request.older_than_ms.is_some() =>
        {
            return Err(ErrorKind::Unsupported.with(
                "Delta's VACUUM takes no locations, and its age from the table's delta.deletedFileRetentionDuration",
            ));
        }
        MaintenanceOperation::RemoveOrphans
            if backend.shares_files(&table.name) || !gc_enabled(&record.properties.into_iter().collect()) =>
        {
            return Err(table.left_alone("it has gc.enabled=false, or another catalog may still need them"));
        }
        MaintenanceOperation::RemoveOrphans => format!("VACUUM {path}"),
        _ => {
            return Err(ErrorKind::Unsupported
                .with("A Delta table takes compact, as OPTIMIZE, and remove-orphans, as VACUUM"));
        }
    };
    match &worker.spark {
        Some(spark) => run(spark, journal, None, statement).await,
        None => {
            journal
                .note(format!("Skipped the table, since the server never writes to a Delta log. {NO_SPARK}"));
            Ok(())
        }
    }
}
