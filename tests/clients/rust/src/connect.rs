use std::collections::HashMap;
use std::sync::Arc;

use iceberg::{CatalogBuilder, Result};
use iceberg_catalog_rest::{RestCatalog, RestCatalogBuilder};
use iceberg_storage_opendal::OpenDalStorageFactory;

pub async fn connect(properties: HashMap<String, String>) -> Result<RestCatalog> {
    let storage = OpenDalStorageFactory::S3 {
        customized_credential_load: None,
    };
    RestCatalogBuilder::default()
        .with_storage_factory(Arc::new(storage))
        .load("lake", properties)
        .await
}
