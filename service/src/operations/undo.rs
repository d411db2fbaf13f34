//! Restores what was dropped, and protects what must not be.

use nunatak_api_spec::management::{Dropped, UndropRequest};
use nunatak_catalog::{Kind, Namespace, Page, PageRequest, Result, TableName};

use super::CatalogSession;
use crate::gate::{Action, Object, UndoAction};

pub async fn list(
    session: &CatalogSession,
    kind: Kind,
    namespace: Option<&Namespace>,
    page: &PageRequest,
) -> Result<Page<Dropped>> {
    session
        .admit(Action::Undo(UndoAction::ListDropped(kind, namespace)))
        .await?
        .drop_hold()?
        .list(kind, namespace, page)
        .await
}

pub async fn restore(
    session: &CatalogSession,
    kind: Kind,
    from: &TableName,
    request: &UndropRequest,
) -> Result<()> {
    let to = &request
        .to
        .as_ref()
        .map_or_else(|| Ok(from.clone()), TableName::try_from)?;
    let permit = session
        .admit(Action::Undo(UndoAction::Restore { kind, from, to }))
        .await?;
    permit
        .drop_hold()?
        .restore(kind, from, request.id.as_deref(), (to, permit.object()))
        .await
}

pub async fn end_hold(session: &CatalogSession, name: &TableName, id: Option<&str>) -> Result<()> {
    session
        .admit(Action::Undo(UndoAction::EndHold(name)))
        .await?
        .drop_hold()?
        .end(name, id)
        .await
}

pub async fn is_protected(session: &CatalogSession, object: Object) -> Result<bool> {
    session
        .admit(Action::Undo(UndoAction::ReadProtection(&object)))
        .await?
        .protection()?
        .get()
        .await
}

pub async fn protect(session: &CatalogSession, object: Object, is_protected: bool) -> Result<()> {
    session
        .admit(Action::Undo(UndoAction::SetProtection(
            &object,
            is_protected,
        )))
        .await?
        .protection()?
        .set(is_protected)
        .await
}
