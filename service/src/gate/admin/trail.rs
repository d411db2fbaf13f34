//! The actions that read the audit trail and its events, and that manage webhooks.

use nunatak_catalog::Name;
use nunatak_storage::GuardedHttp;
use nunatak_store::sealing::Sealer;
use nunatak_store::{AuditTrail, EventStream, Webhooks};

use super::AdminPermit;
use super::spec::{AdminAction, AdminSpec, Need, THE_SERVER};
use crate::audit::event;

/// Reads the audit trail of one catalog, or of the whole server.
#[derive(Debug, Clone, Copy)]
pub struct ReadAudit<'a>(pub Option<&'a Name>);

impl<'a> AdminAction<'a> for ReadAudit<'a> {
    fn spec(self) -> AdminSpec<'a> {
        read_history("read-audit", "the audit trail", self.0)
    }
}

impl AdminPermit<'_, ReadAudit<'_>> {
    /// First writes out the records that this replica has queued, so that a query sees them.
    pub async fn audit_trail(&self) -> AuditTrail<'_> {
        self.gate.audit.flush_reads().await;
        AuditTrail::new(&self.store)
    }
}

/// Reads the events of one catalog, or of the whole server.
#[derive(Debug, Clone, Copy)]
pub struct ReadEvents<'a>(pub Option<&'a Name>);

impl<'a> AdminAction<'a> for ReadEvents<'a> {
    fn spec(self) -> AdminSpec<'a> {
        read_history("read-events", "the events", self.0)
    }
}

impl AdminPermit<'_, ReadEvents<'_>> {
    pub fn events(&self) -> EventStream<'_> {
        EventStream::new(&self.store)
    }
}

fn read_history<'a>(name: &'static str, about: &str, catalog: Option<&'a Name>) -> AdminSpec<'a> {
    match catalog {
        Some(catalog) => AdminSpec::read(name, about, Need::AccessAdmin).in_catalog(catalog),
        None => AdminSpec::read(name, about, Need::ServiceAdmin),
    }
}

#[derive(Debug, Clone, Copy)]
pub enum WebhookAction<'a> {
    List,
    Create(&'a Name),
    Read(&'a Name),
    Update(&'a Name),
    Delete(&'a Name),
}

impl<'a> AdminAction<'a> for WebhookAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let about = |name| format!("webhook {name}");
        let need = Need::ServiceAdmin;
        match self {
            Self::List => AdminSpec::read("list-webhooks", THE_SERVER, need),
            Self::Create(name) => AdminSpec::change(event!("create-webhook"), about(name), need),
            Self::Read(name) => AdminSpec::read("read-webhook", about(name), need),
            Self::Update(name) => AdminSpec::change(event!("update-webhook"), about(name), need),
            Self::Delete(name) => AdminSpec::change(event!("delete-webhook"), about(name), need),
        }
    }
}

impl AdminPermit<'_, WebhookAction<'_>> {
    pub fn webhooks(&self) -> Webhooks<'_> {
        Webhooks::new(&self.store)
    }

    /// The events, against which a new webhook's cursor is checked.
    pub fn events(&self) -> EventStream<'_> {
        EventStream::new(&self.store)
    }

    /// The client that will deliver, against whose rules a new webhook's URL is checked.
    pub fn http(&self) -> &GuardedHttp {
        self.gate.backends.http()
    }

    /// Seals a new webhook's signing secret.
    pub fn sealer(&self) -> &Sealer {
        self.gate.backends.sealer()
    }
}
