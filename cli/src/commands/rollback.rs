//! `nunatak rollback`, which takes a table, or all the tables in a namespace, back to earlier
//! snapshots.

use clap::Args;
use nunatak_api_spec::management::{Rollback, RollbackRequest, TableRollback};
use nunatak_catalog::{Kind, Name, now_ms};
use nunatak_text::display::{self, one_line, shell_word};
use nunatak_text::moment;
use reqwest::Method;

use super::describe::load_table;
use crate::client::management_path;
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{Named, or_no_such_name};
use crate::output::{full_name, optional, table};
use crate::present::overview::Table;
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

/// The clocks of the client and of the writers may differ by this much.
const TOLERATED_SKEW_MS: i64 = 60_000;

#[derive(Args)]
#[command(after_help = examples(&[
    "rollback lake.shop.orders --to 4358109269873137077",
    "rollback lake.shop.orders --to before-migration",
    "rollback lake.shop --to 2026-08-01T09:30 --dry-run",
    "rollback lake.shop --to 2h",
]))]
pub struct RollbackArgs {
    #[arg(id = "NAME", value_name = "CATALOG.NAMESPACE[.TABLE]")]
    name: String,
    /// A snapshot's id, a tag, a time in UTC, or an age such as 2h; a namespace takes a time or an age
    #[arg(long, value_name = "SNAPSHOT|TIME|TAG", allow_negative_numbers = true)]
    to: String,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: RollbackArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    match Named::resolve(&client, &args.name).await? {
        Named::Tabular(Kind::Table, name) => {
            let mut request = request_for(&load_table(&client, &name).await?, &args.to)?;
            request.dry_run = args.dry_run;
            let path = format!("{}/rollback", name.management_path("tables"));
            let rollback: Reply<Rollback> = client.send(Method::POST, &path, &request).await?;
            let describe = |table| describe_table(&name.catalog, table, args.dry_run);
            output.show(
                &rollback,
                String::from_iter(rollback.tables.iter().map(describe)),
            );
        }
        Named::Tabular(kind, _) => return Err(CommandError::no_iceberg_table(&args.name, kind)),
        Named::Container(container) => {
            let catalog = container.catalog.as_str();
            let Some(namespace) = &container.namespace else {
                return Err(CommandError::usage("name a table or a namespace"));
            };
            let time_ms = past_time(&args.to)?.ok_or_else(|| {
                CommandError::usage(format!(
                    "there is no table {}, and a namespace can be rolled back only to a time, \
                     such as '2026-08-01 09:30' or 2h",
                    args.name
                ))
            })?;
            let mut request = RollbackRequest::default();
            request.timestamp_ms = Some(time_ms);
            request.dry_run = args.dry_run;
            let segments = [
                "catalogs",
                catalog,
                "namespaces",
                namespace.path(),
                "rollback",
            ];
            let path = management_path(segments);
            let rollback = client.send(Method::POST, &path, &request).await;
            let rollback: Reply<Rollback> = or_no_such_name(rollback, &container, &args.name)?;
            output.show(&rollback, describe_namespace(catalog, &rollback, time_ms));
        }
    }
    Ok(())
}

/// Works out what `--to` stands for. A tag may be named like a time or a number, so what the table
/// really has comes first.
fn request_for(table: &Table, to: &str) -> Result<RollbackRequest> {
    let mut request = RollbackRequest::default();
    if table.refs.iter().any(|reference| reference.name == to) {
        request.reference = Some(to.into());
    } else if table.snapshots.iter().any(|snapshot| snapshot.id == to) {
        request.snapshot_id = Some(to.into());
    } else if let Some(time_ms) = past_time(to)? {
        request.timestamp_ms = Some(time_ms);
    } else if to.parse::<i64>().is_ok() {
        // The server says what is missing, here and in the next case.
        request.snapshot_id = Some(to.into());
    } else {
        request.reference = Some(to.into());
    }
    Ok(request)
}

/// Returns `None` if the text is no time. A time in the future is refused, because it is mostly a
/// local time that was meant to lie in the past.
fn past_time(text: &str) -> Result<Option<i64>> {
    let now_ms = now_ms();
    let time_ms = moment::parse(text, now_ms);
    if let Some(time_ms) = time_ms.filter(|time_ms| *time_ms > now_ms + TOLERATED_SKEW_MS) {
        return Err(CommandError::usage(format!(
            "{} UTC is in the future; give a local time its offset, as in 2026-08-01T09:30:00+02:00",
            display::time(time_ms)
        )));
    }
    Ok(time_ms)
}

fn describe_table(catalog: &Name, table: &TableRollback, is_dry_run: bool) -> String {
    let name = full_name(catalog.as_str(), &table.table);
    let name = one_line(&name);
    let made = optional(&table.to_timestamp_ms.map(display::time));
    let snapshot = format!(
        "snapshot {}, of {made} UTC",
        optional(&table.to_snapshot_id)
    );
    if !table.changed {
        return format!("{name} is already at {snapshot}");
    }
    if is_dry_run {
        return format!("Would roll {name} back to {snapshot}");
    }
    let undo = table.from_snapshot_id.as_ref().map(|id| {
        let name = shell_word(&name);
        format!("\nTo undo this: nunatak rollback {name} --to {id}")
    });
    format!("Rolled {name} back to {snapshot}{}", optional(&undo))
}

fn describe_namespace(catalog: &str, rollback: &Rollback, time_ms: i64) -> String {
    let headings = ["table", "from", "to", "made (UTC)", ""];
    let rows = table(&rollback.tables, headings, |table| {
        let remark = match (
            table.changed,
            &table.from_snapshot_id,
            &table.to_snapshot_id,
        ) {
            (true, ..) => "",
            (false, Some(_), None) => "stays: its first snapshot is newer",
            (false, ..) => "unchanged",
        };
        [
            full_name(catalog, &table.table),
            optional(&table.from_snapshot_id),
            optional(&table.to_snapshot_id),
            optional(&table.to_timestamp_ms.map(display::time)),
            remark.into(),
        ]
    });
    let verb = if rollback.dry_run {
        "Would roll"
    } else {
        "Rolled"
    };
    let changed = rollback.tables.iter().filter(|table| table.changed).count();
    let total = rollback.tables.len();
    let time = display::time(time_ms);
    format!("{rows}\n{verb} {changed} of {total} table(s) back to {time} UTC")
}
