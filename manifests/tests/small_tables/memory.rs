//! Whatever opens manifests stays within a budget: it is served, waits, or is refused.

use std::sync::Arc;

use futures_util::future::join_all;
use nunatak_catalog::memory::Budget;
use nunatak_catalog::memory::Share;
use nunatak_catalog::{ErrorKind, MetadataCache};
use nunatak_manifests::{Manifests, Reachable, health};
use serde_json::json;

use crate::support::{Column, File, Table, assert_fails, data, equality_deletes, term};

const MB: usize = 1 << 20;
const CAUSE: &str = "MB of memory";

/// The file takes a tenth of a MB, and has the one id `number`.
fn wide(number: i32) -> File {
    File {
        columns: vec![
            (1, Column::ints(number, number)),
            (2, Column::only(vec![b'k'; MB / 20])),
        ],
        ..data(number)
    }
}

/// Each manifest takes a MB in storage, and another when it is parsed.
fn table_of(manifests: i32) -> Table {
    let mut table = Table::simple(2);
    let files = |manifest: i32| (10 * manifest..10 * manifest + 10).map(wide).collect();
    table.commit_manifests(&(0..manifests).map(files).collect::<Vec<_>>());
    table
}

fn within(table: &Table, cache_bytes: u64, budget: &Budget) -> Manifests {
    Manifests {
        cache: Arc::new(MetadataCache::with_budget(cache_bytes, budget.clone())),
        ..table.manifests()
    }
}

#[tokio::test]
async fn many_readers_of_a_table_larger_than_the_budget_take_turns() {
    let table = table_of(8);
    let budget = Budget::new(6 * MB);
    let manifests = within(&table, 0, &budget);
    let plan = |id| table.pages_through(&manifests, json!({"filter": term("id", "eq", id)}));
    for pages in join_all((0..6).map(plan)).await {
        assert_eq!(pages.unwrap()[0].file_scan_tasks.len(), 1);
    }
    assert!(budget.reserve(6 * MB, "All").await.is_ok());
}

#[tokio::test]
async fn a_manifest_larger_than_the_budget_is_refused() {
    let table = table_of(1);
    let manifests = within(&table, 0, &Budget::new(2 * MB));
    let plan = table.pages_through(&manifests, json!({"filter": term("id", "eq", 0)}));
    assert_fails(plan.await, ErrorKind::TooLarge, CAUSE);
    assert_fails(
        health(table.document(), manifests).await,
        ErrorKind::TooLarge,
        CAUSE,
    );
}

#[tokio::test]
async fn a_manifest_from_the_cache_counts_while_it_is_in_use() {
    let table = table_of(1);
    let budget = Budget::new(8 * MB);
    let manifests = within(&table, 64 << 20, &budget);
    let request = json!({"filter": term("id", "eq", -1)});
    table
        .pages_through(&manifests, request.clone())
        .await
        .unwrap();

    // A MB has to stay free, and that leaves less than the manifest takes.
    let others = budget.try_reserve(6 * MB + MB / 4).unwrap();
    let mut plan = std::pin::pin!(table.pages_through(&manifests, request));
    let wait = std::time::Duration::from_millis(200);
    assert!(tokio::time::timeout(wait, &mut plan).await.is_err());
    drop(others);
    assert!(plan.await.is_ok());
}

#[tokio::test]
async fn the_deletes_of_one_data_file_count_too() {
    let mut table = Table::simple(2);
    table.commit(&[data("a")]);
    let delete = |number| {
        vec![File {
            columns: vec![(2, Column::only(vec![b'k'; MB / 20]))],
            ..equality_deletes(format!("d{number}"), 1)
        }]
    };
    table.commit_manifests(&(0..30).map(delete).collect::<Vec<_>>());
    let plan = async |megabytes| {
        let manifests = within(&table, 0, &Budget::new(megabytes * MB));
        table.pages_through(&manifests, json!({})).await
    };
    assert_fails(plan(4).await, ErrorKind::TooLarge, CAUSE);
    assert_eq!(plan(32).await.unwrap()[0].delete_files.len(), 30);
}

#[tokio::test]
async fn a_job_holds_only_a_few_manifests_at_a_time() {
    let table = table_of(16);
    let reader = table.reader();
    let add = async |megabytes| {
        let share = Share::for_long_job(&Budget::new(megabytes * MB), "It");
        let reachable = Reachable::within(&reader, share.allowance().clone());
        reachable.add_table(&table.document(), "v1").await?;
        Ok(reachable.files_read())
    };
    assert_eq!(add(4).await.unwrap(), 17);
    assert_fails(add(1).await, ErrorKind::TooLarge, CAUSE);
}
