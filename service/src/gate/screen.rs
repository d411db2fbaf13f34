//! Turns away a caller who has no right to an operation, before the request's body is parsed.
//!
//! The action itself cannot be stated that early, since its names and updates are in the body. So a
//! route states a [`Right`], without which no body could be allowed. Passing this screen allows
//! nothing: the action still has to be admitted.

use nunatak_api_spec::management::{AuditEntry, Privilege};
use nunatak_catalog::{Name, Result};
use nunatak_store::{Lookup, Pins};

use super::access::Subject;
use super::{Gate, Object, Privileges};
use crate::audit;
use crate::authn::Caller;
use crate::catalogs::OpenCatalog;

/// The action's name in the audit record of a refusal.
const AUDIT_NAME: &str = "send-body";

/// The least that a caller needs for an operation, whatever the request's body says.
#[derive(Debug, Clone, Copy)]
pub enum Right {
    ServiceAdmin,
    /// One of these privileges, on anything in the catalog.
    InCatalog(&'static [Privilege]),
    /// One of these privileges, on what the request's path names.
    AtPath(&'static [Privilege]),
}

/// What a request says of itself outside its body.
pub struct Envelope<'a> {
    /// The method and the route, for the audit trail.
    pub route: &'a str,
    pub catalog: Option<&'a Name>,
    /// What the path names, from the inside out. The first that exists counts.
    pub objects: &'a [Object],
}

impl Gate {
    /// Fails, and notes the refusal, unless the caller has `right`.
    pub async fn screen(
        &self,
        caller: &Caller,
        right: Right,
        envelope: Envelope<'_>,
    ) -> Result<()> {
        let record = || AuditEntry {
            catalog: envelope.catalog.map(ToString::to_string),
            ..audit::record(&caller.request_id, None, AUDIT_NAME, envelope.route)
        };
        let lookup = envelope
            .catalog
            .map_or_else(Lookup::epoch_only, Lookup::catalog);
        let found = self.store.look_up(lookup).await?;
        let subject = self.access.subject(&caller.identity, found.epoch).await;
        let subject = subject.inspect_err(|error| self.note_refusal(error, record))?;
        let open = self.backends.open_found(found.catalog).await?;
        self.check_right(&subject, right, &envelope, open.as_deref())
            .await
            .inspect_err(|error| self.note_refusal(error, || subject.signs(record())))
    }

    async fn check_right(
        &self,
        subject: &Subject<'_>,
        right: Right,
        envelope: &Envelope<'_>,
        open: Option<&OpenCatalog>,
    ) -> Result<()> {
        subject.check_rotated()?;
        let (wanted, objects) = match right {
            Right::ServiceAdmin if subject.is_service_admin() => return Ok(()),
            Right::ServiceAdmin => {
                return Err(subject.refusal(Privilege::ServiceManageAccess.into(), "the server"));
            }
            Right::InCatalog(wanted) => (wanted, &[][..]),
            Right::AtPath(wanted) => (wanted, envelope.objects),
        };
        // The first privilege is the usual one, and stands for them all in a refusal.
        let usual: Privileges = wanted.iter().take(1).copied().collect();
        let wanted: Privileges = wanted.iter().copied().collect();
        let name = envelope.catalog.map_or("", Name::as_str);
        let Some(open) = open else {
            // An administrator may learn from the operation that the catalog does not exist.
            if subject.is_service_admin() {
                return Ok(());
            }
            return Err(subject.outsider_refusal(usual, name));
        };

        let record = &open.record;
        let has_in_catalog = subject.has_anywhere(wanted, record.id).await?;
        if record.definition.is_routed() {
            // The catalogs behind it decide, and which of them is asked can depend on the body.
            if !has_in_catalog && let Some(routes) = open.routes()? {
                self.enter_routed(subject, record, routes).await?;
            }
            return Ok(());
        }
        if !has_in_catalog {
            return Err(subject.refusal(usual, format!("anything in catalog {name}")));
        }
        for object in objects {
            let found = self.store.look_up(object.lookup(&record.name)).await?;
            // What does not exist has no grants, so the object around it decides.
            let Ok(securable) = object.pin(record, found, &mut Pins::default()) else {
                continue;
            };
            if subject.has_any_of(wanted, &securable).await? {
                break;
            }
            return Err(subject.refusal(usual, object));
        }
        Ok(())
    }
}
