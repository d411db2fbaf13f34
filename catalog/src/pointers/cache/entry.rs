//! The keys and values of the cache, and what each weighs.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;

use super::Answer;
use crate::memory::Reservation;
use crate::{Document, Error, ErrorKind, GzipStart, PlanningMode, Pointer, Result};

/// What each entry is charged on top of its value and its path.
const BOOKKEEPING_BYTES: usize = 512;

pub(super) type Key = (Pointer, Form);

/// Which form of a file an entry holds. It is the second half of the key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// The file's whole JSON, uncompressed.
    Json,
    /// The JSON with only the snapshots that a branch or tag names.
    ReferencedJson,
    Parsed,
    /// The compressed start of a reply. The number is the [`crate::Version::tag`] of what was compressed.
    Gzip(u128),
    /// An upstream catalog's last [`Answer`].
    Answer,
    /// A parsed file that is not a metadata file, such as a manifest.
    Other,
    PlanningMode,
}

#[derive(Clone)]
pub(super) enum Value {
    Json(Bytes),
    Parsed {
        document: Arc<Document>,
        size: usize,
    },
    Gzip(GzipStart),
    Answer(Arc<Answer>),
    Other(Arc<dyn Any + Send + Sync>, Arc<Reservation>),
    PlanningMode(Option<PlanningMode>),
}

/// Weighs an entry by the bytes that it takes.
#[derive(Clone)]
pub(super) struct ByMemory;

impl Weighter<Key, Value> for ByMemory {
    fn weight(&self, (pointer, _): &Key, value: &Value) -> u64 {
        (value.size() + pointer.file.len() + BOOKKEEPING_BYTES) as u64
    }
}

impl Value {
    pub fn parsed(document: Arc<Document>) -> Self {
        Self::Parsed {
            size: document.counted_bytes(),
            document,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Json(json) => json.len(),
            Self::Parsed { size, .. } => *size,
            Self::Other(_, reservation) => reservation.bytes(),
            Self::Gzip(start) => start.bytes().len(),
            Self::Answer(answer) => answer.reply_length,
            Self::PlanningMode(_) => 0,
        }
    }

    pub fn into_json(self) -> Result<Bytes> {
        match self {
            Self::Json(json) => Ok(json),
            _ => Err(wrong_form()),
        }
    }
}

pub(super) fn wrong_form() -> Error {
    ErrorKind::Internal.with("The metadata cache holds an entry in the wrong form")
}
