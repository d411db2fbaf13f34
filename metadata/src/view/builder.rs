//! Builds a new view, and applies the updates of one view commit.

use std::cmp::Reverse;
use std::collections::HashSet;

use uuid::Uuid;

use super::document::no_such_version;
use super::{
    FORMAT_VERSION, VersionLogEntry, ViewMetadata, ViewUpdate, ViewVersion, check_format_version,
};
use crate::error::{Result, ensure};
use crate::numbered::ListEdit;
use crate::properties::PropertyEdit;
use crate::schema::Schema;
use crate::{
    Applied, LAST_ADDED, Properties, UnknownKeys, properties, resolve_id, trimmed_location,
};

/// A view as a client asks for it.
#[derive(Debug, Clone)]
pub struct ViewDefinition {
    pub uuid: Uuid,
    pub location: String,
    pub schema: Schema,
    pub version: ViewVersion,
    pub properties: Properties,
}

impl ViewMetadata {
    /// Builds the first metadata of a view. Its version gets the id 1 and the definition's schema,
    /// whatever ids the client sent.
    pub fn create(definition: ViewDefinition, now_ms: i64) -> Result<Self> {
        let ViewDefinition {
            uuid,
            location,
            schema,
            version,
            properties,
        } = definition;
        let empty = Self {
            view_uuid: uuid.to_string(),
            format_version: FORMAT_VERSION,
            ..Self::default()
        };
        let updates = [
            ViewUpdate::SetLocation { location },
            ViewUpdate::AddSchema { schema },
            ViewUpdate::AddViewVersion {
                view_version: ViewVersion {
                    version_id: 1,
                    schema_id: LAST_ADDED,
                    ..version
                },
            },
            ViewUpdate::SetCurrentViewVersion {
                view_version_id: LAST_ADDED,
            },
            ViewUpdate::SetProperties {
                updates: properties,
            },
        ];
        let mut builder = Builder::new(empty, now_ms);
        builder.apply_all(&updates)?;
        Ok(builder.finish())
    }

    /// Applies the updates in order, and returns the next metadata. It fails if the view would lose
    /// a SQL dialect, unless its properties allow that.
    pub fn apply(&self, updates: &[ViewUpdate], now_ms: i64) -> Result<Applied<Self>> {
        let mut builder = Builder::new(self.clone(), now_ms);
        if !builder.apply_all(updates)? {
            return Ok(Applied::Unchanged);
        }
        let view = builder.finish();
        let before = self.current_version()?.dialects();
        let after = view.current_version()?.dialects();
        ensure!(
            after.is_superset(&before) || properties::drop_dialect_allowed(&view.properties),
            "Cannot replace view due to loss of view dialects \
             (replace.drop-dialect.allowed=false): it had {before:?} and would have {after:?}"
        );
        Ok(Applied::Changed(view))
    }
}

/// A view in the middle of a commit, with what the commit has done to it so far.
struct Builder<'a> {
    view: ViewMetadata,
    schemas: ListEdit<Schema>,
    versions: ListEdit<ViewVersion>,
    properties: PropertyEdit<'a>,
    now_ms: i64,
    /// What the id -1 stands for. If the view already had what was last added, this is the id that
    /// it has there, since a client that sends -1 need not know the view's history.
    last_added_schema: Option<i32>,
    last_added_version: Option<i32>,
    added_versions: HashSet<i32>,
    /// The entry for the version log. Only the version that is current at the end of the commit is
    /// logged.
    log_entry: Option<VersionLogEntry>,
}

impl<'a> Builder<'a> {
    fn new(view: ViewMetadata, now_ms: i64) -> Self {
        Self {
            view,
            schemas: ListEdit::default(),
            versions: ListEdit::default(),
            properties: PropertyEdit::default(),
            now_ms,
            last_added_schema: None,
            last_added_version: None,
            added_versions: HashSet::new(),
            log_entry: None,
        }
    }

    /// Returns whether anything changed. So does every function that applies a single update.
    fn apply_all(&mut self, updates: &'a [ViewUpdate]) -> Result<bool> {
        let mut changed = false;
        for update in updates {
            changed |= self.apply(update)?;
        }
        Ok(changed)
    }

