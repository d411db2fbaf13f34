//! Writes Avro files whose fields carry Iceberg's ids.

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, Schema, Writer};
use nunatak_catalog::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use crate::avro::Field;

/// Gives a field of a record that is written from a `T`, or `None` if the value does not fit its type.
type Getter<'a, T> = Box<dyn Fn(&T) -> Option<Value> + 'a>;

/// A record's schema beside the way to fill it, so that the two cannot drift.
pub(super) struct Shape<'a, T> {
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

impl<'a, T> Shape<'a, T> {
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
        of: impl Into<Json>,
        get: impl Fn(&T) -> V + 'a,
    ) {
        self.fields
            .push(json!({"name": name, "type": of.into(), "field-id": id}));
        self.getters.push((
            name.into(),
            Box::new(move |source| Some(get(source).into())),
        ));
    }

    pub fn optional<V: Into<Value>>(
        &mut self,
        Field(id, name): Field,
        of: impl Into<Json>,
        get: impl Fn(&T) -> Option<V> + 'a,
    ) {
        self.optional_named((id, name), of.into(), move |source| {
            Some(get(source).into())
        });
    }

    /// `get` gives a union, or `None` if the value does not fit its type.
    pub fn optional_named(
        &mut self,
        (id, name): (i32, &str),
        of: Json,
        get: impl Fn(&T) -> Option<Value> + 'a,
    ) {
        self.fields
            .push(json!({"name": name, "type": ["null", of], "default": null, "field-id": id}));
        self.getters.push((name.into(), Box::new(get)));
    }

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

    pub fn record(&self, source: &T) -> Option<Value> {
        let fields = self
            .getters
            .iter()
            .map(|(name, get)| Some((name.clone(), get(source)?)));
        fields.collect::<Option<_>>().map(Value::Record)
    }

    /// Takes records until the file has about `size` bytes. Returns it, and how many it took.
    pub fn file(
        &self,
        header: &[(&str, String)],
        sources: &[T],
        size: u64,
    ) -> Result<(Vec<u8>, usize)> {
        // The header is written here, so that it has the schema as given, with the attributes that only Iceberg knows.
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
        while let Some(source) = sources
            .get(taken)
            .filter(|_| (writer.get_ref().len() as u64) < full)
        {
            let misfit = || {
                ErrorKind::BadRequest
                    .with("Cannot write a manifest: a file's partition does not fit its spec")
            };
            writer
                .unvalidated_append_value(self.record(source).ok_or_else(misfit)?)
                .map_err(unwritable)?;
            taken += 1;
        }
        Ok((writer.into_inner().map_err(unwritable)?, taken))
    }
}
