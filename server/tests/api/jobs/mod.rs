//! Tests how jobs share the workers, and how they get through faults.

mod faults;
mod outcomes;
mod queues;

use std::sync::Arc;

use crate::support::*;

/// Starts a server that may reach a [`FakeS3`], and whose policies are quick.
fn serve(site: &Arc<Site>, settings: &[(&str, &str)]) -> Server {
    let common = [
        ("NUNATAK_ALLOW_HOSTS", "127.0.0.1"),
        ("NUNATAK_MAINTENANCE_INTERVAL", "1s"),
    ];
    site.serve(&[&common, settings].concat())
}

/// Creates a table with a snapshot that is too young to expire, so that an expiry has to check the
/// table's storage and then finds nothing to do.
fn create_used_table(client: &Client, name: &str) {
    client.create_table(name, json!({}));
    client.commit(name, append("main", 1, 1, json!({}))).ok();
}

/// Attaches a new policy of this kind to the client's catalog.
fn enable(client: &Client, kind: &str) {
    let policies = "namespaces/ns/policies";
    client
        .post(policies, policy(kind, kind, json!({"enable": true})))
        .ok();
    client
        .put(&format!("{policies}/{kind}/mappings"), target(""))
        .expect(204);
}

fn jobs_path(catalog: &str, table: &str) -> String {
    format!("m/catalogs/{catalog}/namespaces/ns/tables/{table}/maintenance")
}

/// Starts a maintenance job, and returns its path.
fn start(root: &Client, catalog: &str, table: &str, operation: &str) -> String {
    let path = jobs_path(catalog, table);
    let job = root
        .post(&path, json!({"operation": operation}))
        .expect(202);
    format!("{path}/{}", text(&job["id"]))
}

#[track_caller]
fn await_end(root: &Client, job: &str) -> Value {
    eventually("the job has ended", || {
        root.get(job).ok()["state"] != "running"
    });
    root.get(job).ok()
}

/// The latest jobs of a catalog, newest first.
fn jobs_in(root: &Client, catalog: &str) -> Vec<Value> {
    let listing = root.get(&format!("m/catalogs/{catalog}/maintenance")).ok();
    listing["jobs"].as_array().unwrap().clone()
}

fn finished_in(root: &Client, catalog: &str) -> usize {
    jobs_in(root, catalog)
        .iter()
        .filter(|job| job["state"] == "finished")
        .count()
}

fn running(root: &Client, queue: &str) -> u64 {
    root.metric(&format!("nunatak_jobs_running{{queue=\"{queue}\"}}"))
}

fn failed_attempts(root: &Client) -> u64 {
    root.metric("nunatak_jobs_total{outcome=\"failed\"}")
}

/// Counts the rows of `jobs` that meet a condition.
fn count_jobs(site: &Site, condition: &str) -> u64 {
    site.execute(&format!(
        "UPDATE jobs SET attempt = attempt WHERE {condition}"
    ))
}

fn has_files_of(s3: &FakeS3, table: &str) -> bool {
    s3.state().objects.keys().any(|key| key.contains(table))
}
