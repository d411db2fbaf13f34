//! Sums the reads that were allowed, so that many of them cost one record.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use nunatak_api_spec::management::AuditEntry;
use uuid::Uuid;

/// Once there are this many sums, they are written without waiting for their time.
const ENOUGH_SUMS: usize = 5000;
/// Bounds the memory of the sums while they cannot be written.
const MAX_SUMS: usize = 2 * ENOUGH_SUMS;

/// The reads that share a record.
#[derive(PartialEq, Eq, Hash)]
pub struct Read {
    pub action: &'static str,
    pub principal: String,
    pub engine: Option<String>,
    /// The id of the table or view.
    pub object: Uuid,
    /// The name by which it was read, so that a rename starts another sum.
    pub name: String,
}

struct Sum {
    /// The record of the first read.
    record: AuditEntry,
    count: u64,
}

#[derive(Default)]
pub(super) struct Sums(HashMap<Read, Sum>);

impl Sums {
    /// Counts a read, and returns false if there is no room for it. `record` is called only for the
    /// first read of a sum.
    pub fn add(&mut self, read: Read, record: impl FnOnce() -> AuditEntry) -> bool {
        let has_room = self.0.len() < MAX_SUMS;
        match self.0.entry(read) {
            Entry::Occupied(mut sum) => sum.get_mut().count += 1,
            Entry::Vacant(_) if !has_room => return false,
            Entry::Vacant(place) => {
                let record = record();
                place.insert(Sum { record, count: 1 });
            }
        }
        true
    }

    pub fn are_many(&self) -> bool {
        self.0.len() >= ENOUGH_SUMS
    }

    pub fn into_records(self) -> impl Iterator<Item = AuditEntry> {
        self.0.into_values().map(|Sum { record, count }| {
            let unit = if count == 1 { "request" } else { "requests" };
            AuditEntry {
                detail: Some(format!("{count} {unit}")),
                ..record
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_set_of_sums_takes_no_new_one_but_goes_on_counting() {
        let mut sums = Sums::default();
        let mut add = |table: usize| {
            let read = Read {
                action: "load-table",
                principal: "ana".into(),
                engine: None,
                object: Uuid::from_u128(table as u128),
                name: String::new(),
            };
            sums.add(read, || crate::audit::record("", None, "", ""))
        };
        assert!((0..MAX_SUMS).all(&mut add));
        assert!(!add(MAX_SUMS));
        assert!(add(0));
        let details = sums.into_records().filter_map(|record| record.detail);
        assert_eq!(details.filter(|text| text == "2 requests").count(), 1);
    }
}
