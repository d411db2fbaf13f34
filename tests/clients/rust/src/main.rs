//! Does one thing to a table with iceberg-rust, for `tests/engines/test_go_and_rust.py`.
//!
//! It takes the same commands as the Go program beside it, and reads the catalog's properties from
//! its standard input. `connect.rs` is the code that docs/engines.md shows.

mod connect;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use futures_util::TryStreamExt;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{DataFile, DataFileFormat, NestedField, PrimitiveType, Schema};
use iceberg::table::Table;
use iceberg::transaction::{ApplyTransactionAction, Transaction};
use iceberg::writer::base_writer::data_file_writer::DataFileWriterBuilder;
use iceberg::writer::file_writer::ParquetWriterBuilder;
use iceberg::writer::file_writer::location_generator::{
    DefaultFileNameGenerator, DefaultLocationGenerator,
};
use iceberg::writer::file_writer::rolling_writer::RollingFileWriterBuilder;
use iceberg::writer::{IcebergWriter, IcebergWriterBuilder};
use iceberg::{Catalog, NamespaceIdent, TableCreation, TableIdent};
use parquet::file::properties::WriterProperties;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let catalog = connect::connect(read_properties()?).await?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["list", namespace] => list(&catalog, namespace).await,
        ["create", table] => create(&catalog, &identifier(table)?).await,
        ["append", table, id] => append(&catalog, &identifier(table)?, id.parse()?).await,
        ["read", table] => read(&catalog, &identifier(table)?).await,
        ["drop", table] => Ok(catalog.drop_table(&identifier(table)?).await?),
        _ => Err(format!("not a command: {arguments:?}").into()),
    }
}

fn read_properties() -> Result<HashMap<String, String>> {
    let text = std::io::read_to_string(std::io::stdin())?;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect())
}

fn identifier(dotted: &str) -> Result<TableIdent> {
    Ok(TableIdent::from_strs(dotted.split('.'))?)
}

async fn list(catalog: &impl Catalog, namespace: &str) -> Result {
    let namespace = NamespaceIdent::from_strs(namespace.split('.'))?;
    for table in catalog.list_tables(&namespace).await? {
        println!("{}", table.name());
    }
    Ok(())
}

async fn create(catalog: &impl Catalog, name: &TableIdent) -> Result {
    let fields = [
        NestedField::optional(1, "id", PrimitiveType::Long.into()).into(),
        NestedField::optional(2, "writer", PrimitiveType::String.into()).into(),
    ];
    let creation = TableCreation::builder()
        .name(name.name().to_owned())
        .schema(Schema::builder().with_fields(fields).build()?)
        .build();
    catalog.create_table(name.namespace(), creation).await?;
    Ok(())
}

async fn append(catalog: &impl Catalog, name: &TableIdent, id: i64) -> Result {
    let table = catalog.load_table(name).await?;
    let files = write_row(&table, id).await?;
    let transaction = Transaction::new(&table);
    let append = transaction.fast_append().add_data_files(files);
    append.apply(transaction)?.commit(catalog).await?;
    Ok(())
}

async fn write_row(table: &Table, id: i64) -> Result<Vec<DataFile>> {
    let schema = table.metadata().current_schema();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(vec![id])),
        Arc::new(StringArray::from(vec!["rust"])),
    ];
    let row = RecordBatch::try_new(Arc::new(schema_to_arrow_schema(schema)?), columns)?;
    let files = RollingFileWriterBuilder::new_with_default_file_size(
        ParquetWriterBuilder::new(WriterProperties::default(), schema.clone()),
        table.file_io().clone(),
        DefaultLocationGenerator::new(table.metadata())?,
        DefaultFileNameGenerator::new(format!("row-{id}"), None, DataFileFormat::Parquet),
    );
    let mut writer = DataFileWriterBuilder::new(files).build(None).await?;
    writer.write(row).await?;
    Ok(writer.close().await?)
}

async fn read(catalog: &impl Catalog, name: &TableIdent) -> Result {
    let table = catalog.load_table(name).await?;
    let mut batches = table.scan().build()?.to_arrow().await?;
    while let Some(batch) = batches.try_next().await? {
        let ids = batch["id"].as_primitive::<Int64Type>();
        let writers = batch["writer"].as_string::<i32>();
        for row in 0..batch.num_rows() {
            println!("{} {}", ids.value(row), writers.value(row));
        }
    }
    Ok(())
}
