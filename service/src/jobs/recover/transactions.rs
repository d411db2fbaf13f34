//! Keeps multi-table transactions atomic in a recovery: the tables that share a transaction are
//! caught up together or not at all.
//!
//! The metadata files of one transaction have the same [`CommitId`] in their names, and that id
//! says how many files there are.

use std::collections::{HashMap, HashSet};

use nunatak_catalog::lineage::CommitId;

use super::case::{Case, Finding};

/// Gives up on every table that would gain a transaction which is not proven, or which another
/// table would stay without.
pub(super) fn hold_back_partial(cases: &mut [Case]) {
    let certain: HashSet<CommitId> = cases
        .iter()
        .flat_map(|case| &case.transactions.certain)
        .copied()
        .collect();
    let mut heads: HashMap<CommitId, usize> = HashMap::new();
    for id in cases.iter().filter_map(|case| case.transactions.last) {
        *heads.entry(id).or_default() += 1;
    }
    // A transaction writes all its files before it commits. So one that no history confirms counts
    // only if every one of its files is the head of a table.
    let is_proven =
        |id: CommitId| certain.contains(&id) || heads.get(&id) == Some(&id.file_count());
    for case in cases.iter_mut() {
        if case.transactions.last.is_some_and(|id| !is_proven(id)) {
            case.give_up(
                "Its last commit is part of a transaction, and storage does not show the rest of \
                 that",
            );
        }
    }
    // Giving up on a table makes it miss its other transactions too, which can hold back further
    // tables. So this repeats until nothing changes.
    loop {
        let missed: HashSet<CommitId> = cases
            .iter()
            .flat_map(|case| &case.transactions.missed)
            .copied()
            .collect();
        let mut has_changed = false;
        for case in cases.iter_mut() {
            let gained = &case.transactions.gained;
            if gained.iter().any(|id| missed.contains(id)) {
                case.give_up(
                    "It shares a transaction with a table that is undecided. Settle that one, and \
                     recover again",
                );
                has_changed = true;
            }
        }
        if !has_changed {
            return;
        }
    }
}

/// Groups the tables that are behind, as indices into `cases`. Tables that share a transaction,
/// directly or through other tables, are in the same group.
pub(super) fn groups(cases: &[Case]) -> Vec<Vec<usize>> {
    let behind: Vec<_> = (0..cases.len())
        .filter(|index| matches!(cases[*index].finding, Finding::Behind { .. }))
        .collect();
    let mut members: HashMap<CommitId, Vec<usize>> = HashMap::new();
    for index in &behind {
        for id in &cases[*index].transactions.gained {
            members.entry(*id).or_default().push(*index);
        }
    }
    let mut placed = HashSet::new();
    let mut groups = Vec::new();
    for first in behind {
        let mut group = Vec::new();
        let mut pending = vec![first];
        while let Some(index) = pending.pop() {
            if placed.insert(index) {
                group.push(index);
                for id in &cases[index].transactions.gained {
                    pending.extend(members.remove(id).unwrap_or_default());
                }
            }
        }
        if !group.is_empty() {
            groups.push(group);
        }
    }
    groups
}
