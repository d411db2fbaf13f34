//! Bounds how much of the trail any one caller can cause without changing anything.

use std::collections::HashMap;

use nunatak_api_spec::management::{AuditRecord, Outcome};

const WINDOW_MS: i64 = 3_600_000;
/// For each principal, and for all unidentified callers together.
const REFUSALS_PER_WINDOW: u32 = 200;
const GRANTS_PER_WINDOW: u32 = 20_000;

#[derive(Default)]
struct Spending {
    recorded: u32,
    left_out: u64,
}

#[derive(Default)]
pub(super) struct Budget {
    window_start_ms: i64,
    /// Failed logins have their own account, so that a stranger cannot use up a principal's.
    accounts: HashMap<(Option<String>, Outcome, bool), Spending>,
}

pub const LOG_IN: &str = "log-in";

impl Budget {
    /// Whether to keep the record. If not, it is counted.
    pub fn admit(&mut self, record: &AuditRecord, has_room: bool) -> bool {
        let limit = if record.outcome == Outcome::Refused {
            REFUSALS_PER_WINDOW
        } else {
            GRANTS_PER_WINDOW
        };
        let account = (
            record.principal.clone(),
            record.outcome,
            record.action == LOG_IN,
        );
        let spending = self.accounts.entry(account).or_default();
        let admitted = has_room && spending.recorded < limit;
        if admitted {
            spending.recorded += 1;
        } else {
            spending.left_out += 1;
        }
        admitted
    }

    /// One record for each account that has had records left out since the last call.
    pub fn summaries(&mut self, now_ms: i64) -> Vec<AuditRecord> {
        let overspent = self
            .accounts
            .iter_mut()
            .filter(|(_, spending)| spending.left_out > 0);
        let summaries = overspent.map(|((principal, outcome, _), spending)| AuditRecord {
            outcome: *outcome,
            detail: Some(format!(
                "{} more were not recorded one by one",
                std::mem::take(&mut spending.left_out)
            )),
            ..super::record("", principal.as_deref(), "summary", "")
        });
        let summaries = summaries.collect();
        if now_ms - self.window_start_ms >= WINDOW_MS {
            *self = Self {
                window_start_ms: now_ms,
                accounts: HashMap::new(),
            };
        }
        summaries
    }
}
