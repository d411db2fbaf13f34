//! The handle that the gate gives to a read.
#![cfg(test)]

use nunatak_api_spec::StringMap;
use nunatak_catalog::{ErrorKind, Name};
use nunatak_store::{DatabaseUrl, PrincipalRoles, Store};

#[tokio::test]
async fn a_read_only_handle_reads_and_refuses_to_change() {
    let store = Store::open(&DatabaseUrl::Memory, &Default::default())
        .await
        .unwrap();
    let create = async |store: &Store, name: &str| {
        let name = Name::new(name).unwrap();
        PrincipalRoles::new(store)
            .create(&name, false, &StringMap::new())
            .await
    };
    create(&store, "kept").await.unwrap();

    let read_only = store.read_only();
    let refusal = create(&read_only, "refused").await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Internal);
    let roles = PrincipalRoles::new(&read_only).list().await.unwrap();
    let names: Vec<_> = roles.iter().map(|role| role.name.as_str()).collect();
    assert_eq!(names, ["kept"]);
}
