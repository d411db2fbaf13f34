//! What a caller asks of one compaction, beyond its limits.

use std::collections::{HashMap, HashSet};

use nunatak_catalog::Result;
use nunatak_metadata::table::TableMetadata;
use serde_json::value::RawValue;

use super::order::{Order, OrderKind};
use crate::filter::Filter;
use crate::names::Names;
use crate::plan::{LiveFile, Spec};

/// The default is an ordinary compaction of the whole table, in the table's own order.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The full names of the columns of a z-order, in place of the table's own order.
    pub z_order: Option<Vec<String>>,
    /// A filter as in a scan request. Only the files that a scan would plan are rewritten.
    pub filter: Option<Box<RawValue>>,
    /// Whether every file is rewritten, whatever its size.
    pub all: bool,
    /// The snapshots that the job has committed so far. `all` spares the files that they added.
    pub own_snapshots: HashSet<i64>,
}

impl Options {
    /// Fails if the options name a column that the table lacks, or use one in a way that its type
    /// does not allow.
    pub fn check(&self, table: &TableMetadata) -> Result<()> {
        if self.z_order.is_some() {
            self.order(table)?;
        }
        self.bound_filter(table).map(drop)
    }

    /// Returns the full names of the columns of the z-order that the compaction keeps to, if it
    /// keeps to one.
    pub fn z_order_columns(&self, table: &TableMetadata) -> Result<Option<Vec<String>>> {
        let order = self.order(table)?;
        let z_order = order.filter(|order| order.kind == OrderKind::Z);
        Ok(z_order.map(|order| order.keys.into_iter().map(|key| key.name).collect()))
    }

    pub(super) fn order(&self, table: &TableMetadata) -> Result<Option<Order>> {
        Order::of(table, self.z_order.as_deref())
    }

    /// As in SQL, the case of a name matters only where it tells two columns apart.
    pub(super) fn bound_filter(&self, table: &TableMetadata) -> Result<Filter> {
        let schema = table.current_schema()?;
        let parse = |is_case_sensitive| {
            let names = Names::new(schema, is_case_sensitive);
            Filter::parse(self.filter.as_deref(), &names)
        };
        parse(true).or_else(|_| parse(false))
    }
}

/// The data files that a filter leaves. Unlike a scan it has no say in their deletes, because a
/// rewrite has to apply those to the rows that do not match too.
pub(crate) struct Scope<'a> {
    filter: &'a Filter,
    specs: HashMap<i32, Spec<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(table: &TableMetadata, filter: &'a Filter) -> Result<Self> {
        let columns = table.current_schema()?.columns();
        let specs = table.specs().iter();
        let specs = specs.map(|spec| (spec.spec_id, Spec::new(spec, &columns, &columns, filter)));
        Ok(Self {
            filter,
            specs: specs.collect(),
        })
    }

    pub fn includes(&self, LiveFile { entry, listed }: &LiveFile) -> bool {
        let spec = self.specs.get(&listed.spec_id);
        spec.is_none_or(|spec| spec.projection.may_match_partition(&entry.partition))
            && self.filter.may_match_file(entry)
    }
}
