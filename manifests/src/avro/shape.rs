//! Decodes Avro's binary encoding, and pays for each value before it is allocated.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Decimal;
use apache_avro::types::Value;
use nunatak_catalog::memory::Charge;
use serde_json::Value as Json;
use uuid::Uuid;

use super::{Decoded, Failure, MAX_FILE_BYTES, not_avro};
use crate::manifest_list::ALLOCATION_BYTES;

/// Decoding recurses, so a schema's depth is limited. That of a manifest is about six.
const MAX_DEPTH: usize = 32;
/// What a value takes in the list or the record that holds it.
const VALUE_BYTES: usize = size_of::<(String, Value)>();

/// What decoding needs to know of a schema.
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    UuidInString,
    Decimal(Arc<Shape>),
    Array(Arc<Shape>),
    Union(Vec<Arc<Shape>>),
    /// The fields, each with its Iceberg id. Their names are not kept.
    Record(Vec<(Option<i64>, Arc<Shape>)>),
    /// A type that Iceberg does not use. Its values are read past, and match no type of ours.
    Unused(Arc<Shape>),
}

/// Turns a schema's JSON into a [`Shape`].
#[derive(Default)]
pub(super) struct Compiler {
    /// Whether to take each plain `fixed` type for `bytes`.
    pub fixed_as_bytes: bool,
    /// Whether the schema has had a plain `fixed` type.
    pub has_plain_fixed: bool,
    /// The named types so far, each with the number of levels below it.
    named: HashMap<String, (Arc<Shape>, usize)>,
    /// The deepest level in the type that is being compiled.
    deepest: usize,
}

impl Compiler {
    pub fn compile(&mut self, schema: &Json) -> Decoded<Arc<Shape>> {
        self.shape(schema, "", 0)
    }

