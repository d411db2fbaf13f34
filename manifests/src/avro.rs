//! Reads Avro records by Iceberg's field ids, because writers do not agree on the fields' names.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use nunatak_catalog::{ErrorKind, Result};
use serde_json::Value as Json;

/// The limit on a manifest or a manifest list, both in storage and once parsed.
pub(crate) const MAX_FILE_BYTES: usize = 256 << 20;

/// The result of parsing a file. The error completes the sentence "Cannot read FILE: …".
pub(crate) type Parsed<T> = std::result::Result<T, String>;

/// Runs a parser on a thread that may block, and names the file in its error.
pub(crate) async fn off_thread<T: Send + 'static>(
    file: &str,
    parse: impl FnOnce() -> Parsed<T> + Send + 'static,
) -> Result<T> {
    let parsed = tokio::task::spawn_blocking(parse)
        .await
        .unwrap_or_else(|_| Err("the reader failed".into()));
    parsed.map_err(|cause| ErrorKind::BadRequest.with(format!("Cannot read {file}: {cause}")))
}

/// Parses each record of an Avro file. `size` gives the memory that a parsed record takes. The sum
/// of those sizes is limited, because a small compressed file can expand to any size.
pub(crate) fn parse_records<T>(
    bytes: &[u8],
    parse: impl Fn(Record<'_>) -> Parsed<T>,
    size: fn(&T) -> usize,
) -> Parsed<Vec<T>> {
    let not_avro = |error: apache_avro::Error| format!("it is not valid Avro: {error}");
    let read = |bytes: &[u8]| {
        let reader = apache_avro::Reader::new(bytes).map_err(not_avro)?;
        let layout = Layout::of(reader.writer_schema());
        let mut records = Vec::new();
        let mut room = MAX_FILE_BYTES;
        for value in reader {
            let value = value.map_err(not_avro)?;
            let record = Record::new(&layout, &value).ok_or("it does not hold records")?;
            let record = parse(record)?;
            let too_large = || format!("it takes more than {MAX_FILE_BYTES} bytes in memory");
            room = room
                .checked_sub(size(&record).max(size_of::<T>()))
                .ok_or_else(too_large)?;
            records.push(record);
        }
        Ok(records)
    };
    read(bytes).or_else(|error| {
        with_fixed_as_bytes(bytes)
            .and_then(|mended| read(&mended).ok())
            .ok_or(error)
    })
}

/// Returns a copy of the file whose header declares each plain `fixed` type as `bytes`, or `None`
/// if it has no such type.
///
/// Java writes a length in front of a partition value of type `fixed`, which contradicts the file's
/// own header. `bytes` is the Avro type that has such a length.
fn with_fixed_as_bytes(file: &[u8]) -> Option<Vec<u8>> {
    let (magic, mut rest) = file.split_at_checked(4)?;
    let header_schema = Schema::map(Schema::Bytes).build();
    let reader = GenericDatumReader::builder(&header_schema).build().ok()?;
    let Value::Map(mut header) = reader.read_value(&mut rest).ok()? else {
        return None;
    };
    let Value::Bytes(text) = header.get_mut("avro.schema")? else {
        return None;
    };
    let declared: Json = serde_json::from_slice(text).ok()?;
    let mut mended = declared.clone();
    replace_fixed(&mut mended);
    if mended == declared {
        return None;
    }
    *text = mended.to_string().into();
    let writer = GenericDatumWriter::builder(&header_schema).build().ok()?;
    let header = writer.write_value_to_vec(Value::Map(header)).ok()?;
    Some([magic, &header, rest].concat())
}

fn replace_fixed(schema: &mut Json) {
    // Avro defines a named type once, and refers to it by its name from then on.
    let is_reference = schema
        .as_str()
        .is_some_and(|name| name.starts_with("fixed_"));
    let is_definition = schema["type"] == "fixed" && schema["logicalType"].is_null();
    if is_reference || is_definition {
        *schema = "bytes".into();
        return;
    }
    match schema {
        Json::Array(items) => items.iter_mut().for_each(replace_fixed),
        Json::Object(members) => {
            for (key, inner) in members {
                if key == "type" || key == "fields" {
                    replace_fixed(inner);
                }
            }
        }
        _ => {}
    }
}

/// A record's field ids in order, each with the layout of the records that the field holds, if any.
#[derive(Default)]
struct Layout(Vec<(Option<i64>, Layout)>);

impl Layout {
    fn of(schema: &Schema) -> Self {
        match schema {
            Schema::Record(record) => {
                let fields = record.fields.iter().map(|field| {
                    let id = field.custom_attributes.get("field-id");
                    (id.and_then(Json::as_i64), Self::of(&field.schema))
                });
                Self(fields.collect())
            }
            Schema::Array(array) => Self::of(&array.items),
            Schema::Union(union) => union
                .variants()
                .iter()
                .find(|variant| !matches!(variant, Schema::Null))
                .map(Self::of)
                .unwrap_or_default(),
            _ => Self::default(),
        }
    }
}

/// A field of a manifest or a manifest list: its id, and its name for errors.
#[derive(Clone, Copy)]
pub(crate) struct Field(pub i32, pub &'static str);

impl Field {
    fn malformed(self) -> String {
        format!("its {} (field {}) is missing or malformed", self.1, self.0)
    }
}

/// An Avro record whose fields can be looked up by id.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    layout: &'a Layout,
    fields: &'a [(String, Value)],
}

fn without_union(value: &Value) -> &Value {
    if let Value::Union(_, inner) = value {
        inner
    } else {
        value
    }
}

impl<'a> Record<'a> {
    fn new(layout: &'a Layout, value: &'a Value) -> Option<Self> {
        if let Value::Record(fields) = without_union(value) {
            Some(Self { layout, fields })
        } else {
            None
        }
    }

    fn find(self, id: i32) -> Option<(&'a Layout, &'a Value)> {
        let mut fields = self.layout.0.iter().zip(self.fields);
        let ((_, layout), (_, value)) = fields.find(|((own, _), _)| *own == Some(id.into()))?;
        Some((layout, without_union(value)))
    }

    /// Returns `None` only if the record has no such field. A null in the field is `Value::Null`.
    pub fn raw(self, id: i32) -> Option<&'a Value> {
        self.find(id).map(|(_, value)| value)
    }

    /// Returns `None` if the field is absent or null, and an error if it has another type.
    pub fn optional<T: FromAvro<'a>>(self, field: Field) -> Parsed<Option<T>> {
        let value = self
            .raw(field.0)
            .filter(|value| !matches!(value, Value::Null));
        value
            .map(|value| T::from_avro(value).ok_or_else(|| field.malformed()))
            .transpose()
    }

    pub fn required<T: FromAvro<'a>>(self, field: Field) -> Parsed<T> {
        self.optional(field)?.ok_or_else(|| field.malformed())
    }

    pub fn record(self, field: Field) -> Parsed<Self> {
        self.find(field.0)
            .and_then(|(layout, value)| Self::new(layout, value))
            .ok_or_else(|| field.malformed())
    }

    /// Returns the records in a list. A field that is absent or null counts as an empty list.
    pub fn records(self, field: Field) -> impl Iterator<Item = Parsed<Self>> {
        let lists = self
            .find(field.0)
            .into_iter()
            .filter_map(|(layout, value)| match value {
                Value::Array(items) => Some(items.iter().map(move |item| Self::new(layout, item))),
                _ => None,
            });
        lists
            .flatten()
            .map(move |record| record.ok_or_else(|| field.malformed()))
    }

    /// Returns the entries of a map whose keys are column ids. Avro stores it as a list of pairs.
    pub fn by_column<T: FromAvro<'a>>(
        self,
        field: Field,
    ) -> impl Iterator<Item = Parsed<(i32, T)>> {
        self.records(field).map(move |pair| {
            let [(_, key), (_, value)] = pair?.fields else {
                return Err(field.malformed());
            };
            let id = i32::from_avro(key).ok_or_else(|| field.malformed())?;
            let value = T::from_avro(without_union(value)).ok_or_else(|| field.malformed())?;
            Ok((id, value))
        })
    }
}

