//! The namespace, table or view that a path names.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use nunatak_catalog::{Name, Namespace, Result, TableName};

use crate::http::error::ApiError;
use crate::http::extract::{decode, raw_segment};

/// A name from a path, which may have two readings. Iceberg's Java client, up to version 1.11,
/// writes a space in a path as `+`, while other clients mean a plus sign by it.
pub struct Address<T> {
    literal: T,
    /// The name with each `+` read as a space, if it has any and is valid that way.
    with_spaces: Option<T>,
}

impl<T> Address<T> {
    /// Runs the operation on the literal name, and on the other reading if that does not exist.
    pub async fn run<'a, R, F>(&'a self, operation: impl Fn(&'a T) -> F) -> Result<R>
    where
        F: Future<Output = Result<R>>,
    {
        // With one `await`, each handler holds the operation's code once, which the build time notices.
        let mut name = &self.literal;
        let mut other_reading = self.with_spaces.as_ref();
        loop {
            match (operation(name).await, other_reading.take()) {
                (Err(error), Some(other)) if error.kind.is_missing_name() => name = other,
                (outcome, _) => return outcome,
            }
        }
    }

    /// Drops the literal reading, for a client that is known to mean a space.
    pub fn reading_plus_as_space(self) -> Self {
        Self {
            literal: self.with_spaces.unwrap_or(self.literal),
            with_spaces: None,
        }
    }

    /// Parses both readings of the percent-encoded segments.
    fn read<const N: usize>(
        segments: [&str; N],
        parse: fn([&str; N]) -> Result<T>,
    ) -> Result<Self> {
        let mut with_spaces = None;
        if segments.iter().any(|segment| segment.contains('+')) {
            let spaced = segments.map(|segment| segment.replace('+', " "));
            with_spaces = parse(spaced.each_ref().map(String::as_str)).ok();
        }
        Ok(Self {
            literal: parse(segments)?,
            with_spaces,
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Address<Namespace> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let path = raw_segment(parts, "{namespace}")?;
        let address = Self::read([path], |[path]| Namespace::from_path(&decode(path)?))?;
        Ok(address)
    }
}

impl<S: Sync> FromRequestParts<S> for Address<TableName> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let name = raw_segment(parts, "{table}")
            .or_else(|_| raw_segment(parts, "{view}"))
            .or_else(|_| raw_segment(parts, "{generic-table}"))
            .or_else(|_| raw_segment(parts, "{policy-name}"))
            .or_else(|_| raw_segment(parts, "{function}"))?;
        let path = raw_segment(parts, "{namespace}")?;
        let address = Self::read([path, name], |[path, name]| {
            Ok(TableName {
                namespace: Namespace::from_path(&decode(path)?)?,
                name: Name::new(decode(name)?)?,
            })
        })?;
        Ok(address)
    }
}
