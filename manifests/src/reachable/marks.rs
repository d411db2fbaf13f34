//! Remembers files by hashes of their paths, at about 20 bytes for each.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nunatak_catalog::Result;
use nunatak_catalog::memory::{Allowance, Charge};
use nunatak_storage::{Location, TableReader};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// Writers put a UUID in a file's name, so a name of this length identifies a file however its
/// folder is spelled.
const UNIQUE_NAME_LENGTH: usize = 32;
/// A hash table that grows holds its old and its new memory for a moment. In many small tables,
/// that adds little.
const SHARDS: usize = 64;

/// What is known of a table's files. The threads that decode manifests share it.
pub(super) struct Marks {
    pub reader: TableReader,
    pub allowance: Allowance,
    sets: Mutex<Sets>,
}

#[derive(Default)]
struct Sets {
    /// The names and paths of needed files. A collision only keeps a file that could have been
    /// deleted.
    needed: Hashes<u64>,
    /// The needed lists and manifests that have been read.
    walked: Hashes<u128>,
    /// The files that have been handed out for deletion, apart from those that manifests name.
    claimed: Hashes<u64>,
    claimed_content: Hashes<u64>,
    /// The claimed manifests that have to stay, because the files that they name are not known.
    unreadable: Hashes<u64>,
    charge: Option<Charge>,
}

#[derive(Default)]
struct Hashes<T> {
    shards: Vec<HashSet<T>>,
    count: usize,
}

impl<T: Copy + Eq + Hash + Into<u128>> Hashes<T> {
    fn shard_of(hash: T) -> usize {
        (hash.into() % SHARDS as u128) as usize
    }

    fn contains(&self, hash: T) -> bool {
        let shard = self.shards.get(Self::shard_of(hash));
        shard.is_some_and(|shard| shard.contains(&hash))
    }

    fn insert(&mut self, hash: T) -> bool {
        self.shards.resize_with(SHARDS, HashSet::new);
        let is_new = self.shards[Self::shard_of(hash)].insert(hash);
        self.count += usize::from(is_new);
        is_new
    }

    /// A table has a control byte for each place, and is 7/16 full just after it has grown.
    fn size_in_memory(&self) -> usize {
        self.count * (size_of::<T>() + 1) * 16 / 7
    }
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// Unlike a needed file's marks, this tells apart files of one name in different folders.
fn identity(path: &str) -> u64 {
    Location::parse(path).map_or_else(|_| hash(path), |file| hash(file.as_str()))
}

impl Marks {
    pub fn new(reader: TableReader, allowance: Allowance) -> Self {
        Self {
            reader,
            allowance,
            sets: Mutex::default(),
        }
    }

    fn sets(&self) -> MutexGuard<'_, Sets> {
        self.sets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Charges the allowance for the files that have been added since the last call.
    pub fn pay(&self) -> Result<()> {
        let mut sets = self.sets();
        // These hashes only save deleting a file twice, so they are not worth failing for.
        if sets.claimed_content.size_in_memory() > self.allowance.ceiling() / 8 {
            sets.claimed_content = Hashes::default();
        }
        let bytes = sets.needed.size_in_memory()
            + sets.walked.size_in_memory()
            + sets.claimed.size_in_memory()
            + sets.claimed_content.size_in_memory()
            + sets.unreadable.size_in_memory();
        match &mut sets.charge {
            Some(charge) => charge.resize(bytes)?,
            None => sets.charge = Some(self.allowance.charge(bytes)?),
        }
        Ok(())
    }

    pub fn mark_needed(&self, path: &str) {
        let marks = self.marks_of(path);
        let mut sets = self.sets();
        for mark in marks {
            sets.needed.insert(mark);
        }
    }

    pub fn is_needed(&self, path: &str) -> bool {
        let is_marked = |mark: u64| self.sets().needed.contains(mark);
        is_marked(hash(name_of(path))) || self.marks_of(path).into_iter().any(is_marked)
    }

    /// Records a visit to a needed list or manifest, and returns whether it is the first.
    pub fn first_visit(&self, path: &str) -> bool {
        self.sets().walked.insert(xxh3_128(path.as_bytes()))
    }

    pub fn was_visited(&self, path: &str) -> bool {
        self.sets().walked.contains(xxh3_128(path.as_bytes()))
    }

    pub fn is_claimed(&self, path: &str) -> bool {
        let file = identity(path);
        let sets = self.sets();
        sets.claimed.contains(file) || sets.claimed_content.contains(file)
    }

    /// Claims a file for deletion. Returns false if it is needed or was claimed before.
    pub fn claim(&self, path: &str) -> bool {
        // Most manifests are named by many lists, so the cheapest tests come first.
        if self.was_visited(path) || self.is_claimed(path) || self.is_needed(path) {
            return false;
        }
        self.sets().claimed.insert(identity(path))
    }

    /// Works like [`Self::claim`], for a file that a manifest names.
    pub fn claim_content(&self, path: &str) -> bool {
        if self.is_claimed(path) || self.is_needed(path) {
            return false;
        }
        self.sets().claimed_content.insert(identity(path))
    }

    pub fn mark_unreadable(&self, manifest: &str) {
        self.sets().unreadable.insert(identity(manifest));
    }

    pub fn is_unreadable(&self, manifest: &str) -> bool {
        self.sets().unreadable.contains(identity(manifest))
    }

    pub fn has_unreadable(&self) -> bool {
        self.sets().unreadable.count > 0
    }

    /// Returns the hashes that stand for a needed file: one for the path as written, and one for
    /// the path with its symbolic links resolved.
    ///
    /// A long name is hashed alone. A short name is hashed with its folder, but without the scheme
    /// and the host. If a path cannot be parsed, or does not lead into the table's folders as we
    /// spell them, the name alone is hashed, which keeps every file of that name.
    fn marks_of(&self, path: &str) -> [u64; 2] {
        let written = Location::parse(path).ok();
        let real = written
            .as_ref()
            .and_then(|written| self.reader.locate(written).ok());
        [written, real].map(|file| match file {
            Some(file) if file.name().len() < UNIQUE_NAME_LENGTH => hash(file.key()),
            Some(file) => hash(file.name()),
            None => hash(name_of(path)),
        })
    }
}
