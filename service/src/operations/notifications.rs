//! Applies the notifications that feed a *mirror*: an `EXTERNAL` catalog without a connection.
//!
//! Another catalog owns a mirror's tables, and says where each one's metadata now is. The mirror
//! keeps the pointers as a managed catalog does, and never writes or deletes a file.

use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_api_spec::notification::{NotificationRequest, NotificationType};
use nunatak_catalog::{Error, ErrorKind, Kind, Purge, Result, TableName};

use super::{CatalogSession, namespaces, tabulars};
use crate::gate::Action;

pub async fn apply(
    session: &CatalogSession,
    name: &TableName,
    request: &NotificationRequest,
) -> Result<()> {
    let permit = session.admit(Action::CheckNotification(name)).await?;
    // A routed catalog could send the namespaces and the table to different places.
    let session = &session.at(&permit.catalog().name);
    if request.notification_type == NotificationType::Drop {
        return tabulars::remove(session, Kind::Table, name, Purge::KeepFiles).await;
    }

    let payload = request.payload.as_ref();
    let file = payload.and_then(|payload| payload.metadata_location.as_deref());
    let file = file.ok_or_else(|| lacks("metadata-location"))?;
    permit.check_location(file)?;
    if request.notification_type == NotificationType::Validate {
        return Ok(());
    }
    let timestamp = payload.and_then(|payload| payload.timestamp);
    let timestamp = timestamp.ok_or_else(|| lacks("timestamp"))?;

    namespaces::create_missing(session, &name.namespace).await?;
    let registration = RegisterRequest {
        name: name.name.to_string(),
        metadata_location: file.to_owned(),
        overwrite: Some(true),
    };
    let mut may_try_again = true;
    loop {
        let permit = session.admit(Action::Notify(name, timestamp)).await?;
        let is_new = permit.object().tabular.is_none();
        let backend = permit.backend()?;
        let Err(error) = backend.register(Kind::Table, name, &registration).await else {
            return Ok(());
        };
        // Another notification may have created the table meanwhile, and taken its name and its folder.
        let is_clash = matches!(
            error.kind,
            ErrorKind::Forbidden | ErrorKind::CommitFailed | ErrorKind::AlreadyExists
        );
        if !(is_new && is_clash && may_try_again) {
            return Err(error);
        }
        may_try_again = false;
    }
}

fn lacks(field: &str) -> Error {
    ErrorKind::BadRequest.with(format!("The notification needs payload.{field}"))
}
