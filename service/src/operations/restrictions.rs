//! Manages a table's restrictions, and says what they mean for one person.

use std::sync::Arc;

use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{CleanedTableStatus, Mask, Privilege, Restriction, ViewAs};
use nunatak_catalog::{Document, Error, ErrorKind, Kind, Name, Result, Snapshots, TableName};
use nunatak_manifests::{Policy, Rule, vended_folder};
use nunatak_store::{CleanedTable, RuleSet, StoredRestriction};
use serde_json::json;

use super::grants::Holder;
use super::{CatalogSession, Session};
use crate::features;
use crate::gate::{self, Action, ListRestricted, Permit, RestrictionAction};

/// A table's metadata file, and what is in it.
struct Source {
    file: String,
    document: Arc<Document>,
}

async fn load(permit: &Permit, table: &TableName) -> Result<Source> {
    let loaded = permit
        .backend()?
        .load(Kind::Table, table, Snapshots::All)
        .await?;
    Ok(Source {
        document: permit.parse_table(&loaded).await?,
        file: loaded.file.unwrap_or_default(),
    })
}

fn no_such(name: &Name, table: &TableName) -> Error {
    ErrorKind::NotFound.with(format!("Table {table} has no restriction {name}"))
}

/// Says why no restriction on this table works as one would expect.
fn warnings_for(permit: &Permit, table: &Document) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(reason) = permit.reason_for_own_keys() {
        warnings.push(format!(
            "Nothing is enforced, because {reason}. Engines are given the cleaned table, but \
             whoever can read the catalog's storage can read the whole table"
        ));
    }
    if let Err(missing) = features::COMPACTION.require() {
        warnings.push(format!("No cleaned table can be made. {missing}"));
    }
    let format = table.properties().get("write.format.default");
    if let Some(format) = format.filter(|format| !format.eq_ignore_ascii_case("parquet")) {
        warnings.push(format!(
            "No cleaned table can be made of files in {format}, only of those in Parquet"
        ));
    }
    warnings
}

fn as_written(stored: &StoredRestriction, table: Option<&Document>) -> Restriction {
    let metadata = table.and_then(|table| table.table().ok());
    let mut restriction = stored.rule.as_written(metadata);
    restriction.name.clone_from(&stored.name);
    restriction.except.clone_from(&stored.except);
    restriction
}

fn present(permit: &Permit, stored: &StoredRestriction, table: &Document) -> Restriction {
    let mut restriction = as_written(stored, Some(table));
    restriction.warnings = warnings_for(permit, table);
    if let Err(closed) = gate::bind([stored].into_iter(), table) {
        restriction.warnings.push(closed.message);
    }
    if stored.except.is_empty() {
        let warning = "It excepts no role, so nobody can write to the table";
        restriction.warnings.push(warning.into());
    }
    restriction
}

pub async fn list(session: &CatalogSession, table: &TableName) -> Result<Vec<Restriction>> {
    let action = Action::Restriction(RestrictionAction::Read(table));
    let permit = session.admit(action).await?;
    let stored = permit.restrictions_found();
    match load(&permit, table).await {
        Ok(source) => {
            let present = |each| present(&permit, each, &source.document);
            Ok(stored.iter().map(present).collect())
        }
        // The table has left an external catalog, and its restrictions are still to be removed.
        Err(error) if error.kind.is_missing_name() && !stored.is_empty() => {
            let orphaned = |each| {
                let mut restriction = as_written(each, None);
                restriction.warnings.push(error.message.clone());
                restriction
            };
            Ok(stored.iter().map(orphaned).collect())
        }
        Err(error) => Err(error),
    }
}

pub async fn get(session: &CatalogSession, table: &TableName, name: &Name) -> Result<Restriction> {
    let mut all = list(session, table).await?.into_iter();
    let found = all.find(|restriction| restriction.name == name.as_str());
    found.ok_or_else(|| no_such(name, table))
}

/// Adds a restriction, or replaces the one of the same name.
pub async fn put(
    session: &CatalogSession,
    table: &TableName,
    name: &Name,
    request: &Restriction,
) -> Result<Restriction> {
    let action = Action::Restriction(RestrictionAction::Put(table, name, request));
    let permit = session.admit(action).await?;
    let source = load(&permit, table).await?;
    let mut except = request.except.clone();
    except.sort();
    except.dedup();
    let stored = StoredRestriction {
        name: name.to_string(),
        rule: Rule::new(request, source.document.table()?)?,
        except,
    };
    let presented = present(&permit, &stored, &source.document);
    permit.restrictions().put(stored).await?;
    Ok(presented)
}

/// The table is not loaded, so that the restriction of one that has left an external catalog can be
/// deleted too.
pub async fn delete(session: &CatalogSession, table: &TableName, name: &Name) -> Result<()> {
    let action = Action::Restriction(RestrictionAction::Delete(table, name));
    let permit = session.admit(action).await?;
    if permit.restrictions().delete(name).await? {
        return Ok(());
    }
    permit.check_tabular_exists(Kind::Table, table).await?;
    Err(no_such(name, table))
}

/// Lists the tables of a catalog that have restrictions.
pub async fn restricted_tables(session: &Session, catalog: &Name) -> Result<Vec<TableIdentifier>> {
    let permit = session.admit(ListRestricted(catalog)).await?;
    Ok(permit.tables().await?.iter().map(Into::into).collect())
}

/// Says what `holder` would get from a load of the table.
pub async fn view_as(
    session: &CatalogSession,
    table: &TableName,
    holder: &Holder,
) -> Result<ViewAs> {
    let action = Action::Restriction(RestrictionAction::Read(table));
    let permit = session.admit(action).await?;
    let source = load(&permit, table).await?;
    let Session { gate, caller } = &session.session;
    let standing = gate.standing_of(holder, caller, &permit, Privilege::TableReadData);
    let (may_read, applying) = standing.await?;

    let mut view = ViewAs::default();
    view.may_read = may_read;
    if applying.is_empty() {
        return Ok(view);
    }
    view.warnings = warnings_for(&permit, &source.document);
    let mut filters = Vec::new();
    for restriction in &applying {
        view.restrictions.push(restriction.name.clone());
        let written = restriction.rule.as_written(source.document.table().ok());
        filters.extend(written.row_filter);
    }
    let both = |left, right| json!({"type": "and", "left": left, "right": right});
    view.row_filter = filters.into_iter().reduce(both);
    match gate::bind(applying.iter(), &source.document) {
        Ok(policy) => view.masks = masks_by_name(&policy, &source.document)?,
        Err(closed) => view.closed_because = Some(closed.message),
    }
    let copy = permit
        .cleaned_tables()
        .find(&RuleSet::of(&applying)?)
        .await?;
    view.cleaned_table = copy.map(|copy| status_of(copy, &source)).transpose()?;
    Ok(view)
}

fn masks_by_name(policy: &Policy, table: &Document) -> Result<Vec<Mask>> {
    let columns = table.current_schema()?.columns().all;
    let masks = columns.into_iter().filter_map(|column| {
        Some(Mask {
            action: *policy.masks().get(&column.id)?,
            column: column.name,
        })
    });
    Ok(masks.collect())
}

fn status_of(copy: CleanedTable, source: &Source) -> Result<CleanedTableStatus> {
    let mut status = CleanedTableStatus::default();
    status.location = vended_folder(&copy.folder)?.as_str().to_owned();
    if let Some(shown) = copy.shown {
        status.is_ready = copy.problem.is_none();
        status.is_current = shown.source_file == source.file;
        status.source_snapshot_id = shown.source_snapshot_id;
    }
    status.problem = copy.problem;
    Ok(status)
}
