//! `nunatak restrictions`, which manages the row filters and column masks of tables.

pub(super) mod calls;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand};
use nunatak_api_spec::management::{CleanedTableStatus, Mask, MaskAction, Restriction};
use nunatak_catalog::url_segment;
use nunatak_text::condition::row_filter;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::examples;
use crate::full_name::{Container, FullName, TABLE_NAME};
use crate::output::{facts, optional, remark};
use crate::replies::{RestrictionSummary, ViewAsSummary};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "restrictions list lake",
    "restrictions set lake.shop.orders eu-only --where \"region = 'eu'\" --except catalog_admin",
    "restrictions set lake.shop.orders cards --mask card=show-last-4 --except billing",
    "restrictions view-as lake.shop.orders --principal ana",
    "restrictions remove lake.shop.orders eu-only",
]))]
pub struct RestrictionsArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List those of a catalog's tables, or of one table
    List(ListArgs),
    /// Add one, or replace the whole of the one with this name
    Set(SetArgs),
    /// Lift one
    Remove(NameArgs),
    /// Show what someone would see of a table; by default, you
    ViewAs(ViewAsArgs),
}

#[derive(Args)]
struct ListArgs {
    #[arg(id = "NAME", value_name = "CATALOG[.NAMESPACE.TABLE]")]
    name: String,
}

#[derive(Args)]
struct NameArgs {
    #[arg(id = "TABLE", value_name = TABLE_NAME)]
    table: String,
    /// The restriction's name
    #[arg(id = "NAME")]
    name: String,
}

// Someone who gives only `--except`, meaning to add a role, must not lift the filter by that.
#[derive(Args)]
#[command(group = ArgGroup::new("hidden").args(["filter", "masks"]).required(true).multiple(true))]
struct SetArgs {
    #[command(flatten)]
    restriction: NameArgs,
    /// The rows that may be seen, such as "region IN ('eu', 'uk')"
    #[arg(long = "where", value_name = "SQL")]
    filter: Option<String>,
    /// Mask a column; may be repeated. The actions are replace-with-null, mask-to-fixed-value,
    /// mask-alphanum, show-first-4, show-last-4, truncate-to-year, truncate-to-month,
    /// sha-256-global and sha-256-query-local
    #[arg(long = "mask", value_name = "COLUMN=ACTION", value_parser = mask)]
    masks: Vec<Mask>,
    /// A catalog role whose holders see the whole table, and can write to it; may be repeated
    #[arg(long, value_name = "ROLE")]
    except: Vec<String>,
}

#[derive(Args)]
struct ViewAsArgs {
    #[arg(id = "TABLE", value_name = TABLE_NAME)]
    table: String,
    /// As this principal
    #[arg(long, value_name = "NAME", value_parser = non_empty())]
    principal: Option<String>,
    /// As someone who holds only this principal role
    #[arg(long, value_name = "NAME", value_parser = non_empty(), conflicts_with = "principal")]
    principal_role: Option<String>,
}

/// The server would take an empty name for the caller's.
fn non_empty() -> NonEmptyStringValueParser {
    NonEmptyStringValueParser::new()
}

fn mask(text: &str) -> std::result::Result<Mask, String> {
    let (column, action) = text.rsplit_once('=').ok_or("expected COLUMN=ACTION")?;
    let action = Value::from(action.trim().to_lowercase());
    let action = MaskAction::deserialize(action).map_err(|error| error.to_string())?;
    Ok(Mask {
        column: column.trim().into(),
        action,
    })
}

pub async fn run(args: RestrictionsArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action {
        Action::List(ListArgs { name }) => list(&session, &name).await,
        Action::Set(args) => set(&session, args).await,
        Action::Remove(NameArgs { table, name }) => {
            let table = FullName::parse(&table)?;
            let path = calls::path(&table, &name);
            let confirmation = format!("Lifted restriction {name} on {table}");
            session.delete(&path, &confirmation).await
        }
        Action::ViewAs(args) => view_as(&session, &args).await,
    }
}

/// An item of what `restrictions list --json` prints.
#[derive(Serialize)]
struct Row<'a> {
    table: String,
    #[serde(flatten)]
    restriction: &'a Reply<RestrictionSummary>,
}

