//! Limits how many audit records one caller can cause without changing anything.

use std::collections::HashMap;

use nunatak_api_spec::management::{AuditEntry, Outcome};

const WINDOW_MS: i64 = 3_600_000;
/// The limit on refusals. It holds for each principal, and for all unidentified callers together.
const REFUSALS_PER_WINDOW: u32 = 200;
/// The limit on records of what was allowed, such as the vending of a credential.
const ALLOWED_PER_WINDOW: u32 = 20_000;

#[derive(Default)]
struct Spending {
    recorded: u32,
    left_out: u64,
}

/// The records of the current hour, counted by account.
#[derive(Default)]
pub(super) struct Budget {
    window_start_ms: i64,
    /// What each account has spent in the current window.
    accounts: HashMap<Account, Spending>,
}

/// The audit trail's name for a login.
pub const LOG_IN: &str = "log-in";

/// The records that share one limit.
#[derive(PartialEq, Eq, Hash)]
struct Account {
    principal: Option<String>,
    outcome: Outcome,
    /// Some actions have an account of their own, so that neither a stranger's failed logins nor a
    /// cloud's failures can use up the principal's budget for other refusals.
    action: Option<&'static str>,
}

impl Budget {
    /// Returns whether to keep the record, and counts it as left out if not. `has_room` says
    /// whether the queue can take another record.
    pub fn admit(&mut self, record: &AuditEntry, has_room: bool) -> bool {
        let limit = if record.outcome == Outcome::Refused {
            REFUSALS_PER_WINDOW
        } else {
            ALLOWED_PER_WINDOW
        };
        let account = Account {
            principal: record.principal.clone(),
            outcome: record.outcome,
            action: [LOG_IN, super::VENDING_FAILURE]
                .into_iter()
                .find(|action| record.action == *action),
        };
        let spending = self.accounts.entry(account).or_default();
        let admitted = has_room && spending.recorded < limit;
        if admitted {
            spending.recorded += 1;
        } else {
            spending.left_out += 1;
        }
        admitted
    }

    /// Returns one record for each account that has had records left out since the last call. It
    /// also starts a new window if the current one is over.
    pub fn summaries(&mut self, now_ms: i64) -> Vec<AuditEntry> {
        let mut summaries = Vec::new();
        for (account, spending) in &mut self.accounts {
            let left_out = std::mem::take(&mut spending.left_out);
            if left_out > 0 {
                summaries.push(AuditEntry {
                    outcome: account.outcome,
                    detail: Some(format!("{left_out} more were not recorded one by one")),
                    ..super::record("", account.principal.as_deref(), "summary", "")
                });
            }
        }
        if now_ms - self.window_start_ms >= WINDOW_MS {
            *self = Self {
                window_start_ms: now_ms,
                accounts: HashMap::new(),
            };
        }
        summaries
    }
}
