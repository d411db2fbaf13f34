//! Keeps the process within its memory limit.
//!
//! Nothing here measures the heap. Code that is about to hold something large works out its size,
//! takes a [`Reservation`] of that many bytes from a [`Budget`], and keeps the reservation for as
//! long as the value lives. So the limit holds as long as those sizes are not too low.
//!
//! | File | Job |
//! |---|---|
//! | `budget.rs` | Counts reserved bytes against a capacity |
//! | `working.rs` | The one budget that requests and cached metadata share, and who waits for it |
//! | `allowance.rs` | Taking memory bit by bit, for work that cannot know its need beforehand |
//! | `buffer.rs` | Bytes that carry their own reservation |
//! | `crowd.rs` | Reading many tables at once, although only a few large ones fit |
//! | `shape.rs` | What JSON will take once it is parsed |

mod allowance;
mod budget;
mod buffer;
mod crowd;
mod shape;
mod working;

pub use allowance::{Allowance, Charge, Held, Share};
pub use budget::{Budget, Reclaimable, Reservation};
pub(crate) use buffer::trimmed;
pub use buffer::{Buffer, reserved_bytes};
pub use crowd::Crowd;
pub use shape::JsonShape;
pub use working::{WorkingMemory, working};
