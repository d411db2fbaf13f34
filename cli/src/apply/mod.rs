//! `nunatak apply`: makes what a file declares. It removes nothing, and leaves alone what is already so.

mod declarations;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Command, value_parser};
use declarations::{Catalog, CatalogRole, Declarations, Principal, PrincipalRole};
use nunatak_catalog::{Namespace, url_segment};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::client::{Client, managed};
use super::exit::within;
use super::output::Output;
use super::{Failure, documented};

const FILE: &str = "file";
const WAIT: &str = "wait";

pub fn command() -> Command {
    let wait = Arg::new(WAIT)
        .long(WAIT)
        .value_name("SECONDS")
        .value_parser(value_parser!(u32))
        .default_value("0");
    documented(
        "apply",
        "Make the catalogs, roles and grants that a file declares",
        &["apply lake.toml --wait 60"],
    )
    .args([
        Arg::new(FILE)
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .required(true)
            .help("A TOML file of declarations"),
        wait.help("How long to wait for the server to be ready"),
    ])
}

pub async fn apply(
    Call {
        arguments,
        mut client,
        output,
        ..
    }: Call<'_>,
) -> Result<(), Failure> {
    let declared = declarations::read(arguments.get_one::<PathBuf>(FILE).ok_or("no file given")?)?;
    client
        .wait_until_ready(Duration::from_secs(
            arguments.get_one::<u32>(WAIT).copied().unwrap_or(0).into(),
        ))
        .await?;
    client.log_in().await?;

    let mut run = Run {
        client,
        output,
        changes: Vec::new(),
        credentials: Map::new(),
    };
    let outcome = run.all(&declared).await;
    // Also after a failure, since a credential is shown only once.
    output.json(&json!({"changes": run.changes, "credentials": run.credentials}));
    if outcome.is_ok() && run.changes.is_empty() {
        output.text("Nothing to change.");
    }
    outcome
}

struct Run {
    client: Client,
    output: Output,
    changes: Vec<String>,
    /// Those that the server has generated, by principal.
    credentials: Map<String, Value>,
}

impl Run {
    async fn all(&mut self, declared: &Declarations) -> Result<(), Failure> {
        for (name, role) in &declared.principal_roles {
            self.principal_role(name, role)
                .await
                .map_err(within(format!("principal role {name}")))?;
        }
        for (name, principal) in &declared.principals {
            self.principal(name, principal)
                .await
                .map_err(within(format!("principal {name}")))?;
        }
        for (name, catalog) in declared.catalogs_in_order() {
            self.catalog(name, catalog)
                .await
                .map_err(within(format!("catalog {name}")))?;
        }
        Ok(())
    }

    fn report(&mut self, change: &str) {
        self.changes.push(change.to_owned());
        self.output.text(change);
    }

    async fn change(
        &mut self,
        method: Method,
        path: &str,
        body: Value,
        report: String,
    ) -> Result<Value, Failure> {
        self.client
            .change(method, path, &body)
            .await
            .inspect(|_| self.report(&report))
    }

    /// Whether a list of roles holds this one.
    async fn holds(&self, path: &str, role: &str) -> Result<bool, Failure> {
        let list = self.client.get(path).await?.unwrap_or_default();
        Ok(list["roles"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|held| held["name"] == role))
    }

    async fn principal_role(&mut self, name: &str, role: &PrincipalRole) -> Result<(), Failure> {
        match self.client.get(&managed(["principal-roles", name])).await? {
            Some(existing)
                if existing["federated"].as_bool().unwrap_or(false) == role.federated =>
            {
                Ok(())
            }
            Some(_) => Err("it exists with another value of federated, which cannot change".into()),
            None => {
                let body = json!({"principalRole": {"name": name, "federated": role.federated}});
                self.change(
                    Method::POST,
                    &managed(["principal-roles"]),
                    body,
                    format!("Created principal role {name}"),
                )
                .await
                .map(drop)
            }
        }
    }

