//! An upstream's credential lets a reader go outside its table. The server's own keys must never be
//! used in its place.
#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_storage::{
    AllowedHosts, Environment, Error, GuardedHttp, LocalFolders, Location, Storage, TableReader,
};
use serde_json::json;

const CONTAINER: &str = "abfss://lake@account.dfs.core.windows.net";

fn location(path: &str) -> Location {
    Location::parse(&format!("{CONTAINER}/{path}")).unwrap()
}

/// Nothing listens at its endpoint, so a request that is sent fails with another error than a refusal.
fn storage() -> Arc<Storage> {
    let environment = Environment {
        local_folders: LocalFolders::new(&[], &[]).unwrap(),
        http: GuardedHttp::new(AllowedHosts::parse(&["127.0.0.1".to_owned()]).unwrap()),
        credential_lifetime: Duration::from_hours(1),
    };
    let kind =
        json!({"storageType": "AZURE", "tenantId": "t", "endpoint": "http://127.0.0.1:1/account"});
    let kind = serde_json::from_value(kind).unwrap();
    let keys = serde_json::from_value(json!({"accountKey": "a2V5"})).unwrap();
    Arc::new(Storage::open(&kind, vec![location("allowed")], &keys, &environment).unwrap())
}

fn config(key: &str) -> StringMap {
    [(key.to_owned(), "sig=x".to_owned())].into()
}

#[tokio::test]
async fn only_a_credential_that_the_store_will_use_reaches_outside_the_catalog() {
    let storage = storage();
    let elsewhere = location("elsewhere/manifest.avro");
    for (key, is_used) in [("adls.sas-token", true), ("unknown.token", false)] {
        let credential = StorageCredential {
            prefix: CONTAINER.into(),
            config: config(key),
        };
        let reader = TableReader::new(
            Arc::clone(&storage),
            vec![location("allowed/t")],
            vec![credential],
        );
        let error = reader.read(elsewhere.as_str(), 1024).await.unwrap_err();
        assert_eq!(
            matches!(error, Error::NotAllowed(_)),
            !is_used,
            "{key}: {error}"
        );

        let confined = storage.confined_to(&location("elsewhere"), Some(&config(key)));
        assert_eq!(confined.is_ok(), is_used, "{key}");
    }
}
