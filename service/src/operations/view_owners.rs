//! Keeps anyone from having a trusted engine run SQL with another person's rights.
//!
//! Trino runs a view as the user in its property `trino.run-as-owner`. Whoever may write to a view
//! can set that, or change the SQL under it, and in an external catalog need not even come through
//! this server. So writes are left alone, and the property is checked where it would take effect: a
//! trusted engine is shown it only if that very owner has stored that very SQL through a trusted
//! engine. Without the property, Trino runs the view as the person who asks.

use aws_lc_rs::digest::{Digest, SHA256, digest};
use nunatak_api_spec::iceberg::CommitViewRequest;
use nunatak_catalog::{ErrorKind, Loaded, Result, cpu};
use nunatak_metadata::view::ViewUpdate;
use serde_json::{Value, json};

use crate::gate::Permit;

const RUN_AS_OWNER: &str = "trino.run-as-owner";

/// A view that asks to be run as its owner.
struct OwnedView(Value);

impl OwnedView {
    fn of(view: &Loaded) -> Result<Option<Self>> {
        let parsed = cpu::run(view.json.len(), || serde_json::from_slice(&view.json));
        let metadata: Value = parsed.map_err(|error| {
            ErrorKind::Internal.because("Cannot read the view's metadata", &error)
        })?;
        let has_owner = metadata["properties"].get(RUN_AS_OWNER).is_some();
        Ok(has_owner.then_some(Self(metadata)))
    }

    fn owner(&self) -> &Value {
        &self.0["properties"][RUN_AS_OWNER]
    }

    fn uuid(&self) -> &str {
        self.0["view-uuid"].as_str().unwrap_or_default()
    }

    /// Covers the owner and all that decides what the view reads.
    fn digest(&self) -> Digest {
        let versions = self.0["versions"].as_array().into_iter().flatten();
        let current =
            versions.filter(|version| version["version-id"] == self.0["current-version-id"]);
        let parts = ["representations", "default-catalog", "default-namespace"];
        let content: Vec<_> = current
            .map(|version| parts.map(|part| &version[part]))
            .collect();
        let mut covered = json!([self.owner(), content]);
        covered.sort_all_objects();
        digest(&SHA256, covered.to_string().as_bytes())
    }

    async fn is_vouched_for(&self, permit: &Permit) -> Result<bool> {
        let digest = self.digest();
        permit
            .vouched_views()
            .contains(self.uuid(), digest.as_ref())
            .await
    }
}

/// Returns a view as the caller is to see it.
pub(super) async fn checked(permit: &Permit, view: Loaded) -> Result<Loaded> {
    if !permit.is_trusted_engine() {
        return Ok(view);
    }
    let Some(mut owned) = OwnedView::of(&view)? else {
        return Ok(view);
    };
    // Trino loads a table once for a whole query. After a view had loaded it as its owner, only the
    // engine's own filters would hide it from the person who asks.
    if permit.applies_restrictions() && owned.is_vouched_for(permit).await? {
        return Ok(view);
    }
    if let Some(properties) = owned.0["properties"].as_object_mut() {
        properties.shift_remove(RUN_AS_OWNER);
    }
    Ok(Loaded {
        json: owned.0.to_string().into(),
        version: None,
        ..view
    })
}

/// Whether the result of a commit is what its sender means to own. A commit that only adds a comment
/// sends back whatever SQL it has loaded, which somebody else may have put there.
pub(super) fn may_vouch(permit: &Permit, request: &CommitViewRequest) -> bool {
    let sets_owner = |update: &ViewUpdate| match update {
        ViewUpdate::SetProperties { updates } => updates.contains_key(RUN_AS_OWNER),
        _ => false,
    };
    let adds_version = |update: &ViewUpdate| matches!(update, ViewUpdate::AddViewVersion { .. });
    permit.is_trusted_engine()
        && request.updates.iter().any(sets_owner)
        && request.updates.iter().any(adds_version)
}

/// Notes a view that a trusted engine has just stored, if it did so for the owner. The change has
/// been made, so a failure here is only logged, and the view then runs as the person who asks.
pub(super) async fn vouch(permit: &Permit, view: &Loaded) {
    let note = async {
        match OwnedView::of(view)? {
            Some(owned) if owned.owner() == permit.principal() => {
                let digest = owned.digest();
                permit
                    .vouched_views()
                    .set(owned.uuid(), digest.as_ref())
                    .await
            }
            _ => Ok(()),
        }
    };
    if let Err(error) = note.await {
        tracing::warn!(%error, "cannot note the owner of a view");
    }
}
