//! Safe wrappers around MIT Kerberos's C library.
//!
//! Each wrapper owns one of the library's handles, and releases it when it is dropped. No pointer
//! leaves this module. The library is thread-safe as long as one handle is used by one thread at a
//! time, which `&mut` and the absence of `Sync` ensure.
//!
//! The calls that may ask the KDC block their thread.

mod cache;
mod gssapi;
mod library;

pub(crate) use cache::destroy_cache;
pub(crate) use gssapi::{Context, Credential};
