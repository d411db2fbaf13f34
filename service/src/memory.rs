//! Divides the process's memory limit between its uses.

/// The memory that the whole process may take, in bytes.
///
/// Half of it is the working memory, a fifth is for jobs, and an eighth is for bodies that are
/// arriving. The rest is for the program itself, its connections, and what the allocator holds
/// back.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimit(usize);

impl MemoryLimit {
    /// Below this, what is left over would not hold the program.
    pub const SMALLEST_BYTES: usize = 256 << 20;

    /// A limit below [`Self::SMALLEST_BYTES`] counts as that.
    pub fn new(bytes: u64) -> Self {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        Self(bytes.max(Self::SMALLEST_BYTES))
    }

    pub fn bytes(self) -> usize {
        self.0
    }

    /// For parsed bodies, for metadata whether it is cached or in use, and for replies on their way.
    pub fn for_work(self) -> usize {
        self.0 / 2
    }

    /// For all the jobs of this process together.
    pub fn for_jobs(self) -> usize {
        self.0 / 5
    }

    /// For the bodies of requests, as they arrive.
    pub fn for_bodies(self) -> usize {
        (self.0 / 8).min(256 << 20)
    }

    /// For the connections whose requests have unusually long headers.
    pub fn for_long_heads(self) -> usize {
        self.0 / 32
    }

    /// The default size of the cache, which is part of the working memory. It stops at 256 MB,
    /// because the limit may be a whole machine's memory, and a cache takes all that it is given.
    pub fn for_cache(self) -> u64 {
        (self.0 as u64 / 4).min(256 << 20)
    }

    /// The default limit on connections, each of which has buffers of up to some 50 KB.
    pub fn connections(self) -> usize {
        (self.0 / (512 << 10)).min(4096)
    }

    /// The default limit on reads in progress, and on changes.
    pub fn requests(self) -> usize {
        (self.0 >> 20).min(1024)
    }
}
