//! A flat index of a schema: every column at any depth, by id and by dotted name.

use std::collections::HashMap;

use super::{Field, NestedType, Type};

/// A field at any depth, or the element of a list, or the key or value of a map.
#[derive(Debug)]
pub struct Column<'a> {
    pub id: i32,
    /// The full name, with dots between its parts. The parts of lists and maps are called
    /// `element`, `key` and `value`.
    pub name: String,
    pub column_type: &'a Type,
    pub required: bool,
    pub has_initial_default: bool,
    /// Whether the column is inside a list or a map, at any depth.
    pub repeated: bool,
    /// Whether this column and every column that encloses it are required.
    pub never_null: bool,
}

/// All the columns of a schema, with indexes by id and by name.
#[derive(Debug, Default)]
pub struct Columns<'a> {
    /// The columns in the schema's order, each followed by those nested in it.
    pub all: Vec<Column<'a>>,
    by_id: HashMap<i32, usize>,
    by_name: HashMap<String, usize>,
}

/// What a column inherits from the types around it.
#[derive(Clone, Copy)]
struct Surroundings<'a> {
    prefix: &'a str,
    repeated: bool,
    never_null: bool,
}

impl<'a> Columns<'a> {
    pub(crate) fn of(fields: &'a [Field]) -> Self {
        let mut columns = Self::default();
        columns.add_fields(
            fields,
            Surroundings {
                prefix: "",
                repeated: false,
                never_null: true,
            },
        );
        columns
    }

    pub fn by_id(&self, id: i32) -> Option<&Column<'a>> {
        self.all.get(*self.by_id.get(&id)?)
    }

    /// Finds a column by its full dotted name. Case matters.
    pub fn by_name(&self, name: &str) -> Option<&Column<'a>> {
        self.all.get(*self.by_name.get(name)?)
    }

    fn add_fields(&mut self, fields: &'a [Field], around: Surroundings<'_>) {
        for field in fields {
            let has_default = field.initial_default.is_some();
            self.add(
                field.id,
                &field.name,
                &field.field_type,
                field.required,
                has_default,
                around,
            );
        }
    }

    /// Adds a column, and then the columns that are nested in it.
    fn add(
        &mut self,
        id: i32,
        name: &str,
        column_type: &'a Type,
        required: bool,
        has_initial_default: bool,
        around: Surroundings<'_>,
    ) {
        let name = format!("{}{name}", around.prefix);
        let repeated = around.repeated;
        let never_null = around.never_null && required;
        self.by_id.insert(id, self.all.len());
        self.by_name.insert(name.clone(), self.all.len());
        let position = self.all.len();
        self.all.push(Column {
            id,
            name,
            column_type,
            required,
            has_initial_default,
            repeated,
            never_null,
        });

        let Type::Nested(nested) = column_type else {
            return;
        };
        let prefix = format!("{}.", self.all[position].name);
        let in_struct = Surroundings {
            prefix: &prefix,
            repeated,
            never_null,
        };
        let in_collection = Surroundings {
            repeated: true,
            ..in_struct
        };
        match &**nested {
            NestedType::Struct(members) => self.add_fields(&members.fields, in_struct),
            NestedType::List(list) => {
                self.add(
                    list.element_id,
                    "element",
                    &list.element,
                    list.element_required,
                    false,
                    in_collection,
                );
            }
            NestedType::Map(map) => {
                self.add(map.key_id, "key", &map.key, true, false, in_collection);
                self.add(
                    map.value_id,
                    "value",
                    &map.value,
                    map.value_required,
                    false,
                    in_collection,
                );
            }
        }
    }
}

/// Counts the columns at any depth, and the bytes of their full names that come from the names of
/// enclosing columns. Unlike [`Columns::of`], this builds none of those names.
pub(super) fn repeated_name_bytes(fields: &[Field]) -> (usize, usize) {
    let mut pending: Vec<_> = fields
        .iter()
        .map(|field| (0, field.name.as_str(), &field.field_type))
        .collect();
    let mut count = 0;
    let mut bytes = 0usize;
    while let Some((prefix_length, name, column_type)) = pending.pop() {
        count += 1;
        bytes = bytes.saturating_add(prefix_length);
        let Type::Nested(nested) = column_type else {
            continue;
        };
        let inner = prefix_length + name.len() + 1;
        match &**nested {
            NestedType::Struct(members) => {
                let fields = members.fields.iter();
                pending.extend(fields.map(|field| (inner, field.name.as_str(), &field.field_type)));
            }
            NestedType::List(list) => pending.push((inner, "element", &list.element)),
            NestedType::Map(map) => {
                pending.extend([(inner, "key", &map.key), (inner, "value", &map.value)]);
            }
        }
    }
    (count, bytes)
}
