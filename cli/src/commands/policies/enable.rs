//! `nunatak policies enable`, which switches on all four kinds of maintenance.
//!
//! It changes no policy that someone else has made, and overrides none that is on. A default that
//! hid a longer retention would delete snapshots that someone has meant to keep.

use clap::Args;
use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_api_spec::policy::{ExplainedPolicy, Policy, PolicyInForce};
use nunatak_catalog::{Name, Namespace};
use nunatak_text::display::shell_word;
use reqwest::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::json;

use super::settings::{Content, Settings};
use super::{calls, name_of, show_in_force};
use crate::client::Client;
use crate::error::{CommandError, Result};
use crate::full_name::{CONTAINER_NAME, Container, FullName, Named, namespaces_path};
use crate::output::remark;
use crate::session::Session;

/// Holds the policies of a whole catalog, since a policy has to be in some namespace.
const DEFAULT_HOME: &str = "nunatak_policies";
/// A compaction and a rewrite of manifests each add a snapshot. With this many, a table that seldom
/// changes can still be rolled back past its last write.
const SNAPSHOTS_TO_KEEP: u32 = 5;
const DESCRIPTION: &str = "Made by `nunatak policies enable`";

#[derive(Args)]
pub struct EnableArgs {
    #[arg(id = CONTAINER_NAME)]
    target: String,
    /// Where to keep the policies [default: the namespace itself, or for a catalog nunatak_policies]
    #[arg(long = "in", value_name = "NAMESPACE")]
    home: Option<String>,
}

pub async fn run(session: &Session, args: &EnableArgs) -> Result<()> {
    let client = &session.client;
    let container = Container::parse(&args.target)?;
    let home = match (&args.home, &container.namespace) {
        (Some(home), _) => Namespace::new(nunatak_text::dotted::split(home)?)?,
        (None, Some(namespace)) => namespace.clone(),
        (None, None) => Namespace::new([DEFAULT_HOME])?,
    };
    let catalog = container.catalog.clone();
    let target = Named::Container(container);
    let before = calls::in_force(client, &target).await?;

    // One kind that cannot be switched on is no reason to leave the others off.
    let mut outcome = Ok(());
    for operation in MaintenanceOperation::ALL {
        let policy = FullName {
            catalog: catalog.clone(),
            name: home.table(Name::new(format!("default-{}", operation.as_str()))?),
        };
        let current = super::of_operation(&before, operation).map(|current| &**current);
        let switched = switch_on(client, operation, &policy, &target, current).await;
        outcome = outcome.and(switched.map_err(|error| error.in_step(operation.as_str().into())));
    }
    let after = calls::in_force(client, &target).await?;
    show_in_force(session.output, catalog.as_str(), &after);
    outcome
}

/// `current` is the policy of this kind that applies to the target now.
async fn switch_on(
    client: &Client,
    operation: MaintenanceOperation,
    policy: &FullName,
    target: &Named,
    current: Option<&PolicyInForce>,
) -> Result<()> {
    match current {
        Some(current) if current.notes.enabled => Ok(()),
        Some(current) if !current.applicable.inherited => {
            let attached = &current.applicable;
            let name = name_of(
                policy.catalog.as_str(),
                &attached.namespace,
                &attached.policy,
            );
            if name != policy.to_string() || !is_default(&attached.policy, operation) {
                return Err(is_off(&name));
            }
            let switch_on = |_, content: &mut Content| {
                content.insert("enable".into(), true.into());
                Ok(())
            };
            calls::update(client, policy, None, switch_on).await?;
            Ok(())
        }
        _ => {
            provide(client, operation, policy).await?;
            calls::attach(client, policy, target).await
        }
    }
}

fn is_default(policy: &Policy, operation: MaintenanceOperation) -> bool {
    policy.description.as_deref() == Some(DESCRIPTION)
        && policy.policy_type == operation.policy_type()
}

fn is_off(name: &str) -> CommandError {
    let command = format!("nunatak policies set {} --on", shell_word(name));
    CommandError::Refused {
        status: StatusCode::CONFLICT,
        message: format!("the policy {name} is off; `{command}` switches it on"),
    }
}

/// Creates the default policy, and its namespace if that is missing. One that an earlier run has
/// made is taken as it is, unless it has been switched off for the places where it is attached.
async fn provide(
    client: &Client,
    operation: MaintenanceOperation,
    policy: &FullName,
) -> Result<()> {
    let settings = match operation {
        MaintenanceOperation::ExpireSnapshots => Settings::retaining(SNAPSHOTS_TO_KEEP),
        _ => Settings::default(),
    };
    let content = settings.content(operation)?;
    let create = || {
        calls::create(
            client,
            policy,
            operation,
            &content,
            Some(DESCRIPTION.into()),
        )
    };
    match create().await {
        Ok(_) => {}
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => {
            let namespace = &policy.name.namespace;
            let path = namespaces_path(policy.catalog.as_str());
            let request = json!({"namespace": namespace.to_vec()});
            let _: IgnoredAny = client.send(Method::POST, &path, &request).await?;
            remark(&format!(
                "Created the namespace {namespace}, to hold the policies."
            ));
            create().await?;
        }
        Err(error) if error.has_status(StatusCode::CONFLICT) => {
            let existing: ExplainedPolicy = client.get(&calls::path(policy)).await?;
            if !is_default(&existing.policy, operation) {
                return Err(error);
            }
            if !existing.notes.enabled {
                return Err(is_off(&policy.to_string()));
            }
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
