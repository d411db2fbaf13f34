//! Reads a page of a managed catalog's names.
//!
//! Concurrent requests for the same page share a statement. As with lookups, a request takes the
//! result only of one that started after it arrived, so it sees every change that was acknowledged
//! before.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nunatak_catalog::{Kind, Page, PageRequest, Result, SharedByKey};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::db::params;
use crate::{ManagedPointers, Store};

/// Builds a query that returns a page of names as one row, which costs far less to send and decode
/// than a row for each name. Newlines separate the names, since no name holds one.
macro_rules! joined_names {
    ($page:literal) => {
        concat!(
            "SELECT string_agg(name, '\n' ORDER BY key) AS names FROM (",
            $page,
            ") AS page"
        )
    };
}

/// What is listed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Names {
    /// The top-level namespaces of the catalog with this id.
    NamespacesOf(Uuid),
    /// The namespaces directly in the one with this id.
    NamespacesIn(Uuid),
    TabularsIn(Uuid, Kind),
}

/// The pages that are being read, each with the key that it starts after and its limit.
pub(crate) type PageReads = SharedByKey<(Names, String, i64), PageRead>;

/// The statements for one page. They run one at a time.
#[derive(Default)]
pub(crate) struct PageRead {
    started: AtomicU64,
    /// The number of the last that has ended, and its result.
    latest: Mutex<Option<(u64, Result<Arc<str>>)>>,
}

impl PageRead {
    async fn share(&self, statement: impl Future<Output = Result<Arc<str>>>) -> Result<Arc<str>> {
        let too_early = self.started.load(Ordering::SeqCst);
        let mut latest = self.latest.lock().await;
        if let Some((number, names)) = &*latest
            && *number > too_early
        {
            return names.clone();
        }
        // Requests that shared a lookup get here one just after another. Without this, the first
        // would start a statement that is too early for all the others.
        tokio::task::yield_now().await;
        let number = self.started.fetch_add(1, Ordering::SeqCst) + 1;
        let names = statement.await;
        *latest = Some((number, names.clone()));
        names
    }
}

impl Store {
    async fn fetch_names(&self, names: Names, page: &PageRequest) -> Result<Arc<str>> {
        let db = self.db();
        let after = &page.after;
        let limit = page.fetch_limit();
        let row = match names {
            Names::NamespacesOf(catalog) => {
                let sql = joined_names!(
                    "SELECT path_key AS key, path AS name
                     FROM namespaces
                     WHERE catalog_id = $1 AND parent_id IS NULL AND path_key > $2
                     ORDER BY path_key LIMIT $3"
                );
                db.fetch_optional(sql, params![catalog, after, limit]).await
            }
            Names::NamespacesIn(parent) => {
                let sql = joined_names!(
                    "SELECT path_key AS key, path AS name
                     FROM namespaces
                     WHERE parent_id = $1 AND path_key > $2
                     ORDER BY path_key LIMIT $3"
                );
                db.fetch_optional(sql, params![parent, after, limit]).await
            }
            Names::TabularsIn(namespace, kind) => {
                let sql = joined_names!(
                    "SELECT name_key AS key, name
                     FROM tabulars
                     WHERE namespace_id = $1 AND kind = $2 AND name_key > $3
                     ORDER BY name_key LIMIT $4"
                );
                let values = params![namespace, kind.as_str(), after, limit];
                db.fetch_optional(sql, values).await
            }
        };
        let row = row?;
        let joined: Option<&str> = match &row {
            Some(row) => row.get("names")?,
            None => None,
        };
        Ok(joined.unwrap_or_default().into())
    }
}

impl ManagedPointers {
    /// Reads a page, and parses each of its names with `read`.
    pub(crate) async fn page_of<T>(
        &self,
        names: Names,
        page: &PageRequest,
        read: impl Fn(&str) -> Result<T>,
    ) -> Result<Page<T>> {
        let store = &self.store;
        let statement = store.fetch_names(names, page);
        // A job's statement waits out an outage, which a request must not.
        let joined = if store.db().is_patient {
            statement.await?
        } else {
            let key = (names, page.after.clone(), page.fetch_limit());
            store.shared.page_reads.get(key).share(statement).await?
        };
        let names = joined.lines().collect();
        let Page { items, last_key } = page.page_by(names, |name| self.catalog.key(name));
        Ok(Page {
            items: items.into_iter().map(read).collect::<Result<_>>()?,
            last_key,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use futures_util::future::try_join_all;
    use tokio::sync::oneshot;

    use super::*;

    async fn answering(names: &str) -> Result<Arc<str>> {
        Ok(names.into())
    }

    #[tokio::test]
    async fn requests_that_arrive_together_need_one_statement() {
        let read = PageRead::default();
        let requests = ["first", "second", "third"].map(|names| read.share(answering(names)));
        let seen = try_join_all(requests).await.unwrap();
        assert_eq!(seen, ["first"; 3].map(Arc::from));
    }

    #[tokio::test]
    async fn a_request_shares_only_a_statement_that_starts_after_it_has_arrived() {
        let read = PageRead::default();
        let (finish, finished) = oneshot::channel();
        let mut first = pin!(read.share(async { Ok(finished.await.unwrap()) }));
        let mut second = pin!(read.share(answering("second")));
        let mut third = pin!(read.share(answering("third")));
        while read.started.load(Ordering::SeqCst) == 0 {
            assert!(first.as_mut().now_or_never().is_none());
        }
        assert!(second.as_mut().now_or_never().is_none());
        assert!(third.as_mut().now_or_never().is_none());
        finish.send("first".into()).unwrap();
        let later = read.share(answering("later"));
        let seen = [first.await, second.await, third.await, later.await];
        let seen = seen.map(|names| names.unwrap().to_string());
        assert_eq!(seen, ["first", "second", "second", "later"]);
    }
}
