//! The rules of a routed catalog: which other catalog each name belongs to.
//!
//! They ignore case. Otherwise another spelling would get past a rule, to a catalog that takes it for the same name.

use std::collections::{BTreeMap, BTreeSet};

use nunatak_api_spec::management::{ConnectionTarget, Route, RouteNamespace};
use nunatak_catalog::{Error, ErrorKind, Name, Namespace, Result, TableName, fold};

/// How many routed catalogs a request may pass through.
pub const MAX_HOPS: usize = 8;

#[derive(Debug)]
pub struct RouteTable {
    default: Name,
    /// By folded namespace, and folded name for the rule of one table.
    rules: BTreeMap<(String, Option<String>), Name>,
}

fn invalid(message: String) -> Error {
    ErrorKind::BadRequest.with(message)
}

pub fn too_many_hops(catalog: &Name) -> Error {
    invalid(format!(
        "The routes of catalog {catalog} form a cycle, or pass through more than {MAX_HOPS} catalogs"
    ))
}

impl RouteTable {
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
                let subject = table.map_or_else(
                    || namespace.to_string(),
                    |table| namespace.table(table).to_string(),
                );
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

    /// `None` stands for the top level.
    pub fn of_namespace(&self, namespace: Option<&Namespace>) -> &Name {
        let mut enclosing = namespace.into_iter().flat_map(Namespace::and_ancestors);
        enclosing
            .find_map(|name| self.rules.get(&(fold(name.path()), None)))
            .unwrap_or(&self.default)
    }

    pub fn of_table(&self, TableName { namespace, name }: &TableName) -> &Name {
        let own = self
            .rules
            .get(&(fold(namespace.path()), Some(fold(name.as_str()))));
        own.unwrap_or_else(|| self.of_namespace(Some(namespace)))
    }

    /// The catalogs that hold anything in or below a namespace, its own first.
    pub fn within(&self, namespace: Option<&Namespace>) -> Vec<&Name> {
        let path = namespace.map(|namespace| fold(namespace.path()));
        let is_within = |ruled: &str| {
            let rest = path.as_ref().map(|path| ruled.strip_prefix(path));
            rest.is_none_or(|rest| {
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(Namespace::SEPARATOR))
            })
        };
        self.own_and_others(namespace, is_within)
    }

    /// The catalogs that hold tables or views directly in a namespace, its own first.
    pub fn of_tables_in(&self, namespace: &Namespace) -> Vec<&Name> {
        let path = fold(namespace.path());
        self.own_and_others(Some(namespace), |ruled| ruled == path)
    }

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

/// Requires every route from `start` to end, at a catalog that exists. `catalogs` has the routes of each, if any.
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
