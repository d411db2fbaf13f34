//! Has the allocator give freed memory back to the system soon enough for the memory limit.
//!
//! By default it keeps what is freed for a few seconds, in case it is needed again. Two large
//! requests in a row would then take the memory of both. Giving memory back costs page faults when
//! it is next used, so the larger the limit, the nearer the settings stay to their defaults.

use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_purge_delay};
use nunatak_service::MemoryLimit;

pub fn fit_to(limit: MemoryLimit) {
    let megabytes = limit.bytes() >> 20;
    // Under 512 MB, a block of 2 MB goes back at once, and a smaller one after some 10 ms.
    let kilobytes_at_once = megabytes * 4;
    let delay_ms = megabytes / 50;
    for (option, wanted) in [
        (mi_option_arena_purge_immediate_size, kilobytes_at_once),
        (mi_option_purge_delay, delay_ms),
    ] {
        let default = mimalloc::option_get(option);
        let wanted = wanted.try_into().unwrap_or(default);
        mimalloc::option_set(option, default.min(wanted));
    }
}

/// Gives back what the start has used and freed, such as the descriptions of the routes. The thread
/// that starts the server does little afterwards, and so would keep it.
pub fn release_unused() {
    mimalloc::collect(true);
}
