//! `nunatak webhooks`, which manages the addresses to which the server sends events.

use std::path::Path;

use clap::{Args, Subcommand};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{CreateWebhookRequest, WebhookStatus, WebhookWithSecret};
use nunatak_text::{display, file};
use reqwest::Method;

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::output::optional;
use crate::reply::Reply;
use crate::requests::{WebhookCreation, WebhookUpdate};
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "webhooks",
    "webhooks create pipelines https://example.com/hook --catalog lake --action commit-table",
    "webhooks create alerts https://example.com/hook --header @headers.txt",
]))]
pub struct WebhooksArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List them, with how far each has got (the default)
    List,
    /// Create one, and print its signing secret
    Create(CreateArgs),
    /// Try again at once, as after the receiver has answered 410
    Resume {
        #[arg(id = "NAME")]
        name: String,
    },
    /// Delete one
    Delete {
        #[arg(id = "NAME")]
        name: String,
    },
}

#[derive(Args)]
struct CreateArgs {
    #[arg(id = "NAME")]
    name: String,
    #[arg(id = "ADDRESS")]
    address: String,
    /// Only this catalog's events
    #[arg(long)]
    catalog: Option<String>,
    /// Only these; may be repeated
    #[arg(long = "action", value_name = "ACTION")]
    actions: Vec<String>,
    /// Start after this event [default: the latest]
    #[arg(long)]
    cursor: Option<String>,
    /// Send 'NAME: VALUE' with each event, or each such line of @FILE; may be repeated
    #[arg(long = "header", value_name = "HEADER")]
    headers: Vec<String>,
}

pub async fn run(args: WebhooksArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&session).await,
        Action::Create(args) => create(&session, args).await,
        Action::Resume { name } => resume(&session, &name).await,
        Action::Delete { name } => {
            let path = management_path(["webhooks", &name]);
            let confirmation = format!("Deleted webhook {name}");
            session.delete(&path, &confirmation).await
        }
    }
}

/// Every webhook. Only a `service_admin` may list them.
pub async fn all(client: &Client) -> Result<Vec<Reply<WebhookStatus>>> {
    client.list(&management_path(["webhooks"])).await
}

async fn list(session: &Session) -> Result<()> {
    let webhooks = all(&session.client).await?;
    let headings = ["name", "address", "cursor", "behind", "error"];
    session.output.list(&webhooks, headings, |status| {
        let webhook = &status.webhook;
        let query = if status.has_query { "?…" } else { "" };
        let backlog = u64::try_from(webhook.backlog).map(display::count);
        [
            webhook.name.clone(),
            format!("{}{query}", webhook.settings.url),
            webhook.cursor.clone(),
            backlog.unwrap_or_default(),
            optional(&webhook.error),
        ]
    });
    Ok(())
}

/// Reads the values of `--header`. An error quotes none of them, because they hold keys.
fn parse_headers(arguments: &[String]) -> Result<StringMap> {
    let usage = |problem: &str| CommandError::usage(format!("--header: {problem}"));
    let mut headers = StringMap::new();
    for argument in arguments {
        let lines = match argument.strip_prefix('@') {
            Some(path) => file::read_secret(Path::new(path)).map_err(|problem| usage(&problem))?,
            None => argument.clone(),
        };
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line
                .split_once(':')
                .ok_or_else(|| usage("a header must look like 'NAME: VALUE'"))?;
            if headers
                .insert(name.trim().into(), value.trim().into())
                .is_some()
            {
                return Err(usage("a header is given twice"));
            }
        }
    }
    Ok(headers)
}

/// Any update resumes a webhook, and this one changes nothing.
async fn resume(session: &Session, name: &str) -> Result<()> {
    let path = management_path(["webhooks", name]);
    let status: WebhookStatus = session.client.get(&path).await?;
    let settings = &status.webhook.settings;
    let update = WebhookUpdate {
        url: &settings.url,
        catalog: settings.catalog.as_deref(),
        actions: &settings.actions,
        secret: None,
        headers: None,
    };
    let resumed: Reply<WebhookStatus> = session.client.send(Method::PUT, &path, &update).await?;
    session
        .output
        .show(&resumed, format!("Resumed webhook {name}"));
    Ok(())
}

async fn create(session: &Session, args: CreateArgs) -> Result<()> {
    let request = CreateWebhookRequest {
        name: args.name,
        url: args.address,
        catalog: args.catalog,
        actions: args.actions,
        cursor: args.cursor,
    };
    let body = WebhookCreation {
        request,
        headers: parse_headers(&args.headers)?,
    };
    let path = management_path(["webhooks"]);
    let created: Reply<WebhookWithSecret> = session.client.send(Method::POST, &path, &body).await?;
    let text = format!(
        "The signing secret of {}, shown only this once: {}",
        body.request.name, created.secret
    );
    session.output.show(&created, text);
    Ok(())
}
