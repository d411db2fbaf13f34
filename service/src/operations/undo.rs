//! Restores dropped tables and views, and protects tables and namespaces from being dropped.
//!
//! A managed catalog keeps what was dropped for a while, called the *hold*, and puts off any purge
//! until the hold ends. External catalogs support none of these operations.

use nunatak_api_spec::management::{Dropped, UndropRequest};
use nunatak_catalog::{Kind, Namespace, Page, PageRequest, Result, TableName};

use super::CatalogSession;
use crate::gate::{Action, Object, UndoAction};

/// Lists the dropped tables or views that can still be restored.
pub async fn list(
    session: &CatalogSession,
    kind: Kind,
    namespace: Option<&Namespace>,
    page: &PageRequest,
) -> Result<Page<Dropped>> {
    let permit = session
        .admit(Action::Undo(UndoAction::ListDropped(kind, namespace)))
        .await?;
    permit.drop_hold()?.list(kind, namespace, page).await
}

/// Restores a dropped table or view, under its old name unless the request gives a new one.
pub async fn restore(
    session: &CatalogSession,
    kind: Kind,
    from: &TableName,
    request: &UndropRequest,
) -> Result<()> {
    let to = match &request.to {
        Some(identifier) => TableName::try_from(identifier)?,
        None => from.clone(),
    };
    let action = UndoAction::Restore {
        kind,
        from,
        to: &to,
    };
    let permit = session.admit(Action::Undo(action)).await?;
    permit
        .drop_hold()?
        .restore(kind, from, request.id.as_deref(), (&to, permit.object()))
        .await
}

/// Gives up the dropped tables of this name, or only the one with `id`, so that any purge starts
/// now.
pub async fn end_hold(session: &CatalogSession, name: &TableName, id: Option<&str>) -> Result<()> {
    let permit = session
        .admit(Action::Undo(UndoAction::EndHold(name)))
        .await?;
    permit.drop_hold()?.end(name, id).await
}

/// Returns whether the object itself is protected. A protected namespace around it does not count.
pub async fn is_protected(session: &CatalogSession, object: Object) -> Result<bool> {
    let permit = session
        .admit(Action::Undo(UndoAction::ReadProtection(&object)))
        .await?;
    permit.protection()?.get().await
}

/// Sets or lifts an object's protection against a drop.
pub async fn protect(session: &CatalogSession, object: Object, is_protected: bool) -> Result<()> {
    let action = Action::Undo(UndoAction::SetProtection(&object, is_protected));
    let permit = session.admit(action).await?;
    permit.protection()?.set(is_protected).await
}
