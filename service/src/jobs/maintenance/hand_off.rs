//! Hands Spark the maintenance that the server cannot do itself. If no Spark is configured, the job
//! notes what it has skipped.
//!
//! Spark reads, rewrites and deletes with its own storage rights, so every check has to be made
//! here, before the statement is sent.

use std::sync::Arc;

use nunatak_api_spec::management::{
    CompactionOptions, MaintenanceOperation, SHARED_DELTA_LOG_STORE,
};
use nunatak_catalog::custody::{Content, Custody, Deed, Denial, Subject};
use nunatak_catalog::{Error, ErrorKind, GenericTables, Kind, Result};
use nunatak_manifests::{Limits, Obstacles, keeps_to_its_folders};
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::Location;
use nunatak_text::spark_sql::{dotted, literal};

use super::Journal;
use super::table::Table;
use crate::compaction::{condition_of, options_of};
use crate::jobs::Worker;
use crate::jobs::spark::Spark;

const NO_SPARK: &str = "Set NUNATAK_SPARK_CONNECT to have Spark do it";

/// Runs `statement` in Spark. A dry run only records it.
///
/// `guard` is a query that runs first, in the same session, and fails if the statement must not
/// run. The custody is required as proof that the table has passed the custody check.
async fn run(
    spark: &Spark,
    _: &Custody,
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
        journal
            .run_cancellable("Spark is working".into(), session.run(&statement))
            .await?;
    }
    Ok(())
}

/// Has Spark compact an Iceberg table, if the built-in compaction has met any obstacles.
pub(super) async fn compaction(
    worker: &Worker,
    table: &Table<'_>,
    custody: &mut Custody,
    journal: &mut Journal<'_>,
    Obstacles(obstacles): Obstacles,
    limits: Limits,
) -> Result<()> {
    if obstacles.is_empty() {
        return Ok(());
    }
    let version = table.reload(custody).await?;
    let document = version.document();
    // Any writer can name any file in a manifest, and Spark would copy that file into the table
    // with its own rights.
    let check = keeps_to_its_folders(Arc::clone(document), version.manifests.clone());
    let is_confined = journal
        .run_cancellable("Checking where its files are".into(), check)
        .await?;
    let spark = if is_confined {
        worker.spark.as_ref().ok_or(NO_SPARK)
    } else {
        Err("Spark is not given a table with files outside its folders")
    };
    for (reason, files) in &obstacles {
        match spark {
            Ok(_) => journal.note(format!("{files} file(s) are for Spark, since {reason}")),
            Err(why) => {
                let note = format!("Skipped {files} file(s), since {reason}. {why}");
                journal.skip(note, Some(*files));
            }
        }
    }
    let Ok(spark) = spark else {
        return Ok(());
    };
    let catalog = table.catalog_record().name.as_str();
    let parts = [catalog]
        .into_iter()
        .chain(table.name.namespace.levels())
        .chain([table.name.name.as_str()]);
    let name = dotted(parts);
    let metadata = document.table()?;
    // Spark's catalog of the same name could lead anywhere, so the guard checks that its table has
    // our table's current snapshot.
    let guard = format!(
        "SELECT assert_true(count(*) = 1, 'the catalog of this name in Spark has another table') \
         FROM IDENTIFIER({}) WHERE snapshot_id = {}",
        literal(&format!("{name}.snapshots")),
        metadata.current_snapshot_id().unwrap_or(-1),
    );
    let statement = format!(
        "CALL {}.system.rewrite_data_files(table => {}, {})",
        dotted([catalog]),
        twice_parsed(&name)?,
        rewrite_arguments(metadata, &journal.job.compaction, limits)?,
    );
    run(spark, custody, journal, Some(guard), statement).await
}

/// Writes text that a procedure of Spark's parses a second time. It substitutes variables then,
/// however they were escaped.
fn twice_parsed(text: &str) -> Result<String> {
    if text.contains("${") {
        return Err(
            ErrorKind::Unsupported.with(format!("Spark would read a variable in the name {text}"))
        );
    }
    Ok(literal(text))
}

