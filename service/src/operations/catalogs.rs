//! Creates, changes, checks and deletes catalogs, and tells clients what a catalog supports.

use std::collections::BTreeMap;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    CASE_SENSITIVE, Catalog, CatalogResponse, CheckReport, CheckStep, Naming, StepStatus,
    StorageKind, UpdateCatalogRequest, UpdateCheck,
};
use nunatak_catalog::{ErrorKind, Name, Operation, Result, generic_lacks};
use nunatak_store::routing::{self, RouteTable};
use nunatak_store::{CatalogDefinition, CatalogRecord, Liberty};

use super::routed::RoutedSession;
use super::{CatalogSession, Session, catalog_properties, managed_name};
use crate::gate::{Action, AdminPermit, Admission, CatalogAction};

/// What `/v1/config` tells a client.
pub struct ClientSettings {
    /// The catalog's properties, which the client takes as its default settings.
    pub defaults: StringMap,
    /// Whether to advertise the route for remote signing.
    pub can_sign: bool,
    /// The operations whose routes are not to be advertised.
    pub unsupported: Vec<Operation>,
}

pub async fn client_settings(session: &CatalogSession) -> Result<ClientSettings> {
    let permit = match session.admit_or_stop(Action::GetConfig).await? {
        Admission::Permit(permit) => permit,
        Admission::RoutedCatalog(routed) => {
            return Ok(RoutedSession::new(session, routed).client_settings().await);
        }
    };
    let definition = &permit.catalog().definition;
    let backend = permit.backend()?;
    // Polaris's Spark client tries to load or drop a generic table whenever it finds no Iceberg
    // table, and fails unless those two routes are advertised.
    let mut generic = generic_lacks(backend.directory());
    generic.retain(|operation| !matches!(operation, Operation::Load(_) | Operation::Drop(_)));
    Ok(ClientSettings {
        defaults: definition.properties.clone(),
        can_sign: matches!(definition.storage.config.kind, StorageKind::S3(_))
            && definition.forbidding(Liberty::Vending).is_none(),
        unsupported: [backend.unsupported().await?, generic].concat(),
    })
}

fn describe(record: CatalogRecord) -> CatalogResponse {
    let warnings = record.definition.warnings();
    CatalogResponse::new(record.into(), warnings)
}

/// Lists the catalogs in which the caller has a grant. A caller who may not read a catalog's
/// settings gets only what `/v1/config` would tell it anyway.
pub async fn list(session: &Session) -> Result<Vec<CatalogResponse>> {
    let visible = session
        .admit(CatalogAction::List)
        .await?
        .visible_catalogs()
        .await?;
    let shown = visible.into_iter().map(|visible| {
        let mut described = describe(visible.record);
        if !visible.shows_settings {
            let catalog = &mut described.catalog;
            catalog.storage_config_info = catalog
                .storage_config_info
                .take()
                .map(|storage| storage.without_settings());
            catalog.connection_config_info = None;
        }
        described
    });
    Ok(shown.collect())
}

pub async fn create(session: &Session, catalog: Catalog) -> Result<CatalogResponse> {
    let name = managed_name(catalog.name.clone())?;
    let permit = session.admit(CatalogAction::Create(&name)).await?;
    let definition = new_definition(&permit, &name, catalog).await?;
    Ok(describe(
        permit.catalogs().create(&name, &definition).await?,
    ))
}

/// Checks the storage and any connection of a catalog that does not exist yet.
pub async fn try_out(
    session: &Session,
    catalog: Catalog,
) -> Result<Vec<(&'static str, CheckReport)>> {
    let name = managed_name(catalog.name.clone())?;
    let permit = session.admit(CatalogAction::Create(&name)).await?;
    let definition = new_definition(&permit, &name, catalog).await?;
    permit.try_out(name.clone(), definition).await
}

