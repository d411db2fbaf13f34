//! `nunatak principals`, which manages the accounts that can log in.

use clap::{Args, Subcommand};
use nunatak_api_spec::management::{PrincipalRole, PrincipalWithCredentials};
use nunatak_text::display;
use reqwest::Method;
use serde::Serialize;

use super::engines::{self, EngineSettings, TrustArgs};
use crate::client::management_path;
use crate::error::Result;
use crate::examples;
use crate::output::facts;
use crate::replies::StoredPrincipal;
use crate::reply::Reply;
use crate::requests::{self, NewCredential};
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "principals",
    "principals create ana",
    "principals rotate ana",
    "principals end-overlap ana",
    "principals reset ana --json",
    "principals trust trino --trino-catalog iceberg=lake > access-control.properties",
    "principals trust trino --restrictions",
]))]
pub struct PrincipalsArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List them (the default)
    List,
    /// Show one, with its roles
    Show(NameArgs),
    /// Create one, and print its credential
    Create(NameArgs),
    /// Give one a new secret; the present one and its tokens keep working
    Rotate(NameArgs),
    /// End the secret from before the last rotation
    EndOverlap(NameArgs),
    /// Give one a new secret, and end its tokens
    Reset(NameArgs),
    /// Trust an engine to act for its users, and print Trino's access-control.properties
    Trust(TrustArgs),
    /// Print that file again for a trusted engine; it holds a secret
    OpaSettings(NameArgs),
    /// Stop trusting an engine
    Untrust(NameArgs),
    /// Delete one
    Delete(NameArgs),
}

#[derive(Args)]
struct NameArgs {
    #[arg(id = "NAME")]
    name: String,
}

pub async fn run(args: PrincipalsArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&session).await,
        Action::Show(NameArgs { name }) => show(&session, &name).await,
        Action::Create(NameArgs { name }) => {
            let path = management_path(["principals"]);
            issue_credential(&session, &name, &path, &requests::principal(&name)).await
        }
        Action::Rotate(NameArgs { name }) => {
            let path = management_path(["principals", &name, "rotate"]);
            issue_credential(&session, &name, &path, &()).await?;
            session.output.text(format!(
                "The secret before it works until you run `nunatak principals end-overlap {}`.",
                display::shell_word(&name)
            ));
            Ok(())
        }
        Action::EndOverlap(NameArgs { name }) => {
            let path = management_path(["principals", &name, "secrets", "previous"]);
            let confirmation = format!("Ended the previous secret of {name}");
            session.delete(&path, &confirmation).await
        }
        Action::Reset(NameArgs { name }) => {
            let path = management_path(["principals", &name, "reset"]);
            issue_credential(&session, &name, &path, &NewCredential::default()).await
        }
        Action::Trust(args) => engines::trust(&session, args).await,
        Action::OpaSettings(NameArgs { name }) => engines::show_opa_settings(&session, &name).await,
        Action::Untrust(NameArgs { name }) => engines::untrust(&session, &name).await,
        Action::Delete(NameArgs { name }) => {
            let path = management_path(["principals", &name]);
            let confirmation = format!("Deleted principal {name}");
            session.delete(&path, &confirmation).await
        }
    }
}

async fn list(session: &Session) -> Result<()> {
    let path = management_path(["principals"]);
    let principals = session.client.list::<StoredPrincipal>(&path).await?;
    let headings = ["name", "client id", "created (UTC)"];
    session.output.list(&principals, headings, |stored| {
        [
            stored.principal.name.clone(),
            stored.client_id.clone(),
            display::time(stored.create_timestamp),
        ]
    });
    Ok(())
}

/// What `principals show --json` prints.
#[derive(Serialize)]
struct PrincipalDetails {
    #[serde(flatten)]
    principal: Reply<StoredPrincipal>,
    roles: Vec<String>,
}

async fn show(session: &Session, name: &str) -> Result<()> {
    let path = management_path(["principals", name]);
    let principal: Reply<StoredPrincipal> = session.client.get(&path).await?;
    let roles_path = format!("{path}/principal-roles");
    let roles = session.client.list::<PrincipalRole>(&roles_path).await?;
    let roles: Vec<_> = roles.iter().map(|role| role.name.clone()).collect();
    let own_facts = [
        ("Client id", principal.client_id.clone()),
        ("Created (UTC)", display::time(principal.create_timestamp)),
        ("Roles", roles.join(", ")),
    ];
    let engine = EngineSettings::of(&principal);
    let text = facts(own_facts.into_iter().chain(engine.facts()));
    let details = PrincipalDetails { principal, roles };
    session.output.show(&details, text);
    Ok(())
}

/// Sends a request for which the server generates a secret, and prints the new credential.
async fn issue_credential(
    session: &Session,
    name: &str,
    path: &str,
    body: &impl Serialize,
) -> Result<()> {
    let reply: Reply<PrincipalWithCredentials> =
        session.client.send(Method::POST, path, body).await?;
    let text = format!(
        "The credential of {name}, shown only this once: {}:{}",
        reply.credentials.client_id, reply.credentials.client_secret
    );
    session.output.show(&reply, text);
    Ok(())
}
