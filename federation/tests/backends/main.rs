//! Tests of the backends through the crate's public interface, with no engine and no server.
//!
//! Hadoop's backend runs on a temporary folder, and JDBC's on a SQLite file in it. The others are
//! only opened, which checks their settings and contacts nothing.

#![expect(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod common;
mod hadoop;
mod jdbc;
mod settings;
mod support;
