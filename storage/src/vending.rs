//! What a client may be given access to.

use crate::{Error, Location, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    Read,
    ReadWrite,
}

/// One principal's access to one table's folders. Only [`crate::Storage::scope`] makes one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Sorted, not empty, and none inside another.
    pub(crate) folders: Vec<Location>,
    pub(crate) access: Access,
    pub(crate) principal: String,
}

impl Scope {
    pub(crate) fn new(mut all: Vec<Location>, access: Access, principal: &str) -> Result<Self> {
        all.sort();
        let mut folders: Vec<Location> = Vec::new();
        for folder in all {
            if !folders.iter().any(|outer| outer.contains(&folder)) {
                folders.push(folder);
            }
        }
        if folders.is_empty() {
            return Err(Error::NotAllowed(
                "The table has no folder inside the catalog's allowed locations".into(),
            ));
        }
        Ok(Self {
            folders,
            access,
            principal: principal.to_owned(),
        })
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// The longest prefix of all the folders, for a credential that covers them all. Java refreshes only a
    /// single credential for each table.
    pub(crate) fn common_prefix(&self) -> String {
        let first = self.folders.first();
        let last = self.folders.last();
        let pairs = first
            .into_iter()
            .flat_map(|folder| folder.as_str().chars())
            .zip(last.into_iter().flat_map(|folder| folder.as_str().chars()));
        pairs
            .take_while(|(a, b)| a == b)
            .map(|(shared, _)| shared)
            .collect()
    }
}
