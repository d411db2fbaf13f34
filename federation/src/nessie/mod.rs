//! The backend for one branch or tag of a Nessie repository, through Nessie's API v2.
//!
//! Nessie maps *keys* to *contents*. A key is a list of names, and its content is a namespace or a
//! pointer to a table's or a view's metadata. Every change here first reads its keys as of one
//! commit, and then sends a commit that names that commit's hash. Nessie refuses it if one of the
//! keys has changed since, which also makes a commit to several tables atomic. A tag can only be
//! read.
//!
//! Other references and earlier commits name the same files, so no table's files are ever deleted.

mod client;
mod directory;
mod tables;

use std::sync::Arc;

use client::Client;
use nunatak_catalog::{Catalog, Result};

use crate::placement::Placement;
use crate::{CatalogFactory, Connection, Context, Settings};

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "NESSIE"
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(Shared {
            client: Client::new(settings)?,
            placement: Placement::new(settings)?,
        }))
    }
}

/// What all requests to one Nessie catalog share.
struct Shared {
    client: Client,
    placement: Placement,
}

/// The backend for one request.
struct Nessie {
    shared: Arc<Shared>,
    context: Context,
}

impl Connection for Shared {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        context.clone().pointer_catalog(Nessie {
            shared: self,
            context,
        })
    }

    fn hint(&self) -> &'static str {
        "Check uri, that reference names a branch or a tag there, and authenticationParameters."
    }
}

impl Nessie {
    fn client(&self) -> &Client {
        &self.shared.client
    }
}
