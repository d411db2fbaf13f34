//! Tells whether a source file has been cleaned already.

use aws_lc_rs::digest::{Context, SHA256};
use nunatak_catalog::Result;
use nunatak_metadata::table::TableMetadata;
use serde::{Deserialize, Serialize};

use crate::manifest::Entry;
use crate::names::NAME_MAPPING;
use crate::plan::LiveFile;
use crate::restrict::Policy;

const DIGITS: usize = 32;

/// Stands for all that decides a cleaned file's content: the source file, its deletes, and the types
/// of the masked columns. It is a salted hash, because it is a part of the cleaned file's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Signature(u128);

impl Signature {
    /// Returns how the name of the file with this signature begins.
    pub fn file_prefix(self) -> String {
        format!("{:0DIGITS$x}-", self.0)
    }

    pub fn of_cleaned(file: &Entry) -> Option<Self> {
        let digits = file.name().get(..DIGITS)?;
        u128::from_str_radix(digits, 16).ok().map(Self)
    }

    /// Returns the signature for a further entry of the same file, which has been appended twice.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// Holds the part of the hash that all the files of one version share.
pub(super) struct Signer(Context);

impl Signer {
    pub fn new(
        salt: &[u8],
        generation: u32,
        policy: &Policy,
        source: &TableMetadata,
    ) -> Result<Self> {
        let mut context = Context::new(&SHA256);
        context.update(salt);
        context.update(&generation.to_be_bytes());
        if let Some(mapping) = source.properties().get(NAME_MAPPING) {
            context.update(mapping.as_bytes());
        }
        // A hash changes when an int becomes a long, and a struct's fixed value with a new member.
        for column in source.current_schema()?.columns().all {
            if policy.hides(column.id) {
                context.update(format!("{} {};", column.id, column.column_type).as_bytes());
            }
        }
        Ok(Self(context))
    }

    pub fn sign(&self, file: &LiveFile, deletes: &[LiveFile]) -> Signature {
        let mut delete_keys: Vec<_> = deletes.iter().map(|delete| delete.entry.key()).collect();
        delete_keys.sort_unstable();
        let mut context = self.0.clone();
        for key in [file.entry.key()].into_iter().chain(delete_keys) {
            context.update(&key.bytes());
        }
        let start = context.finish().as_ref().first_chunk().copied();
        Signature(u128::from_be_bytes(start.unwrap_or_default()))
    }
}
