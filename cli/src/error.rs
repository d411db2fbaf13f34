//! Why a command failed, and the exit code that tells a script so.

use nunatak_text::display::root_cause;
use reqwest::StatusCode;

/// The end of `nunatak --help`. It lists the codes that [`CommandError::exit_code`] returns.
pub const EXIT_CODES_HELP: &str =
    "Commands that talk to a server read NUNATAK_URL and NUNATAK_CREDENTIAL, and take --json.

Exit codes:
  0  Done
  1  A job or a check failed, or something else
  2  Wrong usage, or a bad value
  3  Not logged in, or not allowed
  4  No such thing
  5  A conflict, such as a name that is taken
  6  The server, or something that it needs, does not answer";

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const NOT_ALLOWED: u8 = 3;
const NOT_FOUND: u8 = 4;
const CONFLICT: u8 = 5;
const UNAVAILABLE: u8 = 6;

pub(crate) type Result<T> = std::result::Result<T, CommandError>;

/// An error that has no exit code of its own, such as a failure to start the server. It becomes
/// [`CommandError::Other`].
pub type Failure = Box<dyn std::error::Error>;

/// Why a command stopped. Its message is complete: it includes the cause, where that helps.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// An argument is wrong in a way that clap cannot check.
    #[error("{0}")]
    Usage(String),
    /// An option names a file with `@FILE`, and the file cannot be read.
    #[error("--{option}: cannot read {file}: {source}")]
    UnreadableFile {
        option: &'static str,
        file: String,
        source: std::io::Error,
    },
    /// An option that takes JSON was given something else.
    #[error("--{option} is not JSON: {source}")]
    NotJson {
        option: &'static str,
        source: serde_json::Error,
    },
    /// The name of a catalog, a namespace or a table breaks the rules for names.
    #[error(transparent)]
    InvalidName(#[from] nunatak_catalog::Error),
    /// The request got no complete answer.
    #[error("cannot reach {origin} ({option}): {}", root_cause(.source))]
    Unreachable {
        origin: String,
        /// The option or the variable that gave the address.
        option: &'static str,
        source: reqwest::Error,
    },
    /// The server answered with an error, or with a body that is not JSON.
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
    /// The server's JSON does not have the shape that this version expects.
    #[error(transparent)]
    UnexpectedReply(serde_json::Error),
    /// One step of a longer command failed. The exit code is that of `source`.
    #[error("{step}: {source}")]
    InStep { step: String, source: Box<Self> },
    /// `nunatak health` failed. The exit code is 1 whatever the cause, because Docker allows a
    /// health check no other.
    #[error("{0}")]
    Unhealthy(#[source] Box<Self>),
    /// A job or a check failed, or a file that the command reads is not valid.
    #[error("{0}")]
    Failed(String),
    /// Any other error.
    #[error(transparent)]
    Other(#[from] Failure),
}

impl CommandError {
    /// The code with which the process exits. [`EXIT_CODES_HELP`] says what each code means.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) | Self::UnreadableFile { .. } | Self::NotJson { .. } => WRONG_USAGE,
            Self::InvalidName(error) => {
                let (status, _) = error.kind.wire_form();
                exit_code_for_status(status)
            }
            Self::Unreachable { .. } => UNAVAILABLE,
            Self::Refused { status, .. } => exit_code_for_status(status.as_u16()),
            Self::InStep { source, .. } => source.exit_code(),
            Self::UnexpectedReply(_) | Self::Unhealthy(_) | Self::Failed(_) | Self::Other(_) => {
                FAILED
            }
        }
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }

    /// `kinds` lists what the name could have stood for.
    pub(crate) fn no_such(kinds: &str, name: &str) -> Self {
        Self::Refused {
            status: StatusCode::NOT_FOUND,
            message: format!("there is no {kinds} {name}"),
        }
    }

    pub(crate) fn no_iceberg_table(name: &str, kind: nunatak_catalog::Kind) -> Self {
        Self::usage(format!(
            "{name} is a {}, and no Iceberg table",
            kind.as_str()
        ))
    }

    /// Puts the name of the step that failed before the message.
    pub(crate) fn in_step(self, step: String) -> Self {
        Self::InStep {
            step,
            source: Box::new(self),
        }
    }

    /// Whether every further request would fail too.
    pub(crate) fn is_fatal(&self) -> bool {
        match self {
            Self::InStep { source, .. } => source.is_fatal(),
            Self::Unreachable { .. } => true,
            _ => self.has_status(StatusCode::UNAUTHORIZED),
        }
    }

    /// Whether the server refused the request with this status.
    pub(crate) fn has_status(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

fn exit_code_for_status(status: u16) -> u8 {
    match status {
        400 | 422 => WRONG_USAGE,
        401 | 403 => NOT_ALLOWED,
        404 | 410 => NOT_FOUND,
        409 => CONFLICT,
        429 | 502..=504 => UNAVAILABLE,
        _ => FAILED,
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    fn conflict() -> CommandError {
        CommandError::Refused {
            status: StatusCode::CONFLICT,
            message: "it is taken".into(),
        }
    }

    #[test]
    fn a_step_keeps_the_exit_code_and_the_cause() {
        let error = conflict().in_step("catalog lake".into());
        assert_eq!(error.to_string(), "catalog lake: it is taken");
        assert_eq!(error.exit_code(), 5);
        assert_eq!(error.source().unwrap().to_string(), "it is taken");
    }

    #[test]
    fn a_failed_health_check_exits_with_1_whatever_the_cause() {
        let error = CommandError::Unhealthy(Box::new(conflict()));
        assert_eq!(error.to_string(), "it is taken");
        assert_eq!(error.exit_code(), 1);
    }
}
