//! Reads Avro records by Iceberg's field ids, because writers do not agree on the fields' names.
//!
//! A small file can expand to any size, so every allocation is charged to an [`Allowance`] first.
//! That is why the decoding is our own: the Avro crate has only one limit, for the whole process.

mod container;
mod shape;

use apache_avro::types::Value;
use nunatak_catalog::memory::{Allowance, Held};
use nunatak_catalog::{Error, ErrorKind, Result, cpu};
use nunatak_storage::TableReader;

pub(crate) use container::{Ending, for_each_record};
use shape::Shape;

/// The limit on a manifest or a manifest list, both in storage and once parsed.
pub(crate) const MAX_FILE_BYTES: usize = 256 << 20;

/// The result of parsing a record. The error completes the sentence "Cannot read FILE: …".
pub(crate) type Parsed<T> = std::result::Result<T, String>;
/// The result of decoding a file.
pub(crate) type Decoded<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The file is at fault. The text completes the sentence "Cannot read FILE: …".
    Damaged(String),
    /// Something else has stopped the decoding, such as a lack of memory.
    Stopped(Error),
}

impl Failure {
    fn oversized() -> Self {
        Self::Damaged(format!(
            "it takes more than {MAX_FILE_BYTES} bytes in memory"
        ))
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Damaged(cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Stopped(error)
    }
}

fn not_avro(cause: &str) -> Failure {
    Failure::Damaged(format!("it is not valid Avro: {cause}"))
}

/// Runs a decoder on a thread that may block, and names the file in its error.
pub(crate) async fn off_thread<T: Send + 'static>(
    file: &str,
    decode: impl FnOnce() -> Decoded<T> + Send + 'static,
) -> Result<T> {
    let decoded = cpu::spawn(move || Ok(decode())).await?;
    decoded.map_err(|failure| match failure {
        Failure::Stopped(error) => error,
        Failure::Damaged(cause) => {
            ErrorKind::BadRequest.with(format!("Cannot read {file}: {cause}"))
        }
    })
}

/// Downloads a file and decodes it. Its bytes are charged for until that is done.
pub(crate) async fn read<T: Send + 'static>(
    reader: &TableReader,
    path: &str,
    allowance: &Allowance,
    decode: impl FnOnce(&[u8], &Allowance) -> Decoded<T> + Send + 'static,
) -> Result<T> {
    let download = match reader.download(path, MAX_FILE_BYTES).await {
        Ok(download) => download,
        // Clients would take a 404 to mean that the table or the plan is gone.
        Err(nunatak_storage::Error::NotFound(_)) => {
            let problem = format!("Cannot read {path}: it does not exist");
            return Err(ErrorKind::BadRequest.with(problem));
        }
        Err(other) => return Err(other.into()),
    };
    let charge = allowance.charge(download.size())?;
    let bytes = download.bytes().await?;
    let allowance = allowance.clone();
    off_thread(path, move || {
        let _stored = charge;
        decode(&bytes, &allowance)
    })
    .await
}

