//! Estimates the kernel's memory from what it reads, and charges an allowance for it.
//!
//! The kernel has no limit of its own. But all its input passes through our store, which can stop
//! it with an error.

use std::sync::{Arc, Mutex, PoisonError};

use nunatak_catalog::Result;
use nunatak_catalog::memory::{Allowance, Charge};

/// How many lines of a commit the kernel decodes at a time.
pub(crate) const LINES_IN_BATCH: usize = 1000;
/// How many times larger the kernel's input gets in memory, roughly.
const EXPANSION: usize = 5;
/// What the kernel keeps for each listed file, apart from the copies of its path.
const LISTED_FILE_BYTES: usize = 500;
/// What an open file takes in buffers.
const OPEN_FILE_BYTES: usize = 64 << 10;

/// The memory of one reading of a log. Clones share it.
#[derive(Debug, Clone)]
pub(crate) struct Meter {
    allowance: Allowance,
    /// What the kernel may keep until it has finished.
    kept: Arc<Mutex<Charge>>,
}

/// The memory of one open file.
pub(crate) struct OpenFile {
    charge: Charge,
    /// A commit is decoded as it arrives, so only its latest lines count. Any other file has been
    /// paid for in whole.
    is_commit: bool,
    lines: usize,
    /// The bytes of the batch of lines that is being read, and of the one before.
    batch_bytes: usize,
    previous_batch_bytes: usize,
}

impl Meter {
    pub fn new(allowance: Allowance) -> Result<Self> {
        let kept = Arc::new(Mutex::new(allowance.charge(0)?));
        Ok(Self { allowance, kept })
    }

    fn keep(&self, bytes: usize) -> Result<()> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.grow(bytes)
    }

    pub fn list(&self, path: &str) -> Result<()> {
        self.keep(LISTED_FILE_BYTES + 3 * path.len())
    }

    /// Pays for opening `length` bytes of a file.
    pub fn open(&self, path: &str, length: u64) -> Result<OpenFile> {
        let is_commit = path.ends_with(".json");
        if !is_commit {
            let length = usize::try_from(length).unwrap_or(usize::MAX);
            self.keep(length.saturating_mul(EXPANSION))?;
        }
        Ok(OpenFile {
            charge: self.allowance.charge(OPEN_FILE_BYTES)?,
            is_commit,
            lines: 0,
            batch_bytes: 0,
            previous_batch_bytes: 0,
        })
    }
}

impl OpenFile {
    /// Pays for the next piece of the file.
    pub fn receive(&mut self, piece: &[u8]) -> Result<()> {
        if !self.is_commit {
            return Ok(());
        }
        for line in piece.split_inclusive(|byte| *byte == b'\n') {
            self.batch_bytes += line.len();
            // The kernel does not count blank lines.
            self.lines += usize::from(line.ends_with(b"}\n") || line.ends_with(b"}\r\n"));
            if self.lines == LINES_IN_BATCH {
                self.lines = 0;
                self.previous_batch_bytes = std::mem::take(&mut self.batch_bytes);
            }
        }
        let recent = self.batch_bytes + self.previous_batch_bytes;
        self.charge.resize(OPEN_FILE_BYTES + EXPANSION * recent)
    }
}
