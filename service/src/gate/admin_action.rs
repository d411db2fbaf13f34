//! The one table of what each management operation needs.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::Name;

use super::Object;

/// What is done to a principal, a role or a catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    /// Reads it, or what it holds or is held by.
    Read,
    Update,
    Delete,
}

#[derive(Debug, Clone, Copy)]
pub enum AdminAction<'a> {
    /// The result is then filtered by [`super::AdminPermit::visible_catalogs`].
    ListCatalogs,
    Catalog(Verb, &'a Name),
    CheckStorage(&'a Name),
    CheckConnection(&'a Name),
    ListPrincipals,
    Principal(Verb, &'a Name),
    RotateCredentials(&'a Name),
    ResetCredentials(&'a Name),
    ListPrincipalRoles,
    PrincipalRole(Verb, &'a Name),
    AssignPrincipalRole {
        principal: &'a Name,
        role: &'a Name,
    },
    RevokePrincipalRole {
        principal: &'a Name,
        role: &'a Name,
    },
    ListCatalogRoles(&'a Name),
    CatalogRole {
        verb: Verb,
        catalog: &'a Name,
        role: &'a Name,
    },
    ListCatalogRolesHeld {
        holder: &'a Name,
        catalog: &'a Name,
    },
    AssignCatalogRole {
        holder: &'a Name,
        catalog: &'a Name,
        role: &'a Name,
    },
    RevokeCatalogRole {
        holder: &'a Name,
        catalog: &'a Name,
        role: &'a Name,
    },
    AddGrant(Granting<'a>),
    RevokeGrant {
        grant: Granting<'a>,
        cascade: bool,
    },
    ExplainAccess {
        catalog: &'a Name,
        object: &'a Object,
        of_caller: bool,
    },
    /// Of one catalog, or of the whole server.
    ReadAudit(Option<&'a Name>),
    ImportInto {
        catalog: &'a Name,
        source: &'a Name,
    },
    ImportFrom(&'a Name),
    ReadImports(&'a Name),
    Recover {
        catalog: &'a Name,
        is_dry_run: bool,
    },
    ReadRecoveries(&'a Name),
    /// Of one catalog, or of the whole server.
    ReadEvents(Option<&'a Name>),
    ListWebhooks,
    Webhook(Verb, &'a Name),
    /// The maintenance jobs of all its tables.
    ReadJobs(&'a Name),
}

#[derive(Debug, Clone, Copy)]
pub struct Granting<'a> {
    pub catalog: &'a Name,
    pub role: &'a Name,
    pub object: &'a Object,
    pub privilege: Privilege,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Need<'a> {
    /// A grant in any catalog, or else to be a service administrator.
    GrantAnywhere,
    /// A grant anywhere in the catalog.
    GrantInCatalog,
    ServiceAdmin,
    /// To be this principal, or else a service administrator.
    Itself(&'a Name),
    OnCatalog(Privilege),
    OnObject(Privilege),
    /// `CATALOG_MANAGE_ACCESS` on the catalog, or else to be a service administrator.
    Overseer,
}

impl<'a> AdminAction<'a> {
    pub(super) fn need(self) -> Need<'a> {
        use Privilege::{CatalogManageAccess, CatalogReadProperties, CatalogWriteProperties};
        match self {
            Self::ListCatalogs => Need::GrantAnywhere,
            Self::Catalog(Verb::Read, _) => Need::OnCatalog(CatalogReadProperties),
            Self::Catalog(Verb::Update, _) | Self::CheckStorage(_) | Self::CheckConnection(_) => {
                Need::OnCatalog(CatalogWriteProperties)
            }
            Self::Catalog(Verb::Create | Verb::Delete, _)
            | Self::ListPrincipals
            | Self::Principal(..)
            | Self::ResetCredentials(_)
            | Self::ListPrincipalRoles
            | Self::PrincipalRole(..)
            | Self::AssignPrincipalRole { .. }
            | Self::RevokePrincipalRole { .. }
            | Self::ListCatalogRolesHeld { .. }
            | Self::ListWebhooks
            | Self::Webhook(..)
            | Self::ReadEvents(None)
            | Self::ReadAudit(None) => Need::ServiceAdmin,
            Self::RotateCredentials(principal) => Need::Itself(principal),
            Self::ListCatalogRoles(_)
            | Self::CatalogRole { .. }
            | Self::AssignCatalogRole { .. }
            | Self::RevokeCatalogRole { .. }
            | Self::RevokeGrant { .. } => Need::OnCatalog(CatalogManageAccess),
            Self::ImportInto { .. }
            | Self::ImportFrom(_)
            | Self::ReadImports(_)
            | Self::Recover { .. }
            | Self::ReadRecoveries(_) => Need::OnCatalog(Privilege::CatalogManageMetadata),
            Self::AddGrant(_) => Need::OnObject(CatalogManageAccess),
            Self::ExplainAccess {
                of_caller: true, ..
            } => Need::GrantInCatalog,
            Self::ExplainAccess { .. } | Self::ReadAudit(Some(_)) | Self::ReadEvents(Some(_)) => {
                Need::Overseer
            }
            Self::ReadJobs(_) => Need::OnCatalog(Privilege::TableReadData),
        }
    }

    /// The catalog that must exist, and the object in it that the action concerns.
    pub(super) fn place(self) -> Option<(&'a Name, &'a Object)> {
        match self {
            Self::AddGrant(grant) | Self::RevokeGrant { grant, .. } => {
                Some((grant.catalog, grant.object))
            }
            Self::ExplainAccess {
                catalog, object, ..
            } => Some((catalog, object)),
            Self::Catalog(Verb::Create, _) => None,
            other => Some((other.catalog()?, &Object::Catalog)),
        }
    }

    pub(super) fn catalog(self) -> Option<&'a Name> {
        match self {
            Self::Catalog(_, catalog)
            | Self::CheckStorage(catalog)
            | Self::CheckConnection(catalog)
            | Self::ListCatalogRoles(catalog)
            | Self::CatalogRole { catalog, .. }
            | Self::ListCatalogRolesHeld { catalog, .. }
            | Self::AssignCatalogRole { catalog, .. }
            | Self::RevokeCatalogRole { catalog, .. }
            | Self::AddGrant(Granting { catalog, .. })
            | Self::RevokeGrant {
                grant: Granting { catalog, .. },
                ..
            }
            | Self::ImportInto { catalog, .. }
            | Self::ImportFrom(catalog)
            | Self::ReadImports(catalog)
            | Self::Recover { catalog, .. }
            | Self::ReadRecoveries(catalog)
            | Self::ReadJobs(catalog)
            | Self::ExplainAccess { catalog, .. } => Some(catalog),
            Self::ReadAudit(catalog) | Self::ReadEvents(catalog) => catalog,
            _ => None,
        }
    }

    /// The action, the object and any detail, as the audit trail shows them.
    pub(super) fn describe(self) -> (String, String, Option<String>) {
        let on = |verb: Verb, kind: &str, name: &Name| {
            (
                format!("{verb:?}-{kind}").to_lowercase().replace(' ', "-"),
                format!("{kind} {name}"),
                None,
            )
        };
        let (action, object, detail) = match self {
            Self::Catalog(verb, name) => return on(verb, "catalog", name),
            Self::Principal(verb, name) => return on(verb, "principal", name),
            Self::PrincipalRole(verb, name) => return on(verb, "principal role", name),
            Self::CatalogRole { verb, role, .. } => return on(verb, "catalog role", role),
            Self::CheckStorage(_) => ("check-storage", "the catalog".into(), None),
            Self::CheckConnection(_) => ("check-connection", "the catalog".into(), None),
            Self::ImportInto { source, .. } => (
                "start-import",
                "the catalog".into(),
                Some(format!("from {source}")),
            ),
            Self::ImportFrom(_) => ("start-import", "the catalog".into(), None),
            Self::ReadImports(_) => ("read-imports", "the catalog".into(), None),
            Self::Recover { is_dry_run, .. } => (
                "start-recovery",
                "the catalog".into(),
                is_dry_run.then(|| "a dry run".into()),
            ),
            Self::ReadRecoveries(_) => ("read-recoveries", "the catalog".into(), None),
            Self::ListCatalogs => ("list-catalogs", "the server".into(), None),
            Self::ListPrincipals => ("list-principals", "the server".into(), None),
            Self::ListPrincipalRoles => ("list-principal-roles", "the server".into(), None),
            Self::ListCatalogRoles(_) => ("list-catalog-roles", "the catalog".into(), None),
            Self::ListCatalogRolesHeld { holder, .. } => {
                return on(Verb::Read, "principal role", holder);
            }
            Self::Webhook(verb, name) => return on(verb, "webhook", name),
            Self::ListWebhooks => ("list-webhooks", "the server".into(), None),
            Self::ReadEvents(_) => ("read-events", "the events".into(), None),
            Self::ReadJobs(_) => ("read-maintenance", "the catalog".into(), None),
            Self::ReadAudit(_) => ("read-audit", "the audit trail".into(), None),
            Self::ExplainAccess { object, .. } => ("explain-access", object.to_string(), None),
            Self::RotateCredentials(name) => {
                ("rotate-credentials", format!("principal {name}"), None)
            }
            Self::ResetCredentials(name) => {
                ("reset-credentials", format!("principal {name}"), None)
            }
            Self::AssignPrincipalRole { principal, role } => (
                "assign-principal-role",
                format!("principal {principal}"),
                Some(role.to_string()),
            ),
            Self::RevokePrincipalRole { principal, role } => (
                "revoke-principal-role",
                format!("principal {principal}"),
                Some(role.to_string()),
            ),
            Self::AssignCatalogRole { holder, role, .. } => (
                "assign-catalog-role",
                format!("principal role {holder}"),
                Some(role.to_string()),
            ),
            Self::RevokeCatalogRole { holder, role, .. } => (
                "revoke-catalog-role",
                format!("principal role {holder}"),
                Some(role.to_string()),
            ),
            Self::AddGrant(Granting {
                role,
                object,
                privilege,
                ..
            }) => (
                "add-grant",
                object.to_string(),
                Some(format!("{privilege} to catalog role {role}")),
            ),
            Self::RevokeGrant {
                grant:
                    Granting {
                        role,
                        object,
                        privilege,
                        ..
                    },
                cascade,
            } => {
                let reach = if cascade {
                    ", and on everything inside"
                } else {
                    ""
                };
                (
                    "revoke-grant",
                    object.to_string(),
                    Some(format!("{privilege} from catalog role {role}{reach}")),
                )
            }
        };
        (action.to_owned(), object, detail)
    }
}
