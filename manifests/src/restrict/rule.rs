//! One restriction's filter and masks, tied to the ids of their columns.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{Mask, MaskAction, Restriction};
use nunatak_catalog::{Error, Result};
use nunatak_metadata::schema::{Column, Columns, Primitive};
use nunatak_metadata::table::TableMetadata;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::predicate::{Predicate, Reference, Resolved, name_member};
use super::{invalid, masks};
use crate::names::Names;

/// What one restriction hides. It is stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rule {
    /// Field ids mean nothing in another table that comes to have the same name.
    table_uuid: Option<String>,
    /// The filter and the masks are kept as they were written.
    row_filter: Option<Value>,
    masks: Vec<Mask>,
    /// The id that each name in them stood for at that time.
    field_ids: BTreeMap<String, i32>,
    /// The type that each of the filter's columns had, by its id.
    filtered_types: BTreeMap<i32, String>,
}

fn in_filter(error: Error) -> Error {
    error.kind.with(format!("Invalid row filter: {error}"))
}

fn type_of(column: &Column<'_>) -> Primitive {
    let ty = column.column_type.as_primitive();
    ty.cloned().unwrap_or(Primitive::Unknown)
}

/// As in SQL, the case of a name matters only where it tells two columns apart.
fn find<'a>(names: &'a Names<'a>, name: &str) -> Result<&'a Column<'a>> {
    let mut exact = names
        .columns
        .all
        .iter()
        .filter(|column| column.name == name);
    match (exact.next(), exact.next()) {
        (Some(only), None) => Ok(only),
        _ => names.find(name),
    }
}

fn with_id<'a>(columns: &'a Columns<'a>, id: i64) -> Option<&'a Column<'a>> {
    columns.by_id(id.try_into().ok()?)
}

/// Returns the type in which to read the literals that were written for `earlier`, if the column's
/// values have kept their meaning since.
fn literal_type(earlier: Primitive, now: Primitive) -> Option<Primitive> {
    use Primitive as P;
    match (&earlier, &now) {
        (P::Int, P::Long) | (P::Float, P::Double) => Some(earlier),
        (P::Decimal { scale, .. }, P::Decimal { scale: same, .. }) if scale == same => Some(now),
        (P::Unknown, _) => Some(now),
        _ => Some(now).filter(|now| *now == earlier),
    }
}

impl Rule {
    /// Ties a restriction to the table's current schema, and fails if it does not fit.
    pub fn new(restriction: &Restriction, table: &TableMetadata) -> Result<Self> {
        let names = Names::new(table.current_schema()?, false);
        let mut rule = Self {
            table_uuid: table.uuid().map(str::to_owned),
            row_filter: restriction.row_filter.clone(),
            masks: restriction.masks.clone(),
            field_ids: BTreeMap::new(),
            filtered_types: BTreeMap::new(),
        };
        if let Some(filter) = &restriction.row_filter {
            let mut resolve = |reference: Reference<'_>| {
                let column = match reference {
                    Reference::Name(name) => {
                        let column = find(&names, name)?;
                        rule.field_ids.insert(name.to_owned(), column.id);
                        column
                    }
                    Reference::Id(id) => with_id(&names.columns, id)
                        .ok_or_else(|| invalid(format_args!("no field has the id {id}")))?,
                };
                let ty = type_of(column);
                rule.filtered_types.insert(column.id, ty.to_string());
                Ok((column, ty))
            };
            Predicate::parse(filter, &mut resolve).map_err(in_filter)?;
        }

