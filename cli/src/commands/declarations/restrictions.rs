//! Reads, applies and exports the declarations of one catalog's restrictions.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nunatak_api_spec::management::Mask;
use nunatak_catalog::{Kind, fold};
use nunatak_text::condition::row_filter;
use nunatak_text::dotted;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::place::Place;
use super::run::{CREATE, Change, LIFT, Run, UPDATE, Verb, difference};
use super::writer;
use crate::client::Client;
use crate::commands::restrictions::calls::{self, RestrictedTable};
use crate::error::{CommandError, Result};
use crate::full_name::FullName;
use crate::output;
use crate::replies::{MaskSummary, RestrictionSummary};

/// A deeper expression is exported as JSON in a string, because TOML's parser limits nesting.
const MAX_TOML_DEPTH: usize = 20;

/// Restrictions by their table, written as `NAMESPACE.TABLE`, and then by their name.
pub type DeclaredRestrictions = BTreeMap<String, BTreeMap<String, Restriction>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Restriction {
    #[serde(rename = "where")]
    sql: Option<String>,
    /// Iceberg's expression, as a table or as JSON in a string.
    row_filter: Option<Value>,
    #[serde(default)]
    masks: Vec<Mask>,
    #[serde(default)]
    pub except: BTreeSet<String>,
}

impl Restriction {
    /// The filter as the API takes it.
    fn filter(&self) -> std::result::Result<Option<Value>, String> {
        match (&self.sql, &self.row_filter) {
            (Some(_), Some(_)) => Err("give where or rowFilter, and not both".into()),
            (Some(sql), None) => match row_filter::from_sql(sql) {
                Ok(filter) => Ok(Some(filter)),
                Err(error) => Err(format!("where: {error}")),
            },
            (None, Some(Value::String(json))) => match serde_json::from_str(json) {
                Ok(filter @ (Value::Object(_) | Value::Bool(_))) => Ok(Some(filter)),
                _ => Err("rowFilter is an Iceberg expression; SQL goes in where".into()),
            },
            (None, filter) => Ok(filter.clone()),
        }
    }

    /// Says how the server's restriction differs from this one, which has `filter`.
    fn differences(&self, filter: Option<&Value>, stored: &RestrictionSummary) -> Vec<String> {
        let summary = |mask: &Mask| MaskSummary {
            column: mask.column.clone(),
            action: mask.action.to_string(),
        };
        let masks: Vec<_> = self.masks.iter().map(summary).collect();
        let except: Vec<_> = self.except.iter().map(String::as_str).collect();
        let stored_filter = stored.row_filter.as_ref();
        // Filters are compared as text, because one SQL condition stands for several expressions.
        // Those that have no SQL are equal even if their members are in another order.
        let rows = difference(
            "rows",
            &calls::filter_text(stored_filter),
            &calls::filter_text(filter),
        );
        let differences = [
            rows.filter(|_| stored_filter != filter),
            difference(
                "masks",
                &calls::masks_text(&stored.masks),
                &calls::masks_text(&masks),
            ),
            difference("except", &stored.except.join(", "), &except.join(", ")),
        ];
        differences.into_iter().flatten().collect()
    }
}

/// Finds the mistakes that need no server. A message starts with the key that it is about.
pub fn check(declared: &DeclaredRestrictions) -> std::result::Result<(), String> {
    for (table, restrictions) in declared {
        if !dotted::split(table).is_ok_and(|parts| parts.len() > 1) {
            return Err(format!("{table}: name a table as \"NAMESPACE.TABLE\""));
        }
        for (name, restriction) in restrictions {
            let filter = restriction.filter();
            filter.map_err(|problem| format!("{table}.{name}: {problem}"))?;
        }
    }
    Ok(())
}

struct DeclaredTable<'a> {
    name: FullName,
    restrictions: &'a BTreeMap<String, Restriction>,
}

/// Creates and updates restrictions. Returns the changes that would lift those that the file lacks.
pub async fn apply(
    run: &mut Run,
    place: &Place<'_>,
    declarations: &DeclaredRestrictions,
) -> Result<Vec<Change>> {
    let declared = declared_tables(place, declarations)?;
    let mut existing = Vec::new();
    if !place.is_new {
        let names = calls::restricted_tables(&run.client, place.catalog).await?;
        existing = calls::of_tables(&run.client, names).await?;
    }
    let matching = place.matching(
        declared.iter().map(|table| (key_of(&table.name), table)),
        existing.iter().map(|table| (key_of(&table.name), table)),
    );

    let mut undeclared = Vec::new();
    for (table, stored) in matching.pairs {
        table.put_all(run, Some(stored)).await?;
        let names = stored.restrictions.iter().map(|it| &it.name);
        let lacking = names.filter(|name| !table.restrictions.contains_key(*name));
        undeclared.extend(lacking.map(|name| (&stored.name, name)));
    }
    let mut postponed = HashSet::new();
    for table in matching.missing {
        if table.name.kind(&run.client).await? == Some(Kind::Table) {
            table.put_all(run, None).await?;
            continue;
        }
        for name in table.restrictions.keys() {
            run.postpone(&change(CREATE, Method::PUT, &table.name, name));
            postponed.insert(name);
        }
    }
    for stored in matching.undeclared {
        for restriction in &stored.restrictions {
            let name = &restriction.name;
            // A restriction follows its table's rename, and the file does not.
            if postponed.contains(name) {
                run.remark(format!(
                    "Restriction {name} on table {} is not in the file, but is left alone: the \
                     file has one of that name on a missing table, which may have been renamed",
                    stored.name
                ));
            } else {
                undeclared.push((&stored.name, name));
            }
        }
    }
    let lift = |(table, name): (_, &String)| change(LIFT, Method::DELETE, table, name);
    Ok(undeclared.into_iter().map(lift).collect())
}

