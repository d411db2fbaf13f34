//! Recognizes tables of any format by what they leave in storage and in their properties. The
//! custody check uses these signs to tell that a folder is not one table's alone.

use futures_util::future::try_join_all;
use nunatak_metadata::Properties;
use nunatak_storage::{Location, Storage};

use crate::{Result, is_metadata_file};

/// A table format, as far as the check needs to tell formats apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Iceberg,
    Delta,
    Other,
}

/// How to recognize one format's log, which is a folder directly inside the table's folder.
pub(super) struct Sign {
    pub format: Format,
    /// The format's name, for messages.
    pub title: &'static str,
    /// The name of the log's folder.
    folder: &'static str,
    /// Set where the folder has a common name, such as `metadata`. The folder then counts as a log
    /// only if the name of a file in it passes this test.
    file_test: Option<fn(&str) -> bool>,
}

const fn sign(
    format: Format,
    title: &'static str,
    folder: &'static str,
    file_test: Option<fn(&str) -> bool>,
) -> Sign {
    Sign {
        format,
        title,
        folder,
        file_test,
    }
}

const SIGNS: [Sign; 7] = [
    sign(
        Format::Iceberg,
        "Iceberg",
        "metadata",
        Some(is_metadata_file),
    ),
    sign(Format::Delta, "Delta", "_delta_log", None),
    sign(Format::Other, "Hudi", ".hoodie", None),
    sign(Format::Other, "Spark streaming", "_spark_metadata", None),
    sign(
        Format::Other,
        "Paimon",
        "schema",
        Some(|name| name.starts_with("schema-")),
    ),
    sign(
        Format::Other,
        "Paimon",
        "snapshot",
        Some(|name| name.starts_with("snapshot-")),
    ),
    sign(
        Format::Other,
        "Lance",
        "_versions",
        Some(|name| name.ends_with(".manifest")),
    ),
];

/// Table properties which show that the Iceberg metadata is generated from another format's log,
/// each with the program that sets it. That log may lie anywhere, so a search could miss it.
const GENERATED_BY: [(&str, &str); 3] = [
    ("delta-version", "Delta UniForm"),
    ("converted_delta_version", "Delta UniForm"),
    ("XTABLE_METADATA", "XTable"),
];

/// The program that generates a table's metadata, if one does.
pub(super) fn generator(properties: &Properties) -> Option<&'static str> {
    GENERATED_BY
        .iter()
        .find(|(key, _)| properties.contains_key(*key))
        .map(|(_, program)| *program)
}

/// A table's log that was found in storage.
pub(super) struct Log {
    pub sign: &'static Sign,
    /// The folder of the table that the log belongs to.
    pub table: Location,
}

/// The log that a listed file is part of, if any.
pub(super) fn log_with(file: &Location) -> Option<Log> {
    let folder = file.parent()?;
    let matches_file = |sign: &&Sign| {
        sign.folder == folder.name() && sign.file_test.is_none_or(|test| test(file.name()))
    };
    Some(Log {
        sign: SIGNS.iter().find(matches_file)?,
        table: folder.parent()?,
    })
}

/// Finds the logs of any tables whose folder is exactly one of `tables`.
///
/// It lists each possible log folder and not the tables' folders, because one of those may be a
/// whole warehouse. It skips each format and folder for which `is_known` returns true.
pub(super) async fn logs_at(
    storage: &Storage,
    tables: &[Location],
    is_known: impl Fn(Format, &Location) -> bool,
) -> Result<Vec<Log>> {
    let mut lookups = Vec::new();
    for table in tables {
        for sign in SIGNS.iter().filter(|sign| !is_known(sign.format, table)) {
            lookups.push(look_for(storage, sign, table));
        }
    }
    let found = try_join_all(lookups).await?;
    Ok(found.into_iter().flatten().collect())
}

async fn look_for(storage: &Storage, sign: &'static Sign, table: &Location) -> Result<Option<Log>> {
    let Ok(folder) = table.join(sign.folder) else {
        return Ok(None);
    };
    if storage.resolve(&folder).is_err() {
        return Ok(None);
    }
    let Some(children) = storage.children(&folder).await? else {
        return Ok(None);
    };
    if let Some(test) = sign.file_test
        && !children.files.iter().any(|name| test(name))
    {
        return Ok(None);
    }
    Ok(Some(Log {
        sign,
        table: table.clone(),
    }))
}

/// Returns the folders and all their ancestors, as far as the catalog's allowed locations reach.
pub(super) fn with_enclosing(storage: &Storage, folders: &[Location]) -> Vec<Location> {
    let upward = |folder: &Location| std::iter::successors(Some(folder.clone()), Location::parent);
    let mut all: Vec<_> = folders
        .iter()
        .flat_map(upward)
        .filter(|folder| storage.resolve(folder).is_ok())
        .collect();
    all.sort();
    all.dedup();
    all
}

/// Whether a table of any format has its log in one of the folders, or in a folder that encloses
/// one of them.
pub async fn lies_in_a_table(storage: &Storage, folders: &[Location]) -> Result<bool> {
    let candidates = with_enclosing(storage, folders);
    let logs = logs_at(storage, &candidates, |_, _| false).await?;
    Ok(!logs.is_empty())
}
