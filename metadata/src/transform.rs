//! Transforms such as `day` or `bucket[16]`, with the columns that they apply to. Partition fields
//! and sort fields both consist of one.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result, ensure, refuse};
use crate::schema::{Columns, Primitive, Type};

/// The transform stays text, so that one we do not know survives a commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SourceTransform {
    pub transform: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<i32>,
    /// Replaces `source-id` when a format version 3 transform takes several columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_ids: Option<Vec<i32>>,
}

/// What two fields with the same transform of the same columns have in common.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct TransformKey {
    sources: Vec<i32>,
    transform: String,
}

/// A parsed transform.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    Identity,
    Bucket(i32),
    Truncate(i32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    /// The name is empty, or is `bucket` or `truncate` without a number above 0.
    Malformed,
    /// A transform that this version does not know.
    Unknown,
}

impl Transform {
    /// Parses a transform, ignoring case.
    pub fn parse(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        let (name, rest) = text.split_once('[').unwrap_or((&text, ""));
        let width = rest
            .strip_suffix(']')
            .and_then(|digits| digits.parse().ok())
            .filter(|width| *width > 0);
        let has_parameter = name != text;
        match name {
            "" => Self::Malformed,
            "bucket" => width.map_or(Self::Malformed, Self::Bucket),
            "truncate" => width.map_or(Self::Malformed, Self::Truncate),
            _ if has_parameter => Self::Unknown,
            "identity" => Self::Identity,
            "year" => Self::Year,
            "month" => Self::Month,
            "day" => Self::Day,
            "hour" => Self::Hour,
            "void" => Self::Void,
            _ => Self::Unknown,
        }
    }

    /// Whether the transform can be applied to a column of this type. No transform takes a nested
    /// type or a variant, and one that we do not know takes any other.
    pub fn accepts(self, source: &Type) -> bool {
        use Primitive as P;
        let Some(source) = source
            .as_primitive()
            .filter(|primitive| **primitive != P::Variant)
        else {
            return false;
        };
        let timestamp = matches!(
            source,
            P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs
        );
        let truncatable = matches!(
            source,
            P::Int | P::Long | P::Decimal { .. } | P::String | P::Binary
        );
        match self {
            Self::Identity => !matches!(source, P::Geometry { .. } | P::Geography { .. }),
            Self::Bucket(_) => {
                truncatable
                    || timestamp
                    || matches!(source, P::Date | P::Time | P::Uuid | P::Fixed(_))
            }
            Self::Truncate(_) => truncatable,
            Self::Year | Self::Month | Self::Day => timestamp || *source == P::Date,
            Self::Hour => timestamp,
            Self::Void | Self::Malformed | Self::Unknown => true,
        }
    }
}

impl SourceTransform {
    pub fn kind(&self) -> Transform {
        Transform::parse(&self.transform)
    }

    pub(crate) fn is_void(&self) -> bool {
        self.kind() == Transform::Void
    }

    /// The ids of the source columns, from `source-id` or else from `source-ids`.
    pub fn sources(&self) -> &[i32] {
        match &self.source_id {
            Some(id) => std::slice::from_ref(id),
            None => self.source_ids.as_deref().unwrap_or_default(),
        }
    }

    pub(crate) fn key(&self) -> TransformKey {
        TransformKey {
            sources: self.sources().to_vec(),
            transform: self.transform.to_ascii_lowercase(),
        }
    }

    /// Checks a transform that a client sent, and spells it as Java does. A transform that we do
    /// not know passes only with `allow_unknown`.
    pub(crate) fn normalize(&mut self, allow_unknown: bool) -> Result<()> {
        if self.source_id.is_none()
            && let Some(&[only]) = self.source_ids.as_deref()
        {
            self.source_id = Some(only);
            self.source_ids = None;
        }
        let text = &self.transform;
        ensure!(
            !self.sources().is_empty(),
            "Transform {text} has no source-id"
        );
        self.transform = match self.kind() {
            Transform::Malformed => {
                refuse!("Invalid transform '{text}': bucket[N] and truncate[N] need N above 0")
            }
            Transform::Unknown if allow_unknown => return Ok(()),
            Transform::Unknown => refuse!("Unknown transform '{text}'"),
            _ if self.sources().len() > 1 => refuse!("Transform {text} takes one source column"),
            Transform::Bucket(count) => format!("bucket[{count}]"),
            Transform::Truncate(width) => format!("truncate[{width}]"),
            _ => text.to_ascii_lowercase(),
        };
        Ok(())
    }

    /// Checks that every source is a column that this transform can take. `role` says in the error
    /// what the transform is for.
    pub(crate) fn check_sources(&self, columns: &Columns<'_>, role: &str) -> Result<()> {
        let kind = self.kind();
        for id in self.sources() {
            let column = columns.by_id(*id).ok_or_else(|| {
                Error::Invalid(format!("Cannot find source column {id} for {role}"))
            })?;
            ensure!(
                kind.accepts(column.column_type),
                "Invalid source type {} of column {} for transform {} in {role}",
                column.column_type,
                column.name,
                self.transform
            );
        }
        Ok(())
    }

    /// Replaces the ids of the source columns with those that a new table has given them.
    pub(crate) fn renumber(&mut self, new_ids: &HashMap<i32, i32>) -> Result<()> {
        for id in self
            .source_id
            .iter_mut()
            .chain(self.source_ids.iter_mut().flatten())
        {
            *id = *new_ids.get(id).ok_or_else(|| {
                Error::Invalid(format!(
                    "Cannot find source column {id} for transform {}",
                    self.transform
                ))
            })?;
        }
        Ok(())
    }
}
