//! `nunatak webhooks`, which manages the addresses to which the server sends events.

use clap::{Args, Subcommand};
use nunatak_api_spec::management::{CreateWebhookRequest, Webhook, WebhookWithSecret};
use nunatak_text::display;
use reqwest::Method;

use crate::client::{Client, management_path};
use crate::error::Result;
use crate::examples;
use crate::output::optional;
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "webhooks",
    "webhooks create pipelines https://example.com/hook --catalog lake --action commit-table",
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
}

pub async fn run(args: WebhooksArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&session).await,
        Action::Create(args) => create(&session, args).await,
        Action::Delete { name } => {
            let path = management_path(["webhooks", &name]);
            let confirmation = format!("Deleted webhook {name}");
            session.delete(&path, &confirmation).await
        }
    }
}

/// Every webhook. Only a `service_admin` may list them.
pub async fn all(client: &Client) -> Result<Vec<Reply<Webhook>>> {
    client.list(&management_path(["webhooks"])).await
}

async fn list(session: &Session) -> Result<()> {
    let webhooks = all(&session.client).await?;
    let headings = ["name", "address", "cursor", "behind", "error"];
    session.output.list(&webhooks, headings, |webhook| {
        let backlog = u64::try_from(webhook.backlog).map(display::count);
        [
            webhook.name.clone(),
            webhook.settings.url.clone(),
            webhook.cursor.clone(),
            backlog.unwrap_or_default(),
            optional(&webhook.error),
        ]
    });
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
    let path = management_path(["webhooks"]);
    let created: Reply<WebhookWithSecret> =
        session.client.send(Method::POST, &path, &request).await?;
    let text = format!(
        "The signing secret of {}, shown only this once: {}",
        request.name, created.secret
    );
    session.output.show(&created, text);
    Ok(())
}
