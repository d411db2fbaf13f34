//! A condition on a single value, whose literals have been converted to the type of that value.

use crate::datum::Datum;

type Literal = Datum<'static>;

#[derive(Debug, Clone)]
pub(crate) enum Condition {
    IsNull,
    NotNull,
    IsNan,
    NotNan,
    Below(Literal),
    AtMost(Literal),
    Above(Literal),
    AtLeast(Literal),
    /// The values are sorted and distinct, here and in `NotIn`. Equality is a set of one.
    In(Vec<Literal>),
    NotIn(Vec<Literal>),
    StartsWith(Vec<u8>),
    NotStartsWith(Vec<u8>),
}

pub(super) fn sorted_set(values: impl IntoIterator<Item = Literal>) -> Vec<Literal> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Condition {
    /// Returns the negation. For an inequality, the result is the negation only among values other
    /// than null and NaN.
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::IsNull => Self::NotNull,
            Self::NotNull => Self::IsNull,
            Self::IsNan => Self::NotNan,
            Self::NotNan => Self::IsNan,
            Self::Below(value) => Self::AtLeast(value),
            Self::AtMost(value) => Self::Above(value),
            Self::Above(value) => Self::AtMost(value),
            Self::AtLeast(value) => Self::Below(value),
            Self::In(values) => Self::NotIn(values),
            Self::NotIn(values) => Self::In(values),
            Self::StartsWith(prefix) => Self::NotStartsWith(prefix),
            Self::NotStartsWith(prefix) => Self::StartsWith(prefix),
        }
    }

    /// Whether this is one of `<`, `<=`, `>` and `>=`.
    pub(super) fn is_inequality(&self) -> bool {
        matches!(
            self,
            Self::Below(_) | Self::AtMost(_) | Self::Above(_) | Self::AtLeast(_)
        )
    }

    /// Widens a condition on zero. Java tells -0 from 0 and most engines do not, so the result
    /// passes every value that either would pass.
    pub(super) fn with_both_zeros(self) -> Self {
        let is_zero = |value: &Literal| matches!(value, Datum::Float(number) if *number == 0.0);
        match self {
            Self::AtMost(value) if is_zero(&value) => Self::AtMost(Datum::Float(0.0)),
            Self::AtLeast(value) if is_zero(&value) => Self::AtLeast(Datum::Float(-0.0)),
            Self::In(values) if values.iter().any(is_zero) => Self::In(sorted_set(
                values.into_iter().chain([0.0, -0.0].map(Datum::Float)),
            )),
            other => other,
        }
    }

    /// Whether a value passes. `None` is null, which is below every value, as in Java.
    pub(super) fn passes(&self, value: Option<&Literal>) -> bool {
        let is_among =
            |values: &[Literal]| value.is_some_and(|value| values.binary_search(value).is_ok());
        let starts_with = |prefix: &[u8]| {
            value
                .and_then(Datum::bytes)
                .is_some_and(|bytes| bytes.starts_with(prefix))
        };
        match self {
            Self::IsNull => value.is_none(),
            Self::NotNull => value.is_some(),
            Self::IsNan => value.is_some_and(Datum::is_nan),
            Self::NotNan => !value.is_some_and(Datum::is_nan),
            Self::Below(limit) => value < Some(limit),
            Self::AtMost(limit) => value <= Some(limit),
            Self::Above(limit) => value > Some(limit),
            Self::AtLeast(limit) => value >= Some(limit),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::StartsWith(prefix) => starts_with(prefix),
            Self::NotStartsWith(prefix) => !starts_with(prefix),
        }
    }

    /// Whether every client would agree with [`Self::passes`] on this value. Clients differ on null
    /// and NaN.
    pub(super) fn is_undisputed_for(&self, value: Option<&Literal>) -> bool {
        match self {
            Self::IsNull | Self::NotNull => true,
            Self::IsNan | Self::NotNan => value.is_some(),
            _ => value.is_some_and(|value| !value.is_nan()),
        }
    }
}
