//! Rewrites one data file for a cleaned table. It is a compaction's group of one file, whose rows
//! pass a policy on their way, and whose new file belongs to another table.

use std::sync::Arc;

use nunatak_catalog::{Document, ErrorKind, Result};

use super::group::{Group, Recipe};
use super::input::Input;
use super::obstacles::Abilities;
use super::progress::Progress;
use super::run::Shared;
use crate::manifest::{Entry, Partition};
use crate::plan::LiveFile;
use crate::{Policy, Rewriter};

/// What all the files of one cleaned table are rewritten under.
pub(crate) struct Cleaning {
    pub policy: Policy,
    /// The salt of `sha-256-query-local`.
    pub salt: Vec<u8>,
    /// The cleaned table, which has the source's columns.
    pub table: Arc<Document>,
}

/// The file of a cleaned table that a group becomes.
pub(super) struct CleanedOutput {
    pub cleaning: Arc<Cleaning>,
    pub file_prefix: String,
}

pub(crate) struct FileCleaner {
    shared: Shared,
    source: Arc<Document>,
    cleaning: Arc<Cleaning>,
    abilities: Abilities,
    columns: usize,
}

impl FileCleaner {
    pub fn new(
        rewriter: &Arc<Rewriter>,
        source: &Arc<Document>,
        cleaning: Cleaning,
    ) -> Result<Self> {
        let mut abilities = Abilities::of(source.table()?)?;
        // How the source wants its own files written does not matter here.
        abilities.of_table = Abilities::of(cleaning.table.table()?)?.of_table;
        Ok(Self {
            shared: Shared::new(rewriter, source),
            columns: source.current_schema()?.columns().all.len(),
            source: Arc::clone(source),
            cleaning: Arc::new(cleaning),
            abilities,
        })
    }

    /// Returns the cleaned file, or `None` if no row is left. Unlike a compaction it cannot leave
    /// out a file that it fails to read, because the copy would then lack rows.
    pub async fn clean(
        &self,
        file: LiveFile,
        deletes: Vec<LiveFile>,
        file_prefix: String,
    ) -> Result<Option<Arc<Entry>>> {
        let path = file.entry.path.clone();
        let failure = |reason: &str| {
            ErrorKind::Unprocessable.with(format!(
                "Cannot rewrite files such as {path}, since {reason}"
            ))
        };
        let partition = self.partition_of(&file)?;
        let input = Input::new(file, deletes);
        if let Some(reason) = self.abilities.obstacle(&input) {
            return Err(failure(reason));
        }
        let cleaned = Some(CleanedOutput {
            cleaning: Arc::clone(&self.cleaning),
            file_prefix,
        });
        let group = Group {
            inputs: vec![input],
            recipe: Arc::new(Recipe {
                columns: self.columns,
                order: None,
                target_bytes: u64::MAX,
                cleaned,
            }),
        };
        let tally = self.shared.tally();
        let mut part = match self
            .shared
            .compact(&group, &tally, Progress::default())
            .await
        {
            Err(error) if error.kind == ErrorKind::TooLarge => return Err(failure(&error.message)),
            outcome => outcome?,
        };
        if let Some(file) = part.unreadable.first() {
            let message = format!("Cannot read {}: {}", file.path, file.cause);
            return Err(ErrorKind::Unprocessable.with(message));
        }
        if let Some(reason) = part.obstacles.0.keys().next() {
            return Err(failure(reason));
        }
        let Some(output) = part.outputs.pop() else {
            return Ok(None);
        };
        let shared = || ErrorKind::Internal.with("A new file's entry is still in use");
        let mut output = Arc::into_inner(output).ok_or_else(shared)?;
        output.partition = partition;
        Ok(Some(Arc::new(output)))
    }

    /// Returns those of a source file's partition values whose fields the cleaned table has kept.
    fn partition_of(&self, file: &LiveFile) -> Result<Box<Partition>> {
        let ids_in = |table: &Document| -> Result<Vec<i32>> {
            let specs = table.table()?.specs().iter();
            let own = specs.filter(|spec| spec.spec_id == file.listed.spec_id);
            let fields = own.flat_map(|spec| &spec.fields);
            Ok(fields.filter_map(|field| field.field_id).collect())
        };
        let kept = ids_in(&self.cleaning.table)?;
        let values = ids_in(&self.source)?.into_iter().zip(&file.entry.partition);
        let values = values.filter(|(id, _)| kept.contains(id));
        Ok(values.map(|(_, value)| value.clone()).collect())
    }
}
