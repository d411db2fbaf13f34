//! What tables leave in storage and in their properties, by which one can tell that a folder is not one table's alone.

use futures_util::future::try_join_all;
use nunatak_metadata::Properties;
use nunatak_storage::{Location, Storage};

use crate::{Result, is_metadata_file};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Iceberg,
    Delta,
    Other,
}

/// A folder directly inside a table's own, in which its format keeps its log.
pub(super) struct Sign {
    pub format: Format,
    pub title: &'static str,
    folder: &'static str,
    /// For a folder with a common name, which counts only with such a file in it.
    telling_file: Option<fn(&str) -> bool>,
}

const fn sign(
    format: Format,
    title: &'static str,
    folder: &'static str,
    telling_file: Option<fn(&str) -> bool>,
) -> Sign {
    Sign {
        format,
        title,
        folder,
        telling_file,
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

/// Properties of Iceberg metadata that is generated from another format's log, which may lie anywhere.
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

/// A table's log that was found.
pub(super) struct Log {
    pub sign: &'static Sign,
    /// The folder of that table.
    pub table: Location,
}

/// The log that a listed file is part of, if any.
pub(super) fn log_with(file: &Location) -> Option<Log> {
    let folder = file.parent()?;
    let is_telling = |sign: &&Sign| {
        sign.folder == folder.name() && sign.telling_file.is_none_or(|tells| tells(file.name()))
    };
    Some(Log {
        sign: SIGNS.iter().find(is_telling)?,
        table: folder.parent()?,
    })
}

/// The logs of tables at exactly these folders. It asks for each log's folder, since a listing of a whole warehouse
/// can be long. `is_known` spares the questions whose answer would not matter.
pub(super) async fn logs_at(
    storage: &Storage,
    tables: &[Location],
    is_known: impl Fn(Format, &Location) -> bool,
) -> Result<Vec<Log>> {
    let mut questions = Vec::new();
    for table in tables {
        for sign in SIGNS.iter().filter(|sign| !is_known(sign.format, table)) {
            questions.push(look_for(storage, sign, table));
        }
    }
    Ok(try_join_all(questions)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

async fn look_for(storage: &Storage, sign: &'static Sign, table: &Location) -> Result<Option<Log>> {
    let Some(folder) = table
        .join(sign.folder)
        .ok()
        .filter(|folder| storage.resolve(folder).is_ok())
    else {
        return Ok(None);
    };
    let Some(children) = storage.children(&folder).await? else {
        return Ok(None);
    };
    let is_there = sign
        .telling_file
        .is_none_or(|tells| children.files.iter().any(|name| tells(name)));
    Ok(is_there.then(|| Log {
        sign,
        table: table.clone(),
    }))
}

/// The folders themselves, and those around them as far as the catalog's area goes.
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

/// Whether a table of any format has its log in one of the folders, or in one around them.
pub async fn lies_in_a_table(storage: &Storage, folders: &[Location]) -> Result<bool> {
    Ok(
        !logs_at(storage, &with_enclosing(storage, folders), |_, _| false)
            .await?
            .is_empty(),
    )
}