/// Fails if two keys name one table, because the restrictions under one of them would be lost.
fn declared_tables<'a>(
    place: &Place<'_>,
    declarations: &'a DeclaredRestrictions,
) -> Result<Vec<DeclaredTable<'a>>> {
    let mut tables = Vec::new();
    let mut seen = HashSet::new();
    for (key, restrictions) in declarations {
        let name = FullName::parse(&format!("{}.{key}", dotted::join([place.catalog])))?;
        let mut identity = key_of(&name);
        if place.ignores_case {
            identity = fold(&identity);
        }
        if !seen.insert(identity) {
            return Err(CommandError::usage(format!(
                "restrictions has table {name} under two spellings; keep one"
            )));
        }
        tables.push(DeclaredTable { name, restrictions });
    }
    Ok(tables)
}

fn key_of(table: &FullName) -> String {
    let namespace = table.name.namespace.to_vec();
    output::dotted(&namespace, Some(table.name.name.as_str()))
}

fn change(verb: Verb, method: Method, table: &FullName, name: &str) -> Change {
    let what = format!("restriction {name} on table {table}");
    Change::new(verb, what, method, calls::path(table, name))
}

impl DeclaredTable<'_> {
    async fn put_all(&self, run: &mut Run, existing: Option<&RestrictedTable>) -> Result<()> {
        for (name, restriction) in self.restrictions {
            let mut all = existing.iter().flat_map(|table| &table.restrictions);
            let stored = all.find(|stored| stored.name == *name).map(|it| &**it);
            let step = || format!("restriction {name} on table {}", key_of(&self.name));
            let outcome = self.put(run, name, restriction, stored).await;
            outcome.map_err(|error| error.in_step(step()))?;
        }
        Ok(())
    }

    async fn put(
        &self,
        run: &mut Run,
        name: &str,
        restriction: &Restriction,
        stored: Option<&RestrictionSummary>,
    ) -> Result<()> {
        let filter = restriction.filter().map_err(CommandError::Failed)?;
        let details = stored.map(|stored| restriction.differences(filter.as_ref(), stored));
        let mut reply = None;
        if !details.as_ref().is_some_and(Vec::is_empty) {
            let verb = if stored.is_some() { UPDATE } else { CREATE };
            let body = json!({
                "rowFilter": filter,
                "masks": restriction.masks,
                "except": restriction.except,
            });
            let change = change(verb, Method::PUT, &self.name, name).sending(&body);
            let change = change.with_details(details.unwrap_or_default());
            reply = run.make_and_read::<RestrictionSummary>(change).await?;
        }
        if let Some(latest) = reply.as_ref().or(stored) {
            for line in calls::warning_lines(&self.name, latest) {
                run.remark(line);
            }
        }
        Ok(())
    }
}

/// Returns a catalog's restrictions as they are declared, or `None` if the server is too old to
/// have any.
pub async fn export(client: &Client, catalog: &str) -> Result<Option<Value>> {
    let names = match calls::restricted_tables(client, catalog).await {
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => return Ok(None),
        outcome => outcome?,
    };
    let mut exported = json!({});
    for table in calls::of_tables(client, names).await? {
        for restriction in &table.restrictions {
            exported[key_of(&table.name)][&restriction.name] = declaration_of(restriction);
        }
    }
    Ok(Some(exported))
}

fn declaration_of(restriction: &RestrictionSummary) -> Value {
    let mut declaration = json!({});
    if let Some(filter) = &restriction.row_filter {
        let fits_toml = writer::is_writable(filter) && row_filter::depth(filter) <= MAX_TOML_DEPTH;
        match row_filter::to_exact_sql(filter) {
            Some(sql) => declaration["where"] = sql.into(),
            None if fits_toml => declaration["rowFilter"] = filter.clone(),
            None => declaration["rowFilter"] = filter.to_string().into(),
        }
    }
    declaration["masks"] = json!(restriction.masks);
    declaration["except"] = json!(restriction.except);
    declaration
}
