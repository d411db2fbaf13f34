//! Reads one Parquet file in the table's current schema, without the rows that position deletes
//! name.

use std::sync::Arc;

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::Fields;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use iceberg::Runtime;
use iceberg::arrow::{
    ArrowFileReader, ArrowReader, ArrowReaderBuilder, arrow_type_to_type, schema_to_arrow_schema,
};
use iceberg::io::{FileIO, FileMetadata};
use iceberg::metadata_columns::{RESERVED_FIELD_ID_FILE, is_metadata_field};
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataContentType, DataFileFormat, NestedField, Schema, SchemaRef};
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::Result;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as Physical;

use super::conform::{conform_all, fits, id_of, index_of};
use super::io::failure;
use crate::plan::LiveFile;

const BATCH_ROWS: usize = 4096;

/// The columns to read, as an Iceberg schema and as Arrow fields. They are some of the table's
/// columns, which may be followed by those of row lineage.
pub(super) struct Projection {
    pub schema: SchemaRef,
    pub fields: Fields,
}

impl Projection {
    pub fn new(fields: impl IntoIterator<Item = Arc<NestedField>>) -> Result<Self> {
        let unusable = |error: iceberg::Error| failure("use the table's schema", &error);
        let schema = Schema::builder()
            .with_fields(fields)
            .build()
            .map_err(unusable)?;
        Ok(Self {
            fields: schema_to_arrow_schema(&schema).map_err(unusable)?.fields,
            schema: Arc::new(schema),
        })
    }

    /// Returns the table's columns of this projection, with the types that a file stores them in.
    /// The error is the reason why the file cannot be rewritten.
    fn as_stored(&self, stored: &Fields) -> Result<SchemaRef, &'static str> {
        const UNKNOWN_TYPE: &str = "they store a column in a way that the server cannot convert";
        let columns = self.schema.as_struct().fields().iter().zip(&self.fields);
        let fields = columns
            .filter(|(field, _)| !is_metadata_field(field.id))
            .map(|(field, wanted)| {
                let Some(index) = index_of(Some(field.id), stored) else {
                    return Ok(Arc::clone(field));
                };
                let stored_type = stored[index].data_type();
                if !fits(stored_type, wanted.data_type()) {
                    return Err(UNKNOWN_TYPE);
                }
                let ty = arrow_type_to_type(stored_type).map_err(|_| UNKNOWN_TYPE)?;
                Ok(Arc::new(NestedField::optional(field.id, &field.name, ty)))
            });
        let fields = fields.collect::<Result<Vec<_>, &str>>()?;
        Schema::builder()
            .with_fields(fields)
            .build()
            .map(Arc::new)
            .map_err(|_| UNKNOWN_TYPE)
    }
}

pub(super) struct Reader {
    io: FileIO,
    /// This reader caches the position deletes that it has read, which the files of a partition can
    /// share.
    rows: ArrowReader,
}

/// Describes a position delete file or a deletion vector to the `iceberg` crate. Returns `None` for
/// any other file.
fn position_deletes(LiveFile { entry, listed }: &LiveFile) -> Option<FileScanTaskDeleteFile> {
    if entry.content != Content::PositionDeletes {
        return None;
    }
    let deletes = entry.deletes.as_ref()?;
    Some(FileScanTaskDeleteFile {
        file_path: entry.path.to_string(),
        file_size_in_bytes: entry.size.unsigned_abs(),
        file_type: DataContentType::PositionDeletes,
        file_format: if entry.format == FileFormat::Puffin {
            DataFileFormat::Puffin
        } else {
            DataFileFormat::Parquet
        },
        partition_spec_id: listed.spec_id,
        equality_ids: None,
        referenced_data_file: deletes.target.as_deref().map(str::to_owned),
        content_offset: deletes.offset,
        content_size_in_bytes: deletes.length,
        record_count: Some(entry.records.unsigned_abs()),
        key_metadata: None,
    })
}

