//! Resolves the column names in a scan request, with or without regard to case.

use std::cell::OnceCell;
use std::collections::HashMap;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::schema::{Column, Columns, Schema};

/// The table property that says which fields the columns of a file without field ids are.
pub(crate) const NAME_MAPPING: &str = "schema.name-mapping.default";

pub(crate) struct Names<'a> {
    pub columns: Columns<'a>,
    is_case_sensitive: bool,
    /// For each accepted spelling, the indexes in `columns.all` of the columns that it can mean. It
    /// is built on first use, because most names match exactly.
    spellings: OnceCell<HashMap<String, Vec<usize>>>,
}

impl<'a> Names<'a> {
    pub fn new(schema: &'a Schema, is_case_sensitive: bool) -> Self {
        Self {
            columns: schema.columns(),
            is_case_sensitive,
            spellings: OnceCell::new(),
        }
    }

    /// Fails if the name fits no column, or more than one.
    pub fn find(&self, name: &str) -> Result<&Column<'a>> {
        if self.is_case_sensitive
            && let Some(column) = self.columns.by_name(name)
        {
            return Ok(column);
        }
        let indexes = self
            .spellings
            .get_or_init(|| self.spellings())
            .get(&self.key(name));
        let problem = match indexes.map(Vec::as_slice).unwrap_or_default() {
            [only] => return Ok(&self.columns.all[*only]),
            [] => format!("Cannot find field '{name}' in the schema"),
            _ => format!("The name '{name}' fits several fields of the schema"),
        };
        Err(ErrorKind::BadRequest.with(problem))
    }

    fn key(&self, name: &str) -> String {
        if self.is_case_sensitive {
            name.to_owned()
        } else {
            name.to_lowercase()
        }
    }

    fn spellings(&self) -> HashMap<String, Vec<usize>> {
        let mut spellings: HashMap<_, Vec<_>> = HashMap::new();
        for (index, column) in self.columns.all.iter().enumerate() {
            spellings
                .entry(self.key(&column.name))
                .or_default()
                .push(index);
        }
        // Java also accepts `points.x` for `points.element.x`, and likewise for a map's values.
        for (index, column) in self.columns.all.iter().enumerate() {
            if !column.repeated {
                continue;
            }
            let short = column
                .name
                .replace(".element.", ".")
                .replace(".value.", ".");
            spellings
                .entry(self.key(&short))
                .or_insert_with(|| vec![index]);
        }
        spellings
    }
}
