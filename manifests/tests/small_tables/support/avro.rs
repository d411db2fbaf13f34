//! Writes and reads Avro files without the crate under test.

use std::fs;

use apache_avro::types::Value as Avro;
use apache_avro::{Reader, Schema, Writer};
use serde_json::{Value, json};

use super::{Column, File, local};

/// An Avro record together with its schema.
#[derive(Default)]
pub struct Record {
    schema: Vec<Value>,
    pub values: Vec<(String, Avro)>,
}

impl Record {
    pub fn required(&mut self, id: i32, name: &str, of: impl Into<Value>, value: impl Into<Avro>) {
        self.schema
            .push(json!({"name": name, "type": of.into(), "field-id": id}));
        self.values.push((name.into(), value.into()));
    }

    pub fn optional<T: Into<Avro>>(
        &mut self,
        id: i32,
        name: &str,
        of: impl Into<Value>,
        value: Option<T>,
    ) {
        self.required(id, name, json!(["null", of.into()]), value);
    }

    pub fn nested(&mut self, id: i32, name: &str, inner: Self) {
        let schema = inner.schema(&format!("r{id}"));
        self.required(id, name, schema, Avro::Record(inner.values));
    }

    pub fn by_column<T: Into<Avro>>(
        &mut self,
        id: i32,
        of: &str,
        file: &File,
        pick: fn(Column) -> Option<T>,
    ) {
        let fields = json!([{"name": "key", "type": "int"}, {"name": "value", "type": of}]);
        let pair = json!({"type": "record", "name": format!("pair{id}"), "fields": fields});
        let pairs = file.columns.iter().filter_map(|(id, column)| {
            let key = ("key".into(), Avro::Int(*id));
            let value = ("value".into(), pick(column.clone())?.into());
            Some(Avro::Record(vec![key, value]))
        });
        // The name is not the specification's, because readers have to go by the id.
        let name = format!("map{id}");
        self.optional(id, &name, array(pair), Some(Avro::Array(pairs.collect())));
    }

    pub fn schema(&self, name: &str) -> Value {
        json!({"type": "record", "name": name, "fields": self.schema})
    }
}

pub fn array(items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into()})
}

/// Writes each record in a block of its own, so that a test can cut the file between two.
pub fn write_avro(location: &str, schema: Value, records: Vec<Avro>) -> i64 {
    let schema = Schema::parse(schema).unwrap();
    let mut writer = Writer::new(&schema, Vec::new()).unwrap();
    for record in records {
        let record = record.resolve(&schema).unwrap();
        writer.unvalidated_append_value(record).unwrap();
        writer.flush().unwrap();
    }
    let bytes = writer.into_inner().unwrap();
    fs::write(local(location), &bytes).unwrap();
    bytes.len() as i64
}

pub fn read_avro(location: &str) -> Vec<Avro> {
    let bytes = fs::read(local(location)).unwrap();
    let records = Reader::new(&bytes[..]).unwrap();
    records.map(|record| record.unwrap()).collect()
}

/// Returns a field of an Avro record, without the union around it.
pub fn field<'a>(record: &'a Avro, name: &str) -> &'a Avro {
    let Avro::Record(fields) = record else {
        panic!("{record:?} is not a record");
    };
    match &fields.iter().find(|(own, _)| own == name).unwrap().1 {
        Avro::Union(_, value) => value,
        value => value,
    }
}

pub fn number(record: &Avro, name: &str) -> i64 {
    match field(record, name) {
        Avro::Int(number) => (*number).into(),
        Avro::Long(number) => *number,
        other => panic!("{name} is {other:?}"),
    }
}

pub fn text<'a>(record: &'a Avro, name: &str) -> &'a str {
    match field(record, name) {
        Avro::String(text) => text,
        other => panic!("{name} is {other:?}"),
    }
}

/// Cuts the last block off an Avro file. What is left is still valid Avro.
pub fn cut_last_block(location: &str) {
    let bytes = fs::read(local(location)).unwrap();
    let (rest, marker) = bytes.split_at(bytes.len() - 16);
    let previous = rest.windows(16).rposition(|window| window == marker);
    fs::write(local(location), &bytes[..previous.unwrap() + 16]).unwrap();
}

/// Writes a small Avro file again with all its records in one block, as engines do.
pub fn join_blocks(location: &str) {
    let bytes = fs::read(local(location)).unwrap();
    let schema = Reader::new(&bytes[..]).unwrap().writer_schema().clone();
    let mut writer = Writer::new(&schema, Vec::new()).unwrap();
    for record in read_avro(location) {
        writer.unvalidated_append_value(record).unwrap();
    }
    fs::write(local(location), writer.into_inner().unwrap()).unwrap();
}
