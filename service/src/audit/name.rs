//! The names under which actions appear in the audit trail and in events.
//!
//! Most reads appear in the trail only when they are refused. A change always appears, and its
//! record is also an event that webhooks can subscribe to by name. So the server needs the list of
//! all names of changes. Nobody keeps that list by hand: [`event!`] both makes a name and registers
//! it.

use std::collections::BTreeSet;

/// The name of a change, such as `commit-table`. Make one with [`event!`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventName {
    /// Only [`event!`] may set this, or else the name would be missing from [`EventName::all`].
    pub(crate) registered: &'static str,
}

inventory::collect!(EventName);

/// Declares the name of a change, and adds it to the names that webhooks accept.
macro_rules! event {
    ($name:literal) => {{
        const NAME: $crate::audit::EventName = $crate::audit::EventName { registered: $name };
        inventory::submit!(NAME);
        NAME
    }};
}
pub(crate) use event;

impl EventName {
    pub fn as_str(self) -> &'static str {
        self.registered
    }

    /// Every name that [`event!`] declares anywhere in this crate.
    pub fn all() -> BTreeSet<&'static str> {
        inventory::iter::<Self>()
            .map(|name| name.as_str())
            .collect()
    }
}

/// An action's name in the audit trail, which also says whether the action changes anything.
#[derive(Debug, Clone, Copy)]
pub enum AuditName {
    Read(&'static str),
    Change(EventName),
}

impl AuditName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read(name) => name,
            Self::Change(event) => event.as_str(),
        }
    }

    pub fn is_change(self) -> bool {
        matches!(self, Self::Change(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored webhooks filter by these names, so none may ever go.
    const RELEASED: &str = "\
        add-grant assign-catalog-role assign-principal-role attach-policy call-off-purge \
        cancel-maintenance commit-table commit-view create-catalog create-catalog-role \
        create-generic-table create-namespace create-policy create-principal \
        create-principal-role create-table create-view create-webhook delete-catalog \
        delete-catalog-role delete-principal delete-principal-role delete-webhook detach-policy \
        drop-generic-table drop-namespace drop-policy drop-table drop-view end-hold \
        import-generic-table import-namespace import-table import-view protect recover-namespace \
        recover-table recover-view register-table register-view release-generic-table \
        release-table release-view rename-table rename-view reset-credentials reset-root \
        revoke-catalog-role revoke-grant revoke-principal-role rotate-credentials start-import \
        start-maintenance start-recovery undrop-table undrop-view unprotect unregister-table \
        update-catalog update-catalog-role update-generic-table update-namespace update-policy \
        update-principal update-principal-role";

    #[test]
    fn every_released_event_is_still_declared() {
        let declared = EventName::all();
        for name in RELEASED.split_whitespace() {
            assert!(declared.contains(name), "{name}");
        }
    }
}
