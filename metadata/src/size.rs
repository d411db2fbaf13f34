//! Works out how much memory parsed metadata takes, for callers that keep to a budget.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde_json::Value;

use crate::UnknownKeys;
use crate::partition::{PartitionField, PartitionSpec};
use crate::schema::{Field, ListType, MapType, NestedType, Primitive, Schema, StructType, Type};
use crate::snapshot::SnapshotRef;
use crate::sort::{SortField, SortOrder};
use crate::statistics::{BlobMetadata, PartitionStatisticsFile, StatisticsFile};
use crate::table::{EncryptionKey, MetadataLogEntry, SnapshotLogEntry};
use crate::transform::SourceTransform;
use crate::view::{Representation, VersionLogEntry, ViewVersion};

/// What the allocator adds to an allocation, on average, by rounding it up.
pub(crate) const ALLOCATION_BYTES: usize = 16;
/// What a map takes for each entry besides its key and value: the hash, and a slot in its index.
const MAP_ENTRY_BYTES: usize = 24;
/// A map that has any entries has room for this many.
const SMALLEST_MAP: usize = 3;

/// A place for one value of the caller's, which is dropped with the last version of a table or view
/// that shares it. The next version shares it with the one that it was made from, as it shares most
/// of that one's memory. So it suits a reservation of that memory.
#[derive(Debug, Clone, Default)]
pub struct Companion(Arc<OnceLock<AssertUnwindSafe<Box<dyn Any + Send + Sync>>>>);

impl Companion {
    /// Returns the value, which `make` makes the first time. Returns `None` if the place holds a
    /// value of another type.
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Option<&T> {
        let value = self.0.get_or_init(|| AssertUnwindSafe(Box::new(make())));
        value.0.downcast_ref()
    }
}

/// The bytes that a value owns beyond its own `size_of`.
pub(crate) trait HeapSize {
    fn heap_size(&self) -> usize;
}

/// Implements [`HeapSize`] as the sum over the named fields.
macro_rules! sum_of_fields {
    ($($type:ty: $($field:ident),+;)+) => {
        $(impl HeapSize for $type {
            fn heap_size(&self) -> usize {
                0 $(+ self.$field.heap_size())+
            }
        })+
    };
}

sum_of_fields! {
    Schema: identifier_field_ids, fields, unknown;
    Field: name, field_type, doc, initial_default, write_default, unknown;
    StructType: fields, unknown;
    ListType: element, unknown;
    MapType: key, value, unknown;
    SourceTransform: transform, source_ids;
    PartitionSpec: fields, unknown;
    PartitionField: name, source, unknown;
    SortOrder: fields, unknown;
    SortField: source, unknown;
    SnapshotRef: unknown;
    SnapshotLogEntry: unknown;
    MetadataLogEntry: metadata_file, unknown;
    EncryptionKey: key_id, encrypted_key_metadata, encrypted_by_id, properties, unknown;
    StatisticsFile: statistics_path, blob_metadata, unknown;
    BlobMetadata: blob_type, fields, properties, unknown;
    PartitionStatisticsFile: statistics_path, unknown;
    ViewVersion: summary, default_catalog, default_namespace, representations, unknown;
    Representation: representation_type, sql, dialect, unknown;
    VersionLogEntry: unknown;
}

impl HeapSize for i32 {
    fn heap_size(&self) -> usize {
        0
    }
}

impl HeapSize for String {
    fn heap_size(&self) -> usize {
        self.capacity() + ALLOCATION_BYTES
    }
}

impl<T: HeapSize> HeapSize for Option<T> {
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, T::heap_size)
    }
}

impl<T: HeapSize> HeapSize for Arc<T> {
    fn heap_size(&self) -> usize {
        ALLOCATION_BYTES + size_of::<T>() + T::heap_size(self)
    }
}

impl<T: HeapSize> HeapSize for Vec<T> {
    fn heap_size(&self) -> usize {
        self.capacity() * size_of::<T>() + self.iter().map(T::heap_size).sum::<usize>()
    }
}

fn size_of_map<'a, V: HeapSize + 'a>(
    entries: impl ExactSizeIterator<Item = (&'a String, &'a V)>,
) -> usize {
    if entries.len() == 0 {
        return 0;
    }
    // A map grows by doubling, and so has half as many places again as entries, on average.
    let places = (entries.len() * 3 / 2).max(SMALLEST_MAP);
    let owned: usize = entries
        .map(|(key, value)| key.heap_size() + value.heap_size())
        .sum();
    places * (size_of::<(String, V)>() + MAP_ENTRY_BYTES) + owned
}

impl<V: HeapSize> HeapSize for IndexMap<String, V> {
    fn heap_size(&self) -> usize {
        size_of_map(self.iter())
    }
}

impl HeapSize for UnknownKeys {
    fn heap_size(&self) -> usize {
        size_of_map(self.iter())
    }
}

impl HeapSize for Value {
    fn heap_size(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) => 0,
            Self::String(text) => text.heap_size(),
            Self::Array(items) => items.heap_size(),
            Self::Object(entries) => entries.heap_size(),
        }
    }
}

impl HeapSize for Type {
    fn heap_size(&self) -> usize {
        let nested = match self {
            Self::Primitive(Primitive::Unrecognized(text)) => return text.heap_size(),
            Self::Primitive(Primitive::Geometry { crs } | Primitive::Geography { crs, .. }) => {
                return crs.heap_size();
            }
            Self::Primitive(_) => return 0,
            Self::Nested(nested) => nested.as_ref(),
        };
        let inside = match nested {
            NestedType::Struct(members) => members.heap_size(),
            NestedType::List(list) => list.heap_size(),
            NestedType::Map(map) => map.heap_size(),
        };
        size_of::<NestedType>() + inside
    }
}
