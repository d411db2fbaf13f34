//! `nunatak audit`, which reads the record of changes and refused requests.

use clap::Args;
use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::{Kind, now_ms, url_segment};
use nunatak_text::{display, moment};

use crate::client::{Client, management_path};
use crate::error::Result;
use crate::examples;
use crate::full_name::{FullName, Named, TABLE_NAME};
use crate::output::optional;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "audit --principal ana --since 2h",
    "audit --catalog lake --outcome refused",
    "audit --table lake.shop.orders --since 2026-01-01 --until 2026-02-01",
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
    /// Only this table or view, under each name that it has had
    #[arg(long, value_name = TABLE_NAME, conflicts_with_all = ["catalog", "object"])]
    table: Option<String>,
    /// Only with this outcome
    #[arg(long, value_parser = ["allowed", "refused"])]
    outcome: Option<String>,
    /// From this time on: an age such as 30m or 7d, or a time in UTC such as 2026-01-31T12:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<i64>,
    /// How many to show
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    session: SessionArgs,
}

fn time(text: &str) -> std::result::Result<i64, &'static str> {
    moment::parse(text, now_ms())
        .ok_or("expected an age such as 30m or 7d, or a time such as 2026-01-31T12:00")
}

impl AuditArgs {
    /// Turns `--table` into the catalog and the object that the trail has for it. A name that
    /// nothing has now is taken for that of a dropped Iceberg table.
    async fn resolve_table(&mut self, client: &Client) -> Result<()> {
        let Some(text) = &self.table else {
            return Ok(());
        };
        let table = FullName::parse(text)?;
        let kind = match Named::resolve(client, text).await? {
            Named::Tabular(kind, _) => kind,
            Named::Container(_) => Kind::Table,
        };
        self.catalog = Some(table.catalog.to_string());
        self.object = Some(format!("{} {}", kind.as_str(), table.name));
        Ok(())
    }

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
        for (name, time) in [("since", self.since), ("until", self.until)] {
            if let Some(time) = time {
                path += &format!("{name}={time}&");
            }
        }
        if self.table.is_some() {
            path += "follow=true&";
        }
        path
    }
}

/// Names who has acted, and the trusted engine through which they did, as in `ana via trino`.
pub fn actor(entry: &AuditEntry) -> String {
    let principal = optional(&entry.principal);
    match &entry.engine {
        Some(engine) => format!("{principal} via {engine}"),
        None => principal,
    }
}

pub async fn run(mut args: AuditArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    args.resolve_table(&client).await?;
    let records = client
        .list_up_to::<AuditEntry>(&args.path(), args.limit)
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
            actor(record),
            record.action.clone(),
            optional(&record.catalog),
            record.object.clone(),
            record.outcome.as_str().into(),
            optional(&record.detail),
        ]
    });
    Ok(())
}
