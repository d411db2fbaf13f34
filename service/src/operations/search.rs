//! Finds namespaces, tables and views by a part of their name.
//!
//! A search is made of ordinary listings, each admitted for the caller, so it cannot reveal more
//! than those listings would.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use nunatak_api_spec::management::{Match, Matches};
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, PageRequest, Result};
use nunatak_store::Listing;

use super::{CatalogSession, namespaces, tabulars};
use crate::gate::{Action, Admission};

const MAX_MATCHES: usize = 200;
const MAX_TIME: Duration = Duration::from_secs(10);
const LISTINGS_AT_ONCE: usize = 8;

/// The text to search for, in lower case.
struct Pattern {
    /// The whole text, which must occur in the object's full, dotted name.
    text: String,
    /// The part after the last dot, which must occur in the object's own name.
    tail: String,
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        let text = Name::new(text.trim()).map_err(|_| {
            ErrorKind::BadRequest
                .with("Search for 1 to 256 characters of a name, and not for dots alone")
        })?;
        let text = text.as_str().to_lowercase();
        Ok(Self {
            tail: text.rsplit('.').next().unwrap_or_default().to_owned(),
            text,
        })
    }

    fn matches(&self, own_name: &str, full_name: impl std::fmt::Display) -> bool {
        own_name.to_lowercase().contains(&self.tail)
            && full_name.to_string().to_lowercase().contains(&self.text)
    }
}

/// The listings that together show everything directly inside a namespace.
fn listings_of(namespace: &Namespace) -> impl Iterator<Item = Listing> {
    Kind::ALL
        .map(|kind| Listing::Of(kind, namespace.clone()))
        .into_iter()
        .chain([Listing::Namespaces(Some(namespace.clone()))])
}

/// Makes one listing. Returns the entries that match, and every namespace that was listed.
async fn search_listing(
    session: &CatalogSession,
    listing: Listing,
    pattern: &Pattern,
) -> Result<(Vec<Match>, Vec<Namespace>)> {
    let everything = &PageRequest::default();
    match &listing {
        Listing::Namespaces(parent) => {
            let page = namespaces::list(session, parent.as_ref(), everything).await?;
            let mut children = page.items;
            // Some upstreams ignore the parent, and a walk of their answers would never end.
            children.retain(|name| name.parent() == *parent);
            let matches = children
                .iter()
                .filter(|name| pattern.matches(name.last_level(), name))
                .map(|name| Match {
                    namespace: name.to_vec(),
                    name: None,
                    kind: "namespace",
                })
                .collect();
            Ok((matches, children))
        }
        Listing::Of(kind, namespace) => {
            let page = tabulars::list(session, *kind, namespace, everything).await?;
            let matches = page
                .items
                .into_iter()
                .filter(|name| pattern.matches(name.as_str(), format_args!("{namespace}.{name}")))
                // One match more than the limit shows that the result is truncated.
                .take(MAX_MATCHES + 1)
                .map(|name| Match {
                    namespace: namespace.to_vec(),
                    name: Some(name.into()),
                    kind: kind.as_str(),
                })
                .collect();
            Ok((matches, Vec::new()))
        }
    }
}

/// Searches a catalog, or only the namespace `within`. The result is marked as truncated if there
/// are too many matches or the time runs out.
pub async fn search(
    session: &CatalogSession,
    within: Option<&Namespace>,
    text: &str,
) -> Result<Matches> {
    let admission = session
        .admit_or_stop(Action::ListNamespaces(within))
        .await?;
    let pattern = &Pattern::new(text)?;
    // A managed catalog can tell which listings may hold a match. In any other catalog, the search
    // has to walk the tree of namespaces.
    let known = match admission {
        Admission::Permit(permit) => permit.listings_with(&pattern.tail).await?,
        Admission::RoutedCatalog(_) => None,
    };
    let must_walk = known.is_none();
    let mut waiting: VecDeque<_> = match (known, within) {
        (Some(known), _) => known.into(),
        (None, Some(namespace)) => listings_of(namespace).collect(),
        (None, None) => [Listing::Namespaces(None)].into(),
    };
    waiting.retain(|listing| match listing {
        Listing::Namespaces(None) => within.is_none(),
        Listing::Namespaces(Some(name)) | Listing::Of(_, name) => {
            must_walk || within.is_none_or(|within| within.contains(name))
        }
    });

    let mut matches = Vec::new();
    let mut running = FuturesOrdered::new();
    // The walk returns whether it stopped before the last listing.
    let walk = async {
        while matches.len() <= MAX_MATCHES {
            while running.len() < LISTINGS_AT_ONCE
                && let Some(listing) = waiting.pop_front()
            {
                running.push_back(search_listing(session, listing, pattern));
            }
            match running.next().await {
                Some(Ok((found, seen))) => {
                    matches.extend(found);
                    if must_walk {
                        waiting.extend(seen.iter().flat_map(listings_of));
                    }
                }
                // A listing that has vanished, is unsupported or is forbidden is skipped.
                Some(Err(error))
                    if error.kind.is_missing_name()
                        || matches!(error.kind, ErrorKind::Unsupported | ErrorKind::Forbidden) => {}
                Some(Err(error)) => return Err(error),
                None => return Ok(false),
            }
        }
        Ok(true)
    };
    let truncated = tokio::time::timeout(MAX_TIME, walk)
        .await
        .unwrap_or(Ok(true))?;
    matches.truncate(MAX_MATCHES);
    matches.sort();
    Ok(Matches { matches, truncated })
}
