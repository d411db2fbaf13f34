//! Validated names. Every value of these types can be stored in both SQLite and PostgreSQL, and can
//! be addressed in a URL.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::GrantObject;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Error, ErrorKind, Result};

const MAX_NAME_CHARACTERS: usize = 256;
const MAX_NAMESPACE_LEVELS: usize = 32;
/// Leaves room in a PostgreSQL index entry, even if folding the case lengthens the text.
const MAX_NAMESPACE_BYTES: usize = 1500;

/// The name of a catalog, table, view, principal or role, or one level of a namespace.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(CompactString);

impl Name {
    /// Fails if the text is blank or too long, has a control character, or is `.` or `..`.
    pub fn new(text: impl Into<String>) -> Result<Self> {
        text.into().parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A short name is parsed without an allocation, so a listing does not need one for each entry.
impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let problem = if text.trim().is_empty() {
            "it is empty".to_owned()
        } else if text.chars().nth(MAX_NAME_CHARACTERS).is_some() {
            format!("it is longer than {MAX_NAME_CHARACTERS} characters")
        } else if text.chars().any(char::is_control) {
            "it contains a control character".to_owned()
        } else if text == "." || text == ".." {
            "HTTP clients remove it from a path".to_owned()
        } else {
            return Ok(Self(text.into()));
        };
        let start: String = text.chars().take(64).collect();
        Err(ErrorKind::BadRequest.with(format!("Invalid name {start:?}: {problem}")))
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.0.into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A namespace of one or more levels. A dot is an ordinary character, so a level `a.b` is not a
/// child of `a`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(String);

impl Namespace {
    /// Joins levels in URLs and in the database. No name can contain it.
    pub const SEPARATOR: char = '\u{1f}';

    /// Fails if there is no level, a level is not a valid [`Name`], or the whole is too long.
    pub fn new(levels: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let mut path = String::new();
        for (depth, level) in levels.into_iter().enumerate() {
            if depth > 0 {
                path.push(Self::SEPARATOR);
            }
            path.push_str(Name::new(level)?.as_str());
            if depth >= MAX_NAMESPACE_LEVELS || path.len() > MAX_NAMESPACE_BYTES {
                return Err(ErrorKind::BadRequest.with(format!(
                    "A namespace may have at most {MAX_NAMESPACE_LEVELS} levels and \
                     {MAX_NAMESPACE_BYTES} bytes"
                )));
            }
        }
        if path.is_empty() {
            return Err(ErrorKind::BadRequest.with("A namespace needs at least one level"));
        }
        Ok(Self(path))
    }

    /// Adds a level to `parent`, or makes a top-level namespace if `parent` is `None`.
    pub fn child_of(parent: Option<&Self>, level: &str) -> Result<Self> {
        Self::new(parent.into_iter().flat_map(Self::levels).chain([level]))
    }

    /// Parses what [`Self::path`] returns.
    pub fn from_path(path: &str) -> Result<Self> {
        Self::new(path.split(Self::SEPARATOR))
    }

    /// The levels, joined by [`Self::SEPARATOR`].
    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn levels(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split(Self::SEPARATOR)
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.levels().map(str::to_owned).collect()
    }

    /// The enclosing namespace, or `None` at the top level.
    pub fn parent(&self) -> Option<Self> {
        self.0
            .rsplit_once(Self::SEPARATOR)
            .map(|(parent, _)| Self(parent.to_owned()))
    }

    /// Whether `other` is this namespace or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        other
            .0
            .strip_prefix(&self.0)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(Self::SEPARATOR))
    }

    /// This namespace, and then each one that encloses it, innermost first.
    pub fn and_ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn last_level(&self) -> &str {
        self.levels().next_back().unwrap_or_default()
    }

    /// The full name of a table or view in this namespace.
    pub fn table(&self, name: Name) -> TableName {
        TableName {
            namespace: self.clone(),
            name,
        }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.replace(Self::SEPARATOR, "."))
    }
}

/// What a name in a namespace stands for. All kinds share the same names, so a table and a view
/// cannot both have one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Table,
    View,
    /// A table in a format other than Iceberg. It has no metadata file.
    Generic,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Table, Self::View, Self::Generic];

    /// The kind that grants and privileges use. They treat a generic table as a table.
    pub fn as_granted(self) -> Self {
        if self == Self::Generic {
            Self::Table
        } else {
            self
        }
    }

    /// Parses what [`Self::as_str`] returns.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    /// The kind's name at the start of a message.
    pub fn title(self) -> &'static str {
        match self {
            Self::Table => "Table",
            Self::View => "View",
            Self::Generic => "Generic table",
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::View => "view",
            Self::Generic => "generic-table",
        }
    }
}

/// The name of a table or a view within a catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub namespace: Namespace,
    pub name: Name,
}

impl TableName {
    /// The object that a grant on this table or view names.
    pub fn as_granted(&self, kind: Kind) -> GrantObject {
        let namespace = self.namespace.to_vec();
        let name = self.name.to_string();
        match kind {
            Kind::View => GrantObject::View {
                namespace,
                view_name: name,
            },
            Kind::Table | Kind::Generic => GrantObject::Table {
                namespace,
                table_name: name,
            },
        }
    }
}

impl TryFrom<&TableIdentifier> for TableName {
    type Error = Error;

    fn try_from(identifier: &TableIdentifier) -> Result<Self> {
        Ok(Self {
            namespace: Namespace::new(&identifier.namespace)?,
            name: Name::new(&identifier.name)?,
        })
    }
}

impl From<&TableName> for TableIdentifier {
    fn from(name: &TableName) -> Self {
        Self {
            namespace: name.namespace.to_vec(),
            name: name.name.to_string(),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}

/// Percent-encodes text for use as one segment of a URL's path, or as a value in its query.
pub fn url_segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Returns the form in which a case-insensitive catalog compares names.
///
/// It converts to upper case first, so that `ß` matches the `SS` that an engine may turn it into.
pub fn fold(name: &str) -> String {
    name.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}
