//! Tables and connection settings as people see them, on the command line and in the console.

pub mod overview;
pub mod snippets;
