//! Keeps a recovery from taking part of a transaction.

use std::collections::{HashMap, HashSet};

use nunatak_catalog::lineage::CommitId;

use super::case::{Case, Finding};

/// Gives up every table that would gain a transaction which is not proven, or which another table would stay without.
pub(super) fn hold_back_halves(cases: &mut [Case]) {
    let certain: HashSet<CommitId> = cases
        .iter()
        .flat_map(|case| &case.transactions.certain)
        .copied()
        .collect();
    let mut heads: HashMap<CommitId, usize> = HashMap::new();
    for id in cases.iter().filter_map(|case| case.transactions.last) {
        *heads.entry(id).or_default() += 1;
    }
    // A transaction writes all its files before it commits.
    let is_proven =
        |id: CommitId| certain.contains(&id) || heads.get(&id) == Some(&id.file_count());
    for case in cases
        .iter_mut()
        .filter(|case| case.transactions.last.is_some_and(|id| !is_proven(id)))
    {
        case.give_up(
            "Its last commit is part of a transaction, and storage does not show the rest of that",
        );
    }
    loop {
        let missed: HashSet<CommitId> = cases
            .iter()
            .flat_map(|case| &case.transactions.missed)
            .copied()
            .collect();
        let is_split = |case: &&mut Case| {
            case.transactions
                .gained
                .iter()
                .any(|id| missed.contains(id))
        };
        let mut split = cases.iter_mut().filter(is_split).peekable();
        if split.peek().is_none() {
            return;
        }
        split.for_each(|case| {
            case.give_up(
                "It shares a transaction with a table that is undecided. Settle that one, and recover again",
            )
        });
    }
}

/// The places of the tables that are behind, with those together that share a transaction.
pub(super) fn groups(cases: &[Case]) -> Vec<Vec<usize>> {
    let behind: Vec<_> = (0..cases.len())
        .filter(|place| matches!(cases[*place].finding, Finding::Behind { .. }))
        .collect();
    let mut members: HashMap<CommitId, Vec<usize>> = HashMap::new();
    for place in &behind {
        cases[*place]
            .transactions
            .gained
            .iter()
            .for_each(|id| members.entry(*id).or_default().push(*place));
    }
    let mut placed = HashSet::new();
    let mut groups = Vec::new();
    for first in behind {
        let mut group = Vec::new();
        let mut pending = vec![first];
        while let Some(place) = pending.pop() {
            if placed.insert(place) {
                group.push(place);
                pending.extend(
                    cases[place]
                        .transactions
                        .gained
                        .iter()
                        .filter_map(|id| members.remove(id))
                        .flatten(),
                );
            }
        }
        groups.extend(Some(group).filter(|group| !group.is_empty()));
    }
    groups
}
