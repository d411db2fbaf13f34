//! Translates a table's `write.parquet.*` properties into settings for the Parquet writer.

use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::Properties;
use nunatak_metadata::properties::size;
use nunatak_metadata::table::TableMetadata;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};

/// A row group is held in memory until it is complete, so the table's sizes are capped at this.
const MAX_ROW_GROUP_BYTES: u64 = 128 << 20;
/// The footer holds two bounds for each column chunk, and stays in memory until the file ends.
const MAX_BOUND_BYTES: usize = 1024;
const BLOOM_FILTER: &str = "write.parquet.bloom-filter-";

/// Returns `None` if the codec is unknown, or if it has no such level.
fn compression(properties: &Properties) -> Option<Compression> {
    let level = properties
        .get("write.parquet.compression-level")
        .and_then(|level| level.trim().parse::<u16>().ok());
    let codec = properties
        .get("write.parquet.compression-codec")
        .map(|codec| codec.to_ascii_lowercase());
    // A new table gets the property, set to zstd. One without it is older, and Java gives it gzip.
    Some(match codec.as_deref().unwrap_or("gzip") {
        "zstd" => Compression::ZSTD(ZstdLevel::try_new(level.unwrap_or(3).into()).ok()?),
        "gzip" => Compression::GZIP(GzipLevel::try_new(level.unwrap_or(6).into()).ok()?),
        "brotli" => Compression::BROTLI(BrotliLevel::try_new(level.unwrap_or(1).into()).ok()?),
        "snappy" => Compression::SNAPPY,
        "lz4" => Compression::LZ4,
        "lz4_raw" => Compression::LZ4_RAW,
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        _ => return None,
    })
}

pub(super) fn for_parquet(
    table: &TableMetadata,
    schema: &SchemaDescriptor,
) -> Result<WriterProperties> {
    let properties = table.properties();
    let unknown = || {
        ErrorKind::Unsupported
            .with("The table's write.parquet.compression-codec, or its level, is unknown")
    };
    let limit = |name: &str, default: u64| {
        size(properties, &format!("write.parquet.{name}"))
            .unwrap_or(default)
            .min(MAX_ROW_GROUP_BYTES) as usize
    };
    let mut settings = WriterProperties::builder()
        .set_compression(compression(properties).ok_or_else(unknown)?)
        .set_max_row_group_bytes(Some(limit("row-group-size-bytes", MAX_ROW_GROUP_BYTES)))
        .set_data_page_size_limit(limit("page-size-bytes", 1 << 20))
        .set_data_page_row_count_limit(limit("page-row-limit", 20_000))
        .set_dictionary_page_size_limit(limit("dict-size-bytes", 2 << 20))
        .set_statistics_truncate_length(Some(MAX_BOUND_BYTES));
    if properties.keys().any(|key| key.starts_with(BLOOM_FILTER)) {
        let columns = table.current_schema()?.columns();
        for leaf in schema.columns() {
            let info = leaf.self_type().get_basic_info();
            let id = Some(info)
                .filter(|info| info.has_id())
                .map(|info| info.id());
            let column = id.and_then(|id| columns.by_id(id));
            if let Some(filter) = column.and_then(|column| bloom_filter(properties, &column.name)) {
                settings = settings
                    .set_column_bloom_filter_fpp(leaf.path().clone(), filter.false_positives)
                    .set_column_bloom_filter_ndv(leaf.path().clone(), filter.distinct_values);
            }
        }
    }
    Ok(settings.build())
}

struct BloomFilter {
    false_positives: f64,
    distinct_values: u64,
}

/// Returns the Bloom filter that the table wants for a column, if it wants one.
fn bloom_filter(properties: &Properties, column: &str) -> Option<BloomFilter> {
    let key = |setting: &str| format!("{BLOOM_FILTER}{setting}.column.{column}");
    let enabled = properties.get(&key("enabled"));
    enabled.filter(|enabled| enabled.eq_ignore_ascii_case("true"))?;
    let asked = properties.get(&key("fpp"));
    let asked = asked.and_then(|share| share.trim().parse::<f64>().ok());
    let false_positives = asked.filter(|share| *share > 0.0 && *share < 1.0);
    let false_positives = false_positives.unwrap_or(0.01);
    // The writer takes no size, so it is told the number of values that fill the largest filter.
    // Its filters have a power of two of bytes, and set eight bits for each value.
    let max_bytes = size(properties, &format!("{BLOOM_FILTER}max-bytes")).unwrap_or(1 << 20);
    let max_bytes = f64::from(1u32 << max_bytes.min(MAX_ROW_GROUP_BYTES).ilog2());
    let most_values = (-max_bytes * (1.0 - false_positives.powf(1.0 / 8.0)).ln()) as u64;
    let distinct_values = size(properties, &key("ndv")).unwrap_or(u64::MAX);
    Some(BloomFilter {
        false_positives,
        distinct_values: distinct_values.min(most_values).max(1),
    })
}

/// Returns what the encoder of one column keeps beside its values. Most of that is the tables of
/// Zstandard, which grow with its level. The other codecs keep next to nothing between two pages.
pub(super) fn encoder_bytes(settings: &WriterProperties) -> usize {
    match settings.compression(&ColumnPath::new(Vec::new())) {
        Compression::ZSTD(level) => match level.compression_level() {
            ..=3 => 1536 << 10,
            4..=6 => 4 << 20,
            _ => 18 << 20,
        },
        _ => 256 << 10,
    }
}
