//! Reads the stream of events from a cursor, and manages the webhooks that events are sent to.
//!
//! Events are numbered in order. A cursor is the number of the last event that its holder has seen.

use nunatak_api_spec::management::{
    CloudEvents, LATEST_CURSOR, NewWebhook, UpdateCheck, UpdateWebhookRequest, WebhookSettings,
    WebhookStatus, WebhookWithSecret,
};
use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_store::{Changes, EventFilter, EventPage, EventStream, WebhookDefinition};

use super::{Session, managed_name};
use crate::audit::EventName;
use crate::events;
use crate::gate::{AdminPermit, CatalogAction, ReadEvents, WebhookAction};
use crate::webhook::{Secrets, split_query};

/// Returns the number that the cursor stands for, and the number of the latest event.
async fn range(stream: &EventStream<'_>, cursor: &str) -> Result<(i64, i64)> {
    let last = stream.last_number().await?;
    let after = if cursor == LATEST_CURSOR {
        Ok(last)
    } else {
        cursor.parse()
    };
    match after {
        Ok(after) if (0..=last).contains(&after) => Ok((after, last)),
        Ok(1..) => Err(ErrorKind::BadRequest.with(format!(
            "The cursor is beyond the last event, {last}; it is another server's, or the database \
             has been restored"
        ))),
        _ => Err(ErrorKind::BadRequest.with(format!(
            "cursor must be from a reply or an event's sequence, or {LATEST_CURSOR}"
        ))),
    }
}

/// Fails if some events after the cursor have been deleted, so that no reader misses any unawares.
fn check_none_expired(after: i64, page: &EventPage) -> Result<()> {
    let last_expired = page.last_expired;
    if after < last_expired {
        return Err(ErrorKind::Expired.with(format!(
            "Events after this cursor are past NUNATAK_AUDIT_RETENTION; all after {last_expired} \
             are there"
        )));
    }
    Ok(())
}

/// Returns up to `limit` events after the cursor, of one catalog or of the whole server. Without a
/// cursor, it starts at the earliest point after which no event has expired.
pub async fn follow(
    session: &Session,
    catalog: Option<&Name>,
    cursor: Option<&str>,
    limit: usize,
) -> Result<CloudEvents> {
    let permit = session.admit(ReadEvents(catalog)).await?;
    let stream = permit.events();
    let mut filter = EventFilter::default();
    if let Some(catalog) = catalog {
        // `since` leaves out the events of any earlier catalog of the same name.
        filter = EventFilter {
            catalog: Some(catalog.as_str()),
            since: permit.unrouted_catalog()?.revision.create_timestamp,
        };
    }
    let (mut after, last) = range(&stream, cursor.unwrap_or("0")).await?;
    let mut page = stream.page((after, last), filter, limit).await?;
    while cursor.is_none() && after < page.last_expired {
        after = page.last_expired;
        page = stream.page((after, last.max(after)), filter, limit).await?;
    }
    check_none_expired(after, &page)?;
    let redaction = permit.redaction().await?;
    for event in &mut page.events {
        redaction.apply(&mut event.record);
    }
    Ok(CloudEvents {
        cursor: page.cursor.to_string(),
        events: page.events.into_iter().map(events::cloud_event).collect(),
    })
}

/// Creates a webhook and returns its signing secret, which is never shown again.
pub async fn create_webhook(session: &Session, request: NewWebhook) -> Result<WebhookWithSecret> {
    let name = managed_name(request.name)?;
    let permit = session.admit(WebhookAction::Create(&name)).await?;
    let stream = permit.events();
    let (address, query) = split_query(&request.url);
    let settings = WebhookSettings {
        url: address.into(),
        catalog: request.catalog,
        actions: request.actions,
    };
    let settings = checked(session, &permit, settings).await?;
    let mut secrets = Secrets::default();
    let secret = secrets.generate_signing_secret()?;
    secrets.set_query(query.unwrap_or_default())?;
    secrets.set_headers(&request.headers.unwrap_or_default())?;
    let cursor = request.cursor;
    let (after, last) = range(&stream, cursor.as_deref().unwrap_or(LATEST_CURSOR)).await?;
    // This page holds no events. It is read only to learn which have expired.
    let empty_page = stream
        .page((after, after), EventFilter::default(), 1)
        .await?;
    check_none_expired(after, &empty_page)?;
    let definition = secrets.seal_with(settings, permit.sealer(), None)?;
    let webhook = permit
        .webhooks()
        .create(&name, &definition, (after, last))
        .await?;
    Ok(WebhookWithSecret { webhook, secret })
}

