//! The page that lists, creates and deletes webhooks.

use nunatak_api_spec::management::CreateWebhookRequest;
use serde_json::json;

use super::reply::{Answer, Form, Reply};
use nunatak_service::operations::{Session, events};

pub async fn list(session: Session) -> Answer {
    Ok(Reply::Page(
        "webhooks.html",
        json!({"webhooks": events::webhooks(&session).await?}),
    ))
}

/// Deletes a webhook, or creates one and shows its signing secret.
pub async fn change(session: Session, form: Form) -> Answer {
    if form.intent() == "delete" {
        events::delete_webhook(&session, &form.chosen("name")?).await?;
        return Ok(Reply::done("/webhooks", "deleted"));
    }
    // Actions may be separated by commas or by spaces.
    let actions = form.text("actions").replace(',', " ");
    let request = CreateWebhookRequest {
        name: form.text("name").into(),
        url: form.text("url").into(),
        catalog: form.optional("catalog"),
        actions: actions.split_whitespace().map(Into::into).collect(),
        cursor: None,
    };
    let created = events::create_webhook(&session, request.into()).await?;
    let content = json!({
        "owner": created.webhook.name,
        "secrets": [("Signing secret", created.secret)],
        "next": "/webhooks",
    });
    Ok(Reply::Page("secret.html", content))
}
