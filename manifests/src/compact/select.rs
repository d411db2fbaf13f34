//! Chooses the files that are worth rewriting, and packs them into groups.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use nunatak_catalog::{Document, Result};
use nunatak_metadata::properties::size;
use nunatak_metadata::table::TableMetadata;

use super::candidates::Candidates;
use super::group::{Group, Recipe};
use super::input::Input;
use super::memory::{MAX_LIST_BYTES, out_of_memory};
use super::obstacles::{Abilities, Obstacles};
use super::options::Options;
use crate::manifest::{Entry, FileKey};
use crate::manifest_list::ManifestList;
use crate::plan::{LiveFile, Manifests, for_each_file};
use crate::thread;

// These limits hold however much memory there is.
pub(super) const MAX_FILES: usize = 100_000;
const MAX_EQUALITY_DELETES_IN_GROUP: usize = 2_000_000;
const TOO_MUCH: &str = "they are beyond what one job of the server's takes on";
const TOO_MANY_DELETES: &str = "they have more equality deletes than the server holds in memory";

/// What a caller can set about the choice of files.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The size to aim for. It overrides the table's `write.target-file-size-bytes`.
    pub target_bytes: Option<u64>,
    /// A group with fewer files than this is not rewritten, unless it has deletes.
    pub min_input_files: usize,
    /// The limit on the total size of the data files that one job reads.
    pub max_bytes: u64,
}

/// The groups to compact, and the files that deserve compaction but cannot have it here.
#[derive(Default)]
pub struct Selection {
    pub groups: Vec<Group>,
    pub obstacles: Obstacles,
}

impl Limits {
    fn target(self, table: &TableMetadata) -> u64 {
        self.target_bytes
            .or(size(table.properties(), "write.target-file-size-bytes"))
            .unwrap_or(512 << 20)
    }
}

/// Builds a [`Selection`] from a table's files, which it is given one by one.
pub(crate) struct Selector {
    limits: Limits,
    options: Options,
    recipe: Arc<Recipe>,
    abilities: Abilities,
    pub(super) candidates: Candidates,
    /// The delete files that apply to any data file so far.
    deletes_in_use: HashSet<FileKey>,
    /// The full files that are candidates only because of their deletes.
    chosen_for_deletes: HashSet<FileKey>,
    /// How many files are beyond the limits of this job, and are no obstacle because Spark would
    /// leave them as they are.
    pub(super) left_for_later: u64,
}

impl Selector {
    pub fn new(table: &TableMetadata, limits: Limits) -> Result<Self> {
        let candidates = Candidates::new(MAX_FILES, MAX_LIST_BYTES, None);
        Self::with_options(table, limits, Options::default(), candidates)
    }

    pub(super) fn with_options(
        table: &TableMetadata,
        limits: Limits,
        options: Options,
        candidates: Candidates,
    ) -> Result<Self> {
        let mut abilities = Abilities::of(table)?;
        let order = options.order(table).unwrap_or_else(|error| {
            let reason = format!("the table's order cannot be kept ({error})");
            abilities.of_table.get_or_insert(reason);
            None
        });
        let recipe = Recipe {
            columns: table.current_schema()?.columns().all.len(),
            order,
            target_bytes: limits.target(table),
            cleaned: None,
        };
        Ok(Self {
            limits,
            options,
            recipe: Arc::new(recipe),
            abilities,
            candidates,
            deletes_in_use: HashSet::new(),
            chosen_for_deletes: HashSet::new(),
            left_for_later: 0,
        })
    }

    /// Returns how many of the table's delete files apply to no data file. It is right once all
    /// data files have been considered or passed over.
    pub fn dangling_deletes(&self, list: &ManifestList) -> u64 {
        let of_deletes = list.0.iter().filter(|listed| listed.holds_deletes);
        let counts = of_deletes.filter_map(|listed| listed.live_files);
        let all = counts.map(i64::unsigned_abs).fold(0, u64::saturating_add);
        all.saturating_sub(self.deletes_in_use.len() as u64)
    }

    /// Returns how many delete files apply to the data files so far.
    pub fn deletes_in_use(&self) -> usize {
        self.deletes_in_use.len()
    }

    pub fn is_small(&self, file: &Entry) -> bool {
        file.size.unsigned_abs() < self.recipe.target_bytes / 4 * 3
    }

    /// Takes note of a file that the job does not concern.
    pub(super) fn pass_over(&mut self, file: LiveFile, deletes: Vec<LiveFile>) -> Input {
        let input = Input::new(file, deletes);
        let deletes = input.deletes.iter().map(|delete| delete.entry.key());
        self.deletes_in_use.extend(deletes);
        input
    }

    /// Sets why a file is to be rewritten, and returns whether it is.
    fn judge(&self, input: &mut Input) -> bool {
        let LiveFile { entry, listed } = &input.file;
        let is_own = |id| self.options.own_snapshots.contains(&id);
        let is_asked_for = self.options.all && !entry.added_by(listed).is_some_and(is_own);
        let is_small = self.is_small(entry);
        let order = self.recipe.order.as_ref();
        let is_possible = || self.abilities.obstacle(input).is_none();
        // Whoever asks for larger groups does not want a small file rewritten by itself.
        let needs_sorting = order.is_some_and(|order| !order.is_kept_by(entry))
            && (!is_small || self.limits.min_input_files <= 2)
            && is_possible();
        let is_also_sparks = is_asked_for || is_small || input.has_many_deletes();
        let is_wanted =
            is_also_sparks || needs_sorting || (input.has_costly_deletes() && is_possible());
        input.is_due = is_asked_for || needs_sorting;
        input.is_only_ours = !is_also_sparks;
        is_wanted
    }

