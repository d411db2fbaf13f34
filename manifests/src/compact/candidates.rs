//! Holds the files that may be worth rewriting, within a given amount of memory.
//!
//! The files have a fixed order, their [`Rank`]. If they do not all fit, the lowest are kept, and a
//! later pass over the table can go on from the last of them.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::input::Input;
use crate::manifest::{FileKey, Partition};
use crate::plan::LiveFile;

/// What a file takes beside its entry: its rank, its place in the map, and its row of the list.
const FILE_BYTES: usize = 256;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    spec_id: i32,
    partition: Box<Partition>,
    sequence_number: Option<i64>,
    key: FileKey,
    /// The file's place in the manifests, which also tells two entries of one file apart.
    arrival: u64,
}

impl Rank {
    fn has_partition_of(&self, other: &Self) -> bool {
        self.spec_id == other.spec_id && self.partition == other.partition
    }
}

pub(super) struct Candidates {
    max_files: usize,
    max_bytes: usize,
    /// Files up to this rank were an earlier pass's.
    after: Option<Rank>,
    /// Files from this rank on are left to a later pass.
    before: Option<Rank>,
    files: BTreeMap<Rank, Input>,
    /// The one copy of each delete file, and the number of files that it applies to.
    deletes: HashMap<FileKey, (LiveFile, usize)>,
    arrivals: u64,
    pub bytes: usize,
    /// How many files are left to a later pass, of those that Spark could take instead.
    pub postponed: u64,
    /// How many files have so many delete files that they fit in no pass.
    pub too_large: u64,
}

impl LiveFile {
    /// Statistics make up most of an entry, and nothing that follows the selection needs them.
    pub(crate) fn slim(&self) -> Self {
        if self.entry.statistics.columns().next().is_none() && self.entry.split_offsets.is_empty() {
            return self.clone();
        }
        Self {
            entry: Arc::new(self.entry.outline()),
            listed: Arc::clone(&self.listed),
        }
    }

    pub(crate) fn slim_bytes(&self) -> usize {
        let entry = &self.entry;
        let left_out = entry.statistics.size_in_memory() + size_of_val(&*entry.split_offsets);
        FILE_BYTES + entry.size_in_memory() - left_out
    }
}

impl Input {
    /// Returns the memory of the data file and of its references to delete files.
    fn own_bytes(&self) -> usize {
        self.file.slim_bytes() + size_of_val(&self.deletes[..])
    }
}

impl Candidates {
    pub fn new(max_files: usize, max_bytes: usize, after: Option<Rank>) -> Self {
        Self {
            max_files,
            max_bytes,
            after,
            before: None,
            files: BTreeMap::new(),
            deletes: HashMap::new(),
            arrivals: 0,
            bytes: 0,
            postponed: 0,
            too_large: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn offer(&mut self, mut input: Input) {
        self.arrivals += 1;
        let rank = Rank {
            spec_id: input.file.listed.spec_id,
            partition: input.file.entry.partition.clone(),
            sequence_number: input.file.sequence_number().ok(),
            key: input.file.entry.key(),
            arrival: self.arrivals,
        };
        let of_deletes: usize = input.deletes.iter().map(LiveFile::slim_bytes).sum();
        if input.own_bytes() + of_deletes > self.max_bytes {
            // Every pass meets the file, and only the first counts it.
            self.too_large += u64::from(self.after.is_none());
            return;
        }
        if self.after.as_ref().is_some_and(|after| rank <= *after) {
            return;
        }
        if self.before.as_ref().is_some_and(|before| rank >= *before) {
            self.postponed += u64::from(!input.is_only_ours);
            return;
        }
        input.file = input.file.slim();
        self.bytes += input.own_bytes();
        for delete in &mut input.deletes {
            let (shared, users) = self.deletes.entry(delete.entry.key()).or_insert_with(|| {
                self.bytes += delete.slim_bytes();
                (delete.slim(), 0)
            });
            *users += 1;
            *delete = shared.clone();
        }
        self.files.insert(rank, input);
        while self.files.len() > self.max_files || self.bytes > self.max_bytes {
            self.postpone_last();
        }
    }

    fn postpone_last(&mut self) {
        let Some((rank, input)) = self.files.pop_last() else {
            return;
        };
        self.before = Some(rank);
        self.postponed += u64::from(!input.is_only_ours);
        self.bytes -= input.own_bytes();
        for delete in &input.deletes {
            if let Slot::Occupied(mut slot) = self.deletes.entry(delete.entry.key()) {
                slot.get_mut().1 -= 1;
                if slot.get().1 == 0 {
                    self.bytes -= slot.remove().0.slim_bytes();
                }
            }
        }
    }

    /// Ends the pass, and returns the rank after which the next one starts. A partition that only
    /// partly fits is left to that pass, unless it is the only one.
    pub fn cut(&mut self) -> Option<Rank> {
        let next = self.before.clone()?;
        let is_cut = |rank: Option<&Rank>| rank.is_some_and(|rank| rank.has_partition_of(&next));
        if !is_cut(self.files.keys().next()) {
            while is_cut(self.files.keys().next_back()) {
                self.postpone_last();
            }
        }
        self.files.keys().next_back().cloned()
    }

    /// Returns the files of each partition, in the order of writing.
    pub fn take_partitions(&mut self) -> impl Iterator<Item = Vec<Input>> + use<> {
        self.deletes = HashMap::new();
        let mut files = std::mem::take(&mut self.files).into_iter().peekable();
        std::iter::from_fn(move || {
            let mut partition = vec![files.next()?];
            while let Some(file) = files.next_if(|(rank, _)| rank.has_partition_of(&partition[0].0))
            {
                partition.push(file);
            }
            partition.sort_by_key(|(rank, _)| (rank.sequence_number, rank.arrival));
            Some(partition.into_iter().map(|(_, input)| input).collect())
        })
    }
}