        let mut masked = Vec::<&Column<'_>>::new();
        for Mask { column, action } in &restriction.masks {
            let found = find(&names, column)?;
            masks::check(*action, found, &names.columns)?;
            let encloses = |outer: &Column<'_>, inner: &Column<'_>| {
                outer.id == inner.id || masks::ids_within(outer.column_type).contains(&inner.id)
            };
            let overlaps = |other: &&&Column<'_>| encloses(other, found) || encloses(found, other);
            if let Some(other) = masked.iter().find(overlaps) {
                return Err(invalid(format_args!(
                    "The masks on {} and on {} cover the same values; keep one",
                    other.name, found.name
                )));
            }
            masked.push(found);
            rule.field_ids.insert(column.clone(), found.id);
        }
        Ok(rule)
    }

    fn column<'a>(&self, name: &str, columns: &'a Columns<'a>) -> Result<&'a Column<'a>> {
        let found = self.field_ids.get(name).and_then(|id| columns.by_id(*id));
        found.ok_or_else(|| invalid(format_args!("its column {name} has been dropped")))
    }

    fn filtered_column<'a>(
        &self,
        reference: Reference<'_>,
        columns: &'a Columns<'a>,
    ) -> Result<Resolved<'a>> {
        let column = match reference {
            Reference::Name(name) => self.column(name, columns)?,
            Reference::Id(id) => with_id(columns, id)
                .ok_or_else(|| invalid(format_args!("its field {id} has been dropped")))?,
        };
        let earlier = self.filtered_types.get(&column.id);
        let ty = earlier.and_then(|name| literal_type(Primitive::from_name(name), type_of(column)));
        let changed = || {
            invalid(format_args!(
                "the type of its column {} has become {}",
                column.name, column.column_type
            ))
        };
        Ok((column, ty.ok_or_else(changed)?))
    }

    /// Fails if the rule was made for another table.
    pub(super) fn check_is_for(&self, table: &TableMetadata) -> Result<()> {
        // An old table of format version 1 gets a UUID with a later commit.
        if self.table_uuid.is_some() && self.table_uuid.as_deref() != table.uuid() {
            return Err(invalid("it was made for an earlier table of this name"));
        }
        Ok(())
    }

    pub(super) fn bound_filter(&self, columns: &Columns<'_>) -> Result<Option<Predicate>> {
        let mut resolve = |reference: Reference<'_>| self.filtered_column(reference, columns);
        let parse = |filter| Predicate::parse(filter, &mut resolve);
        self.row_filter.as_ref().map(parse).transpose()
    }

    pub(super) fn bound_masks(&self, columns: &Columns<'_>) -> Result<Vec<(i32, MaskAction)>> {
        let bind = |Mask { column, action }: &Mask| {
            let column = self.column(column, columns)?;
            masks::check(*action, column, columns)?;
            Ok((column.id, *action))
        };
        self.masks.iter().map(bind).collect()
    }

    /// Returns the filter and the masks as they were written, but with the new name of each column
    /// that has been renamed in `table`.
    pub fn as_written(&self, table: Option<&TableMetadata>) -> Restriction {
        let table = table.filter(|table| self.check_is_for(table).is_ok());
        let schema = table.and_then(|table| table.current_schema().ok());
        let names = schema.map(|schema| Names::new(schema, false));
        let present_name = |written: &str| {
            let names = names.as_ref()?;
            let column = self.column(written, &names.columns).ok()?;
            let still_fits = find(names, written).is_ok_and(|found| found.id == column.id);
            Some(column.name.clone()).filter(|_| !still_fits)
        };
        let mut restriction = Restriction::default();
        restriction.row_filter = self.row_filter.clone();
        if let Some(filter) = &mut restriction.row_filter {
            rename_columns(filter, &present_name);
        }
        restriction.masks = self.masks.clone();
        for mask in &mut restriction.masks {
            if let Some(name) = present_name(&mask.column) {
                mask.column = name;
            }
        }
        restriction
    }
}

fn rename_columns(json: &mut Value, new_name: &impl Fn(&str) -> Option<String>) {
    if let Some(member) = name_member(json)
        && let Some(name) = json[member].as_str().and_then(new_name)
    {
        json[member] = name.into();
    }
    for inner in json
        .as_object_mut()
        .into_iter()
        .flat_map(|object| object.values_mut())
    {
        rename_columns(inner, new_name);
    }
}
