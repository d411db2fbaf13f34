//! Turns a stored change into a CloudEvent.

use chrono::{DateTime, SecondsFormat};
use nunatak_api_spec::management::CloudEvent;
use nunatak_catalog::url_segment;
use nunatak_store::StoredEvent;

/// The event that subscribers are sent for a stored change.
pub fn cloud_event(StoredEvent { id, number, record }: StoredEvent) -> CloudEvent {
    let time = DateTime::from_timestamp_millis(record.timestamp).unwrap_or_default();
    CloudEvent {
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
