//! Translates a table's `write.parquet.*` properties into settings for the Parquet writer.

use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::Properties;
use nunatak_metadata::properties::size;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;

/// A row group is held in memory until it is complete, so the table's sizes are capped at this.
const MAX_ROW_GROUP_BYTES: u64 = 128 << 20;
/// The footer holds two bounds for each column chunk, and stays in memory until the file ends.
const MAX_BOUND_BYTES: usize = 1024;
const BLOOM_FILTER: &str = "write.parquet.bloom-filter-enabled.column.";

/// Returns `None` if the codec is unknown, or if it has no such level.
fn compression(properties: &Properties) -> Option<Compression> {
    let level = properties
        .get("write.parquet.compression-level")
        .and_then(|level| level.trim().parse::<u16>().ok());
    let codec = properties
        .get("write.parquet.compression-codec")
        .map(|codec| codec.to_ascii_lowercase());
    Some(match codec.as_deref().unwrap_or("zstd") {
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

pub(super) fn for_parquet(properties: &Properties) -> Result<WriterProperties> {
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
    for (key, value) in properties {
        if let Some(column) = key.strip_prefix(BLOOM_FILTER)
            && value.eq_ignore_ascii_case("true")
        {
            let path = ColumnPath::new(column.split('.').map(str::to_owned).collect());
            settings = settings.set_column_bloom_filter_enabled(path, true);
        }
    }
    Ok(settings.build())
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
