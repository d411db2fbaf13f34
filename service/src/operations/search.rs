//! Finds namespaces, tables and views by a part of their name. It only makes listings, as the caller, so it cannot
//! show more than they do.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use nunatak_api_spec::management::{Match, Matches};
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, PageRequest, Result};

use super::{CatalogSession, namespaces, tabulars};
use crate::gate::{Action, Admission};
use nunatak_store::Listing;

const MAX_MATCHES: usize = 200;
const MAX_TIME: Duration = Duration::from_secs(10);
const LISTINGS_AT_ONCE: usize = 8;

struct Wanted {
    text: String,
    /// What follows its last dot, which has to be in the object's own name.
    tail: String,
}

impl Wanted {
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

    fn fits(&self, own_name: &str, full_name: impl std::fmt::Display) -> bool {
        own_name.to_lowercase().contains(&self.tail)
            && full_name.to_string().to_lowercase().contains(&self.text)
    }
}

fn all_in(namespace: &Namespace) -> impl Iterator<Item = Listing> {
    Kind::ALL
        .map(|kind| Listing::Of(kind, namespace.clone()))
        .into_iter()
        .chain([Listing::Namespaces(Some(namespace.clone()))])
}

/// What fits, and the namespaces that were seen.
async fn look_through(
    session: &CatalogSession,
    listing: Listing,
    wanted: &Wanted,
) -> Result<(Vec<Match>, Vec<Namespace>)> {
    let everything = &PageRequest::default();
    Ok(match &listing {
        Listing::Namespaces(parent) => {
            let mut seen = namespaces::list(session, parent.as_ref(), everything)
                .await?
                .items;
            // Some upstreams ignore the parent, and a walk of their answers would never end.
            seen.retain(|name| name.parent() == *parent);
            let fitting = seen
                .iter()
                .filter(|name| wanted.fits(name.last_level(), name));
            (
                fitting
                    .map(|name| Match {
                        namespace: name.to_vec(),
                        name: None,
                        kind: "namespace",
                    })
                    .collect(),
                seen,
            )
        }
        Listing::Of(kind, namespace) => {
            let names = tabulars::list(session, *kind, namespace, everything)
                .await?
                .items
                .into_iter();
            let fitting =
                names.filter(|name| wanted.fits(name.as_str(), format_args!("{namespace}.{name}")));
            let found = |name: Name| Match {
                namespace: namespace.to_vec(),
                name: Some(name.into()),
                kind: kind.as_str(),
            };
            (
                fitting.take(MAX_MATCHES + 1).map(found).collect(),
                Vec::new(),
            )
        }
    })
}

pub async fn search(
    session: &CatalogSession,
    within: Option<&Namespace>,
    text: &str,
) -> Result<Matches> {
    let admission = session
        .admit_or_stop(Action::ListNamespaces(within))
        .await?;
    let wanted = &Wanted::new(text)?;
    let known = match admission {
        Admission::Permit(permit) => permit.listings_with(&wanted.tail).await?,
        Admission::RoutedCatalog(_) => None,
    };
    let must_walk = known.is_none();
    let mut waiting: VecDeque<_> = match (known, within) {
        (Some(known), _) => known.into(),
        (None, Some(namespace)) => all_in(namespace).collect(),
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
    let walk = async {
        while matches.len() <= MAX_MATCHES {
            while running.len() < LISTINGS_AT_ONCE
                && let Some(listing) = waiting.pop_front()
            {
                running.push_back(look_through(session, listing, wanted));
            }
            match running.next().await {
                Some(Ok((found, seen))) => {
                    matches.extend(found);
                    waiting.extend(seen.iter().filter(|_| must_walk).flat_map(all_in));
                }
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
