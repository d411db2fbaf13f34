//! What an update would do, which a client can ask before it sends the update.

use serde::Serialize;
use utoipa::ToSchema;

use super::CheckStep;

#[derive(Debug, Default, Serialize, ToSchema)]
#[non_exhaustive]
pub struct UpdateCheck {
    /// A phrase for each part that would change. It is empty if nothing would.
    pub changes: Vec<String>,
    /// The steps of a catalog's storage check or connection check that pass now, and would fail.
    pub regressions: Vec<CheckStep>,
    /// The steps that would fail, and do not pass now either.
    pub failures: Vec<CheckStep>,
}