/// Validates a webhook's settings, and returns them as they are stored.
async fn checked(
    session: &Session,
    permit: &AdminPermit<'_, WebhookAction<'_>>,
    settings: WebhookSettings,
) -> Result<WebhookSettings> {
    let url = permit
        .http()
        .endpoint("url", &settings.url)
        .map_err(|error| ErrorKind::BadRequest.with(error.to_string()))?;
    let known = EventName::all();
    if let Some(unknown) = settings
        .actions
        .iter()
        .find(|action| !known.contains(action.as_str()))
    {
        let known = Vec::from_iter(known).join(", ");
        return Err(ErrorKind::BadRequest.with(format!(
            "No event has the action '{unknown}'; the actions are {known}"
        )));
    }
    // The catalog must exist, and must not be routed.
    if let Some(catalog) = &settings.catalog {
        let catalog = Name::new(catalog)?;
        let catalog_permit = session.admit(CatalogAction::Read(&catalog)).await?;
        catalog_permit.unrouted_catalog()?;
    }
    Ok(WebhookSettings {
        url: url.into(),
        ..settings
    })
}

/// Validates an update, and returns the definition that it leads to with what it changes.
async fn updated_definition(
    session: &Session,
    permit: &AdminPermit<'_, WebhookAction<'_>>,
    name: &Name,
    request: UpdateWebhookRequest,
) -> Result<(WebhookDefinition, Changes)> {
    let earlier = permit.webhooks().definition(name).await?;
    let (address, query) = split_query(&request.url);
    let settings = WebhookSettings {
        url: address.into(),
        catalog: request.catalog,
        actions: request.actions,
    };
    let settings = checked(session, permit, settings).await?;
    // One receiver's keys are never sent to another.
    let has_moved = settings.url != earlier.settings.url;
    let sets_query = query.is_some() || has_moved;
    let sets_headers = request.headers.is_some() || has_moved;
    let replaces_every_secret = request.secret.is_some()
        && (sets_query || !earlier.has_query)
        && (sets_headers || earlier.header_names.is_empty());
    let earlier_secrets = match Secrets::unseal(permit.sealer(), &earlier.secret) {
        // This brings back a webhook whose secrets have been lost with their key.
        Err(_) if replaces_every_secret => Secrets::default(),
        unsealed => unsealed?,
    };
    let mut secrets = earlier_secrets.clone();
    if let Some(secret) = &request.secret {
        secrets.set_signing_secret(secret.expose())?;
    }
    if sets_query {
        secrets.set_query(query.unwrap_or_default())?;
    }
    if sets_headers {
        secrets.set_headers(&request.headers.unwrap_or_default())?;
    }
    let definition = secrets.seal_with(settings, permit.sealer(), Some(&earlier.secret))?;
    let mut changes = definition.changes_since(&earlier);
    secrets.note_changes(&earlier_secrets, &mut changes);
    Ok((definition, changes))
}

pub async fn update_webhook(
    session: &Session,
    name: &Name,
    request: UpdateWebhookRequest,
) -> Result<WebhookStatus> {
    let permit = session.admit(WebhookAction::Update(name)).await?;
    let (definition, changes) = updated_definition(session, &permit, name, request).await?;
    let webhooks = permit.webhooks();
    webhooks.update(name, &definition, &changes).await?;
    webhooks.get(name).await
}

/// Says what an update would change.
pub async fn check_webhook_update(
    session: &Session,
    name: &Name,
    request: UpdateWebhookRequest,
) -> Result<UpdateCheck> {
    let permit = session.admit(WebhookAction::Read(name)).await?;
    let (_, changes) = updated_definition(session, &permit, name, request).await?;
    let mut check = UpdateCheck::default();
    check.changes = changes.into_phrases();
    Ok(check)
}

pub async fn webhooks(session: &Session) -> Result<Vec<WebhookStatus>> {
    let permit = session.admit(WebhookAction::List).await?;
    permit.webhooks().list().await
}

pub async fn webhook(session: &Session, name: &Name) -> Result<WebhookStatus> {
    let permit = session.admit(WebhookAction::Read(name)).await?;
    permit.webhooks().get(name).await
}

pub async fn delete_webhook(session: &Session, name: &Name) -> Result<()> {
    let permit = session.admit(WebhookAction::Delete(name)).await?;
    permit.webhooks().delete(name).await
}
