//! A catalog as one run sees it: what exists in it, and how it compares names.

use std::collections::{BTreeMap, HashMap, HashSet};

use nunatak_catalog::{Kind, Name, Namespace, fold, url_segment};
use reqwest::StatusCode;
use serde::de::IgnoredAny;

use crate::client::Client;
use crate::error::Result;
use crate::full_name::{FullName, namespaces_path};

pub struct Place<'a> {
    pub catalog: &'a str,
    /// Whether this run creates the catalog, which then has only its built-in roles.
    pub is_new: bool,
    pub is_routed: bool,
    pub ignores_case: bool,
    /// The paths of what this run has created, which after a dry run the server does not know.
    pub created: HashSet<String>,
}

/// The outcome of matching what is declared with what exists.
pub struct Matching<'a, D, E> {
    pub pairs: Vec<(&'a D, &'a E)>,
    pub missing: Vec<&'a D>,
    pub undeclared: Vec<&'a E>,
}

impl Place<'_> {
    /// Pairs each declared item with at most one that exists, by their keys. Where case is ignored,
    /// the server may spell a name otherwise than the file does, and must not lose it for that.
    pub fn matching<'a, D, E>(
        &self,
        declared: impl IntoIterator<Item = (String, &'a D)>,
        existing: impl IntoIterator<Item = (String, &'a E)>,
    ) -> Matching<'a, D, E> {
        let mut declared: BTreeMap<_, _> = declared.into_iter().collect();
        let mut pairs = Vec::new();
        let mut unmatched = Vec::new();
        for (key, item) in existing {
            match declared.remove(&key) {
                Some(declaration) => pairs.push((declaration, item)),
                None => unmatched.push((key, item)),
            }
        }
        let mut respelled = HashMap::new();
        if self.ignores_case {
            respelled.extend(declared.keys().map(|key| (fold(key), key.clone())));
        }
        let mut undeclared = Vec::new();
        for (key, item) in unmatched {
            let declaration = respelled
                .get(&fold(&key))
                .and_then(|key| declared.remove(key));
            match declaration {
                Some(declaration) => pairs.push((declaration, item)),
                None => undeclared.push(item),
            }
        }
        Matching {
            pairs,
            missing: declared.into_values().collect(),
            undeclared,
        }
    }

    pub fn namespace_path(&self, levels: &[String]) -> Result<String> {
        let namespace = url_segment(Namespace::new(levels)?.path());
        Ok(format!("{}/{namespace}", namespaces_path(self.catalog)))
    }

    pub fn full_name(&self, namespace: &[String], name: &str) -> Result<FullName> {
        Ok(FullName {
            catalog: Name::new(self.catalog)?,
            name: Namespace::new(namespace)?.table(Name::new(name)?),
        })
    }

    /// Whether there is something at a path in this catalog, or will be once the run has been made.
    pub async fn has(&self, client: &Client, path: &str) -> Result<bool> {
        if self.created.contains(path) {
            return Ok(true);
        }
        match client.get_optional::<IgnoredAny>(path).await {
            // The server reports a missing name before a missing privilege.
            Err(error) if error.has_status(StatusCode::FORBIDDEN) => Ok(true),
            outcome => Ok(outcome?.is_some()),
        }
    }

    pub async fn has_namespace(&self, client: &Client, levels: &[String]) -> Result<bool> {
        self.has(client, &self.namespace_path(levels)?).await
    }

    /// Whether something of one of these kinds has the name.
    pub async fn has_tabular(
        &self,
        client: &Client,
        kinds: &[Kind],
        namespace: &[String],
        name: &str,
    ) -> Result<bool> {
        let kind = self.full_name(namespace, name)?.kind(client).await?;
        Ok(kind.is_some_and(|kind| kinds.contains(&kind)))
    }
}
