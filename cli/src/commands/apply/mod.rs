//! `nunatak apply`, which creates the roles, principals, catalogs and grants that a file declares.
//!
//! The command compares each declaration with what the server has, and changes only what differs,
//! so it is safe to run again. It never removes anything.

mod declarations;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use nunatak_api_spec::iceberg::CreateNamespaceRequest;
use nunatak_api_spec::management::{self, ClientCredentials, GrantRequest};
use nunatak_catalog::{Namespace, url_segment};
use reqwest::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::namespaces_path;
use crate::output::Output;
use crate::replies::{CatalogSummary, GrantSummary, StoredPrincipal, StoredRole};
use crate::reply::{Listed, Page, Reply};
use crate::requests::{self, CatalogDefinition, NewCredential};
use crate::session::{Session, SessionArgs};
use declarations::{Catalog, CatalogRole, Declarations, Principal, PrincipalRole};

#[derive(Args)]
#[command(after_help = examples(&["apply lake.toml --wait 60"]))]
pub struct ApplyArgs {
    /// A TOML file of declarations
    file: PathBuf,
    /// How long to wait for the server to be ready
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    wait: u32,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: ApplyArgs) -> Result<()> {
    let Session { mut client, output } = args.session.without_login()?;
    let declared = declarations::read(&args.file).map_err(CommandError::Failed)?;
    let timeout = Duration::from_secs(args.wait.into());
    client.wait_until_ready(timeout).await?;
    client.log_in().await?;

    let mut applier = Applier {
        client,
        output,
        report: Report::default(),
    };
    let outcome = applier.apply(&declared).await;
    // The report is printed after a failure too, because it may hold a generated credential that
    // the server will not show again.
    output.json(&applier.report);
    if outcome.is_ok() && applier.report.changes.is_empty() {
        output.text("Nothing to change.");
    }
    outcome
}

/// What `apply --json` prints.
#[derive(Default, Serialize)]
struct Report {
    /// A sentence for each change that was made.
    changes: Vec<String>,
    /// The credentials that the server has generated, by the name of the principal.
    credentials: BTreeMap<String, Reply<ClientCredentials>>,
}

/// The part of a `PrincipalWithCredentials` that goes into the report.
#[derive(Deserialize)]
struct CreatedPrincipal {
    credentials: Reply<ClientCredentials>,
}

/// Applies declarations one at a time, and records each change that it makes.
struct Applier {
    client: Client,
    output: Output,
    report: Report,
}

impl Applier {
    /// Principal roles come first, because principals and catalog roles refer to them.
    async fn apply(&mut self, declared: &Declarations) -> Result<()> {
        for (name, role) in &declared.principal_roles {
            self.apply_principal_role(name, role)
                .await
                .map_err(|error| error.in_step(format!("principal role {name}")))?;
        }
        for (name, principal) in &declared.principals {
            self.apply_principal(name, principal)
                .await
                .map_err(|error| error.in_step(format!("principal {name}")))?;
        }
        for (name, catalog) in declared.catalogs_in_order() {
            self.apply_catalog(name, catalog)
                .await
                .map_err(|error| error.in_step(format!("catalog {name}")))?;
        }
        Ok(())
    }

    async fn apply_principal_role(&mut self, name: &str, role: &PrincipalRole) -> Result<()> {
        let path = management_path(["principal-roles", name]);
        let existing: Option<management::PrincipalRole> = self.client.get_optional(&path).await?;
        match existing {
            Some(existing) if existing.federated.unwrap_or(false) == role.federated => Ok(()),
            Some(_) => Err(CommandError::failed(
                "it exists with another value of federated, which cannot change",
            )),
            None => {
                let path = management_path(["principal-roles"]);
                let body = requests::principal_role(name, Some(role.federated));
                let change = format!("Created principal role {name}");
                self.change(Method::POST, &path, &body, change).await
            }
        }
    }

    async fn apply_principal(&mut self, name: &str, principal: &Principal) -> Result<()> {
        let path = management_path(["principals", name]);
        let existing: Option<StoredPrincipal> = self.client.get_optional(&path).await?;
        if existing.is_none() {
            self.create_principal(name, principal).await?;
        }
        if let Some(secret) = &principal.client_secret {
            let client_id = principal.client_id.as_deref().unwrap_or(name);
            let current_id = existing.as_ref().map(|stored| stored.client_id.as_str());
            self.apply_credential(name, current_id, client_id, secret.expose())
                .await?;
        }
        let roles_path = management_path(["principals", name, "principal-roles"]);
        for role in &principal.roles {
            if !self.lists_role(&roles_path, role).await? {
                let body = requests::principal_role(role, None);
                let change = format!("Gave {name} the role {role}");
                self.change(Method::PUT, &roles_path, &body, change).await?;
            }
        }
        Ok(())
    }

    /// Creates a principal. The generated credential is shown unless the file declares a secret,
    /// which is about to replace it.
    async fn create_principal(&mut self, name: &str, principal: &Principal) -> Result<()> {
        let path = management_path(["principals"]);
        let body = requests::principal(name);
        let created: CreatedPrincipal = self.client.send(Method::POST, &path, &body).await?;
        self.record(format!("Created principal {name}"));
        if principal.client_secret.is_none() {
            let credentials = created.credentials;
            self.output.text(format!(
                "  Its credential, shown only this once: {}:{}",
                credentials.client_id, credentials.client_secret
            ));
            self.report.credentials.insert(name.into(), credentials);
        }
        Ok(())
    }

