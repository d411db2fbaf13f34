//! The pages of a table's health, of one maintenance job, and of a catalog's jobs and imports.

use nunatak_api_spec::management::{MaintenanceOperation, StartMaintenanceRequest};
use nunatak_catalog::{ErrorKind, Kind};
use serde_json::json;

use super::parameters::JobId;
use super::place::Place;
use super::reply::{Answer, Form, Reply};
use super::{catalogs, optional};
use crate::api::job_filter;
use crate::http::extract::Query;
use nunatak_service::operations::maintenance::JobFilter;
use nunatak_service::operations::{Session, health, imports, maintenance};

pub async fn health(session: Session, place: Place) -> Answer {
    let session = session.at(&place.catalog);
    let (kind, name) = place.table()?;
    // One page holds all the jobs that are kept of a table.
    let page = Query::default().short_page()?;
    let jobs = maintenance::list(&session, &name, JobFilter::default(), &page).await?;
    let mut content = json!({"jobs": jobs.items});
    if kind == Kind::Table {
        // A failure is shown on the page and does not replace it, because the history of jobs
        // matters most when the table cannot be read.
        match health::of_table(&session, &name).await {
            Ok(health) => content["health"] = json!(health),
            Err(error) => content["problem"] = error.message.into(),
        }
    }
    Ok(Reply::Page("health.html", content))
}

/// Starts a maintenance job. It is a dry run unless the visitor pressed the button for a real one.
pub async fn start(session: Session, place: Place, form: Form) -> Answer {
    let operation = MaintenanceOperation::ALL
        .into_iter()
        .find(|operation| operation.as_str() == form.text("operation"));
    let operation =
        operation.ok_or_else(|| ErrorKind::BadRequest.with("There is no such operation"))?;
    let mut request = StartMaintenanceRequest::from(operation);
    request.dry_run = form.intent() != "run";
    let (_, table) = place.table()?;
    let job = maintenance::start(&session.at(&place.catalog), &table, &request).await?;
    Ok(Reply::GoTo(format!("{}/jobs/{}", place.path(), job.id)))
}

pub async fn show(session: Session, place: Place, JobId(id): JobId) -> Answer {
    let (_, table) = place.table()?;
    let job = maintenance::get(&session.at(&place.catalog), &table, &id).await?;
    Ok(Reply::Page("job.html", json!({"job": job})))
}

pub async fn cancel(session: Session, place: Place, JobId(id): JobId) -> Answer {
    let (_, table) = place.table()?;
    maintenance::cancel(&session.at(&place.catalog), &table, &id).await?;
    Ok(Reply::GoTo(format!("{}/health", place.path())))
}

pub async fn list(session: Session, place: Option<Place>, query: Query) -> Answer {
    let filter = job_filter(&query)?;
    let page = query.short_page()?;
    let is_for_one_catalog = place.is_some();
    let mut catalogs = Vec::new();
    for Place { catalog, .. } in catalogs::covered(&session, place).await? {
        let jobs = maintenance::list_in_catalog(&session.at(&catalog), None, filter, &page).await;
        let imports = optional(imports::list(&session, &catalog).await)?;
        // The page of one catalog shows the refusal if the visitor may see neither list.
        let jobs = if is_for_one_catalog && imports.is_none() {
            Some(jobs?)
        } else {
            optional(jobs)?
        };
        catalogs.push(json!({
            "name": catalog.as_str(),
            "next": jobs.as_ref().and_then(|jobs| jobs.next_token()),
            "jobs": jobs.map(|jobs| jobs.items),
            "imports": imports,
        }));
    }
    Ok(Reply::Page("jobs.html", json!({"catalogs": catalogs})))
}
