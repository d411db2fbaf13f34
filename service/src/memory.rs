//! Divides the process's memory limit between its uses.

/// The memory that the whole process may take, in bytes.
///
/// Requests get two fifths of it, and jobs and the cache a fifth each. The last fifth is for the
/// program itself, its connections, and what the allocator holds back.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimit(usize);

impl MemoryLimit {
    /// Below this, the fifth that is left over would not hold the program.
    pub const SMALLEST_BYTES: usize = 256 << 20;

    /// A limit below [`Self::SMALLEST_BYTES`] counts as that.
    pub fn new(bytes: u64) -> Self {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        Self(bytes.max(Self::SMALLEST_BYTES))
    }

    /// For request bodies and what they are parsed into, for the metadata that is in use, and for
    /// replies on their way.
    pub fn for_requests(self) -> usize {
        self.0 / 5 * 2
    }

    /// For all the jobs of this process together.
    pub fn for_jobs(self) -> usize {
        self.0 / 5
    }

    /// The default size of the cache. It stops at 256 MB, because the limit may be a whole
    /// machine's memory, and a cache takes all that it is given.
    pub fn for_cache(self) -> u64 {
        (self.0 as u64 / 5).min(256 << 20)
    }
}
