//! The rules of a routed catalog, which say which other catalog each name belongs to.
//!
//! A table's own rule wins, then the rule of the nearest enclosing namespace, then the default.
//! Rules ignore case. Otherwise a different spelling could get past a rule, and reach a catalog
//! that treats both spellings as one name.

use std::collections::{BTreeMap, BTreeSet};

use nunatak_api_spec::management::{ConnectionTarget, Route, RouteNamespace};
use nunatak_catalog::{Error, ErrorKind, Name, Namespace, Result, TableName, fold};

/// How many routed catalogs a request may pass through.
pub const MAX_HOPS: usize = 8;

/// The parsed rules of one routed catalog.
#[derive(Debug)]
pub struct RouteTable {
    default: Name,
    /// The key is the case-folded namespace and, for a rule about one table, its case-folded name.
    rules: BTreeMap<(String, Option<String>), Name>,
}

fn invalid(message: String) -> Error {
    ErrorKind::BadRequest.with(message)
}

/// Returns the error for routes that pass through more than [`MAX_HOPS`] catalogs.
pub fn too_many_hops(catalog: &Name) -> Error {
    invalid(format!(
        "The routes of catalog {catalog} form a cycle, or pass through more than {MAX_HOPS} \
         catalogs"
    ))
}

impl RouteTable {
    /// Parses the routes of a connection. Fails if there is no default, or two routes have one
    /// subject.
    pub fn new(target: &ConnectionTarget) -> Result<Self> {
        let default = target
            .default_catalog
            .as_ref()
            .ok_or_else(|| invalid("A ROUTED connection needs defaultCatalog".into()))?;
        let mut rules = BTreeMap::new();
        for Route {
            namespace,
            table,
            catalog,
        } in target.routes.iter().flatten()
        {
            let namespace = match namespace {
                RouteNamespace::Levels(levels) => Namespace::new(levels)?,
                RouteNamespace::Dotted(text) => Namespace::new(text.split('.'))?,
            };
            let table = table.as_ref().map(Name::new).transpose()?;
            let key = (
                fold(namespace.path()),
                table.as_ref().map(|table| fold(table.as_str())),
            );
            if rules.insert(key, Name::new(catalog)?).is_some() {
                let subject = match table {
                    Some(table) => namespace.table(table).to_string(),
                    None => namespace.to_string(),
                };
                return Err(invalid(format!(
                    "There are two routes for {subject}; routes ignore case"
                )));
            }
        }
        Ok(Self {
            default: Name::new(default)?,
            rules,
        })
    }

    /// Returns the catalog that a namespace belongs to. `None` stands for the top level.
    pub fn of_namespace(&self, namespace: Option<&Namespace>) -> &Name {
        let mut enclosing = namespace.into_iter().flat_map(Namespace::and_ancestors);
        enclosing
            .find_map(|name| self.rules.get(&(fold(name.path()), None)))
            .unwrap_or(&self.default)
    }

    /// Returns the catalog that a table or view belongs to.
    pub fn of_table(&self, TableName { namespace, name }: &TableName) -> &Name {
        let own = self
            .rules
            .get(&(fold(namespace.path()), Some(fold(name.as_str()))));
        own.unwrap_or_else(|| self.of_namespace(Some(namespace)))
    }

    /// Returns the catalogs that hold anything in or below a namespace, starting with the
    /// namespace's own.
    pub fn within(&self, namespace: Option<&Namespace>) -> Vec<&Name> {
        let path = namespace.map(|namespace| fold(namespace.path()));
        let is_within = |ruled: &str| {
            let Some(path) = &path else {
                return true;
            };
            let rest = ruled.strip_prefix(path);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(Namespace::SEPARATOR))
        };
        self.own_and_others(namespace, is_within)
    }

    /// Returns the catalogs that hold tables or views directly in a namespace, starting with the
    /// namespace's own.
    pub fn of_tables_in(&self, namespace: &Namespace) -> Vec<&Name> {
        let path = fold(namespace.path());
        self.own_and_others(Some(namespace), |ruled| ruled == path)
    }

    /// Returns a namespace's own catalog, and then the catalog of each rule whose namespace
    /// `counts`.
    fn own_and_others(
        &self,
        namespace: Option<&Namespace>,
        counts: impl Fn(&str) -> bool,
    ) -> Vec<&Name> {
        let own = self.of_namespace(namespace);
        let rules = self
            .rules
            .iter()
            .filter(|((ruled, _), catalog)| *catalog != own && counts(ruled));
        let others: BTreeSet<_> = rules.map(|(_, catalog)| catalog).collect();
        [own].into_iter().chain(others).collect()
    }
}

/// Checks that every route from `start` ends at a catalog that exists, without a cycle or too many
/// hops. `catalogs` holds every catalog, with its rules if it is routed.
pub fn check_ends(start: &Name, catalogs: &BTreeMap<Name, Option<RouteTable>>) -> Result<()> {
    fn follow<'a>(
        path: &mut Vec<&'a Name>,
        next: &'a Name,
        catalogs: &'a BTreeMap<Name, Option<RouteTable>>,
    ) -> Result<()> {
        if path.contains(&next) {
            let names: Vec<_> = path
                .iter()
                .chain([&next])
                .map(|name| name.as_str())
                .collect();
            return Err(invalid(format!(
                "The routes would form a cycle: {}",
                names.join(" to ")
            )));
        }
        let routes = catalogs.get(next).ok_or_else(|| {
            invalid(format!(
                "A route names {next}, and there is no such catalog"
            ))
        })?;
        path.push(next);
        for target in routes.iter().flat_map(|routes| routes.within(None)) {
            if path.len() > MAX_HOPS {
                return Err(too_many_hops(next));
            }
            follow(path, target, catalogs)?;
        }
        path.pop();
        Ok(())
    }
    follow(&mut Vec::new(), start, catalogs)
}
