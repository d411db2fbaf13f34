//! The `nunatak` commands that are clients of a running server.
//!
//! These commands use only the server's HTTP API, so they can do nothing that another client with
//! the same credential could not do. The commands that open the database themselves (`serve`,
//! `copy-database` and `reset-root`) are in the `nunatak` crate, which joins them with this crate's
//! [`Command`] into one command line.
//!
//! Each variant of [`Command`] holds the arguments of one command, and has a module under
//! `commands` that runs it. Doc comments on those variants and arguments are the text of `--help`.
//! A command logs in to get a `Session`, sends its requests, and prints the result through
//! [`output::Output`], as text or as JSON. If it fails, the [`CommandError`] decides the exit code.
//!
//! Three rules hold for every command:
//!
//! - The server may be newer than the client. A `Reply` therefore keeps the JSON that it was parsed
//!   from, and `--json` prints that JSON, with any fields that this version does not know.
//! - Names and comments were written by other users. Everything is printed through [`output`],
//!   which escapes the characters that would act on a terminal.
//! - An error message never quotes a value that may be a secret.
//!
//! [`present`] arranges table metadata and engine settings for people. The server's web console
//! uses it too.

mod client;
mod commands;
mod error;
mod full_name;
mod gathered;
pub mod output;
pub mod present;
mod replies;
mod reply;
mod requests;
mod session;

pub use commands::Command;
pub use error::{CommandError, EXIT_CODES_HELP, Failure};

/// Formats the examples at the end of a command's help. Each example is what follows `nunatak`.
pub fn examples(examples: &[&str]) -> String {
    let lines: String = examples
        .iter()
        .map(|example| format!("\n  nunatak {example}"))
        .collect();
    format!("Examples:{lines}")
}
