//! Every operation that deletes or rewrites a table's files, and the conditions that each has to
//! meet.

use crate::lineage::Depth;

/// An operation that deletes, moves or rewrites a table's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    /// Compacts data files or rewrites manifests, in the server or in Spark. It deletes nothing:
    /// the old files are deleted when their snapshots expire.
    Rewrite,
    /// Removes old snapshots, and deletes the files that only they needed.
    ExpireSnapshots,
    /// Deletes the files in a table's folder that its metadata does not lead to.
    RemoveOrphans,
    /// Deletes the metadata files that a commit has pushed out of the metadata log, for a table
    /// that has `write.metadata.delete-after-commit.enabled`.
    TrimLog,
    /// Deletes the files of a dropped table.
    Purge,
    /// Asks an upstream REST catalog to drop a table with purge, which may empty the whole folder.
    UpstreamPurge,
    /// Has Spark run `OPTIMIZE` on a Delta table.
    OptimizeDelta,
    /// Has Spark run `VACUUM` on a Delta table.
    VacuumDelta,
    /// Replaces the version hint of a table in a Hadoop catalog.
    HadoopCommit,
    /// Drops a table from a Hadoop catalog, by moving its metadata files aside.
    HadoopDrop,
}

/// How far storage is searched for the logs of other tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Search {
    None,
    /// Looks for a log directly inside each of the table's folders, their `data` folders, and the
    /// folders that enclose them.
    Around,
    /// Also lists everything below the table's folders. Deeds need this if they can delete files
    /// that no metadata names.
    Throughout,
}

/// The conditions that one deed has to meet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    /// The table must not have `gc.enabled=false`.
    pub obeys_gc: bool,
    /// Neither another catalog nor the history of the table's own catalog, as in Nessie, may still
    /// refer to the files.
    pub needs_sole_catalog: bool,
    /// No program may generate the table's metadata from another format's log.
    pub needs_own_metadata: bool,
    /// If the table is in an external catalog, it must not overlap any managed table.
    pub needs_distance_from_managed: bool,
    /// The table must not overlap a table of an external catalog other than its own.
    pub needs_distance_from_external: bool,
    pub search: Search,
    /// If set, storage must hold no commits later than the pointer, and no fork within this depth.
    pub lineage: Option<Depth>,
}

impl Deed {
    /// The deed's name in metrics and messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rewrite => "rewrite",
            Self::ExpireSnapshots => "expire-snapshots",
            Self::RemoveOrphans => "remove-orphans",
            Self::TrimLog => "trim-log",
            Self::Purge => "purge",
            Self::UpstreamPurge => "upstream-purge",
            Self::OptimizeDelta => "optimize-delta",
            Self::VacuumDelta => "vacuum-delta",
            Self::HadoopCommit => "hadoop-commit",
            Self::HadoopDrop => "hadoop-drop",
        }
    }

    pub(super) fn rules(self) -> Rules {
        let all = Rules {
            obeys_gc: true,
            needs_sole_catalog: true,
            needs_own_metadata: true,
            needs_distance_from_managed: true,
            needs_distance_from_external: true,
            search: Search::Throughout,
            lineage: Some(Depth::Whole),
        };
        let deleting_named_files = Rules {
            search: Search::Around,
            lineage: Some(Depth::Logged),
            ..all
        };
        let deleting_nothing = Rules {
            obeys_gc: false,
            needs_sole_catalog: false,
            needs_distance_from_external: false,
            ..deleting_named_files
        };
        let within_a_request = Rules {
            search: Search::None,
            lineage: None,
            ..deleting_nothing
        };
        match self {
            Self::Purge | Self::RemoveOrphans => all,
            // The table has not been dropped yet, so a table that another external catalog has in
            // these folders may be the same one, reached through a second connection.
            Self::UpstreamPurge => Rules {
                needs_distance_from_external: false,
                ..all
            },
            Self::ExpireSnapshots => deleting_named_files,
            Self::Rewrite => deleting_nothing,
            // A Delta table's state is in its log and not in a catalog's pointer, so it does no
            // harm if another catalog lists the table too.
            Self::VacuumDelta => Rules {
                lineage: None,
                needs_distance_from_external: false,
                ..all
            },
            Self::OptimizeDelta => Rules {
                lineage: None,
                ..deleting_nothing
            },
            // Java deletes old metadata files whatever `gc.enabled` says, and so does this deed.
            Self::TrimLog => Rules {
                needs_sole_catalog: true,
                ..within_a_request
            },
            Self::HadoopDrop => within_a_request,
            Self::HadoopCommit => Rules {
                needs_distance_from_managed: false,
                ..within_a_request
            },
        }
    }
}