/// Validates a new catalog's settings and seals their secrets. It stores nothing.
async fn new_definition(
    permit: &AdminPermit<'_, CatalogAction<'_>>,
    name: &Name,
    catalog: Catalog,
) -> Result<CatalogDefinition> {
    catalog_properties::check(&catalog.properties)?;
    let definitions = permit.definitions();
    let connection = match catalog.connection_config_info {
        Some(connection) => Some(definitions.seal_connection(connection, None)?),
        None => None,
    };
    let storage =
        definitions.seal_storage(catalog.storage_config_info, connection.as_ref(), None)?;
    let definition = CatalogDefinition {
        catalog_type: catalog.catalog_type,
        properties: catalog.properties,
        storage,
        connection,
    };
    let definition = definitions.accept(name, definition)?;
    check_routes(permit, name, &definition).await?;
    Ok(definition)
}

pub async fn get(session: &Session, name: &Name) -> Result<CatalogResponse> {
    let permit = session.admit(CatalogAction::Read(name)).await?;
    Ok(describe(permit.catalog()?.clone()))
}

pub async fn naming(session: &Session, name: &Name) -> Result<Naming> {
    let permit = session.admit(CatalogAction::Read(name)).await?;
    let mut naming = Naming::default();
    naming.is_case_sensitive = permit.catalog()?.case_sensitive;
    Ok(naming)
}

/// Replaces those of a catalog's properties, storage and connection that the request gives.
pub async fn update(
    session: &Session,
    name: &Name,
    request: UpdateCatalogRequest,
) -> Result<CatalogResponse> {
    let permit = session.admit(CatalogAction::Update(name)).await?;
    let current = permit.catalog()?;
    let names_version = request.current_entity_version.is_some();
    let definition = updated_definition(&permit, request).await?;
    // An update that changes nothing keeps the catalog's version. The exception is a request that
    // names a version, because Polaris's clients do that and then expect the next one.
    if !names_version && definition.changes_since(&current.definition).is_empty() {
        return Ok(describe(current.clone()));
    }
    Ok(describe(
        permit.catalogs().update(current, &definition).await?,
    ))
}

/// Says what an update would change. If that is how the catalog reaches its storage or its upstream,
/// it also tries out the new settings, and says what they would break.
pub async fn check_update(
    session: &Session,
    name: &Name,
    request: UpdateCatalogRequest,
) -> Result<UpdateCheck> {
    let permit = session.admit(CatalogAction::CheckUpdate(name)).await?;
    let earlier = &permit.catalog()?.definition;
    let definition = updated_definition(&permit, request).await?;
    let mut check = UpdateCheck::default();
    check.changes = definition.changes_since(earlier).into_phrases();
    if definition.has_same_access(earlier) {
        return Ok(check);
    }
    let reports = permit.try_out(name.clone(), definition).await?;
    let failures: Vec<_> = steps_with(StepStatus::Failed, reports).collect();
    if failures.is_empty() {
        return Ok(check);
    }
    // Present settings that cannot even be opened, as after the loss of the secret key, pass nothing.
    let reports = permit.try_out(name.clone(), earlier.clone()).await;
    let passing: Vec<_> = steps_with(StepStatus::Passed, reports.unwrap_or_default())
        .map(|(title, step)| (title, step.step))
        .collect();
    for (title, step) in failures {
        if passing.contains(&(title, step.step)) {
            check.regressions.push(step);
        } else {
            check.failures.push(step);
        }
    }
    Ok(check)
}