/// Parses each record of an Avro file, and keeps those for which `parse` returns something. `size`
/// gives the memory that a parsed record takes.
pub(crate) fn parse_records<T>(
    bytes: &[u8],
    allowance: &Allowance,
    mut parse: impl FnMut(Record<'_>) -> Parsed<Option<T>>,
    size: fn(&T) -> usize,
) -> Decoded<(Held<Vec<T>>, Ending)> {
    let mut charge = allowance.charge(0)?;
    let mut value = Vec::new();
    let ending = for_each_record(bytes, allowance, |record| {
        if let Some(parsed) = parse(record)? {
            charge.grow(size(&parsed) + size_of::<T>())?;
            value.push(parsed);
        }
        if charge.bytes() > MAX_FILE_BYTES {
            return Err(Failure::oversized());
        }
        Ok(())
    })?;
    Ok((Held { value, charge }, ending))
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
    shape: &'a Shape,
    fields: &'a [(String, Value)],
}

impl<'a> Record<'a> {
    fn new(shape: &'a Shape, value: &'a Value) -> Option<Self> {
        if let Value::Record(fields) = value {
            Some(Self { shape, fields })
        } else {
            None
        }
    }

    fn find(self, id: i32) -> Option<(&'a Shape, &'a Value)> {
        let mut fields = self.shape.fields().iter().zip(self.fields);
        let ((_, shape), (_, value)) = fields.find(|((own, _), _)| *own == Some(id.into()))?;
        Some((shape, value))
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
            .and_then(|(shape, value)| Self::new(shape, value))
            .ok_or_else(|| field.malformed())
    }

    /// Returns the records in a list. A field that is absent or null counts as an empty list.
    pub fn records(self, field: Field) -> impl Iterator<Item = Parsed<Self>> {
        let lists = self
            .find(field.0)
            .into_iter()
            .filter_map(|(shape, value)| match value {
                Value::Array(items) => Some(items.iter().map(move |item| Self::new(shape, item))),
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
            let value = T::from_avro(value).ok_or_else(|| field.malformed())?;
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
        items.iter().map(T::from_avro).collect()
    }
}

#[cfg(test)]
mod tests {
    use apache_avro::writer::datum::GenericDatumWriter;
    use apache_avro::{Codec, Decimal, DeflateSettings, Schema, Writer, ZstandardSettings};
    use nunatak_catalog::memory::Budget;
    use nunatak_catalog::memory::Share;
    use serde_json::{Value as Json, json};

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
            Ok(Some(format!("{value:?} {after}")))
        };
        let file = writer.into_inner().unwrap();
        let records = parse_records(&file, &Allowance::unlimited(), parse, String::len);
        assert_eq!(*records.unwrap().0, ["[1, 3] text"]);
    }

    fn record_of(ty: &Json) -> Json {
        json!({"type": "record", "name": "r", "fields": [{"name": "f", "type": ty, "field-id": 1}]})
    }

    /// Writes a file of one record with one field.
    fn file_of(ty: &Json, value: Value, codec: Codec) -> Vec<u8> {
        let schema = Schema::parse(record_of(ty)).unwrap();
        let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
        let record = Value::Record(vec![("f".into(), value)]);
        writer.unvalidated_append_value(record).unwrap();
        writer.into_inner().unwrap()
    }

    fn first_value(file: &[u8], allowance: &Allowance) -> Decoded<Value> {
        let parse = |record: Record<'_>| Ok(record.raw(1).cloned());
        let (mut values, _) = parse_records(file, allowance, parse, |_| 0)?;
        Ok(values.value.pop().unwrap_or(Value::Null))
    }

    fn compressions() -> [Codec; 3] {
        [
            Codec::Deflate(DeflateSettings::default()),
            Codec::Snappy,
            Codec::Zstandard(ZstandardSettings::default()),
        ]
    }

    #[test]
    fn each_type_is_read_as_the_avro_crate_writes_it_with_each_codec() {
        let id = uuid::Uuid::from_u128(7 << 100);
        let decimal = Value::Decimal(Decimal::new([0xff, 1]).unwrap());
        let same = |ty: Json, value: Value| (ty, value.clone(), value);
        let cases = [
            same(json!("boolean"), true.into()),
            same(json!("int"), i32::MIN.into()),
            same(json!("long"), i64::MIN.into()),
            same(json!("long"), i64::MAX.into()),
            same(json!("float"), 1.5f32.into()),
            same(json!("double"), (-2.5f64).into()),
            same(json!("string"), "é".repeat(9000).into()),
            same(
                json!({"type": "array", "items": "long"}),
                Value::Array(vec![Value::Long(-1); 3]),
            ),
            same(
                json!({"type": "string", "logicalType": "uuid"}),
                Value::Uuid(id),
            ),
            same(
                json!({"type": "fixed", "name": "d", "size": 2, "logicalType": "decimal", "precision": 4}),
                decimal,
            ),
            (
                json!({"type": "int", "logicalType": "date"}),
                Value::Date(9),
                Value::Int(9),
            ),
            (json!(["null", "int"]), Some(4).into(), Value::Int(4)),
            (
                json!({"type": "fixed", "name": "two", "size": 2}),
                Value::Fixed(2, vec![2, 3]),
                Value::Bytes(vec![2, 3]),
            ),
        ];
        for codec in compressions().into_iter().chain([Codec::Null]) {
            for (ty, written, read) in &cases {
                let file = file_of(ty, written.clone(), codec);
                let found = first_value(&file, &Allowance::unlimited());
                assert_eq!(found.unwrap(), *read, "{ty}");
            }
        }
    }

    #[test]
    fn a_file_cannot_expand_beyond_its_allowance() {
        let zeros = Value::Bytes(vec![0; 2 << 20]);
        let mut files = compressions()
            .map(|codec| file_of(&json!("bytes"), zeros.clone(), codec))
            .to_vec();
        // A null takes no room in the file at all.
        let nulls = Value::Array(vec![Value::Null; 100_000]);
        files.push(file_of(
            &json!({"type": "array", "items": "null"}),
            nulls,
            Codec::Null,
        ));
        for file in files {
            let share = Share::for_request(&Budget::new(2 << 20), "It");
            let Err(Failure::Stopped(error)) = first_value(&file, share.allowance()) else {
                panic!("a file of {} bytes was not refused", file.len());
            };
            assert_eq!(error.kind, ErrorKind::TooLarge);
        }
    }

    #[test]
    fn no_damage_to_a_file_makes_the_decoder_panic() {
        let ty = json!({"type": "array", "items": ["null", "string"]});
        let value = Value::Array(vec![Some("text").into(); 3]);
        for codec in compressions().into_iter().chain([Codec::Null]) {
            let whole = file_of(&ty, value.clone(), codec);
            let mut refused = 0;
            for index in 0..whole.len() {
                for byte in [0, 1, 0x7f, 0xff] {
                    let mut file = whole.clone();
                    file[index] = byte;
                    refused += usize::from(first_value(&file, &Allowance::unlimited()).is_err());
                }
                let cut = first_value(&whole[..index], &Allowance::unlimited());
                assert!(matches!(cut, Err(_) | Ok(Value::Null)));
            }
            assert!(refused > whole.len());
        }
    }

    #[test]
    fn names_cannot_make_a_schema_deeper_than_the_limit() {
        let chain = |length: usize| {
            let link = |n: usize| {
                let inner = if n == 0 {
                    "int".into()
                } else {
                    format!("r{}", n - 1)
                };
                json!({"type": {"type": "record", "name": format!("r{n}"), "fields": [{"type": inner}]}})
            };
            let fields: Vec<_> = (0..length).map(link).collect();
            let schema = json!({"type": "record", "name": "top", "fields": fields});
            shape::Compiler::default().compile(&schema).is_ok()
        };
        assert!(chain(20));
        assert!(!chain(40));
    }
}
