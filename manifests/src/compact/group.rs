//! Data files of one partition that are rewritten together.

use std::collections::HashSet;
use std::sync::Arc;

use nunatak_api_spec::scan::Content;

use super::PREFIX;
use super::clean::CleanedOutput;
use super::input::Input;
use super::memory::Demand;
use super::order::Order;
use crate::plan::LiveFile;

/// However small the target size, a group makes no more files than about this many.
const MAX_NEW_FILES: u64 = 1000;

/// Data files of one partition that are to become one file, or several of the target size.
pub struct Group {
    pub(super) inputs: Vec<Input>,
    pub(super) recipe: Arc<Recipe>,
}

/// What all the groups of a selection are rewritten to.
pub(super) struct Recipe {
    /// The number of columns in the table, with the nested ones.
    pub columns: usize,
    pub order: Option<Order>,
    pub target_bytes: u64,
    /// Set if the new file is for a cleaned table, and not for the one that is read.
    pub cleaned: Option<CleanedOutput>,
}

impl Recipe {
    /// Returns how the names of the new files begin.
    pub fn file_prefix(&self) -> String {
        match (&self.cleaned, &self.order) {
            (Some(cleaned), _) => cleaned.file_prefix.clone(),
            (None, Some(order)) => order.file_prefix(),
            (None, None) => PREFIX.into(),
        }
    }
}

impl Group {
    /// Returns the number of data files.
    pub fn files(&self) -> u64 {
        self.inputs.len() as u64
    }

    /// Returns the total size of the data files.
    pub fn bytes(&self) -> u64 {
        let sizes = self.inputs.iter().map(Input::bytes);
        sizes.fold(0, u64::saturating_add)
    }

    /// Estimates how many files the group becomes.
    pub fn new_files(&self) -> u64 {
        self.split_bytes()
            .map_or(1, |bytes| self.bytes().div_ceil(bytes))
    }

    /// Returns the number of rows in the data files, deleted ones included.
    pub(super) fn rows(&self) -> u64 {
        let rows = self.inputs.iter().map(|input| input.file.entry.records);
        rows.map(i64::unsigned_abs).fold(0, u64::saturating_add)
    }

    /// Returns the size at which a new file ends, or `None` if one file takes all the rows. A file
    /// may be a quarter too large, so that no small one is left over.
    pub(super) fn split_bytes(&self) -> Option<u64> {
        let target = self.recipe.target_bytes.max(1);
        let bytes = self.bytes();
        Some(target.max(bytes / MAX_NEW_FILES))
            .filter(|_| bytes > target.saturating_add(target / 4))
    }

    /// Returns a group of other files, with the same recipe.
    pub(super) fn with_inputs(&self, inputs: Vec<Input>) -> Self {
        Self {
            inputs,
            recipe: Arc::clone(&self.recipe),
        }
    }

    /// Returns the part of the group that is worth rewriting, if any.
    pub(super) fn if_worthwhile(mut self, min_input_files: usize) -> Option<Self> {
        // A file that dwarfs the rest is left out. Otherwise a steady trickle of tiny files would
        // have one large file rewritten again and again.
        let largest = self.inputs.iter().max_by_key(|input| input.bytes())?;
        let others = self.bytes() - largest.bytes();
        let dwarfs_others = largest.bytes() > self.recipe.target_bytes / 8
            && largest.bytes() > others.saturating_mul(4);
        if dwarfs_others && !largest.is_due && !largest.has_costly_deletes() {
            let key = largest.file.entry.key();
            self.inputs.retain(|input| input.file.entry.key() != key);
        }
        Some(self).filter(|group| is_worthwhile(&group.inputs, min_input_files))
    }

    pub(super) fn demand(&self) -> Demand {
        let count = |number: i64| usize::try_from(number.unsigned_abs()).unwrap_or(usize::MAX);
        let mut demand = Demand {
            columns: self.recipe.columns,
            stored_bytes: usize::try_from(self.bytes()).unwrap_or(usize::MAX),
            equality_deletes: 0,
        };
        let mut seen = HashSet::new();
        for LiveFile { entry, .. } in self.inputs.iter().flat_map(|input| &input.deletes) {
            if !seen.insert(entry.key()) {
                continue;
            }
            let vector_bytes = entry.deletes.as_ref().and_then(|deletes| deletes.length);
            let bytes = count(vector_bytes.unwrap_or(entry.size));
            demand.stored_bytes = demand.stored_bytes.saturating_add(bytes);
            if entry.content == Content::EqualityDeletes {
                demand.equality_deletes =
                    demand.equality_deletes.saturating_add(count(entry.records));
            }
        }
        demand
    }
}

/// Whether rewriting these files together gains anything.
pub(super) fn is_worthwhile(inputs: &[Input], min_input_files: usize) -> bool {
    let gains_alone = |input: &Input| input.is_due || !input.deletes.is_empty();
    inputs.len() >= min_input_files.max(1) || inputs.iter().any(gains_alone)
}