    async fn principal(&mut self, name: &str, principal: &Principal) -> Result<(), Failure> {
        let existing = self.client.get(&managed(["principals", name])).await?;
        if existing.is_none() {
            let body = json!({"principal": {"name": name}});
            let created = self
                .change(
                    Method::POST,
                    &managed(["principals"]),
                    body,
                    format!("Created principal {name}"),
                )
                .await?;
            if principal.client_secret.is_none() {
                self.credentials
                    .insert(name.to_owned(), created["credentials"].clone());
                let part = |key: &str| {
                    created["credentials"][key]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned()
                };
                self.output.text(format!(
                    "  Its credential, shown only this once: {}:{}",
                    part("clientId"),
                    part("clientSecret")
                ));
            }
        }
        if let Some(secret) = &principal.client_secret {
            // A reset ends the principal's tokens, so it is made only if the declared secret does not work.
            let client_id = principal.client_id.as_deref().unwrap_or(name);
            let current_id = existing
                .as_ref()
                .and_then(|existing| existing["clientId"].as_str());
            if current_id != Some(client_id)
                || self
                    .client
                    .token_for(client_id, secret.expose())
                    .await?
                    .is_none()
            {
                if current_id.is_some_and(|id| self.client.is_logged_in_as(id)) {
                    return Err(
                        "a new credential for the caller would end this run; rotate it through the API"
                            .into(),
                    );
                }
                let body = json!({"clientId": client_id, "clientSecret": secret.expose()});
                self.change(
                    Method::POST,
                    &managed(["principals", name, "reset"]),
                    body,
                    format!("Set the credential of {name}"),
                )
                .await?;
            }
        }
        let roles = managed(["principals", name, "principal-roles"]);
        for role in &principal.roles {
            if !self.holds(&roles, role).await? {
                self.change(
                    Method::PUT,
                    &roles,
                    json!({"principalRole": {"name": role}}),
                    format!("Gave {name} the role {role}"),
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn catalog(&mut self, name: &str, catalog: &Catalog) -> Result<(), Failure> {
        let path = managed(["catalogs", name]);
        let existing = self.client.get(&path).await?;
        let mut properties = existing
            .as_ref()
            .and_then(|existing| existing["properties"].as_object().cloned())
            .unwrap_or_default();
        properties.extend(
            catalog
                .properties
                .iter()
                .map(|(key, value)| (key.clone(), json!(value.0))),
        );
        let settings = json!({
            "name": name,
            "type": if catalog.connection_config_info.is_some() { "EXTERNAL" } else { "INTERNAL" },
            "properties": properties,
            "storageConfigInfo": catalog.storage_config_info.as_ref().map(|storage| &storage.written),
            "connectionConfigInfo": catalog.connection_config_info.as_ref().map(|connection| &connection.written),
        });
        match existing {
            None => drop(
                self.change(
                    Method::POST,
                    &managed(["catalogs"]),
                    settings,
                    format!("Created catalog {name}"),
                )
                .await?,
            ),
            // Only the server can compare the secrets. It keeps the version if nothing differs.
            Some(existing) => {
                if self.client.change(Method::PUT, &path, &settings).await?["entityVersion"]
                    != existing["entityVersion"]
                {
                    self.report(&format!("Updated catalog {name}"));
                }
            }
        }
        for levels in &catalog.namespaces {
            self.namespace(name, levels).await?;
        }
        for (role, declared) in &catalog.roles {
            self.catalog_role(name, role, declared)
                .await
                .map_err(within(format!("role {role}")))?;
        }
        Ok(())
    }

    async fn namespace(&mut self, catalog: &str, levels: &[String]) -> Result<(), Failure> {
        let path = format!("catalog/v1/{}/namespaces", url_segment(catalog));
        for depth in 1..=levels.len() {
            let namespace = Namespace::new(levels.iter().take(depth))?;
            if self
                .client
                .get(&format!("{path}/{}", url_segment(namespace.path())))
                .await?
                .is_none()
            {
                let report = format!("Created namespace {namespace} in {catalog}");
                self.change(
                    Method::POST,
                    &path,
                    json!({"namespace": namespace.to_vec()}),
                    report,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn catalog_role(
        &mut self,
        catalog: &str,
        name: &str,
        role: &CatalogRole,
    ) -> Result<(), Failure> {
        let named = json!({"catalogRole": {"name": name}});
        if self
            .client
            .get(&managed(["catalogs", catalog, "catalog-roles", name]))
            .await?
            .is_none()
        {
            let report = format!("Created catalog role {name} in {catalog}");
            self.change(
                Method::POST,
                &managed(["catalogs", catalog, "catalog-roles"]),
                named.clone(),
                report,
            )
            .await?;
        }
        let grants = managed(["catalogs", catalog, "catalog-roles", name, "grants"]);
        let granted = self.client.get(&grants).await?.unwrap_or_default();
        for grant in role.grants.iter().map(|grant| &grant.parsed) {
            if granted["grants"]
                .as_array()
                .is_none_or(|granted| !granted.contains(&json!(grant)))
            {
                let report = format!("Granted {} to {name} in {catalog}", grant.privilege);
                self.change(Method::PUT, &grants, json!({"grant": grant}), report)
                    .await?;
            }
        }
        for holder in &role.held_by {
            let held = managed(["principal-roles", holder, "catalog-roles", catalog]);
            if !self.holds(&held, name).await? {
                self.change(
                    Method::PUT,
                    &held,
                    named.clone(),
                    format!("Gave {holder} the role {name} in {catalog}"),
                )
                .await?;
            }
        }
        Ok(())
    }
}
