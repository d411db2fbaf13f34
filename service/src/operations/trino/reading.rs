//! Finds out how much of a table or a view one of Trino's users may read.

use std::sync::Arc;

use nunatak_api_spec::management::Privilege;
use nunatak_api_spec::opa::TrinoName;
use nunatak_catalog::{Document, Error, ErrorKind, Kind, Result, TableName};
use nunatak_manifests::Policy;

use super::Question;
use super::names::{self, INFORMATION_SCHEMA, Place, place_of};
use crate::gate::{Action, Object};
use crate::operations::CatalogSession;

pub(super) enum Reading {
    /// Trino has nothing to apply, because it is given only what the user may see.
    Whole,
    Restricted(Policy, Arc<Document>),
    Closed,
    /// There is no such table or view.
    Missing,
}

/// Whether a refusal goes into the audit trail. Trino asks several times about each table, and only
/// one of the questions is the user's attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audit {
    Refusal,
    Nothing,
}

impl Audit {
    pub fn of<'a>(self, action: &'a Action<'a>) -> Action<'a> {
        match self {
            Self::Refusal => *action,
            Self::Nothing => Action::Quietly(action),
        }
    }
}

/// Whether an error is the gate's answer, and not a failure to get one.
pub(super) fn is_refusal(error: &Error) -> bool {
    !error.kind.is_server_failure() && error.kind != ErrorKind::TooManyRequests
}

async fn of_table(
    session: &CatalogSession,
    name: &TableName,
    asked: &TrinoName,
    audit: Audit,
) -> Result<Reading> {
    let table = Object::Existing(Kind::Table, name.clone());
    let action = if names::is_metadata_table(asked) {
        Action::ThroughEngine(Privilege::TableReadData, &table)
    } else {
        Action::Select(name)
    };
    let permit = session.admit(audit.of(&action)).await?;
    Ok(match permit.policy(name).await? {
        Some((policy, table)) => Reading::Restricted(policy, table),
        None => Reading::Whole,
    })
}

async fn of_view(session: &CatalogSession, name: &TableName, audit: Audit) -> Result<Reading> {
    let view = Object::Existing(Kind::View, name.clone());
    let action = Action::ThroughEngine(Privilege::ViewReadProperties, &view);
    let permit = session.admit(audit.of(&action)).await?;
    match permit.check_tabular_exists(Kind::View, name).await {
        Err(error) if error.kind == ErrorKind::Unsupported => Ok(Reading::Missing),
        exists => exists.map(|()| Reading::Whole),
    }
}

pub(super) async fn in_our_catalog(
    session: &CatalogSession,
    asked: &TrinoName,
    audit: Audit,
) -> Result<Reading> {
    let Some(name) = names::table(asked) else {
        return Ok(Reading::Closed);
    };
    let outcome = match of_table(session, &name, asked, audit).await {
        Err(error) if error.kind.is_missing_name() => of_view(session, &name, audit).await,
        outcome => outcome,
    };
    match outcome {
        Err(error) if error.kind.is_missing_name() => Ok(Reading::Missing),
        Err(error) if is_refusal(&error) => Ok(Reading::Closed),
        outcome => outcome,
    }
}

impl Question<'_> {
    pub(super) async fn reading(&self, table: Option<&TrinoName>) -> Result<Reading> {
        let (Some(table), Some(user)) = (table, &self.user) else {
            return Ok(Reading::Closed);
        };
        match place_of(&table.catalog_name, self.engine, user).await? {
            Place::Nowhere => Ok(Reading::Closed),
            Place::Ours(catalog) if table.schema_name != INFORMATION_SCHEMA => {
                in_our_catalog(&user.at(&catalog), table, Audit::Nothing).await
            }
            Place::System | Place::Open | Place::Ours(_) => Ok(Reading::Whole),
        }
    }
}
