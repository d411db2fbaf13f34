//! Turns a stored change into a CloudEvent, and signs its delivery as the Standard Webhooks
//! specification describes.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, SecondsFormat};
use nunatak_api_spec::Secret;
use nunatak_api_spec::management::{Event, StorageKeys};
use nunatak_catalog::{ErrorKind, Result, url_segment};
use nunatak_store::StoredEvent;
use nunatak_store::keys::random_bytes;
use nunatak_store::sealing::{Sealed, Sealer};
use nunatak_text::signing_secret;

/// The sealer takes a map of named secrets. A signing secret is stored under this name.
const SECRET_NAME: &str = "signingSecret";

/// The event that subscribers are sent for a stored change.
pub fn cloud_event(StoredEvent { id, number, record }: StoredEvent) -> Event {
    let time = DateTime::from_timestamp_millis(record.timestamp).unwrap_or_default();
    Event {
        specversion: "1.0",
        id,
        source: record.catalog.as_ref().map_or("/nunatak".into(), |name| {
            format!("/nunatak/catalogs/{}", url_segment(name))
        }),
        event_type: format!("nunatak.{}", record.action),
        subject: record.object.clone(),
        time: time.to_rfc3339_opts(SecondsFormat::Millis, true),
        sequence: format!("{number:019}"),
        datacontenttype: "application/json",
        data: record,
    }
}

/// Generates a webhook's signing secret. Returns it in plain text for the receiver, and sealed for
/// the database.
pub fn new_signing_secret(sealer: &Sealer) -> Result<(String, Sealed)> {
    let secret = signing_secret::spell(&random_bytes::<32>()?);
    let sealed = sealer.seal(&named(Secret(secret.clone().into())))?;
    Ok((secret, sealed))
}

/// Seals a signing secret that an administrator has chosen in place of `earlier`.
pub fn seal_signing_secret(sealer: &Sealer, secret: Secret, earlier: &Sealed) -> Result<Sealed> {
    signing_secret::parse(secret.expose())
        .map_err(|problem| ErrorKind::BadRequest.with(problem))?;
    sealer.seal_anew(&named(secret), Some(earlier))
}

fn named(secret: Secret) -> StorageKeys {
    StorageKeys::from([(SECRET_NAME.into(), secret)])
}

/// Signs the deliveries to one webhook.
pub struct Signer(hmac::Key);

impl Signer {
    /// Fails if the secret was sealed under a key that the server no longer has.
    pub fn new(sealer: &Sealer, secret: &Sealed) -> Result<Self> {
        let secrets = sealer.unseal(secret).unwrap_or_default();
        let secret = secrets.get(SECRET_NAME).map_or("", Secret::expose);
        let Ok(key) = signing_secret::parse(secret) else {
            return Err(ErrorKind::Unavailable.with(
                "Its secret was sealed under another NUNATAK_SECRET_KEY; create the webhook again, \
                 from its cursor",
            ));
        };
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    /// The headers that authenticate one delivery. `seconds` is the time of sending, since 1970.
    pub fn headers(&self, id: &str, seconds: i64, body: &str) -> [(&'static str, String); 3] {
        let signed = format!("{id}.{seconds}.{body}");
        let signature = STANDARD.encode(hmac::sign(&self.0, signed.as_bytes()));
        [
            ("webhook-id", id.to_owned()),
            ("webhook-timestamp", seconds.to_string()),
            ("webhook-signature", format!("v1,{signature}")),
        ]
    }
}