impl Reader {
    pub fn new(io: FileIO) -> Self {
        let rows = ArrowReaderBuilder::new(io.clone(), Runtime::current())
            .with_data_file_concurrency_limit(1);
        Self {
            io,
            rows: rows.with_batch_size(BATCH_ROWS).build(),
        }
    }

    /// Reads a file's footer. The inner result is the schema to read the file with, or the reason
    /// why the file cannot be rewritten. The file has to store every column whose id is in
    /// `needed`.
    pub async fn inspect(
        &self,
        LiveFile { entry, .. }: &LiveFile,
        wanted: &Projection,
        needed: &[i32],
    ) -> Result<Result<SchemaRef, &'static str>> {
        let what = format!("read {}", entry.path);
        let open = async { self.io.new_input(&*entry.path)?.reader().await };
        let source = open.await.map_err(|error| failure(&what, &error))?;
        let mut file = ArrowFileReader::new(
            FileMetadata {
                size: entry.size.unsigned_abs(),
            },
            source,
        );
        let footer = ArrowReaderMetadata::load_async(&mut file, Default::default())
            .await
            .map_err(|error| failure(&what, &error))?;
        let stored = footer.schema().fields();
        let leaves = footer.parquet_schema().columns();
        let is_stored = |id: &i32| {
            leaves
                .iter()
                .map(|leaf| leaf.self_type().get_basic_info())
                .any(|leaf| leaf.has_id() && leaf.id() == *id)
        };
        Ok(if stored.iter().any(|field| id_of(field).is_none()) {
            Err("they have no field ids")
        } else if leaves
            .iter()
            .any(|leaf| leaf.physical_type() == Physical::INT96)
        {
            Err("they have INT96 timestamps")
        } else if !needed.iter().all(is_stored) {
            Err("they lack a column that they are partitioned or deleted by")
        } else if footer.metadata().file_metadata().num_rows() != entry.records {
            Err("their manifests give another number of rows")
        } else {
            wanted.as_stored(stored)
        })
    }

    /// Streams a file's rows as the columns `wanted`. `stored` is the schema from
    /// [`Self::inspect`]. Of `deletes`, only position deletes and deletion vectors are applied.
    pub fn rows<'a>(
        &self,
        file: &'a LiveFile,
        deletes: &[LiveFile],
        stored: SchemaRef,
        wanted: &'a Projection,
    ) -> Result<impl Stream<Item = Result<RecordBatch>> + use<'a>> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            failure(&format!("read {}", file.entry.path), error)
        };
        // `_file` is asked for although it is not used. With a constant column in the projection,
        // the `iceberg` crate never falls back on matching the other columns by position.
        let ids = wanted
            .fields
            .iter()
            .filter_map(|field| id_of(field))
            .chain([RESERVED_FIELD_ID_FILE]);
        let task: iceberg::Result<FileScanTask> = FileScanTask::builder()
            .with_data_file_path(file.entry.path.to_string())
            .with_data_file_format(DataFileFormat::Parquet)
            .with_file_size_in_bytes(file.entry.size.unsigned_abs())
            .with_start(0)
            .with_length(0)
            .with_first_row_id(file.entry.first_row_id(&file.listed))
            .with_data_sequence_number(Some(file.sequence_number()?))
            .with_schema(stored)
            .with_project_field_ids(ids.collect())
            .with_deletes(deletes.iter().filter_map(position_deletes).collect())
            .with_case_sensitive(true)
            .build();
        let batches = self
            .rows
            .clone()
            .read(stream::iter([task]).boxed())
            .map_err(|error| failed(&error))?
            .stream();
        Ok(batches
            .map_err(move |error| failed(&error))
            .map(move |batch| {
                conform_all(&StructArray::from(batch?), &wanted.fields)
                    .map(RecordBatch::from)
                    .map_err(|error| failed(&error))
            }))
    }
}
