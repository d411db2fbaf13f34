//! Tests what a team brings along from Apache Polaris: its scripts' requests, its catalog properties,
//! and the catalogs that it feeds by notifications.

mod mirrors;
mod properties;
mod requests;

use crate::support::*;

/// Creates the catalog `name` with the namespace `ns`, and returns root's client for it.
fn catalog_with(server: &Server, name: &str, properties: Value) -> Client {
    server.create_catalog(name, &server.site.location(name), properties);
    let client = server.at(name);
    client.create_namespace(&["ns"]);
    client
}
