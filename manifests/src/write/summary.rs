//! Computes the summary of a snapshot that replaces files, or of an append on a new parent.

use std::sync::Arc;

use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_metadata::Properties;
use nunatak_metadata::snapshot::Snapshot;

use crate::manifest::Entry;
use crate::manifest_list::ListedManifest;

/// One quantity that a summary reports, under three keys.
struct Counter {
    added: &'static str,
    removed: &'static str,
    total: &'static str,
    /// How much one file contributes.
    count: fn(&Entry) -> i64,
}

fn files_of(entry: &Entry, content: Content) -> i64 {
    (entry.content == content).into()
}

fn rows_of(entry: &Entry, content: Content) -> i64 {
    files_of(entry, content) * entry.records
}

/// A deletion vector counts for its own size, and not for that of the Puffin file around it.
fn bytes_of(entry: &Entry) -> i64 {
    let vector_size = entry.deletes.as_ref().and_then(|deletes| deletes.length);
    vector_size.unwrap_or(entry.size)
}

const COUNTERS: [Counter; 7] = [
    Counter {
        added: "added-data-files",
        removed: "deleted-data-files",
        total: "total-data-files",
        count: |file| files_of(file, Content::Data),
    },
    Counter {
        added: "added-records",
        removed: "deleted-records",
        total: "total-records",
        count: |file| rows_of(file, Content::Data),
    },
    Counter {
        added: "added-files-size",
        removed: "removed-files-size",
        total: "total-files-size",
        count: bytes_of,
    },
    Counter {
        added: "added-delete-files",
        removed: "removed-delete-files",
        total: "total-delete-files",
        count: |file| file.deletes.is_some().into(),
    },
    Counter {
        added: "added-position-deletes",
        removed: "removed-position-deletes",
        total: "total-position-deletes",
        count: |file| rows_of(file, Content::PositionDeletes),
    },
    Counter {
        added: "added-equality-deletes",
        removed: "removed-equality-deletes",
        total: "total-equality-deletes",
        count: |file| rows_of(file, Content::EqualityDeletes),
    },
    Counter {
        added: "added-dvs",
        removed: "removed-dvs",
        total: "total-dvs",
        count: |file| (file.format == FileFormat::Puffin).into(),
    },
];

/// Makes the summary of a snapshot whose manifest list has the rows `listed`.
///
/// The totals of files and records are counted in that list. Any other total is carried forward
/// from the `parent` summary. It is left out if the parent lacks it, or if it is evidently wrong.
pub(super) fn of_replacement(
    parent: Option<&Properties>,
    added: &[&Entry],
    removed: &[&Entry],
    listed: &[Arc<ListedManifest>],
) -> Properties {
    let own = [
        ("operation", "replace"),
        ("engine-name", "nunatak"),
        ("engine-version", env!("CARGO_PKG_VERSION")),
    ];
    let mut summary: Properties = own
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    for counter in COUNTERS {
        let sum = |files: &[&Entry]| {
            let counts = files.iter().map(|file| (counter.count)(file));
            counts.fold(0, i64::saturating_add)
        };
        let more = sum(added);
        let less = sum(removed);
        if more > 0 {
            summary.insert(counter.added.into(), more.to_string());
        }
        if less > 0 {
            summary.insert(counter.removed.into(), less.to_string());
        }
        let before = parent.and_then(|parent| parent.get(counter.total)?.parse::<i64>().ok());
        let after = before.and_then(|before| before.checked_add(more)?.checked_sub(less));
        if let Some(after) = after
            && after >= 0
        {
            summary.insert(counter.total.into(), after.to_string());
        }
    }
    if let Some(data) = Live::count(listed, false)
        && let Some(deletes) = Live::count(listed, true)
    {
        correct_totals(&mut summary, data, deletes);
    }
    summary
}

/// The data files that an append adds.
#[derive(Clone, Copy, Default)]
pub(super) struct Additions {
    pub files: i64,
    pub records: i64,
    bytes: i64,
}

impl Additions {
    pub fn of(file: &Entry) -> Self {
        Self {
            files: 1,
            records: file.records,
            bytes: file.size,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            files: self.files + other.files,
            records: self.records.saturating_add(other.records),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    fn to_total(self, key: &str) -> i64 {
        match key {
            "total-data-files" => self.files,
            "total-records" => self.records,
            "total-files-size" => self.bytes,
            _ => 0,
        }
    }
}

/// Makes the summary of the append `sent` on a new parent. As in Java, a total that the parent lacks
/// is left out. `manifests` are the numbers of those that were created, kept and replaced.
pub(super) fn of_append(
    sent: &Snapshot,
    parent: &Snapshot,
    additions: Additions,
    manifests: [usize; 3],
) -> Properties {
    let mut summary = sent.summary.clone().unwrap_or_default();
    for Counter { total, .. } in COUNTERS {
        let before = parent.summary.as_ref().and_then(|parent| parent.get(total));
        let before = before.and_then(|before| before.parse::<i64>().ok());
        match before.and_then(|before| before.checked_add(additions.to_total(total))) {
            Some(after) => summary.insert(total.into(), after.to_string()),
            None => summary.shift_remove(total),
        };
    }
    let keys = ["manifests-created", "manifests-kept", "manifests-replaced"];
    for (key, count) in keys.into_iter().zip(manifests) {
        if let Some(value) = summary.get_mut(key) {
            *value = count.to_string();
        }
    }
    summary
}

/// The live files of one kind in a manifest list, and their rows.
#[derive(Clone, Copy, Default)]
struct Live {
    files: i64,
    rows: i64,
}

impl Live {
    /// Returns `None` if a manifest is listed without its counts.
    fn count(listed: &[Arc<ListedManifest>], of_deletes: bool) -> Option<Self> {
        let mut live = Self::default();
        for manifest in listed
            .iter()
            .filter(|each| each.holds_deletes == of_deletes)
        {
            let [added, existing, _] = manifest.counts?;
            for count in [added, existing] {
                live.files += i64::from(count.files);
                live.rows = live.rows.saturating_add(count.rows);
            }
        }
        Some(live)
    }
}

/// Puts the list's own counts in place of the totals that were carried forward, so that an earlier
/// writer's miscount ends with this snapshot.
fn correct_totals(summary: &mut Properties, data: Live, deletes: Live) {
    let mut was_miscounted = false;
    for (key, total) in [
        ("total-data-files", data.files),
        ("total-records", data.rows),
        ("total-delete-files", deletes.files),
    ] {
        let total = total.to_string();
        let carried = summary.insert(key.into(), total.clone());
        was_miscounted |= carried.is_some_and(|carried| carried != total);
    }
    // A list does not give the other totals. They are sums over the same files, so they are wrong
    // too.
    let delete_rows = ["total-position-deletes", "total-equality-deletes"];
    if was_miscounted {
        for key in delete_rows
            .into_iter()
            .chain(["total-files-size", "total-dvs"])
        {
            summary.shift_remove(key);
        }
    }
    if deletes.files == 0 {
        summary.extend(delete_rows.map(|key| (key.into(), "0".into())));
    }
}
