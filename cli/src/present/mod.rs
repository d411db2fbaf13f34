//! Prepares tables and connection settings for people to read.
//!
//! Nothing here does any I/O. The command line and the server's web console both show these
//! results, so that they agree. The console's templates and the `--json` output of `describe` and
//! `history` depend on the names under which the fields are serialized.

pub mod overview;
pub mod snippets;
