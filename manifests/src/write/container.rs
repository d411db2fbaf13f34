//! Writes Avro files whose fields carry Iceberg's ids.

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, Schema, Writer};
use nunatak_catalog::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use crate::avro::Field;

/// Gets the value of one field from a `T`, or `None` if the value does not fit the field's type.
type Getter<'a, T> = Box<dyn Fn(&T) -> Option<Value> + 'a>;

/// Encodes a `T` as an Avro record. Each field's schema is declared together with the function that
/// fills it, so that the two cannot drift apart.
pub(super) struct RecordEncoder<'a, T> {
    name: String,
    fields: Vec<Json>,
    getters: Vec<(String, Getter<'a, T>)>,
}

pub(super) fn list_of(element_id: i32, items: Json) -> Json {
    json!({"type": "array", "items": items, "element-id": element_id})
}

fn unwritable(error: apache_avro::Error) -> Error {
    ErrorKind::Internal.with(format!("Cannot write a manifest: {error}"))
}

impl<'a, T> RecordEncoder<'a, T> {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            fields: Vec::new(),
            getters: Vec::new(),
        }
    }

    pub fn required<V: Into<Value>>(
        &mut self,
        Field(id, name): Field,
        ty: impl Into<Json>,
        get: impl Fn(&T) -> V + 'a,
    ) {
        self.fields
            .push(json!({"name": name, "type": ty.into(), "field-id": id}));
        self.getters.push((
            name.into(),
            Box::new(move |source| Some(get(source).into())),
        ));
    }

    pub fn optional<V: Into<Value>>(
        &mut self,
        Field(id, name): Field,
        ty: impl Into<Json>,
        get: impl Fn(&T) -> Option<V> + 'a,
    ) {
        self.optional_named((id, name), ty.into(), move |source| {
            Some(get(source).into())
        });
    }

    /// Adds an optional field whose name is known only at run time. `get` returns an Avro union, or
    /// `None` if the value does not fit the field's type.
    pub fn optional_named(
        &mut self,
        (id, name): (i32, &str),
        ty: Json,
        get: impl Fn(&T) -> Option<Value> + 'a,
    ) {
        self.fields
            .push(json!({"name": name, "type": ["null", ty], "default": null, "field-id": id}));
        self.getters.push((name.into(), Box::new(get)));
    }

    /// Adds a field that is itself a record, filled from the same `T`.
    pub fn nested(&mut self, Field(id, name): Field, inner: Self)
    where
        T: 'a,
    {
        self.fields
            .push(json!({"name": name, "type": inner.schema(), "field-id": id}));
        self.getters
            .push((name.into(), Box::new(move |source| inner.record(source))));
    }

    pub fn schema(&self) -> Json {
        json!({"type": "record", "name": self.name, "fields": self.fields})
    }

    /// Returns `None` if a value does not fit its field.
    pub fn record(&self, source: &T) -> Option<Value> {
        let fields = self
            .getters
            .iter()
            .map(|(name, get)| Some((name.clone(), get(source)?)));
        fields.collect::<Option<_>>().map(Value::Record)
    }

    /// Encodes an Avro file, taking records from `sources` until they fill about `size` bytes.
    /// Returns the file and the number of records in it.
    pub fn file(
        &self,
        header: &[(&str, String)],
        sources: &[T],
        size: u64,
    ) -> Result<(Vec<u8>, usize)> {
        // We write the header ourselves, so that it holds the schema exactly as given, with the
        // attributes that only Iceberg knows.
        let schema = self.schema();
        let marker = Uuid::new_v4().into_bytes();
        let own = [
            ("avro.schema", schema.to_string()),
            ("avro.codec", "deflate".into()),
        ];
        let header: HashMap<_, _> = own
            .iter()
            .chain(header)
            .map(|(key, text)| (key.to_string(), Value::Bytes(text.clone().into())))
            .collect();
        let header = GenericDatumWriter::builder(&Schema::map(Schema::Bytes).build())
            .build()
            .and_then(|writer| writer.write_value_to_vec(Value::Map(header)))
            .map_err(unwritable)?;

        let start = [b"Obj\x01", &header[..], &marker].concat();
        let schema = Schema::parse(schema).map_err(unwritable)?;
        let full = start.len() as u64 + size;
        let mut writer = Writer::append_to_with_codec(
            &schema,
            start,
            Codec::Deflate(Default::default()),
            marker,
        )
        .map_err(unwritable)?;
        let mut taken = 0;
        for source in sources {
            if writer.get_ref().len() as u64 >= full {
                break;
            }
            let mismatch = || {
                ErrorKind::BadRequest
                    .with("Cannot write a manifest: a file's partition does not fit its spec")
            };
            writer
                .unvalidated_append_value(self.record(source).ok_or_else(mismatch)?)
                .map_err(unwritable)?;
            taken += 1;
        }
        Ok((writer.into_inner().map_err(unwritable)?, taken))
    }
}