async fn list(session: &Session, name: &str) -> Result<()> {
    let client = &session.client;
    let container = Container::parse(name)?;
    let tables = if container.namespace.is_none() {
        let names = calls::restricted_tables(client, container.catalog.as_str()).await?;
        calls::of_tables(client, names).await?
    } else {
        let table = FullName::parse_as(name, &format!("a catalog, or a table as {TABLE_NAME}"))?;
        vec![calls::of_table(client, table).await?]
    };
    let mut rows = Vec::new();
    let mut warnings = Vec::new();
    for table in &tables {
        for restriction in &table.restrictions {
            warnings.extend(calls::warning_lines(&table.name, restriction));
            rows.push(Row {
                table: table.name.to_string(),
                restriction,
            });
        }
    }
    let headings = ["table", "name", "except", "masks", "rows"];
    session.output.list(&rows, headings, |row| {
        [
            row.table.clone(),
            row.restriction.name.clone(),
            row.restriction.except.join(", "),
            calls::masks_text(&row.restriction.masks),
            calls::filter_text(row.restriction.row_filter.as_ref()),
        ]
    });
    for warning in warnings {
        remark(&warning);
    }
    Ok(())
}

async fn set(session: &Session, args: SetArgs) -> Result<()> {
    let table = FullName::parse(&args.restriction.table)?;
    let name = &args.restriction.name;
    let mut body = Restriction::default();
    let filter = args.filter.as_deref().map(row_filter::from_sql);
    body.row_filter = filter.transpose()?;
    body.masks = args.masks;
    body.except = args.except;

    let path = calls::path(&table, name);
    let stored: Reply<RestrictionSummary> = session.client.send(Method::PUT, &path, &body).await?;
    let confirmation = format!("Set restriction {name} on {table}");
    session.output.show(&stored, confirmation);
    for warning in calls::warning_lines(&table, &stored) {
        remark(&warning);
    }
    Ok(())
}

async fn view_as(session: &Session, args: &ViewAsArgs) -> Result<()> {
    let table = FullName::parse(&args.table)?;
    let mut path = format!("{}/view-as", table.management_path("tables"));
    if let Some(principal) = &args.principal {
        path += &format!("?principal={}", url_segment(principal));
    } else if let Some(role) = &args.principal_role {
        path += &format!("?principalRole={}", url_segment(role));
    }
    let view: Reply<ViewAsSummary> = session.client.get(&path).await?;
    session.output.show(&view, describe_view(&view));
    for warning in &view.warnings {
        remark(&format!("Warning: {warning}"));
    }
    Ok(())
}

fn describe_view(view: &ViewAsSummary) -> String {
    let is_restricted = !view.restrictions.is_empty();
    let sees = if !view.may_read {
        "no data, for lack of TABLE_READ_DATA"
    } else if view.closed_because.is_some() {
        "nothing, because the table is closed"
    } else if is_restricted {
        "a part of the table, read-only"
    } else {
        "the whole table"
    };
    let mut lines = vec![
        ("Sees", sees.to_owned()),
        ("Closed because", optional(&view.closed_because)),
        ("Restrictions", view.restrictions.join(", ")),
        ("Rows", calls::filter_text(view.row_filter.as_ref())),
        ("Masks", calls::masks_text(&view.masks)),
    ];
    match &view.cleaned_table {
        Some(cleaned) => lines.extend(cleaned_facts(cleaned)),
        None if is_restricted && view.closed_because.is_none() => {
            lines.push(("Cleaned table", "will be made at the first load".into()));
        }
        None => {}
    }
    facts(lines)
}

fn cleaned_facts(cleaned: &CleanedTableStatus) -> [(&'static str, String); 4] {
    let state = match (cleaned.is_ready, cleaned.is_current) {
        (true, true) => "up to date",
        (true, false) => "behind the table",
        (false, _) => "not ready",
    };
    let snapshot = cleaned.source_snapshot_id.map(|id| id.to_string());
    [
        ("Cleaned table", state.into()),
        ("  Problem", optional(&cleaned.problem)),
        ("  Of snapshot", optional(&snapshot)),
        ("  Location", cleaned.location.clone()),
    ]
}
