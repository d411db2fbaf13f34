//! What an action of the management API declares to the gate.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::Name;

use crate::audit::{AuditName, EventName};
use crate::gate::Object;

/// The audit trail's word for the object of an action on the whole server.
pub const THE_SERVER: &str = "the server";
/// The audit trail's word for the object of an action on a whole catalog.
pub const THE_CATALOG: &str = "the catalog";

/// Something that a caller wants to do through the management API.
pub trait AdminAction<'a> {
    fn spec(self) -> AdminSpec<'a>;
}

/// All that the gate knows about one management action.
pub struct AdminSpec<'a> {
    pub(super) name: AuditName,
    /// The object, as the audit trail shows it.
    pub(super) about: String,
    pub(super) detail: Option<String>,
    pub(super) need: Need<'a>,
    /// The catalog that must exist, and the object in it that the action concerns.
    pub(super) place: Option<(&'a Name, &'a Object)>,
    /// The catalog in whose part of the audit trail the action appears.
    pub(super) audited_catalog: Option<&'a Name>,
    /// Whether the action reaches every table of its catalog, so that none may restrict the caller.
    pub(super) reaches_all_tables: bool,
}

/// What a caller must be, or have, for a management action.
#[derive(Debug, Clone, Copy)]
pub enum Need<'a> {
    /// The caller is a service administrator.
    ServiceAdmin,
    /// The caller is this very principal, or a service administrator.
    Itself(&'a Name),
    /// The caller has a grant in any catalog, or is a service administrator.
    GrantAnywhere,
    /// The caller has a grant anywhere in the action's catalog.
    GrantInCatalog,
    /// The caller has `CATALOG_MANAGE_ACCESS` on the catalog, or is a service administrator.
    AccessAdmin,
    /// The caller has the privilege on the action's catalog.
    OnCatalog(Privilege),
    /// The caller has the privilege on the action's object, and that object exists.
    OnObject(Privilege),
    /// The caller has the privilege on anything in the action's catalog, which is not routed, and
    /// the action's object exists. The permit has to leave out what the privilege does not reach.
    OnAnything(Privilege),
}

impl<'a> AdminSpec<'a> {
    pub(super) fn read(name: &'static str, about: impl Into<String>, need: Need<'a>) -> Self {
        Self::new(AuditName::Read(name), about.into(), need)
    }

    pub(super) fn change(event: EventName, about: impl Into<String>, need: Need<'a>) -> Self {
        Self::new(AuditName::Change(event), about.into(), need)
    }

    fn new(name: AuditName, about: String, need: Need<'a>) -> Self {
        Self {
            name,
            about,
            detail: None,
            need,
            place: None,
            audited_catalog: None,
            reaches_all_tables: false,
        }
    }

    pub(super) fn in_catalog(self, catalog: &'a Name) -> Self {
        self.on_object(catalog, &Object::Catalog)
    }

    /// Like [`Self::in_catalog`], for an action that shows or moves the files of any table there.
    pub(super) fn on_all_tables(self, catalog: &'a Name) -> Self {
        Self {
            reaches_all_tables: true,
            ..self.in_catalog(catalog)
        }
    }

    pub(super) fn on_object(self, catalog: &'a Name, object: &'a Object) -> Self {
        Self {
            place: Some((catalog, object)),
            audited_catalog: Some(catalog),
            ..self
        }
    }

    /// Files the record under a catalog that does not exist yet.
    pub(super) fn in_new_catalog(self, catalog: &'a Name) -> Self {
        Self {
            audited_catalog: Some(catalog),
            ..self
        }
    }

    pub(super) fn detail(self, detail: impl Into<String>) -> Self {
        Self {
            detail: Some(detail.into()),
            ..self
        }
    }
}
