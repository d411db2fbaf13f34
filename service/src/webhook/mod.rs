//! What it takes to call one webhook's receiver: its secrets, and the request itself.
//!
//! `operations::events` manages webhooks, and `jobs::deliver` decides what to send them and when.

mod receiver;
mod secrets;

pub use receiver::{Failure, Receiver, Retry};
pub use secrets::{Secrets, split_query};
