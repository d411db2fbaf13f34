//! Names and values as people type and read them.
//!
//! The settings, the command line, the console and catalog properties all take the same spellings:
//! `lake.sales.orders` for a name, `30d` for a time, `256MB` for a size. This crate holds each
//! spelling once. It also holds the escaping that keeps users' text from acting on a terminal or on
//! an engine's SQL.

pub mod condition;
pub mod credential_names;
pub mod display;
pub mod dotted;
pub mod file;
pub mod moment;
pub mod quantity;
pub mod signing_secret;
pub mod spark_sql;
pub mod toml_file;
