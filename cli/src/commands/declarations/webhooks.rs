//! Applies the declarations of webhooks.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{CreateWebhookRequest, WebhookWithSecret};
use nunatak_api_spec::{Secret, StringMap};
use reqwest::Method;

use super::file::Webhook;
use super::run::{CREATE, Change, DELETE, Run, SET, UPDATE};
use crate::client::management_path;
use crate::commands::webhooks;
use crate::error::Result;
use crate::replies::UpdateCheck;
use crate::requests::{WebhookCreation, WebhookUpdate};

pub async fn apply(run: &mut Run, declared: &BTreeMap<String, Webhook>) -> Result<()> {
    let existing = webhooks::all(&run.client).await;
    let existing = existing.map_err(|error| error.in_step("webhooks".into()))?;
    let existing: Vec<_> = existing.iter().map(|status| &status.webhook.name).collect();
    for (name, webhook) in declared {
        let outcome = if existing.contains(&name) {
            update(run, name, webhook).await
        } else {
            create(run, name, webhook).await
        };
        outcome.map_err(|error| error.in_step(format!("webhook {name}")))?;
    }
    for name in existing {
        if !declared.contains_key(name) {
            let path = management_path(["webhooks", name]);
            run.remove(
                Change::new(DELETE, format!("webhook {name}"), Method::DELETE, path),
                false,
            )
            .await?;
        }
    }
    Ok(())
}

fn headers_of(webhook: &Webhook) -> Option<StringMap> {
    let exposed = |(name, value): (&String, &Secret)| (name.clone(), value.expose().to_owned());
    Some(webhook.headers.as_ref()?.iter().map(exposed).collect())
}

fn update_of(webhook: &Webhook) -> WebhookUpdate<'_> {
    WebhookUpdate {
        url: &webhook.url,
        catalog: webhook.catalog.as_deref(),
        actions: &webhook.actions,
        secret: webhook.secret.as_ref().map(Secret::expose),
        headers: headers_of(webhook),
    }
}

async fn create(run: &mut Run, name: &str, webhook: &Webhook) -> Result<()> {
    let request = CreateWebhookRequest {
        name: name.into(),
        url: webhook.url.clone(),
        catalog: webhook.catalog.clone(),
        actions: webhook.actions.clone(),
        cursor: None,
    };
    let body = WebhookCreation {
        request,
        headers: headers_of(webhook).unwrap_or_default(),
    };
    let path = management_path(["webhooks"]);
    let change = Change::new(CREATE, format!("webhook {name}"), Method::POST, path);
    let created: Option<WebhookWithSecret> = run.make_and_read(change.sending(&body)).await?;
    if webhook.secret.is_some() {
        // An event that goes out before this is refused by its receiver, and is sent again.
        let path = management_path(["webhooks", name]);
        let change = Change::new(
            SET,
            format!("the secret of webhook {name}"),
            Method::PUT,
            path,
        );
        run.make(change.sending(&update_of(webhook))).await?;
    } else if let Some(created) = created {
        run.show_signing_secret(name, created.secret);
    }
    Ok(())
}

/// Only the server can compare the secrets, so it is asked what differs.
async fn update(run: &mut Run, name: &str, webhook: &Webhook) -> Result<()> {
    let body = update_of(webhook);
    let path = management_path(["webhooks", name]);
    let check_path = format!("{path}/update-check");
    let change = Change::new(UPDATE, format!("webhook {name}"), Method::PUT, path).sending(&body);
    if run.only_foresees(|name| body.catalog == Some(name)) {
        return run.make(change).await;
    }
    let check: UpdateCheck = run.client.send(Method::POST, &check_path, &body).await?;
    if check.changes.is_empty() {
        return Ok(());
    }
    run.make(change.with_details(check.changes)).await
}
