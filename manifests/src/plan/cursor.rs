use std::fmt;

/// Where a page starts: the places of a manifest list in the scan, of a manifest in that, and of a file in that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) list: usize,
    pub(super) manifest: usize,
    pub(super) file: usize,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let places = text
            .split('.')
            .map(|place| place.parse().ok())
            .collect::<Option<Vec<usize>>>()?;
        let [list, manifest, file] = places.try_into().ok()?;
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
