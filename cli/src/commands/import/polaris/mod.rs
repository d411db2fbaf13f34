//! `nunatak import --from-polaris`, which reads an installation of Apache Polaris through its APIs,
//! and makes the same here.
//!
//! It only adds what is missing, so it can be run again until nothing is left. One thing that fails
//! does not stop the rest: it is listed, and the command fails at the end.
//!
//! | File | Job |
//! |---|---|
//! | `source.rs` | Reads a catalog's content from Polaris |
//! | `people.rs` | Principals, roles and grants |
//! | `settings.rs` | A catalog's settings |
//! | `content.rs` | Namespaces and generic tables |
//! | `policies.rs` | Policies and their attachments |
//! | `tables.rs` | Iceberg tables and views, through the server's own import job |

mod content;
mod people;
mod policies;
mod settings;
mod source;
mod tables;

use std::path::PathBuf;

use clap::Args;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{CatalogType, SourceEntries};
use serde::Serialize;

use super::ImportArgs;
use crate::client::{Client, Login, Peer, read_option_file};
use crate::commands::catalogs;
use crate::commands::declarations::run::{Mode, Run};
use crate::error::{CommandError, Result};
use crate::replies::CatalogSummary;
use crate::reply::OrUnknown;

#[derive(Args)]
#[command(next_help_heading = "With --from-polaris")]
pub struct PolarisArgs {
    /// Only these catalogs. All principals and principal roles come anyway
    #[arg(long = "catalog", value_name = "NAME", num_args = 1.., requires = "from_polaris")]
    catalogs: Vec<String>,
    /// A service_admin of Polaris
    #[arg(
        long,
        value_name = "ID:SECRET",
        env = "POLARIS_CREDENTIAL",
        hide_env_values = true
    )]
    polaris_credential: Option<String>,
    /// A file that holds its token instead, where Polaris issues none
    #[arg(long, value_name = "FILE", requires = "from_polaris")]
    polaris_token_file: Option<PathBuf>,
    /// The realm, if it is not Polaris's default one
    #[arg(long, value_name = "NAME", requires = "from_polaris")]
    polaris_realm: Option<String>,
}

/// How a login to Polaris looks in a connection of ours. It has no `Debug`, since it is secret.
#[derive(Serialize)]
#[serde(
    tag = "authenticationType",
    rename_all = "UPPERCASE",
    rename_all_fields = "camelCase"
)]
enum Authentication {
    OAuth {
        client_id: String,
        client_secret: String,
    },
    Bearer {
        bearer_token: String,
    },
}

impl PolarisArgs {
    fn login(&self) -> Result<Login> {
        match (&self.polaris_token_file, &self.polaris_credential) {
            (Some(file), _) => Ok(Login::TokenFile(file.clone())),
            (None, Some(credential)) => Ok(Login::Credential(credential.trim().into())),
            (None, None) => Err(CommandError::usage(
                "set POLARIS_CREDENTIAL to the client-id:secret of a service_admin of Polaris",
            )),
        }
    }

    fn authentication(&self) -> Result<Authentication> {
        if let Some(file) = &self.polaris_token_file {
            let bearer_token = read_option_file("--polaris-token-file", file)?;
            return Ok(Authentication::Bearer { bearer_token });
        }
        let credential = self.polaris_credential.as_deref().unwrap_or_default();
        let (client_id, secret) = credential.trim().split_once(':').unwrap_or_default();
        Ok(Authentication::OAuth {
            client_id: client_id.into(),
            client_secret: secret.into(),
        })
    }
}

/// One run of the command.
struct Move<'a> {
    args: &'a ImportArgs,
    polaris: Client,
    run: Run,
}

/// Who keeps the pointers of one of Polaris's catalogs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeper {
    Polaris,
    /// Another catalog, of which Polaris has copies.
    Notifier,
    /// The upstream of a connection, so that there is no content to move.
    Upstream,
}