    fn apply(&mut self, update: &'a ViewUpdate) -> Result<bool> {
        let view = &mut self.view;
        match update {
            ViewUpdate::AssignUuid { uuid } => {
                let current = &view.view_uuid;
                ensure!(
                    current.eq_ignore_ascii_case(uuid),
                    "Cannot change the view's UUID from {current} to {uuid}"
                );
                Ok(false)
            }
            ViewUpdate::UpgradeFormatVersion { format_version } => {
                check_format_version(*format_version)?;
                Ok(false)
            }
            ViewUpdate::AddSchema { schema } => self.add_schema(schema),
            ViewUpdate::AddViewVersion { view_version } => self.add_version(view_version),
            ViewUpdate::SetCurrentViewVersion { view_version_id } => {
                self.set_current(*view_version_id)
            }
            ViewUpdate::SetLocation { location } => {
                let previous = std::mem::replace(&mut view.location, trimmed_location(location)?);
                Ok(previous != view.location)
            }
            ViewUpdate::SetProperties { updates } => {
                self.properties.set(&mut view.properties, updates)
            }
            ViewUpdate::RemoveProperties { removals } => Ok(self.properties.remove(removals)),
        }
    }

    fn add_schema(&mut self, schema: &Schema) -> Result<bool> {
        let mut schema = schema.accepted()?;
        if let Some(id) = self.schemas.id_of_equal(&self.view.schemas, &schema) {
            self.last_added_schema = Some(id);
            return Ok(false);
        }
        schema.schema_id = self.schemas.next_id(&self.view.schemas, 0)?;
        self.last_added_schema = Some(schema.schema_id);
        self.schemas.push(&mut self.view.schemas, schema);
        Ok(true)
    }

    fn add_version(&mut self, version: &ViewVersion) -> Result<bool> {
        version.check()?;
        let schema_id = resolve_id(version.schema_id, self.last_added_schema, "schema")?;
        let mut version = ViewVersion {
            schema_id,
            ..version.clone()
        };
        if let Some(id) = self.versions.id_of_equal(&self.view.versions, &version) {
            self.last_added_version = Some(id);
            return Ok(false);
        }
        let schema_exists = self
            .schemas
            .position(&self.view.schemas, schema_id)
            .is_some();
        ensure!(
            schema_exists,
            "Cannot add version with unknown schema: {schema_id}"
        );
        let version_id = self
            .versions
            .next_id(&self.view.versions, version.version_id)?;
        version.version_id = version_id;
        self.versions.push(&mut self.view.versions, version);
        self.added_versions.insert(version_id);
        self.last_added_version = Some(version_id);
        Ok(true)
    }

    fn set_current(&mut self, id: i32) -> Result<bool> {
        let version_id = resolve_id(id, self.last_added_version, "view version")?;
        if self.view.current_version_id == version_id {
            return Ok(false);
        }
        self.view.current_version_id = version_id;
        // A new version is logged with its own time, and a return to an old one with the present.
        let position = self.versions.position(&self.view.versions, version_id);
        let position = position.ok_or_else(|| no_such_version(version_id))?;
        let created_at = self.view.versions[position].timestamp_ms;
        let timestamp_ms = if self.added_versions.contains(&version_id) {
            created_at
        } else {
            self.now_ms
        };
        self.log_entry = Some(VersionLogEntry {
            timestamp_ms,
            version_id,
            unknown: UnknownKeys::new(),
        });
        Ok(true)
    }

    /// Logs the new current version, and expires the oldest versions beyond the view's history
    /// size. The current version always stays, and so do at least as many versions as this commit
    /// added.
    fn finish(self) -> ViewMetadata {
        let Self {
            mut view,
            mut added_versions,
            log_entry,
            properties: edit,
            ..
        } = self;
        edit.finish(&mut view.properties);
        view.version_log.extend(log_entry);
        let current = view.current_version_id;
        added_versions.insert(current);
        let keep = properties::version_history_size(&view.properties).max(added_versions.len());
        if view.versions.len() > keep {
            let mut ids: Vec<i32> = view
                .versions
                .iter()
                .map(|version| version.version_id)
                .collect();
            // The current version sorts first, and then the others from the newest down.
            ids.sort_unstable_by_key(|id| (*id != current, Reverse(*id)));
            let kept: HashSet<i32> = ids.into_iter().take(keep).collect();
            view.versions
                .retain(|version| kept.contains(&version.version_id));
            // The log is cut after the last expired version, because a gap would attribute that
            // version's time to the one before it.
            if let Some(gap) = view
                .version_log
                .iter()
                .rposition(|entry| !kept.contains(&entry.version_id))
            {
                view.version_log.drain(..=gap);
            }
        }
        view
    }
}
