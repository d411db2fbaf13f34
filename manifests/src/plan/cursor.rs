//! The position in a scan at which a page starts.

use std::fmt;

/// Where a page starts: the index of a manifest list in the scan, of a manifest in that list, and
/// of a live file in that manifest. Its text form is the three numbers joined by dots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) list: usize,
    pub(super) manifest: usize,
    pub(super) file: usize,
}

impl Cursor {
    /// Reads the text form that `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let indexes = text
            .split('.')
            .map(|index| index.parse().ok())
            .collect::<Option<Vec<usize>>>()?;
        let [list, manifest, file] = indexes.try_into().ok()?;
        Some(Self {
            list,
            manifest,
            file,
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.list, self.manifest, self.file)
    }
}