/// A Rust type that a field can be read as. The conversion gives `None` for a value of another
/// type.
pub(crate) trait FromAvro<'a>: Sized {
    fn from_avro(value: &'a Value) -> Option<Self>;
}

impl FromAvro<'_> for i64 {
    fn from_avro(value: &Value) -> Option<Self> {
        match *value {
            Value::Int(number) => Some(number.into()),
            Value::Long(number) => Some(number),
            _ => None,
        }
    }
}

impl FromAvro<'_> for i32 {
    fn from_avro(value: &Value) -> Option<Self> {
        i64::from_avro(value)?.try_into().ok()
    }
}

impl FromAvro<'_> for bool {
    fn from_avro(value: &Value) -> Option<Self> {
        if let Value::Boolean(flag) = *value {
            Some(flag)
        } else {
            None
        }
    }
}

impl<'a> FromAvro<'a> for &'a str {
    fn from_avro(value: &'a Value) -> Option<Self> {
        if let Value::String(text) = value {
            Some(text)
        } else {
            None
        }
    }
}

impl<'a> FromAvro<'a> for &'a [u8] {
    fn from_avro(value: &'a Value) -> Option<Self> {
        if let Value::Bytes(bytes) = value {
            Some(bytes)
        } else {
            None
        }
    }
}

impl<'a, T: FromAvro<'a>> FromAvro<'a> for Box<[T]> {
    fn from_avro(value: &'a Value) -> Option<Self> {
        let Value::Array(items) = value else {
            return None;
        };
        items
            .iter()
            .map(|item| T::from_avro(without_union(item)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use apache_avro::Writer;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fixed_value_with_a_length_in_front_is_read_as_java_meant_it() {
        let schema_with = |ty: Json| {
            let fields = json!([
                {"name": "value", "type": ty, "field-id": 1},
                {"name": "after", "type": "string", "field-id": 2},
            ]);
            json!({"type": "record", "name": "r", "fields": fields})
        };
        let declared = schema_with(json!({"type": "fixed", "name": "fixed_2", "size": 2}));
        let header = [(
            "avro.schema".into(),
            Value::Bytes(declared.to_string().into()),
        )];
        let header_schema = Schema::map(Schema::Bytes).build();
        let header_writer = GenericDatumWriter::builder(&header_schema).build().unwrap();
        let header = header_writer.write_value_to_vec(Value::Map(header.into()));
        let marker = [7; 16];
        let start = [b"Obj\x01", &header.unwrap()[..], &marker].concat();

        let actual = Schema::parse(schema_with("bytes".into())).unwrap();
        let mut writer = Writer::append_to(&actual, start, marker).unwrap();
        let record = Value::Record(vec![
            ("value".into(), Value::Bytes(vec![1, 3])),
            ("after".into(), "text".into()),
        ]);
        writer.unvalidated_append_value(record).unwrap();

        let parse = |record: Record<'_>| {
            let value: &[u8] = record.required(Field(1, "value"))?;
            let after: &str = record.required(Field(2, "after"))?;
            Ok(format!("{value:?} {after}"))
        };
        let records = parse_records(&writer.into_inner().unwrap(), parse, String::len);
        assert_eq!(records.unwrap(), ["[1, 3] text"]);
    }
}
