//! Finds the columns that a scan names.

use std::cell::OnceCell;
use std::collections::HashMap;

use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::schema::{Column, Columns, Schema};

pub(crate) struct Names<'a> {
    pub columns: Columns<'a>,
    is_case_sensitive: bool,
    /// The places of the columns that each other spelling can mean.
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

    pub fn find(&self, name: &str) -> Result<&Column<'a>> {
        if let Some(column) = self
            .columns
            .by_name(name)
            .filter(|_| self.is_case_sensitive)
        {
            return Ok(column);
        }
        let places = self
            .spellings
            .get_or_init(|| self.spellings())
            .get(&self.key(name));
        let problem = match places.map(Vec::as_slice).unwrap_or_default() {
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
        for (place, column) in self.columns.all.iter().enumerate() {
            spellings
                .entry(self.key(&column.name))
                .or_default()
                .push(place);
        }
        // Java also calls `points.element.x` just `points.x`.
        for (place, column) in self
            .columns
            .all
            .iter()
            .enumerate()
            .filter(|(_, column)| column.repeated)
        {
            let short = column
                .name
                .replace(".element.", ".")
                .replace(".value.", ".");
            spellings
                .entry(self.key(&short))
                .or_insert_with(|| vec![place]);
        }
        spellings
    }
}
