//! The summary of a snapshot that replaces files.

use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_metadata::Properties;

use crate::manifest::Entry;

/// Each counter's names, for what is added, what is removed and the total, with what a file counts for.
type Counter = ([&'static str; 3], fn(&Entry) -> i64);

fn files_of(entry: &Entry, content: Content) -> i64 {
    (entry.content == content).into()
}

fn rows_of(entry: &Entry, content: Content) -> i64 {
    files_of(entry, content) * entry.records
}

const COUNTERS: [Counter; 7] = [
    (
        ["added-data-files", "deleted-data-files", "total-data-files"],
        |file| files_of(file, Content::Data),
    ),
    (
        ["added-records", "deleted-records", "total-records"],
        |file| rows_of(file, Content::Data),
    ),
    (
        ["added-files-size", "removed-files-size", "total-files-size"],
        |file| {
            file.deletes
                .as_ref()
                .and_then(|deletes| deletes.length)
                .unwrap_or(file.size)
        },
    ),
    (
        [
            "added-delete-files",
            "removed-delete-files",
            "total-delete-files",
        ],
        |file| file.deletes.is_some().into(),
    ),
    (
        [
            "added-position-deletes",
            "removed-position-deletes",
            "total-position-deletes",
        ],
        |file| rows_of(file, Content::PositionDeletes),
    ),
    (
        [
            "added-equality-deletes",
            "removed-equality-deletes",
            "total-equality-deletes",
        ],
        |file| rows_of(file, Content::EqualityDeletes),
    ),
    (["added-dvs", "removed-dvs", "total-dvs"], |file| {
        (file.format == FileFormat::Puffin).into()
    }),
];

pub(super) fn of_replacement(
    parent: Option<&Properties>,
    added: &[&Entry],
    removed: &[&Entry],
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
    for (names @ [.., total], count) in COUNTERS {
        let [more, less] = [added, removed].map(|files| {
            files
                .iter()
                .map(|file| count(file))
                .fold(0, i64::saturating_add)
        });
        let before = parent.and_then(|parent| parent.get(total)?.parse::<i64>().ok());
        let after = before
            .and_then(|before| before.checked_add(more)?.checked_sub(less))
            .filter(|after| *after >= 0);
        let values = [
            (more > 0).then_some(more),
            (less > 0).then_some(less),
            after,
        ];
        summary.extend(
            names
                .into_iter()
                .zip(values)
                .filter_map(|(name, value)| Some((name.into(), value?.to_string()))),
        );
    }
    summary
}
