//! Parses and prints the types that JSON holds as a plain string, such as `long` or `decimal(9,
//! 2)`.

use std::fmt;

const DEFAULT_CRS: &str = "OGC:CRS84";
const DEFAULT_EDGE_ALGORITHM: &str = "spherical";
const EDGE_ALGORITHMS: [&str; 5] = ["spherical", "vincenty", "thomas", "andoyer", "karney"];
const MAX_DECIMAL_PRECISION: u32 = 38;

/// A type that is not a struct, a list or a map.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Date,
    Time,
    Timestamp,
    Timestamptz,
    TimestampNs,
    TimestamptzNs,
    String,
    Uuid,
    Fixed(u32),
    Binary,
    /// Iceberg's `unknown` type, whose values are always null.
    Unknown,
    Variant,
    /// A `crs` of `None` stands for the default coordinate reference system.
    Geometry {
        crs: Option<String>,
    },
    Geography {
        crs: Option<String>,
        algorithm: Option<String>,
    },
    /// A type name that is malformed, or newer than this crate. It is kept in a stored file, and
    /// refused in a new schema.
    Unrecognized(String),
}

const PLAIN_NAMES: [(&str, Primitive); 16] = [
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("date", Primitive::Date),
    ("time", Primitive::Time),
    ("timestamp", Primitive::Timestamp),
    ("timestamptz", Primitive::Timestamptz),
    ("timestamp_ns", Primitive::TimestampNs),
    ("timestamptz_ns", Primitive::TimestamptzNs),
    ("string", Primitive::String),
    ("uuid", Primitive::Uuid),
    ("binary", Primitive::Binary),
    ("unknown", Primitive::Unknown),
    ("variant", Primitive::Variant),
];

impl Primitive {
    /// Parses a type name, ignoring case. A name that is not valid becomes [`Self::Unrecognized`].
    pub fn from_name(text: &str) -> Self {
        let plain = PLAIN_NAMES
            .into_iter()
            .find(|(name, _)| text.eq_ignore_ascii_case(name));
        plain
            .map(|(_, primitive)| primitive)
            .or_else(|| Self::with_parameters(text))
            .unwrap_or_else(|| Self::Unrecognized(text.to_owned()))
    }

    /// Parses the types that can have parameters in brackets.
    fn with_parameters(text: &str) -> Option<Self> {
        let (name, rest) = text.split_at(text.find(['(', '[']).unwrap_or(text.len()));
        let inside = |open: char, close: char| rest.strip_prefix(open)?.strip_suffix(close);
        let number = |digits: &str| {
            digits
                .trim()
                .parse::<i32>()
                .ok()
                .and_then(|n| u32::try_from(n).ok())
        };
        match name.trim_end().to_ascii_lowercase().as_str() {
            "fixed" => Some(Self::Fixed(number(inside('[', ']')?)?)),
            "decimal" => {
                let (precision, scale) = inside('(', ')')?.split_once(',')?;
                let precision =
                    number(precision).filter(|p| (1..=MAX_DECIMAL_PRECISION).contains(p))?;
                Some(Self::Decimal {
                    precision,
                    scale: number(scale)?,
                })
            }
            "geometry" if rest.is_empty() => Some(Self::Geometry { crs: None }),
            "geometry" => Some(Self::Geometry {
                crs: custom_crs(inside('(', ')')?)?,
            }),
            "geography" if rest.is_empty() => Some(Self::Geography {
                crs: None,
                algorithm: None,
            }),
            "geography" => {
                let parameters = inside('(', ')')?;
                let (crs, algorithm) = match parameters.split_once(',') {
                    Some((crs, algorithm)) => (crs, Some(algorithm.trim().to_ascii_lowercase())),
                    None => (parameters, None),
                };
                let known = algorithm
                    .as_deref()
                    .is_none_or(|name| EDGE_ALGORITHMS.contains(&name));
                if !known {
                    return None;
                }
                Some(Self::Geography {
                    crs: custom_crs(crs)?,
                    algorithm: algorithm.filter(|name| name != DEFAULT_EDGE_ALGORITHM),
                })
            }
            _ => None,
        }
    }

    /// The lowest table format version that has this type.
    pub(crate) fn first_format_version(&self) -> u8 {
        match self {
            Self::TimestampNs
            | Self::TimestamptzNs
            | Self::Unknown
            | Self::Variant
            | Self::Geometry { .. }
            | Self::Geography { .. } => 3,
            _ => 1,
        }
    }
}

/// Parses a coordinate reference system. Returns `None` if it is malformed, and `Some(None)` if it
/// is the default one.
fn custom_crs(text: &str) -> Option<Option<String>> {
    let crs = text.trim();
    if crs.is_empty() || crs.contains(')') {
        None
    } else if crs.eq_ignore_ascii_case(DEFAULT_CRS) {
        Some(None)
    } else {
        Some(Some(crs.to_owned()))
    }
}

/// Spells the type as Java does, but leaves out the default parameters of a spatial type. Java writes
/// those since 1.12, and PyIceberg then cannot load the table.
impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            Self::Fixed(length) => write!(f, "fixed[{length}]"),
            Self::Geometry { crs: None } => f.write_str("geometry"),
            Self::Geometry { crs: Some(crs) } => write!(f, "geometry({crs})"),
            Self::Geography {
                crs: None,
                algorithm: None,
            } => f.write_str("geography"),
            Self::Geography {
                crs: Some(crs),
                algorithm: None,
            } => write!(f, "geography({crs})"),
            Self::Geography {
                crs,
                algorithm: Some(algorithm),
            } => {
                write!(
                    f,
                    "geography({}, {algorithm})",
                    crs.as_deref().unwrap_or(DEFAULT_CRS)
                )
            }
            Self::Unrecognized(text) => f.write_str(text),
            plain => {
                let (name, _) = PLAIN_NAMES
                    .into_iter()
                    .find(|(_, primitive)| primitive == plain)
                    .ok_or(fmt::Error)?;
                f.write_str(name)
            }
        }
    }
}
