//! New files that their writer may delete again without an [`crate::Eraser`].
//!
//! A draft's name contains a UUID that this process has just generated. No older file can have that
//! name, so deleting a draft cannot destroy anyone else's data.

use uuid::Uuid;

use crate::{Location, Result, Storage};

/// A UUID that this process generated. It cannot be made from text, so it cannot be taken from the
/// name of a file that already exists.
#[derive(Debug, Clone, Copy)]
pub struct DraftId(Uuid);

impl DraftId {
    /// Generates a random UUID of version 4.
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Generates a UUID of version 8 whose first two bytes are `label`, and whose rest is random.
    pub fn labelled(label: u16) -> Self {
        let mut bytes = Uuid::new_v4().into_bytes();
        bytes[..2].copy_from_slice(&label.to_be_bytes());
        Self(uuid::Builder::from_custom_bytes(bytes).into_uuid())
    }

    /// Returns the label of a UUID that [`Self::labelled`] made, or `None` for a UUID of another
    /// version.
    pub fn label_of(uuid: Uuid) -> Option<u16> {
        if uuid.get_version() != Some(uuid::Version::Custom) {
            return None;
        }
        let [high, low, ..] = uuid.into_bytes();
        Some(u16::from_be_bytes([high, low]))
    }
}

/// The name of a new file, which [`Storage::discard`] can delete.
#[derive(Debug, Clone)]
pub struct Draft {
    path: String,
    file: Location,
}

impl Draft {
    /// Names a file by putting `id` between `prefix` and `suffix`. Nothing is written.
    pub fn new(prefix: &str, id: DraftId, suffix: &str) -> Result<Self> {
        let path = format!("{prefix}{}{suffix}", id.0);
        Ok(Self {
            file: Location::parse(&path)?,
            path,
        })
    }

    /// Returns the path in the caller's own spelling, such as with `s3a://`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns the file's canonical location.
    pub fn file(&self) -> &Location {
        &self.file
    }
}

impl Storage {
    /// Deletes drafts. The caller has to be certain that no pointer or metadata refers to them.
    pub async fn discard(&self, drafts: &[Draft]) -> Result<()> {
        let files: Vec<_> = drafts.iter().map(|draft| draft.file.clone()).collect();
        self.erase(&files).await
    }
}
