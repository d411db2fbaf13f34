//! How a table wants its Parquet files written.

use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::Properties;
use nunatak_metadata::properties::size;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;

/// A row group is held in memory until it is whole.
const MAX_ROW_GROUP_BYTES: u64 = 128 << 20;
const BLOOM_FILTER: &str = "write.parquet.bloom-filter-enabled.column.";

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
    let limit = |name: &str, usual: u64| {
        size(properties, &format!("write.parquet.{name}"))
            .unwrap_or(usual)
            .min(MAX_ROW_GROUP_BYTES) as usize
    };
    let settings = WriterProperties::builder()
        .set_compression(compression(properties).ok_or_else(unknown)?)
        .set_max_row_group_bytes(Some(limit("row-group-size-bytes", MAX_ROW_GROUP_BYTES)))
        .set_data_page_size_limit(limit("page-size-bytes", 1 << 20))
        .set_data_page_row_count_limit(limit("page-row-limit", 20_000))
        .set_dictionary_page_size_limit(limit("dict-size-bytes", 2 << 20))
        // The `iceberg` crate passes over a row group's shortened bounds, which would make the file's too narrow.
        .set_statistics_truncate_length(None);
    let filtered = properties
        .iter()
        .filter(|(_, on)| on.eq_ignore_ascii_case("true"))
        .filter_map(|(key, _)| key.strip_prefix(BLOOM_FILTER));
    let paths = filtered.map(|name| ColumnPath::new(name.split('.').map(str::to_owned).collect()));
    Ok(paths
        .fold(settings, |settings, path| {
            settings.set_column_bloom_filter_enabled(path, true)
        })
        .build())
}