    /// Keeps a file as a candidate if it is small, has costly deletes or is out of order.
    pub fn consider(&mut self, file: LiveFile, deletes: Vec<LiveFile>) {
        let mut input = self.pass_over(file, deletes);
        if self.judge(&mut input) {
            if !input.is_due && !self.is_small(&input.file.entry) {
                self.chosen_for_deletes.insert(input.file.entry.key());
            }
            self.candidates.offer(input);
        }
    }

    /// Whether the files have to be gone through once more, with [`Self::consider_again`].
    pub(super) fn needs_second_look(&self) -> bool {
        !self.chosen_for_deletes.is_empty()
    }

    /// Keeps a file that was not wanted, if it was appended twice and its other entry is. The two
    /// differ in their deletes, and can only be removed together.
    pub(super) fn consider_again(&mut self, file: LiveFile, deletes: Vec<LiveFile>) {
        if self.chosen_for_deletes.contains(&file.entry.key()) {
            let mut input = Input::new(file, deletes);
            if !self.judge(&mut input) {
                self.candidates.offer(input);
            }
        }
    }

    /// Packs the files of one partition into groups, in the order of writing. That tends to keep
    /// the column ranges of each new file narrow. Rows that are sorted all go into one group, or
    /// else the ranges of the new files would overlap.
    fn pack(&self, inputs: Vec<Input>) -> Vec<Group> {
        let group_bytes = if self.recipe.order.is_some() {
            self.limits.max_bytes
        } else {
            self.recipe.target_bytes
        };
        let mut groups = Vec::<Group>::new();
        let mut room = 0;
        // A file that was appended twice has two entries, and they can only be removed together.
        let mut group_of_file = HashMap::<FileKey, usize>::new();
        for input in inputs {
            let key = input.file.entry.key();
            if let Some(index) = group_of_file.get(&key) {
                groups[*index].inputs.push(input);
                continue;
            }
            let bytes = input.bytes();
            match groups.last_mut() {
                Some(group) if bytes <= room => group.inputs.push(input),
                _ => {
                    groups.push(Group {
                        inputs: vec![input],
                        recipe: Arc::clone(&self.recipe),
                    });
                    room = group_bytes;
                }
            }
            room = room.saturating_sub(bytes);
            group_of_file.insert(key, groups.len() - 1);
        }
        groups
            .into_iter()
            .filter_map(|group| group.if_worthwhile(self.limits.min_input_files))
            .collect()
    }

    /// Counts the files of a group that this job cannot take on.
    fn leave(&mut self, mut group: Group, reason: &str, obstacles: &mut Obstacles) {
        let files = group.files();
        group.inputs.retain(|input| !input.is_only_ours);
        for input in &mut group.inputs {
            input.is_due &= self.options.all;
        }
        let for_spark = group.if_worthwhile(self.limits.min_input_files);
        let for_spark = for_spark.as_ref().map_or(0, Group::files);
        if for_spark > 0 {
            obstacles.add(reason, for_spark);
        }
        self.left_for_later += files - for_spark;
    }

    /// Packs the candidates into groups. Obstacles are looked for only after packing, so that they
    /// count only files that would otherwise have been rewritten.
    pub fn finish(&mut self) -> Selection {
        let mut selection = Selection::default();
        let obstacles = &mut selection.obstacles;
        if self.candidates.postponed > 0 {
            obstacles.add(TOO_MUCH, self.candidates.postponed);
        }
        if self.candidates.too_large > 0 {
            obstacles.add(&out_of_memory().message, self.candidates.too_large);
        }
        let mut room = self.limits.max_bytes;
        // What has waited longest comes first, so that a series of jobs gets round to everything.
        let mut partitions: Vec<_> = self.candidates.take_partitions().collect();
        partitions.sort_by_key(|inputs| inputs.first()?.file.sequence_number().ok());
        for partition in partitions {
            for mut group in self.pack(partition) {
                group.inputs.retain(|input| {
                    let obstacle = self.abilities.obstacle(input);
                    obstacle
                        .inspect(|reason| obstacles.add(reason, 1))
                        .is_none()
                });
                let Some(group) = group.if_worthwhile(self.limits.min_input_files) else {
                    continue;
                };
                if group.demand().equality_deletes > MAX_EQUALITY_DELETES_IN_GROUP {
                    self.leave(group, TOO_MANY_DELETES, obstacles);
                } else if let Some(left) = room.checked_sub(group.bytes()) {
                    room = left;
                    selection.groups.push(group);
                } else {
                    self.leave(group, TOO_MUCH, obstacles);
                }
            }
        }
        selection
    }
}

impl Selection {
    /// Chooses from the table's current snapshot. It reads manifests, and no data files.
    pub async fn of(table: Arc<Document>, manifests: Manifests, limits: Limits) -> Result<Self> {
        thread::run(async move || {
            let mut selector = Selector::new(table.table()?, limits)?;
            for_each_file(table.table()?, &manifests, |file, deletes| {
                selector.consider(file, deletes)
            })
            .await?;
            Ok(selector.finish())
        })
        .await
    }
}