    /// Gives a principal the declared credential. `current_id` is its client id before this run,
    /// if it existed.
    async fn apply_credential(
        &mut self,
        name: &str,
        current_id: Option<&str>,
        client_id: &str,
        secret: &str,
    ) -> Result<()> {
        // A reset ends the principal's tokens, so a credential that already works is left alone.
        if current_id == Some(client_id) {
            let token = self.client.token_for(client_id, secret).await?;
            if token.is_some() {
                return Ok(());
            }
        }
        if current_id.is_some_and(|id| self.client.is_logged_in_as(id)) {
            return Err(CommandError::failed(
                "a new credential for the caller would end this run; rotate it through the API",
            ));
        }
        let path = management_path(["principals", name, "reset"]);
        let body = NewCredential {
            client_id: Some(client_id),
            client_secret: Some(secret),
        };
        let change = format!("Set the credential of {name}");
        self.change(Method::POST, &path, &body, change).await
    }

    async fn apply_catalog(&mut self, name: &str, catalog: &Catalog) -> Result<()> {
        self.apply_catalog_settings(name, catalog).await?;
        for levels in &catalog.namespaces {
            self.apply_namespace(name, levels).await?;
        }
        for (role, declared) in &catalog.roles {
            self.apply_catalog_role(name, role, declared)
                .await
                .map_err(|error| error.in_step(format!("role {role}")))?;
        }
        Ok(())
    }

    async fn apply_catalog_settings(&mut self, name: &str, catalog: &Catalog) -> Result<()> {
        let path = management_path(["catalogs", name]);
        let existing: Option<CatalogSummary> = self.client.get_optional(&path).await?;

        // An update replaces all properties, so those that the file does not mention are sent too.
        let mut properties = match &existing {
            Some(existing) => existing.properties.clone(),
            None => BTreeMap::new(),
        };
        for (key, value) in &catalog.properties {
            properties.insert(key.clone(), value.0.clone());
        }
        let storage = catalog.storage_config_info.as_ref();
        let connection = catalog.connection_config_info.as_ref();
        let definition = CatalogDefinition::new(
            name,
            properties,
            storage.map(|storage| storage.written.clone()),
            connection.map(|connection| connection.written.clone()),
        );

        let Some(existing) = existing else {
            let path = management_path(["catalogs"]);
            let change = format!("Created catalog {name}");
            return self.change(Method::POST, &path, &definition, change).await;
        };
        // Only the server can compare the secrets, so the update is always sent. The server keeps
        // the catalog's version if nothing differs.
        let updated: CatalogSummary = self.client.send(Method::PUT, &path, &definition).await?;
        if updated.entity_version != existing.entity_version {
            self.record(format!("Updated catalog {name}"));
        }
        Ok(())
    }

    /// Creates a namespace and those above it, where they are missing.
    async fn apply_namespace(&mut self, catalog: &str, levels: &[String]) -> Result<()> {
        let all_path = namespaces_path(catalog);
        for depth in 1..=levels.len() {
            let namespace = Namespace::new(levels.iter().take(depth))?;
            let path = format!("{all_path}/{}", url_segment(namespace.path()));
            if !self.exists(&path).await? {
                let body = CreateNamespaceRequest {
                    namespace: namespace.to_vec(),
                    properties: None,
                };
                let change = format!("Created namespace {namespace} in {catalog}");
                self.change(Method::POST, &all_path, &body, change).await?;
            }
        }
        Ok(())
    }

    async fn apply_catalog_role(
        &mut self,
        catalog: &str,
        name: &str,
        role: &CatalogRole,
    ) -> Result<()> {
        let body = requests::catalog_role(name);
        let role_path = management_path(["catalogs", catalog, "catalog-roles", name]);
        if !self.exists(&role_path).await? {
            let path = management_path(["catalogs", catalog, "catalog-roles"]);
            let change = format!("Created catalog role {name} in {catalog}");
            self.change(Method::POST, &path, &body, change).await?;
        }

        let grants_path = format!("{role_path}/grants");
        let existing = self.list_or_empty::<GrantSummary>(&grants_path).await?;
        for declared in &role.grants {
            let grant = declared.parsed.clone();
            let grant_json = json!(grant);
            if !existing.iter().any(|held| *held.json() == grant_json) {
                let change = format!("Granted {} to {name} in {catalog}", grant.privilege);
                self.change(Method::PUT, &grants_path, &GrantRequest { grant }, change)
                    .await?;
            }
        }

        for holder in &role.held_by {
            let path = management_path(["principal-roles", holder, "catalog-roles", catalog]);
            if !self.lists_role(&path, name).await? {
                let change = format!("Gave {holder} the role {name} in {catalog}");
                self.change(Method::PUT, &path, &body, change).await?;
            }
        }
        Ok(())
    }

    /// Sends a request, and records `change` once it has succeeded.
    async fn change(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
        change: String,
    ) -> Result<()> {
        self.client.send::<IgnoredAny>(method, path, body).await?;
        self.record(change);
        Ok(())
    }

    fn record(&mut self, change: String) {
        self.output.text(&change);
        self.report.changes.push(change);
    }

    async fn exists(&self, path: &str) -> Result<bool> {
        let found: Option<IgnoredAny> = self.client.get_optional(path).await?;
        Ok(found.is_some())
    }

    /// Whether the listing of roles at `path` includes the role `name`.
    async fn lists_role(&self, path: &str, name: &str) -> Result<bool> {
        let roles = self.list_or_empty::<StoredRole>(path).await?;
        Ok(roles.iter().any(|stored| stored.role.name == name))
    }

    /// Reads a listing. If its owner does not exist, the listing counts as empty, and the change
    /// that follows gets the server's explanation.
    async fn list_or_empty<T: Listed>(&self, path: &str) -> Result<Vec<Reply<T>>> {
        let page: Option<Page<T>> = self.client.get_optional(path).await?;
        Ok(page.map(|page| page.items).unwrap_or_default())
    }
}