/// Returns the steps that have a status, each with the title of its report.
fn steps_with(
    status: StepStatus,
    reports: Vec<(&'static str, CheckReport)>,
) -> impl Iterator<Item = (&'static str, CheckStep)> {
    reports
        .into_iter()
        .flat_map(|(title, report)| report.steps.into_iter().map(move |step| (title, step)))
        .filter(move |(_, step)| step.status == status)
}

/// Validates an update of the permit's catalog, and returns the definition that it leads to. It
/// stores nothing.
async fn updated_definition(
    permit: &AdminPermit<'_, CatalogAction<'_>>,
    request: UpdateCatalogRequest,
) -> Result<CatalogDefinition> {
    let current = permit.catalog()?;
    let name = &current.name;
    let version = current.revision.entity_version;
    if let Some(expected) = request.current_entity_version
        && expected != version
    {
        return Err(ErrorKind::CommitFailed.with(format!(
            "Catalog {name} is at entityVersion {version}, not {expected}"
        )));
    }
    let mut definition = current.definition.clone();
    if let Some(properties) = request.properties {
        definition.properties = catalog_properties::replace(&definition.properties, properties)?;
    }
    let definitions = permit.definitions();
    let earlier = &current.definition;
    if let Some(connection) = request.connection_config_info {
        if let Some(stored) = &earlier.connection
            && stored.config.connection_type != connection.connection_type
        {
            return Err(
                ErrorKind::BadRequest.with("connectionType is fixed when a catalog is created")
            );
        }
        definition.connection =
            Some(definitions.seal_connection(connection, earlier.connection.as_ref())?);
    }
    let storage = request
        .storage_config_info
        .or_else(|| Some(earlier.storage.config.clone()));
    definition.storage = definitions.seal_storage(
        storage,
        definition.connection.as_ref(),
        Some(&earlier.storage),
    )?;
    if !definition.has_same_reach(earlier) {
        permit.require_service_admin("change where a catalog connects, or as whom")?;
    }
    let definition = definitions.accept(name, definition)?;
    if definition.ignores_case()? != earlier.ignores_case()? {
        return Err(ErrorKind::BadRequest.with(format!(
            "{CASE_SENSITIVE} is fixed when a catalog is created, and so is a preset that decides \
             it"
        )));
    }
    check_routes(permit, name, &definition).await?;
    Ok(definition)
}

/// Deletes a catalog, unless another catalog routes to it or has a read-only import from it.
pub async fn delete(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(CatalogAction::Delete(name)).await?;
    let catalogs = routes_of_all(&permit).await?;
    for (routed, routes) in &catalogs {
        if routed != name
            && let Some(routes) = routes
            && routes.within(None).contains(&name)
        {
            return Err(ErrorKind::BadRequest.with(format!(
                "Catalog {name} cannot be dropped: catalog {routed} routes to it"
            )));
        }
    }
    if let Some(table) = permit.catalogs().unreleased_import_from(name).await? {
        return Err(ErrorKind::BadRequest.with(format!(
            "Catalog {name} cannot be dropped: the read-only import of {table} from it has not \
             been released"
        )));
    }
    permit.catalogs().delete(permit.catalog()?).await
}

/// Every catalog by name, with its routes if it is routed.
async fn routes_of_all(
    permit: &AdminPermit<'_, CatalogAction<'_>>,
) -> Result<BTreeMap<Name, Option<RouteTable>>> {
    let catalogs = permit.catalogs().list().await?.into_iter();
    catalogs
        .map(|catalog| Ok((catalog.name, catalog.definition.routes()?)))
        .collect()
}

/// Checks that every route of a new definition ends, and at a catalog that exists.
async fn check_routes(
    permit: &AdminPermit<'_, CatalogAction<'_>>,
    name: &Name,
    definition: &CatalogDefinition,
) -> Result<()> {
    let Some(routes) = definition.routes()? else {
        return Ok(());
    };
    let mut catalogs = routes_of_all(permit).await?;
    catalogs.insert(name.clone(), Some(routes));
    routing::check_ends(name, &catalogs)
}

/// Tries out a catalog's storage, and reports on each step.
pub async fn check_storage(session: &Session, name: &Name) -> Result<CheckReport> {
    let permit = session.admit(CatalogAction::CheckStorage(name)).await?;
    permit.check_storage().await
}

/// Describes a catalog's latest failure to vend a credential, to a caller who may check its storage.
pub async fn vending_failure(session: &Session, name: &Name) -> Result<Option<String>> {
    let permit = session.admit(CatalogAction::Read(name)).await?;
    permit.vending_failure().await
}

/// Tries out an external catalog's connection, and reports on each step.
pub async fn check_connection(session: &Session, name: &Name) -> Result<CheckReport> {
    let permit = session.admit(CatalogAction::CheckConnection(name)).await?;
    permit.check_connection().await
}