    fn reach(&mut self, depth: usize) -> Decoded<()> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(not_avro("its schema is nested too deeply"));
        }
        Ok(())
    }

    fn shape(&mut self, schema: &Json, namespace: &str, depth: usize) -> Decoded<Arc<Shape>> {
        self.reach(depth)?;
        if let Json::Array(variants) = schema {
            let variants = variants
                .iter()
                .map(|variant| self.shape(variant, namespace, depth + 1));
            return Ok(Arc::new(Shape::Union(variants.collect::<Decoded<_>>()?)));
        }
        let kind = match (schema, &schema["type"]) {
            (Json::String(kind), _) | (_, Json::String(kind)) => kind.as_str(),
            (_, Json::Null) => return Err(not_avro("its schema lacks a type")),
            (_, inner) => return self.shape(inner, namespace, depth + 1),
        };
        let shape = match (kind, schema["logicalType"].as_str()) {
            ("int" | "long", Some(logical)) if logical.ends_with("-millis") => {
                Shape::Unused(Arc::new(Shape::Long))
            }
            ("bytes", Some("decimal")) => Shape::Decimal(Arc::new(Shape::Bytes)),
            ("string", Some("uuid")) => Shape::UuidInString,
            ("null", _) => Shape::Null,
            ("boolean", _) => Shape::Boolean,
            ("int", _) => Shape::Int,
            ("long", _) => Shape::Long,
            ("float", _) => Shape::Float,
            ("double", _) => Shape::Double,
            ("bytes", _) => Shape::Bytes,
            ("string", _) => Shape::String,
            ("array", _) => Shape::Array(self.shape(&schema["items"], namespace, depth + 1)?),
            ("map", _) => {
                let values = self.shape(&schema["values"], namespace, depth + 1)?;
                Shape::Unused(Arc::new(Shape::map_of(values)))
            }
            ("record" | "fixed" | "enum", _) => return self.define(kind, schema, namespace, depth),
            (name, _) => return self.look_up(name, namespace, depth),
        };
        Ok(Arc::new(shape))
    }

    /// Compiles a named type, which later parts of the schema may refer to.
    fn define(
        &mut self,
        kind: &str,
        schema: &Json,
        namespace: &str,
        depth: usize,
    ) -> Decoded<Arc<Shape>> {
        let name = full_name(
            schema["name"].as_str().unwrap_or_default(),
            schema["namespace"].as_str().unwrap_or(namespace),
        );
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let outer_deepest = std::mem::replace(&mut self.deepest, depth);
        let shape = Arc::new(match kind {
            "fixed" => self.fixed(schema)?,
            "enum" => Shape::Unused(Arc::new(Shape::Int)),
            _ => {
                let fields = schema["fields"].as_array();
                let fields = fields.ok_or_else(|| not_avro("a record has no fields"))?;
                let fields = fields.iter().map(|field| {
                    let shape = self.shape(&field["type"], namespace, depth + 1)?;
                    Ok((field["field-id"].as_i64(), shape))
                });
                Shape::Record(fields.collect::<Decoded<_>>()?)
            }
        });
        let levels = self.deepest - depth;
        self.named.insert(name, (Arc::clone(&shape), levels));
        self.reach(outer_deepest)?;
        Ok(shape)
    }

    fn fixed(&mut self, schema: &Json) -> Decoded<Shape> {
        let size = schema["size"].as_u64().and_then(|n| n.try_into().ok());
        let fixed = Shape::Fixed(size.ok_or_else(|| not_avro("a fixed type has no size"))?);
        let logical = schema["logicalType"].as_str();
        self.has_plain_fixed |= logical.is_none();
        Ok(match logical {
            Some("decimal") => Shape::Decimal(Arc::new(fixed)),
            None if self.fixed_as_bytes => Shape::Bytes,
            _ => fixed,
        })
    }

    fn look_up(&mut self, name: &str, namespace: &str, depth: usize) -> Decoded<Arc<Shape>> {
        let found = self.named.get(&full_name(name, namespace));
        let found = found.or_else(|| self.named.get(name)).cloned();
        let (shape, levels) = found.ok_or_else(|| not_avro("its schema has an unknown type"))?;
        self.reach(depth + levels)?;
        Ok(shape)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

impl Shape {
    /// A map is encoded like a list of pairs.
    pub fn map_of(values: Arc<Self>) -> Self {
        let pair = Self::Record(vec![(None, Arc::new(Self::String)), (None, values)]);
        Self::Array(Arc::new(pair))
    }

    /// The fields of the records that a value of this shape is or holds.
    pub fn fields(&self) -> &[(Option<i64>, Arc<Self>)] {
        match self {
            Self::Record(fields) => fields,
            Self::Array(items) => items.fields(),
            Self::Union(variants) => variants
                .iter()
                .find(|variant| !matches!(***variant, Self::Null))
                .map_or(&[], |variant| variant.fields()),
            _ => &[],
        }
    }

    /// Decodes one value from the front of `input`. A union gives the value inside it.
    pub fn decode(&self, input: &mut Input<'_>, memory: &mut Charge) -> Decoded<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Boolean => match input.array()? {
                [flag @ (0 | 1)] => Value::Boolean(flag == 1),
                _ => return Err(not_avro("a boolean is malformed")),
            },
            Self::Int => {
                let number = input.long()?.try_into();
                Value::Int(number.map_err(|_| not_avro("an int is too large"))?)
            }
            Self::Long => Value::Long(input.long()?),
            Self::Float => Value::Float(f32::from_le_bytes(input.array()?)),
            Self::Double => Value::Double(f64::from_le_bytes(input.array()?)),
            Self::Bytes => Value::Bytes(copy(input.bytes()?, memory)?),
            Self::Fixed(size) => Value::Bytes(copy(input.take(*size)?, memory)?),
            Self::String => {
                let text = String::from_utf8(copy(input.bytes()?, memory)?);
                Value::String(text.map_err(|_| not_avro("a string is not UTF-8"))?)
            }
            Self::UuidInString => {
                let bytes = input.bytes()?;
                let id = Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes));
                Value::Uuid(id.map_err(|_| not_avro("a UUID is malformed"))?)
            }
            Self::Decimal(stored) => match stored.decode(input, memory)? {
                Value::Bytes(bytes) => {
                    Value::Decimal(Decimal::new(bytes).map_err(|_| not_avro("a decimal is empty"))?)
                }
                other => other,
            },
            Self::Array(items) => Value::Array(items.decode_list(input, memory)?),
            Self::Union(variants) => {
                let variant = variants.get(input.length()?);
                let variant = variant.ok_or_else(|| not_avro("a union has no such variant"))?;
                return variant.decode(input, memory);
            }
            Self::Record(fields) => {
                pay(memory, fields.len() * VALUE_BYTES)?;
                let mut values = Vec::with_capacity(fields.len());
                for (_, field) in fields {
                    values.push((String::new(), field.decode(input, memory)?));
                }
                Value::Record(values)
            }
            Self::Unused(stored) => {
                stored.decode(input, memory)?;
                Value::Enum(0, String::new())
            }
        })
    }

    fn decode_list(&self, input: &mut Input<'_>, memory: &mut Charge) -> Decoded<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            let count = input.long()?;
            if count == 0 {
                return Ok(items);
            }
            // After a negative count comes the size in bytes of that run of items.
            if count < 0 {
                input.length()?;
            }
            let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
            pay(memory, count.saturating_mul(VALUE_BYTES))?;
            items.reserve(count);
            for _ in 0..count {
                items.push(self.decode(input, memory)?);
            }
        }
    }
}

fn pay(memory: &mut Charge, bytes: usize) -> Decoded<()> {
    if bytes.saturating_add(memory.bytes()) > MAX_FILE_BYTES {
        return Err(Failure::oversized());
    }
    Ok(memory.grow(bytes + ALLOCATION_BYTES)?)
}

fn copy(bytes: &[u8], memory: &mut Charge) -> Decoded<Vec<u8>> {
    pay(memory, bytes.len())?;
    Ok(bytes.to_vec())
}

/// The bytes that are still to be decoded.
#[derive(Clone, Copy)]
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        let taken = self.0.split_off(..length);
        taken.ok_or_else(|| not_avro("it ends too early"))
    }

    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    /// Reads a number that has seven bits in each byte, lowest first.
    pub fn unsigned(&mut self) -> Decoded<u64> {
        let mut number = 0;
        let mut shift = 0;
        while let [byte, rest @ ..] = self.0
            && shift < u64::BITS
        {
            self.0 = rest;
            number |= u64::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(not_avro("a number does not end"))
    }

    fn long(&mut self) -> Decoded<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    pub fn length(&mut self) -> Decoded<usize> {
        usize::try_from(self.long()?).map_err(|_| not_avro("a length is negative"))
    }

    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }
}
