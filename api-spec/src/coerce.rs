//! Reads a scalar that was sent as another JSON type, as Java's catalogs do: `"true"` for a boolean,
//! `"1"` for a number, and `2` or `true` for a property's value. Scripts that were written against
//! Polaris, among them its own guides, rely on that.
//!
//! A field opts in with `#[serde(deserialize_with = "coerce::value")]`.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use nunatak_metadata::properties::Properties;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::StringMap;

/// A type whose scalars may be sent as any JSON scalar.
pub trait Coercible: Sized {
    /// The same shape, with each scalar wrapped in [`Coerced`].
    type Lenient: for<'de> Deserialize<'de>;

    fn from_lenient(lenient: Self::Lenient) -> Self;
}

pub fn value<'de, D: Deserializer<'de>, T: Coercible>(deserializer: D) -> Result<T, D::Error> {
    T::Lenient::deserialize(deserializer).map(T::from_lenient)
}

/// A scalar that can be read from the text of any other.
pub trait Scalar: std::str::FromStr {
    const EXPECTED: &str;

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Scalar for String {
    const EXPECTED: &str = "a string";
}

impl Scalar for bool {
    const EXPECTED: &str = "a boolean";

    fn from_text(text: &str) -> Option<Self> {
        text.to_ascii_lowercase().parse().ok()
    }
}

impl Scalar for i64 {
    const EXPECTED: &str = "a whole number";
}

impl Scalar for f64 {
    const EXPECTED: &str = "a number";
}

pub struct Coerced<T>(T);

impl<T: Scalar> Coercible for T {
    type Lenient = Coerced<T>;

    fn from_lenient(Coerced(scalar): Coerced<T>) -> Self {
        scalar
    }
}

impl<T: Coercible> Coercible for Option<T> {
    type Lenient = Option<T::Lenient>;

    fn from_lenient(lenient: Self::Lenient) -> Self {
        lenient.map(T::from_lenient)
    }
}

impl Coercible for StringMap {
    type Lenient = BTreeMap<String, Coerced<String>>;

    fn from_lenient(lenient: Self::Lenient) -> Self {
        let entries = lenient.into_iter();
        entries.map(|(key, Coerced(value))| (key, value)).collect()
    }
}

impl Coercible for Properties {
    type Lenient = IndexMap<String, Coerced<String>>;

    fn from_lenient(lenient: Self::Lenient) -> Self {
        let entries = lenient.into_iter();
        entries.map(|(key, Coerced(value))| (key, value)).collect()
    }
}

impl<'de, T: Scalar> Deserialize<'de> for Coerced<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(AnyScalar(PhantomData))
            .map(Self)
    }
}

struct AnyScalar<T>(PhantomData<T>);

impl<T: Scalar> Visitor<'_> for AnyScalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        let expected = T::EXPECTED;
        let invalid = || E::custom(format_args!("invalid value, expected {expected}"));
        T::from_text(text).ok_or_else(invalid)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<T, E> {
        // This form keeps the `.0` of a whole number, as it was sent.
        self.visit_str(&format!("{value:?}"))
    }
}
