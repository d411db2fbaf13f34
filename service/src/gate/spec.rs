//! What an action on a catalog's content declares to the gate.

use std::fmt;

use nunatak_api_spec::management::{ChangeTarget, Privilege};
use nunatak_catalog::{ErrorKind, Kind, Namespace, Result, TableName};
use nunatak_store::{CatalogRecord, Liberty};

use super::{Object, Privileges};
use crate::audit::{self, AuditName, EventName};

/// All that the gate knows about one action. Authorization, the audit trail, events and routing are
/// each derived from it, so they cannot disagree.
pub(super) struct Spec<'a> {
    pub name: AuditName,
    /// What the action is about. Each topic gets an audit record. Only a transaction has several,
    /// one for each table, and its demands are then in the same order.
    pub topics: Vec<Topic<'a>>,
    /// The caller must meet all of these, and must always have some grant in the catalog.
    pub demands: Vec<Demand>,
    /// What the error calls the action if its names are routed to different catalogs.
    pub noun: &'static str,
    /// The name that the action removes from the catalog, if it is a drop or an unregistration.
    pub removes: Option<&'a TableName>,
    /// Whether this is one of the reads that `NUNATAK_AUDIT_READS` records.
    pub is_counted: bool,
    pub effect: Effect,
    pub if_restricted: IfRestricted,
    /// Whether the action reaches tables whose restrictions no lookup finds: dropped ones, or those
    /// below a namespace.
    pub reaches_unnamed: bool,
    /// Whether the action only asks what would be allowed, so that a refusal is not recorded.
    pub is_quiet: bool,
}

/// What becomes of an action on a table that restricts its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfRestricted {
    /// This is the default, so that a new action shows nothing until somebody has thought about it.
    Refuse,
    /// The action moves or removes the table. It is left to those who could lift the restriction.
    RefuseUnlessAccessAdmin,
    /// The action reads the table, and its permit applies the restrictions.
    Apply,
    /// The action tells nothing of the table's files or values, and changes neither.
    Ignore,
}

/// What an action does to tables, as far as a catalog's settings may forbid it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// Nothing that any catalog forbids.
    Ordinary,
    /// It makes or alters a table or a view, which a mirror leaves to the catalog that feeds it.
    Alters,
    Purges,
    /// It is a step of a notification. The step that moves the pointer has the timestamp.
    Notifies(Option<i64>),
}

impl Effect {
    pub fn check_allowed_in(self, catalog: &CatalogRecord) -> Result<()> {
        if matches!(self, Self::Alters | Self::Purges) {
            catalog.check_not_mirror()?;
        }
        if matches!(self, Self::Notifies(_)) && !catalog.is_mirror() {
            return Err(ErrorKind::BadRequest.with(format!(
                "Catalog {} takes no notifications; only an EXTERNAL catalog without a connection does",
                catalog.name
            )));
        }
        if self == Self::Purges
            && let Some(property) = catalog.definition.forbidding(Liberty::Purge)
        {
            return Err(ErrorKind::Forbidden.with(format!(
                "Catalog {} allows no purge, because its property {property} is false; drop the \
                 table without one",
                catalog.name
            )));
        }
        Ok(())
    }
}

/// Privileges that are needed on one object.
pub(super) struct Demand {
    pub object: Object,
    pub privileges: Privileges,
    pub if_lacking: IfLacking,
}

/// What becomes of a caller who lacks the privileges of a demand.
#[derive(Clone, Copy)]
pub(super) enum IfLacking {
    Refuse,
    /// A listing is never refused. The caller still sees every entry if it has one of these
    /// privileges, and otherwise the entries that its grants lead to.
    FilterListing(Privileges),
    /// The caller learns that the namespace exists, provided that a listing would show it.
    ShowNameIfListed,
}

/// A caller with any of these on a namespace or a catalog sees all the namespaces in it.
pub(super) const TO_LIST_NAMESPACES: [Privilege; 3] = [
    Privilege::NamespaceList,
    Privilege::TableList,
    Privilege::ViewList,
];

/// One thing that an action is about.
pub(super) struct Topic<'a> {
    pub name: Named<'a>,
    /// A second thing that must be in the same catalog: the new name after a rename or a restore,
    /// or what a policy is attached to.
    pub second: Option<Named<'a>>,
    /// Free text for the audit record.
    pub detail: Option<String>,
    /// The ids of the snapshots that a commit adds, which its audit record keeps.
    pub added_snapshots: Vec<i64>,
}

