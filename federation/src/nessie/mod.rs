//! One branch or tag of a Nessie repository, through its API v2. A commit names the hash that it has read.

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
