//! Answers the questions of Trino's plugin for Open Policy Agent, from grants and restrictions.
//!
//! Each question is about one of Trino's users, and is put to the gate as that user's action through
//! the engine. An operation that is not known here is denied.
//!
//! - `decisions` says whether something is allowed.
//! - `reading` finds what applies to a table that is read, and `sql` writes that for Trino.

mod decisions;
mod names;
mod reading;
mod sql;

use std::sync::Arc;

use futures_util::future::try_join_all;
use nunatak_api_spec::opa::{OpaAction, OpaInput, TrinoColumnMask, TrinoExpression, TrinoName};
use nunatak_catalog::Result;
use nunatak_store::EngineSettings;

use self::reading::Reading;
use super::Session;
use crate::authn::{Authenticator, Questioner};
use crate::gate::Gate;

/// The checks of a batch that are made together, and so share their statements.
const CHECKS_AT_ONCE: usize = 128;

/// One question of a trusted engine.
pub struct Question<'a> {
    engine: &'a EngineSettings,
    user_name: &'a str,
    action: &'a OpaAction,
    /// This is `None` if no principal has the user's name. Such a user may do nothing.
    user: Option<Session>,
}

impl<'a> Question<'a> {
    pub async fn new(
        (authenticator, gate): (&Authenticator, &Arc<Gate>),
        engine: &'a Questioner,
        input: &'a OpaInput,
    ) -> Result<Self> {
        let user_name = &input.context.identity.user;
        let user = authenticator.user_of(engine, user_name).await?;
        Ok(Self {
            engine: &engine.settings,
            user_name,
            action: &input.action,
            user: user.map(|caller| Session {
                gate: Arc::clone(gate),
                caller,
            }),
        })
    }

    pub async fn is_allowed(&self) -> Result<bool> {
        self.decide(&self.action.resource).await
    }

    /// Returns the positions of the resources that are allowed or, for one table's columns, of those.
    pub async fn allowed_indexes(&self) -> Result<Vec<usize>> {
        let resources = &self.action.filter_resources;
        let mut decisions = Vec::new();
        for some in resources.chunks(CHECKS_AT_ONCE) {
            let checks = some.iter().map(|resource| self.decide(resource));
            decisions.extend(try_join_all(checks).await?);
        }
        if self.action.operation == "FilterColumns" {
            let table = resources
                .first()
                .and_then(|resource| resource.table.as_ref());
            let allowed = table.filter(|_| decisions == [true]);
            return Ok((0..allowed.map_or(0, |table| table.columns.len())).collect());
        }
        Ok((0..decisions.len())
            .filter(|index| decisions[*index])
            .collect())
    }

    pub async fn row_filters(&self) -> Result<Vec<TrinoExpression>> {
        let expression = match self.reading(self.action.resource.table.as_deref()).await? {
            Reading::Whole | Reading::Missing => None,
            Reading::Closed => Some(sql::NO_ROWS.into()),
            Reading::Restricted(policy, table) => {
                let fields = &table.current_schema()?.fields;
                let written = policy
                    .row_filter()
                    .map(|filter| sql::row_filter(filter, fields));
                written.map(|sql| sql.unwrap_or(sql::NO_ROWS.into()))
            }
        };
        let filter = expression.map(|expression| TrinoExpression { expression });
        Ok(filter.into_iter().collect())
    }

    /// Trino asks about the columns of one table at a time.
    pub async fn column_masks(&self) -> Result<Vec<TrinoColumnMask>> {
        let resources = self.action.filter_resources.iter();
        let columns: Vec<_> = resources
            .map(|resource| resource.column.as_deref())
            .collect();
        let first = columns.first().copied().flatten();
        let reading = self.reading(first).await?;
        let mask_of = |column: Option<&TrinoName>| {
            let is_of_table =
                |column: &&TrinoName| first.is_some_and(|first| is_same_table(first, column));
            let Some(column) = column.filter(is_of_table) else {
                return Ok(Some(sql::NULL.into()));
            };
            mask_of_column(&reading, &column.column_name)
        };
        let mut masks = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            if let Some(expression) = mask_of(*column)? {
                let view_expression = TrinoExpression { expression };
                masks.push(TrinoColumnMask {
                    index,
                    view_expression,
                });
            }
        }
        Ok(masks)
    }
}

fn mask_of_column(reading: &Reading, column: &str) -> Result<Option<String>> {
    let (policy, table) = match reading {
        Reading::Whole | Reading::Missing => return Ok(None),
        Reading::Restricted(policy, table) => (policy, table),
        Reading::Closed => return Ok(Some(sql::NULL.into())),
    };
    // Trino has every name in lower case.
    let column = column.to_lowercase();
    let fields = table.current_schema()?.fields.iter();
    let mut named = fields.filter(|field| field.name.to_lowercase() == column);
    Ok(match (named.next(), named.next()) {
        (Some(field), None) => sql::column_mask(policy, field),
        // This hides `$path` and `$partition` too, which show the values of partitions.
        _ => Some(sql::NULL.into()),
    })
}

fn is_same_table(a: &TrinoName, b: &TrinoName) -> bool {
    a.catalog_name == b.catalog_name
        && a.schema_name == b.schema_name
        && a.table_name == b.table_name
}
