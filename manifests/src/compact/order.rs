//! The order in which a compaction writes rows.

use nunatak_api_spec::management::Z_ORDER;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::schema::{Column, Primitive};
use nunatak_metadata::sort::{NullOrder, SortDirection};
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;
use xxhash_rust::xxh3::xxh3_64;

use super::PREFIX;
use crate::manifest::Entry;
use crate::names::Names;

/// Each further column weakens the clustering of all the others.
const MAX_Z_COLUMNS: usize = 16;

pub(super) struct Order {
    pub kind: OrderKind,
    /// This is never empty.
    pub keys: Vec<OrderKey>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OrderKind {
    /// The table's sort order with this id.
    Sorted(i32),
    /// A curve through all the keys at once, so that a filter on any of them skips files.
    Z,
}

#[derive(Clone)]
pub(super) struct OrderKey {
    pub column: i32,
    /// The column's full name.
    pub name: String,
    pub ty: Primitive,
    pub transform: Transform,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

impl OrderKey {
    fn ascending(column: &Column<'_>) -> Result<Self> {
        let is_ordered = Transform::Identity.accepts(column.column_type) && !column.repeated;
        match column.column_type.as_primitive() {
            Some(ty) if is_ordered && *ty != Primitive::Unknown => Ok(Self {
                column: column.id,
                name: column.name.clone(),
                ty: ty.clone(),
                transform: Transform::Identity,
                is_descending: false,
                has_nulls_first: true,
            }),
            _ => Err(ErrorKind::BadRequest.with(format!(
                "Rows cannot be ordered by {}, which is {}",
                column.name,
                if column.repeated {
                    "inside a list or a map".into()
                } else {
                    format!("of the type {}", column.column_type)
                }
            ))),
        }
    }
}

impl Order {
    /// Returns the z-order over the columns `asked`, or else the one in the table's property, or
    /// else the table's sort order, if it has one.
    pub fn of(table: &TableMetadata, asked: Option<&[String]>) -> Result<Option<Self>> {
        if let Some(names) = asked {
            return Self::z(table, names.iter().map(String::as_str)).map(Some);
        }
        match table.properties().get(Z_ORDER) {
            Some(names) if !names.trim().is_empty() => {
                let order = Self::z(table, names.split(','));
                order
                    .map(Some)
                    .map_err(|error| ErrorKind::InvalidMetadata.with(format!("{Z_ORDER}: {error}")))
            }
            _ => Self::sorted(table),
        }
    }

    fn z<'a>(table: &TableMetadata, wanted: impl Iterator<Item = &'a str>) -> Result<Self> {
        let names = Names::new(table.current_schema()?, false);
        let mut keys = Vec::<OrderKey>::new();
        for name in wanted.map(str::trim).filter(|name| !name.is_empty()) {
            let exact = names.columns.by_name(name);
            let column = exact.map_or_else(|| names.find(name), Ok)?;
            if keys.iter().all(|key| key.column != column.id) {
                keys.push(OrderKey::ascending(column)?);
            }
        }
        if !(1..=MAX_Z_COLUMNS).contains(&keys.len()) {
            return Err(
                ErrorKind::BadRequest.with(format!("A z-order takes 1 to {MAX_Z_COLUMNS} columns"))
            );
        }
        Ok(Self {
            kind: OrderKind::Z,
            keys,
        })
    }

    fn sorted(table: &TableMetadata) -> Result<Option<Self>> {
        let order = table.default_sort_order()?;
        if order.fields.is_empty() {
            return Ok(None);
        }
        let columns = table.current_schema()?.columns();
        let mut keys = Vec::new();
        for field in &order.fields {
            let transform = field.source.kind();
            if transform == Transform::Void {
                continue;
            }
            let column = match (transform, field.source.sources()) {
                (Transform::Unknown | Transform::Malformed, _) => None,
                (_, [only]) => columns.by_id(*only),
                _ => None,
            };
            let Some(column) = column.filter(|column| transform.accepts(column.column_type)) else {
                return Err(ErrorKind::Unsupported.with(format!(
                    "The transform {} of the sort order is unknown, or does not fit its column",
                    field.source.transform
                )));
            };
            keys.push(OrderKey {
                transform,
                is_descending: field.direction == SortDirection::Desc,
                has_nulls_first: field.null_order == NullOrder::NullsFirst,
                ..OrderKey::ascending(column)?
            });
        }
        let order = Self {
            kind: OrderKind::Sorted(order.order_id),
            keys,
        };
        Ok(Some(order).filter(|order| !order.keys.is_empty()))
    }

    /// Returns how the names of the files in this order begin. A manifest has no field for a
    /// z-order, so the name is what tells the next compaction that a file has it.
    pub fn file_prefix(&self) -> String {
        if self.kind != OrderKind::Z {
            return PREFIX.into();
        }
        let ids = self.keys.iter().flat_map(|key| key.column.to_le_bytes());
        let hash = xxh3_64(&Vec::from_iter(ids)) >> 32;
        format!("{PREFIX}z{hash:08x}-")
    }

    /// Whether a data file says that its rows are in this order.
    pub fn is_kept_by(&self, file: &Entry) -> bool {
        match self.kind {
            OrderKind::Sorted(id) => file.sort_order_id == Some(id),
            OrderKind::Z => file.name().starts_with(&self.file_prefix()),
        }
    }
}