impl Keeper {
    fn of(catalog: &CatalogSummary) -> Self {
        if catalog.connection_config_info.is_some() {
            Self::Upstream
        } else if catalog.catalog_type == OrUnknown::Known(CatalogType::External) {
            Self::Notifier
        } else {
            Self::Polaris
        }
    }
}

pub async fn run(url: &str, args: &ImportArgs) -> Result<()> {
    let peer = Peer::polaris(args.polaris.polaris_realm.clone());
    let polaris = Client::of(peer, url, args.polaris.login()?)?;
    polaris.log_in().await?;
    let mode = Mode {
        is_dry: args.dry_run,
        prunes: false,
    };
    let run = Run::start(args.session.log_in().await?, mode).await?;
    if !run.caller.is_service_admin {
        return Err(CommandError::usage(
            "this needs a service_admin in NUNATAK_CREDENTIAL",
        ));
    }
    let mut moving = Move { args, polaris, run };
    let outcome = moving.move_all().await;
    moving.run.finish(outcome)?;
    Ok(())
}

impl Move<'_> {
    async fn move_all(&mut self) -> Result<()> {
        let mut catalogs = catalogs::all(&self.polaris).await.map_err(from_polaris)?;
        let chosen = &self.args.polaris.catalogs;
        for name in chosen {
            if !catalogs.iter().any(|catalog| catalog.name == *name) {
                return Err(CommandError::no_such("catalog in Polaris named", name));
            }
        }
        catalogs.retain(|catalog| chosen.is_empty() || chosen.contains(&catalog.name));
        // An upstream that cannot be reached would keep tables out of the folders that it may use.
        catalogs.sort_by_key(|catalog| Keeper::of(catalog) == Keeper::Upstream);

        self.move_people().await?;
        for catalog in &catalogs {
            if let Err(error) = self.move_catalog(catalog).await {
                self.run.fail(&format!("catalog {}", catalog.name), error)?;
            }
        }
        self.run.leave(
            "the server's own settings",
            "no API gives them. Unlike Polaris by default, a catalog here allows purges, and tables \
             outside their namespace's folder",
        );
        if self.is_shared() {
            self.run.remark(
                "Polaris still owns the tables. Once nothing writes through it, run this again with \
                 --source-retired."
                    .into(),
            );
        }
        Ok(())
    }

    /// Grants come last, since their objects have to exist.
    async fn move_catalog(&mut self, catalog: &CatalogSummary) -> Result<()> {
        let name = &catalog.name;
        let keeper = Keeper::of(catalog);
        // Everything is read first, so that a catalog which cannot be read is not made by halves.
        let roles = self.read_catalog_roles(name).await?;
        let mut content = source::Content::default();
        if keeper != Keeper::Upstream {
            content = source::read(&self.polaris, name)
                .await
                .map_err(from_polaris)?;
        }
        let content = &content;

        if !self.create_catalog(catalog).await? {
            return Ok(());
        }
        self.move_namespaces(catalog, content).await?;
        self.move_generic_tables(content).await?;
        match keeper {
            Keeper::Polaris => self.adopt_tables(name, content).await?,
            Keeper::Notifier => self.copy_pointers(name, content).await?,
            Keeper::Upstream => {}
        }
        self.move_policies(content).await?;
        self.complete_properties(catalog).await?;
        self.move_catalog_roles(name, &roles).await
    }

    /// Lists each property that Polaris has and that is not the same here. Ours is not overwritten,
    /// since there is no telling on which side it was changed.
    fn note_other_values(&mut self, owner: &str, theirs: &StringMap, ours: &StringMap) {
        for (key, value) in theirs {
            if ours.get(key) != Some(value) {
                self.run.leave(
                    &format!("property {key} of {owner}"),
                    "it is not the same here as in Polaris. Choose a value, and set it yourself",
                );
            }
        }
    }

    /// Whether Polaris goes on serving the tables after this run.
    fn is_shared(&self) -> bool {
        self.args.source_entries() == SourceEntries::Keep
    }
}

fn from_polaris(error: CommandError) -> CommandError {
    error.in_step("reading from Polaris".into())
}
