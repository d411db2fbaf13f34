//! `nunatak export`, which writes what the server has as a file of declarations.
//!
//! The API never returns a secret, so none can get into the file.

use std::io::Write;

use clap::Args;
use nunatak_api_spec::management::ListedPolicy;
use nunatak_catalog::{Namespace, url_segment};
use nunatak_text::display::printable;
use serde_json::{Map, Value, json};

use super::{restrictions, state, writer};
use crate::client::{Client, management_path};
use crate::commands::engines::EngineSettings;
use crate::commands::webhooks;
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::namespaces_path;
use crate::replies::{CatalogSummary, NamespaceLevels};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&["export > server.toml", "export --catalog sales > sales.toml"]))]
pub struct ExportArgs {
    /// Only this catalog, and no principals or webhooks; may be repeated
    #[arg(long = "catalog", value_name = "NAME")]
    catalogs: Vec<String>,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn export(args: ExportArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    let caller = state::caller(&client).await?;
    let mut document = json!({});
    let mut names = args.catalogs;
    if names.is_empty() {
        if caller.is_service_admin {
            document = server_wide(&client).await?;
        }
        let visible = client
            .list::<CatalogSummary>(&management_path(["catalogs"]))
            .await?;
        names = visible.iter().map(|catalog| catalog.name.clone()).collect();
    }
    for name in names {
        let exported = catalog(&client, &name).await;
        let step = format!("catalog {name} (to leave it out, name the others with --catalog)");
        document["catalogs"][&name] = exported.map_err(|error| error.in_step(step))?;
    }

    let text = if output.is_json {
        format!("{document:#}\n")
    } else {
        writer::toml(&document)
    };
    // A file that was cut short would make `apply --prune` remove the rest, so this must not fail
    // in silence.
    let written = std::io::stdout().write_all(printable(&text).as_bytes());
    written.map_err(|error| CommandError::failed(format!("cannot write the file: {error}")))
}

async fn server_wide(client: &Client) -> Result<Value> {
    let people = state::people(client).await?;
    let mut document = json!({"principalRoles": {}, "principals": {}, "webhooks": {}});
    for name in people.roles.keys() {
        let federated = people
            .is_federated(name)
            .filter(|&is_federated| is_federated);
        document["principalRoles"][name] = json!({"federated": federated});
    }
    for (name, principal) in people.principals {
        let engine = EngineSettings::of(&principal.stored);
        let mut exported = match engine.trusted_engine {
            Some(_) => json!(engine),
            None => json!({}),
        };
        exported["roles"] = json!(principal.roles);
        document["principals"][name] = exported;
    }
    for status in webhooks::all(client).await? {
        let webhook = &status.webhook;
        document["webhooks"][&webhook.name] = json!(webhook.settings);
    }
    Ok(document)
}

async fn catalog(client: &Client, name: &str) -> Result<Value> {
    let stored: CatalogSummary = client.get(&management_path(["catalogs", name])).await?;
    let mut roles = Map::new();
    for (name, role) in state::catalog_roles(client, name).await? {
        roles.insert(name, json!({"heldBy": role.held_by, "grants": role.grants}));
    }
    let mut policies = Map::new();
    let mut restrictions = None;
    if !stored.is_routed() {
        restrictions = restrictions::export(client, name).await?;
        for (name, listed) in state::policies(client, name).await? {
            policies.insert(name, policy(&listed));
        }
    }
    // An external catalog's namespaces are its upstream's.
    let namespaces = match stored.connection_type() {
        None => namespaces(client, name).await?,
        Some(_) => Vec::new(),
    };
    Ok(json!({
        "properties": stored.properties,
        "storageConfigInfo": stored.storage_config_info,
        "connectionConfigInfo": stored.connection_config_info,
        "mirror": stored.is_mirror().then_some(true),
        "namespaces": namespaces,
        "roles": roles,
        "policies": policies,
        "restrictions": restrictions,
    }))
}

fn policy(listed: &Reply<ListedPolicy>) -> Value {
    let text = &listed.policy.content;
    let content = serde_json::from_str(text).ok().filter(writer::is_writable);
    json!({
        "type": listed.policy.policy_type,
        "description": listed.policy.description,
        "content": content.unwrap_or_else(|| json!(text)),
        "attachedTo": listed.attached_to,
    })
}

/// Returns the namespaces that have no other inside them. Declaring one declares those above it.
async fn namespaces(client: &Client, catalog: &str) -> Result<Vec<NamespaceLevels>> {
    let mut leaves = Vec::new();
    let mut waiting = vec![NamespaceLevels::new()];
    while let Some(parent) = waiting.pop() {
        let mut path = format!("{}?", namespaces_path(catalog));
        if !parent.is_empty() {
            path += &format!("parent={}&", url_segment(Namespace::new(&parent)?.path()));
        }
        let children = client.list_all::<NamespaceLevels>(&path).await?;
        if children.is_empty() && !parent.is_empty() {
            leaves.push(parent);
        }
        waiting.extend(children.iter().rev().map(|levels| levels.to_vec()));
    }
    Ok(leaves)
}
