//! Files that their writer may take back, because it made up their names a moment ago.

use uuid::Uuid;

use crate::{Location, Result, Storage};

/// A UUID that was generated here. None can be made from text, so none is in the name of a file that exists already.
#[derive(Debug, Clone, Copy)]
pub struct DraftId(Uuid);

impl DraftId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// A UUID of version 8, whose first two bytes are the label.
    pub fn labelled(label: u16) -> Self {
        let mut bytes = Uuid::new_v4().into_bytes();
        bytes[..2].copy_from_slice(&label.to_be_bytes());
        Self(uuid::Builder::from_custom_bytes(bytes).into_uuid())
    }

    /// The label of a UUID that [`Self::labelled`] made.
    pub fn label_of(uuid: Uuid) -> Option<u16> {
        let [high, low, ..] = uuid.into_bytes();
        (uuid.get_version() == Some(uuid::Version::Custom))
            .then_some(u16::from_be_bytes([high, low]))
    }
}

/// The name of a new file.
#[derive(Debug, Clone)]
pub struct Draft {
    path: String,
    file: Location,
}

impl Draft {
    pub fn new(prefix: &str, id: DraftId, suffix: &str) -> Result<Self> {
        let path = format!("{prefix}{}{suffix}", id.0);
        Ok(Self {
            file: Location::parse(&path)?,
            path,
        })
    }

    /// As it was spelled.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn file(&self) -> &Location {
        &self.file
    }
}

impl Storage {
    /// Deletes drafts. The caller has to be certain that nothing names them.
    pub async fn discard(&self, drafts: &[Draft]) -> Result<()> {
        self.erase(
            &drafts
                .iter()
                .map(|draft| draft.file.clone())
                .collect::<Vec<_>>(),
        )
        .await
    }
}
