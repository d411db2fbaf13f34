//! `nunatak events`, which prints changes in the order in which they were made.

use std::time::Duration;

use clap::Args;
use nunatak_api_spec::management::LATEST_CURSOR;
use nunatak_catalog::url_segment;
use nunatak_text::display::{self, one_line};

use crate::client::management_path;
use crate::error::Result;
use crate::examples;
use crate::output::print;
use crate::replies::{Event, Events};
use crate::session::{Session, SessionArgs};

/// How long `--follow` waits before it asks again, when there were no new events.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(after_help = examples(&[
    "events --follow",
    "events --catalog lake --cursor 1042 --json",
]))]
pub struct EventsArgs {
    /// Only this catalog's
    #[arg(long)]
    catalog: Option<String>,
    /// Only after the event with this number [default: the oldest, or with --follow the latest]
    #[arg(long)]
    cursor: Option<String>,
    /// Keep waiting for more
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: EventsArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    let events_path = match &args.catalog {
        Some(catalog) => management_path(["catalogs", catalog, "events"]),
        None => management_path(["events"]),
    };
    let mut cursor = match args.cursor {
        Some(cursor) => cursor,
        None if args.follow => LATEST_CURSOR.to_owned(),
        // The empty cursor stands before the oldest event.
        None => String::new(),
    };
    loop {
        let path = format!("{events_path}?cursor={}", url_segment(&cursor));
        let page: Events = if args.follow {
            client.get_with_retries(&path).await?
        } else {
            client.get(&path).await?
        };
        for event in &page.events {
            let line = if output.is_json {
                event.json().to_string()
            } else {
                describe(event)
            };
            let has_reader = print(&line);
            if !has_reader {
                return Ok(());
            }
        }
        if page.events.is_empty() {
            if !args.follow {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        cursor = page.cursor;
    }
}

fn describe(event: &Event) -> String {
    let change = &event.data;
    let mut line = format!(
        "{}  {}  {}  {}  {}",
        event.sequence.trim_start_matches('0'),
        display::time(change.timestamp),
        super::audit::actor(change),
        change.action,
        change.object
    );
    if let Some(catalog) = &change.catalog {
        line += &format!(" in {catalog}");
    }
    one_line(&line).into_owned()
}
