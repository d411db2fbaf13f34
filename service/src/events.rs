//! A change as a CloudEvent, and its signature after the Standard Webhooks specification.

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

const SECRET_PREFIX: &str = "whsec_";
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

/// A new secret as its receiver is given it, and as it is stored.
pub fn new_signing_secret(sealer: &Sealer) -> Result<(String, Sealed)> {
    let secret = format!("{SECRET_PREFIX}{}", STANDARD.encode(random_bytes::<32>()?));
    let sealed = sealer.seal(&StorageKeys::from([(
        SECRET_NAME.into(),
        Secret(secret.clone().into()),
    )]))?;
    Ok((secret, sealed))
}

pub struct Signer(hmac::Key);

impl Signer {
    pub fn new(sealer: &Sealer, secret: &Sealed) -> Result<Self> {
        let secrets = sealer.unseal(secret).unwrap_or_default();
        let key = secrets.get(SECRET_NAME).and_then(|secret| {
            STANDARD
                .decode(secret.expose().strip_prefix(SECRET_PREFIX)?)
                .ok()
        });
        key.map(|key| Self(hmac::Key::new(hmac::HMAC_SHA256, &key))).ok_or_else(|| {
            ErrorKind::Unavailable.with("Its secret was sealed under another NUNATAK_SECRET_KEY; create the webhook again, from its cursor")
        })
    }

    pub fn headers(&self, id: &str, seconds: i64, body: &str) -> [(&'static str, String); 3] {
        let signature = STANDARD.encode(hmac::sign(
            &self.0,
            format!("{id}.{seconds}.{body}").as_bytes(),
        ));
        [
            ("webhook-id", id.to_owned()),
            ("webhook-timestamp", seconds.to_string()),
            ("webhook-signature", format!("v1,{signature}")),
        ]
    }
}
