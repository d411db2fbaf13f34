//! Tests that no acknowledged commit is lost when the server is killed.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::support::*;

#[test]
fn every_acknowledged_commit_survives_kill_9() {
    let mut server = Server::start();
    let tables = ["a", "b"];
    for name in tables {
        server.create_table(name, json!({}));
    }
    let acknowledged = Mutex::new(BTreeSet::new());

    for round in 1..=5 {
        let client = server.root.clone();
        // Writers 0 and 1 commit to one table each, and the others to both in a transaction.
        let write_until_cut_off = |writer: usize| {
            for serial in 0.. {
                let key = format!("{round}-{writer}-{serial}");
                let change = commit(json!([]), set_property(&key, "v"));
                let request = match tables.get(writer) {
                    Some(name) => client
                        .request("POST", &format!("namespaces/ns/tables/{name}"))
                        .json(&change),
                    None => {
                        let both = transaction(&[("ns.a", change.clone()), ("ns.b", change)]);
                        client.request("POST", "transactions/commit").json(&both)
                    }
                };
                let written = match tables.get(writer) {
                    Some(name) => vec![*name],
                    None => tables.to_vec(),
                };
                let Ok(reply) = Reply::try_of(request) else {
                    return;
                };
                assert!(reply.status < 300, "{reply:?}");
                acknowledged
                    .lock()
                    .unwrap()
                    .extend(written.into_iter().map(|name| (name, key.clone())));
            }
        };
        std::thread::scope(|scope| {
            let target = acknowledged.lock().unwrap().len() + 20 + 7 * round;
            scope.spawn(|| race(4, write_until_cut_off));
            eventually("commits are flowing", || {
                acknowledged.lock().unwrap().len() >= target
            });
            server.process.child.kill().unwrap();
        });
        server = server.restart();

        let properties = |name| {
            server.load(name)["metadata"]["properties"]
                .as_object()
                .unwrap()
                .clone()
        };
        let a = properties("a");
        let b = properties("b");
        for (name, key) in acknowledged.lock().unwrap().iter() {
            assert!(
                if *name == "a" { &a } else { &b }.contains_key(key),
                "commit {key} to {name} was lost"
            );
        }
        let in_transaction = |key: &&String| matches!(key.split('-').nth(1), Some("2" | "3"));
        assert!(
            a.keys()
                .filter(in_transaction)
                .eq(b.keys().filter(in_transaction)),
            "a transaction was half applied"
        );
    }
}