/// Something in a catalog, by name. Unlike an [`Object`], it says nothing of what must exist.
#[derive(Clone, Copy)]
pub(super) enum Named<'a> {
    Catalog,
    Namespace(&'a Namespace),
    Tabular(Kind, &'a TableName),
    Function(&'a TableName),
    Policy(&'a TableName),
}

impl<'a> Spec<'a> {
    pub fn read(name: &'static str, about: Named<'a>) -> Self {
        Self::new(AuditName::Read(name), vec![Topic::new(about)])
    }

    pub fn change(event: EventName, about: Named<'a>) -> Self {
        Self::new(AuditName::Change(event), vec![Topic::new(about)])
    }

    pub fn new(name: AuditName, topics: Vec<Topic<'a>>) -> Self {
        Self {
            name,
            topics,
            demands: Vec::new(),
            noun: "A request",
            removes: None,
            is_counted: false,
            effect: Effect::Ordinary,
            if_restricted: IfRestricted::Refuse,
            reaches_unnamed: false,
            is_quiet: false,
        }
    }

    /// Adds a demand for all of `privileges` on an object.
    pub fn needs(mut self, privileges: impl IntoIterator<Item = Privilege>, on: Object) -> Self {
        self.demands.push(Demand {
            object: on,
            privileges: privileges.into_iter().collect(),
            if_lacking: IfLacking::Refuse,
        });
        self
    }

    /// Declares a listing of `container`, which is whole for a caller with any of `privileges`, and
    /// filtered for the rest.
    pub fn lists(mut self, container: Object, privileges: &[Privilege]) -> Self {
        self.demands.push(Demand {
            object: container,
            privileges: privileges.iter().take(1).copied().collect(),
            if_lacking: IfLacking::FilterListing(privileges.iter().skip(1).copied().collect()),
        });
        self
    }

    /// Declares a look at a namespace. A caller without `privilege` gets only what a listing would
    /// have told it.
    pub fn looks_at(mut self, namespace: &Namespace, privilege: Privilege) -> Self {
        self.demands.push(Demand {
            object: Object::Namespace(namespace.clone()),
            privileges: privilege.into(),
            if_lacking: IfLacking::ShowNameIfListed,
        });
        self
    }

    /// Sets the free text in the audit record of the latest topic.
    pub fn detail(self, detail: impl Into<String>) -> Self {
        self.detail_if(true, detail)
    }

    pub fn detail_if(mut self, applies: bool, detail: impl Into<String>) -> Self {
        if applies && let Some(topic) = self.topics.last_mut() {
            topic.detail = Some(detail.into());
        }
        self
    }

    /// Gives the latest topic a second name, which must be routed to the same catalog.
    pub fn and(mut self, second: Named<'a>) -> Self {
        if let Some(topic) = self.topics.last_mut() {
            topic.second = Some(second);
        }
        self
    }

    /// Sets [`Self::noun`].
    pub fn called(self, noun: &'static str) -> Self {
        Self { noun, ..self }
    }

    /// Sets [`Self::is_counted`].
    pub fn counted(self) -> Self {
        Self {
            is_counted: true,
            ..self
        }
    }

    /// Sets [`Self::effect`].
    pub fn that(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// Sets [`Self::if_restricted`].
    pub fn if_restricted(self, if_restricted: IfRestricted) -> Self {
        Self {
            if_restricted,
            ..self
        }
    }

    /// Sets [`Self::reaches_unnamed`].
    pub fn reaching_unnamed(self) -> Self {
        Self {
            reaches_unnamed: true,
            ..self
        }
    }

    /// Sets [`Self::removes`].
    pub fn removing(self, name: &'a TableName) -> Self {
        Self {
            removes: Some(name),
            ..self
        }
    }
}

impl<'a> Topic<'a> {
    pub fn new(name: Named<'a>) -> Self {
        Self {
            name,
            second: None,
            detail: None,
            added_snapshots: Vec::new(),
        }
    }

    /// The structured form that an event gives for a namespace, table or view.
    pub fn change_target(&self) -> Option<Box<ChangeTarget>> {
        let new_name = match self.second {
            Some(Named::Tabular(_, name)) => Some(name),
            _ => None,
        };
        match self.name {
            Named::Namespace(name) => Some(audit::namespace_target(name)),
            Named::Tabular(_, name) => Some(audit::tabular_target(name, new_name)),
            Named::Catalog | Named::Function(_) | Named::Policy(_) => None,
        }
    }
}

impl<'a> Named<'a> {
    pub fn table(name: &'a TableName) -> Self {
        Self::Tabular(Kind::Table, name)
    }

    /// The namespace, or the catalog if there is none.
    pub fn container(namespace: Option<&'a Namespace>) -> Self {
        namespace.map_or(Self::Catalog, Self::Namespace)
    }
}

impl<'a> From<&'a Object> for Named<'a> {
    fn from(object: &'a Object) -> Self {
        match object {
            Object::Catalog => Self::Catalog,
            Object::Namespace(name) => Self::Namespace(name),
            Object::Vacancy(name) => Self::Namespace(&name.namespace),
            Object::AnyTable(name) | Object::AnyTabular(name) => Self::table(name),
            Object::Existing(kind, name) | Object::Replaceable(kind, name) => {
                Self::Tabular(*kind, name)
            }
            Object::Policy(name) => Self::Policy(name),
        }
    }
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("the catalog"),
            Self::Namespace(name) => write!(f, "namespace {name}"),
            Self::Tabular(kind, name) => write!(f, "{} {name}", kind.as_str()),
            Self::Function(name) => write!(f, "function {name}"),
            Self::Policy(name) => write!(f, "policy {name}"),
        }
    }
}

/// Polaris has one set of privileges for views, and one for all kinds of table.
pub(super) fn table_or_view<T>(kind: Kind, for_tables: T, for_views: T) -> T {
    if kind == Kind::View {
        for_views
    } else {
        for_tables
    }
}
