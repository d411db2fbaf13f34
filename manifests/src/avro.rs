//! Avro records, read by Iceberg's field ids, since writers do not agree on the names.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use nunatak_catalog::{ErrorKind, Result};
use serde_json::Value as Json;

pub(crate) const MAX_FILE_BYTES: usize = 256 << 20;

/// Why a file cannot be read. It completes "Cannot read FILE: …".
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

/// `size` is the memory that a parsed record takes. A small file can expand to any size, so their sum is limited.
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
            let record = parse(
                Record::new(&layout, &value.map_err(not_avro)?)
                    .ok_or("it does not hold records")?,
            )?;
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

/// Java puts a length in front of a partition value of type `fixed`, against its own header. This gives the file
/// with a header that says so, if it has such a value.
fn with_fixed_as_bytes(file: &[u8]) -> Option<Vec<u8>> {
    fn mend(schema: &mut Json) {
        let is_named_again = schema
            .as_str()
            .is_some_and(|name| name.starts_with("fixed_"));
        match schema {
            _ if is_named_again
                || (schema["type"] == "fixed" && schema["logicalType"].is_null()) =>
            {
                *schema = "bytes".into()
            }
            Json::Array(items) => items.iter_mut().for_each(mend),
            Json::Object(members) => members
                .iter_mut()
                .filter(|(key, _)| ["type", "fields"].contains(&key.as_str()))
                .for_each(|(_, inner)| mend(inner)),
            _ => {}
        }
    }
    let (magic, mut rest) = file.split_at_checked(4)?;
    let header_schema = Schema::map(Schema::Bytes).build();
    let Value::Map(mut header) = GenericDatumReader::builder(&header_schema)
        .build()
        .ok()?
        .read_value(&mut rest)
        .ok()?
    else {
        return None;
    };
    let Value::Bytes(text) = header.get_mut("avro.schema")? else {
        return None;
    };
    let declared: Json = serde_json::from_slice(text).ok()?;
    let mut mended = declared.clone();
    mend(&mut mended);
    *text = (mended != declared).then(|| mended.to_string().into())?;
    let header = GenericDatumWriter::builder(&header_schema)
        .build()
        .ok()?
        .write_value_to_vec(Value::Map(header))
        .ok()?;
    Some([magic, &header, rest].concat())
}

/// A record's field ids in order, each with the layout of the records that the field holds, if any.
#[derive(Default)]
struct Layout(Vec<(Option<i64>, Layout)>);

impl Layout {
    fn of(schema: &Schema) -> Self {
        match schema {
            Schema::Record(record) => {
                let fields = record.fields.iter().map(|field| {
                    (
                        field
                            .custom_attributes
                            .get("field-id")
                            .and_then(Json::as_i64),
                        Self::of(&field.schema),
                    )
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

    /// `None` if there is no such field, which is not the same as a null in it.
    pub fn raw(self, id: i32) -> Option<&'a Value> {
        self.find(id).map(|(_, value)| value)
    }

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

    /// The records in a list, of which a null has none.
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

    /// The entries of a map from column ids, which Avro holds as a list of pairs.
    pub fn by_column<T: FromAvro<'a>>(
        self,
        field: Field,
    ) -> impl Iterator<Item = Parsed<(i32, T)>> {
        self.records(field).map(move |pair| {
            let [(_, key), (_, value)] = pair?.fields else {
                return Err(field.malformed());
            };
            i32::from_avro(key)
                .zip(T::from_avro(without_union(value)))
                .ok_or_else(|| field.malformed())
        })
    }
}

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
