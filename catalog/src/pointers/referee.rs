//! How replicas agree whose commit goes next.

use async_trait::async_trait;

use crate::TableName;

/// Keeps a busy replica from beating another's every attempt. An instance serves one request.
///
/// Correctness does not depend on it, because the swap still compares pointers. So it reports no
/// failure: a commit that gets no reservation races on equal terms.
#[async_trait]
pub trait Referee: Send + Sync {
    /// Waits until no other request has reserved these tables, and reserves them. It does nothing if
    /// this request has a reservation already.
    async fn reserve(&self, names: &[&TableName]);

    /// Whether another request has reserved one of the tables. A store whose swap finds that out by
    /// itself need not ask.
    async fn is_reserved_for_another(&self, _names: &[&TableName]) -> bool {
        false
    }

    /// Ends this request's reservation, if it has one.
    fn release(&self);
}
