//! Applies the declaration of one catalog: its settings and namespaces here, and its policies,
//! restrictions and roles in their own modules.

use std::collections::HashSet;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::CreateNamespaceRequest;
use nunatak_api_spec::management::{Naming, ROUTED};
use nunatak_catalog::Namespace;
use reqwest::Method;

use super::file::{Catalog, Declarations};
use super::place::Place;
use super::run::{CREATE, Change, Run, UPDATE};
use super::{policies, restrictions, roles};
use crate::client::management_path;
use crate::error::{CommandError, Result};
use crate::full_name::namespaces_path;
use crate::replies::{CatalogSummary, CheckStep, UpdateCheck};
use crate::requests::CatalogDefinition;

/// Policies come before roles, because a grant can be on a policy. Restrictions are made before
/// anything is granted, and lifted after everything has been revoked, so that a new or a departing
/// reader never sees a whole table.
pub async fn apply(run: &mut Run, name: &str, catalog: &Catalog) -> Result<()> {
    let mut place = apply_settings(run, name, catalog).await?;
    for levels in &catalog.namespaces {
        apply_namespace(run, &mut place, levels).await?;
    }
    policies::apply(run, &mut place, &catalog.policies).await?;

    let excepted = catalog.excepted_roles();
    let mut existing_roles = roles::existing(run, &place, &catalog.roles).await?;
    roles::prepare_excepted(run, &place, &catalog.roles, &excepted, &mut existing_roles).await?;
    let lifts = match &catalog.restrictions {
        Some(declared) => restrictions::apply(run, &place, declared).await?,
        None => Vec::new(),
    };
    roles::apply(run, &place, &catalog.roles, &existing_roles).await?;
    for lift in lifts {
        run.remove(lift, false).await?;
    }
    Ok(())
}

async fn apply_settings<'a>(run: &mut Run, name: &'a str, catalog: &Catalog) -> Result<Place<'a>> {
    let path = management_path(["catalogs", name]);
    let existing: Option<CatalogSummary> = run.client.get_optional(&path).await?;

    // An update replaces all properties, so those that the file does not mention are sent too.
    let mut properties = match &existing {
        Some(existing) => existing.properties.clone(),
        None => StringMap::new(),
    };
    for (key, value) in &catalog.properties {
        properties.insert(key.clone(), value.0.clone());
    }
    let storage = catalog.storage_config_info.as_ref();
    let connection = catalog.connection_config_info.as_ref();
    let connection_type = match &existing {
        Some(existing) => existing.connection_type(),
        None => connection.map(|connection| connection.parsed.connection_type.as_str()),
    };
    let naming: Option<Naming> = run.client.get_optional(&format!("{path}/naming")).await?;
    // In a new catalog there is nothing yet that could be spelled otherwise.
    let ignores_case = naming.is_some_and(|naming| !naming.is_case_sensitive);
    let place = Place {
        catalog: name,
        is_new: existing.is_none(),
        is_routed: connection_type == Some(ROUTED),
        ignores_case,
        created: HashSet::new(),
    };
    let definition = CatalogDefinition::new(
        name,
        properties,
        storage.map(|storage| storage.written.clone()),
        connection.map(|connection| connection.written.clone()),
    )
    .external_if(catalog.mirror);
    if catalog.mirror
        && existing
            .as_ref()
            .is_some_and(|existing| !existing.is_mirror())
    {
        return Err(CommandError::usage(
            "it is no mirror, and that is fixed when a catalog is created",
        ));
    }

    if place.is_new {
        let path = management_path(["catalogs"]);
        let change = Change::new(CREATE, format!("catalog {name}"), Method::POST, path);
        if !catalog.has_settings() {
            let problem = "it does not exist, and the file gives no settings to create it with";
            return Err(CommandError::usage(problem));
        }
        run.make(change.sending(&definition)).await?;
        run.note_new_catalog(name);
    } else if catalog.has_settings() {
        update(run, name, catalog, &definition).await?;
    }
    let path = management_path(["catalogs", name]);
    let stored: Option<CatalogSummary> = run.client.get_optional(&path).await?;
    for line in stored.iter().flat_map(CatalogSummary::warning_lines) {
        run.remark(line);
    }
    Ok(place)
}

/// Only the server can compare the secrets and try out new ones, so it is asked first.
async fn update(
    run: &mut Run,
    name: &str,
    catalog: &Catalog,
    definition: &CatalogDefinition,
) -> Result<()> {
    let path = management_path(["catalogs", name]);
    let check_path = format!("{path}/update-check");
    let change =
        Change::new(UPDATE, format!("catalog {name}"), Method::PUT, path).sending(definition);
    if run.only_foresees(|other| catalog.routes_to(other)) {
        return run.make(change).await;
    }
    let check: UpdateCheck = run
        .client
        .send(Method::POST, &check_path, definition)
        .await?;
    if let Some(step) = check.regressions.first() {
        return Err(CommandError::failed(format!(
            "the present settings and keys work, and were kept, because with the declared ones {}",
            failure(step)
        )));
    }
    if let Some(step) = check.failures.first() {
        let failure = failure(step);
        run.remark(format!(
            "The declared settings and keys of catalog {name} are not known to work: with them, as with \
             the present ones, {failure}"
        ));
    }
    if check.changes.is_empty() {
        return Ok(());
    }
    run.make(change.with_details(check.changes)).await
}

fn failure(step: &CheckStep) -> String {
    let message = step.message.as_deref().unwrap_or_default();
    format!("the check's step `{}` fails: {message}", step.step)
}

/// Creates a namespace and those above it, where they are missing.
async fn apply_namespace(run: &mut Run, place: &mut Place<'_>, levels: &[String]) -> Result<()> {
    for depth in 1..=levels.len() {
        let levels = &levels[..depth];
        if place.has_namespace(&run.client, levels).await? {
            continue;
        }
        let body = CreateNamespaceRequest {
            namespace: levels.to_vec(),
            properties: None,
        };
        let what = format!("namespace {} in {}", Namespace::new(levels)?, place.catalog);
        let change = Change::new(CREATE, what, Method::POST, namespaces_path(place.catalog));
        run.make(change.sending(&body)).await?;
        place.created.insert(place.namespace_path(levels)?);
    }
    Ok(())
}

/// Says what a run that prunes has left alone, so that nobody takes the whole server for pruned.
pub async fn report_undeclared(run: &mut Run, declared: &Declarations) -> Result<()> {
    if !run.prunes() || !run.caller.is_service_admin {
        return Ok(());
    }
    let path = management_path(["catalogs"]);
    for catalog in run.client.list::<CatalogSummary>(&path).await? {
        let name = &catalog.name;
        if !declared.catalogs.contains_key(name) {
            run.remark(format!(
                "Catalog {name} is not in the file, so its roles, grants and policies are left alone"
            ));
        }
    }
    if !declared.has_people() {
        run.remark(
            "The file has neither [principals] nor [principalRoles], so those are left alone"
                .into(),
        );
    }
    Ok(())
}
