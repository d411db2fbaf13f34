//! Everything that deletes or rewrites a table's files, and what has to hold before each may.

use crate::lineage::Depth;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    /// Compaction or a rewrite of manifests, by the server or by Spark. The old files go when their snapshots expire.
    Rewrite,
    ExpireSnapshots,
    RemoveOrphans,
    /// Deletes the metadata files that a commit has pushed out of the log, for a table that asks for it.
    TrimLog,
    Purge,
    /// Asks a REST catalog to purge, which may empty the whole folder.
    UpstreamPurge,
    OptimizeDelta,
    VacuumDelta,
    /// Replaces the version hint of a table in a Hadoop catalog.
    HadoopCommit,
    /// Moves the metadata files of a table in a Hadoop catalog aside.
    HadoopDrop,
}

/// How far storage is searched for the logs of other tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Search {
    None,
    /// In the table's folders and around them.
    Around,
    /// Also through all that the folders hold. It is for deeds that take files which no metadata names.
    Throughout,
}

/// The questions of the check that bear on one deed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    /// The table must not have `gc.enabled=false`.
    pub obeys_gc: bool,
    /// No other catalog, and no history of its own catalog, may lead to the files.
    pub needs_sole_catalog: bool,
    /// No program may generate the table's metadata from another format's log.
    pub needs_own_metadata: bool,
    /// A table of an external catalog must lie clear of all managed ones.
    pub needs_distance_from_managed: bool,
    /// The table must lie clear of those of the other external catalogs.
    pub needs_distance_from_external: bool,
    pub search: Search,
    /// Storage must hold no later commits, nor a fork this far back.
    pub lineage: Option<Depth>,
}

impl Deed {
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
        let on_named_files = Rules {
            search: Search::Around,
            lineage: Some(Depth::Logged),
            ..all
        };
        let deleting_nothing = Rules {
            obeys_gc: false,
            needs_sole_catalog: false,
            needs_distance_from_external: false,
            ..on_named_files
        };
        let within_a_request = Rules {
            search: Search::None,
            lineage: None,
            ..deleting_nothing
        };
        match self {
            Self::Purge | Self::RemoveOrphans => all,
            // The table is still there, and another external catalog may be only a second way to it.
            Self::UpstreamPurge => Rules {
                needs_distance_from_external: false,
                ..all
            },
            Self::ExpireSnapshots => on_named_files,
            Self::Rewrite => deleting_nothing,
            // A Delta table's log is its only pointer, so it does no harm that another catalog lists it too.
            Self::VacuumDelta => Rules {
                lineage: None,
                needs_distance_from_external: false,
                ..all
            },
            Self::OptimizeDelta => Rules {
                lineage: None,
                ..deleting_nothing
            },
            // Java deletes these whatever `gc.enabled` says.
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