/// Returns the arguments that make `rewrite_data_files` do what the job was asked for.
fn rewrite_arguments(
    table: &TableMetadata,
    asked: &CompactionOptions,
    limits: Limits,
) -> Result<String> {
    let mut arguments = if let Some(columns) = options_of(asked)?.z_order_columns(table)? {
        let columns: Vec<_> = columns.iter().map(|name| dotted(name.split('.'))).collect();
        let order = twice_parsed(&format!("zorder({})", columns.join(",")))?;
        format!("strategy => 'sort', sort_order => {order}")
    } else if table.default_sort_order()?.fields.is_empty() {
        "strategy => 'binpack'".into()
    } else {
        "strategy => 'sort'".into()
    };
    let mut options = format!("'min-input-files', '{}'", limits.min_input_files);
    if let Some(bytes) = limits.target_bytes {
        options += &format!(", 'target-file-size-bytes', '{bytes}'");
    }
    if asked.all {
        options += ", 'rewrite-all', 'true'";
    }
    arguments += &format!(", options => map({options})");
    if let Some(condition) = condition_of(asked)? {
        arguments += &format!(", where => {}", twice_parsed(&condition.spark_sql)?);
    }
    Ok(arguments)
}

/// Has Spark run `OPTIMIZE` or `VACUUM` on a Delta table. `location` is where the table was when
/// the job was started, which tells it from a later table of the same name.
pub(super) async fn delta(
    worker: &Worker,
    table: &Table<'_>,
    journal: &mut Journal<'_>,
    location: &str,
) -> Result<()> {
    let backend = table.backend().await?;
    let missing = || Error::no_such(Kind::Generic, &table.name);
    let tables = backend.directory().generic_tables().ok_or_else(missing)?;
    let loaded = tables.load_generic(&table.name).await?;
    if loaded.record.base_location.as_deref() != Some(location) {
        return Err(missing());
    }
    // Spark works with its own rights, so the location has to be one that this catalog may use.
    let storage = table.custodian.storage();
    let folders = [storage.resolve_for_table(&Location::parse(location)?)?];
    let request = &journal.job.request;
    let (deed, command) = match request.operation {
        MaintenanceOperation::Compact => (Deed::OptimizeDelta, "OPTIMIZE"),
        // Since version 4.1, Delta ignores a RETAIN clause, so VACUUM could delete files that the
        // request meant to keep.
        MaintenanceOperation::RemoveOrphans
            if request.locations.is_some() || request.older_than_ms.is_some() =>
        {
            return Err(ErrorKind::Unsupported.with(
                "Delta's VACUUM takes no locations, and its age from the table's \
                 delta.deletedFileRetentionDuration",
            ));
        }
        MaintenanceOperation::RemoveOrphans => (Deed::VacuumDelta, "VACUUM"),
        _ => {
            return Err(ErrorKind::Unsupported
                .with("A Delta table takes compact, as OPTIMIZE, and remove-orphans, as VACUUM"));
        }
    };
    let properties = loaded.record.properties.clone().into_iter().collect();
    let subject = Subject {
        is_shared: backend.shares_files(&table.name),
        ..Subject::in_request(&table.name, &folders, Content::Delta(&properties))
    };
    let check = async {
        table
            .custodian
            .check(deed, &subject)
            .await
            .map_err(Denial::into_error)
    };
    let custody = journal
        .run_cancellable("Checking that its files are its own".into(), check)
        .await?;
    let Some(spark) = &worker.spark else {
        let reason = "the server never writes to a Delta log";
        journal.skip(
            format!("Skipped the table, since {reason}. {NO_SPARK}"),
            None,
        );
        return Ok(());
    };
    if deed == Deed::OptimizeDelta {
        check_second_driver_is_safe(table, tables, &folders[0]).await?;
    }
    let statement = format!("{command} {}", literal(location));
    run(spark, &custody, journal, None, statement).await
}

/// Fails unless it is safe for a second Spark driver to write to the table. `OPTIMIZE` commits to
/// the Delta log, perhaps at the same time as a Spark job that is loading data into the table.
async fn check_second_driver_is_safe(
    table: &Table<'_>,
    tables: &dyn GenericTables,
    folder: &Location,
) -> Result<()> {
    let properties = &table.catalog_record().definition.properties;
    if properties
        .get(SHARED_DELTA_LOG_STORE)
        .is_some_and(|value| value == "true")
    {
        return Ok(());
    }
    let danger = if tables.is_catalog_managed(&table.name).await? {
        "its catalog manages its commits, and Spark would write to it by its path"
    } else if folder.as_str().starts_with("s3://") {
        "on S3, Delta's default LogStore loses a commit when two Spark drivers write at once"
    } else {
        return Ok(());
    };
    Err(ErrorKind::Forbidden.with(format!(
        "Spark is not given {}, since {danger}. If every writer uses one LogStore that is safe \
         across drivers, set the catalog's property {SHARED_DELTA_LOG_STORE}=true",
        table.name
    )))
}
