//! Column types and their JSON form.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use super::Primitive;
use crate::UnknownKeys;

/// A type name such as `long` or `decimal(9, 2)`, or a nested type.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Type {
    #[schema(value_type = String)]
    Primitive(Primitive),
    Nested(Box<NestedType>),
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum NestedType {
    Struct(StructType),
    List(ListType),
    Map(MapType),
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize, ToSchema)]
pub struct StructType {
    #[schema(no_recursion)]
    pub fields: Vec<Field>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ListType {
    pub element_id: i32,
    #[schema(no_recursion)]
    pub element: Type,
    pub element_required: bool,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct MapType {
    pub key_id: i32,
    #[schema(no_recursion)]
    pub key: Type,
    pub value_id: i32,
    #[schema(no_recursion)]
    pub value: Type,
    pub value_required: bool,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

/// A named member of a struct. An explicit `null` default is dropped, because Java cannot read one.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub field_type: Type,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_default: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_default: Option<Value>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

impl Type {
    pub fn as_primitive(&self) -> Option<&Primitive> {
        match self {
            Self::Primitive(primitive) => Some(primitive),
            Self::Nested(_) => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primitive(primitive) => primitive.fmt(f),
            Self::Nested(nested) => f.write_str(match **nested {
                NestedType::Struct(_) => "struct",
                NestedType::List(_) => "list",
                NestedType::Map(_) => "map",
            }),
        }
    }
}

impl Serialize for Primitive {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// This is not derived, because an untagged enum would replace every error with "matches no
/// variant".
impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TypeVisitor;

        impl<'de> Visitor<'de> for TypeVisitor {
            type Value = Type;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a type name, or a struct, list or map type")
            }

            fn visit_str<E>(self, name: &str) -> Result<Type, E> {
                Ok(Type::Primitive(Primitive::from_name(name)))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Type, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(map)).map(Type::Nested)
            }
        }

        deserializer.deserialize_any(TypeVisitor)
    }
}

/// Counts the fields at any depth.
pub(super) fn count_fields(fields: &[Field]) -> usize {
    fn inside(outer: &Type) -> usize {
        let Type::Nested(nested) = outer else {
            return 0;
        };
        match nested.as_ref() {
            NestedType::Struct(members) => count_fields(&members.fields),
            NestedType::List(list) => inside(&list.element),
            NestedType::Map(map) => inside(&map.key) + inside(&map.value),
        }
    }
    fields
        .iter()
        .map(|field| 1 + inside(&field.field_type))
        .sum()
}
