//! `nunatak audit`, which reads the record of changes and refused requests.

use std::time::Duration;

use clap::Args;
use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{now_ms, url_segment};
use nunatak_text::display;
use nunatak_text::quantity::duration_with_unit;

use crate::client::management_path;
use crate::error::Result;
use crate::examples;
use crate::output::optional;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "audit --principal ana --since 2h",
    "audit --catalog lake --outcome refused",
]))]
pub struct AuditArgs {
    /// Only this catalog's part, which its own administrators may read
    #[arg(long)]
    catalog: Option<String>,
    /// Only by this principal
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Such as drop-table
    #[arg(long)]
    action: Option<String>,
    /// Such as 'table shop.orders'
    #[arg(long)]
    object: Option<String>,
    /// Only with this outcome
    #[arg(long, value_parser = ["allowed", "refused"])]
    outcome: Option<String>,
    /// No older than this, such as 30m or 7d
    #[arg(long, value_name = "TIME", value_parser = duration_with_unit)]
    since: Option<Duration>,
    /// How many to show
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    session: SessionArgs,
}

impl AuditArgs {
    /// The path and query of the listing. It ends in `?` or `&`.
    fn path(&self) -> String {
        let mut path = match &self.catalog {
            Some(catalog) => management_path(["catalogs", catalog, "audit"]),
            None => management_path(["audit"]),
        };
        path += "?";
        let filters = [
            ("principal", &self.principal),
            ("action", &self.action),
            ("object", &self.object),
            ("outcome", &self.outcome),
        ];
        for (name, value) in filters {
            if let Some(value) = value {
                path += &format!("{name}={}&", url_segment(value));
            }
        }
        if let Some(age) = self.since {
            let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
            path += &format!("since={}&", now_ms().saturating_sub(age_ms));
        }
        path
    }
}

pub async fn run(args: AuditArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    let records = client
        .list_up_to::<AuditRecord>(&args.path(), args.limit)
        .await?;
    let headings = [
        "time (UTC)",
        "principal",
        "action",
        "catalog",
        "object",
        "outcome",
        "detail",
    ];
    output.list(&records, headings, |record| {
        [
            display::time(record.timestamp),
            optional(&record.principal),
            record.action.clone(),
            optional(&record.catalog),
            record.object.clone(),
            record.outcome.as_str().into(),
            optional(&record.detail),
        ]
    });
    Ok(())
}
