//! Tests Polaris's policy API, and the jobs that policies start.

use crate::support::*;

const POLICIES: &str = "namespaces/ns/policies";

fn create(client: &Client, name: &str, kind: &str, content: Value) {
    client.post(POLICIES, policy(name, kind, content)).ok();
}

fn attach(client: &Client, name: &str, object: &str) -> Reply {
    client.put(&format!("{POLICIES}/{name}/mappings"), target(object))
}

/// The names of the policies that apply, each followed by `*` if the policy is inherited.
fn applicable(client: &Client, query: &str) -> Vec<String> {
    let found = client.get(&format!("applicable-policies?{query}")).ok();
    let name = |policy: &Value| {
        format!(
            "{}{}",
            text(&policy["name"]),
            if policy["inherited"] == true { "*" } else { "" }
        )
    };
    found["applicable-policies"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

#[test]
fn a_policy_is_checked_versioned_and_dropped_only_when_unused() {
    let server = Server::start();
    let on = json!({"enable": true});
    for (body, cause) in [
        (policy("a b", "data-compaction", on.clone()), "only letters"),
        (policy("p", "row-filter", on.clone()), "Unknown policy type"),
        (
            policy("p", "data-compaction", json!({})),
            "missing field `enable`",
        ),
        (
            policy("p", "data-compaction", json!([true])),
            "Invalid policy",
        ),
        (
            policy("p", "data-compaction", json!({"enable": "yes"})),
            "enable",
        ),
        (
            policy(
                "p",
                "data-compaction",
                json!({"enable": true, "enabled": true}),
            ),
            "unknown field",
        ),
        (
            policy(
                "p",
                "data-compaction",
                json!({"enable": true, "version": "1"}),
            ),
            "2025-02-03",
        ),
        (
            policy(
                "p",
                "snapshot-expiry",
                json!({"enable": true, "config": {"max_snapshot_age_days": "soon"}}),
            ),
            "must be a number",
        ),
        (
            policy(
                "p",
                "orphan-file-removal",
                json!({"enable": true, "max_orphan_file_age_in_days": 0}),
            ),
            "1 or more",
        ),
    ] {
        server.post(POLICIES, body).refused(400, cause);
    }
    create(
        &server,
        "p",
        "data-compaction",
        json!({"enable": false, "config": {"theirs": "kept"}}),
    );
    create(&server, "q", "snapshot-expiry", on.clone());
    server
        .post(POLICIES, policy("p", "snapshot-expiry", on))
        .refused(409, "AlreadyExistsException");
    assert_eq!(
        server
            .get(&format!("{POLICIES}?policyType=system.snapshot-expiry"))
            .ok()["identifiers"],
        json!([identifier("ns.q")])
    );

    let path = format!("{POLICIES}/p");
    let change = json!({"description": "Off", "current-policy-version": 0});
    let updated = server.put(&path, change.clone()).ok();
    assert_eq!(
        (
            &updated["policy"]["version"],
            text(&updated["policy"]["content"]).contains("kept")
        ),
        (&json!(1), true)
    );
    server
        .put(&path, change)
        .refused(409, "PolicyVersionMismatchException");
    server
        .put(&path, json!({"content": "{"}))
        .refused(400, "Invalid policy");
    assert_eq!(server.get(&path).ok(), updated);

    attach(&server, "p", "").expect(204);
    server.delete("namespaces/ns").refused(409, "policies");
    server.delete(&path).refused(400, "PolicyInUseException");
    server
        .delete(&format!("{path}?detach-all=true"))
        .expect(204);
    server.get(&path).refused(404, "NoSuchPolicyException");
    assert_eq!(applicable(&server, ""), [""; 0]);
}

#[test]
fn the_nearest_policy_of_each_type_applies_in_managed_and_external_catalogs() {
    let server = Server::start();
    server.create_jdbc_catalog();
    server.at("old").create_namespace(&["ns"]);
    for client in ["default", "old"].map(|catalog| server.at(catalog)) {
        client.create_table("t", json!({}));
        for (name, kind) in [
            ("wide", "data-compaction"),
            ("narrow", "data-compaction"),
            ("aging", "snapshot-expiry"),
        ] {
            create(&client, name, kind, json!({"enable": false}));
        }
        for (name, object) in [
            ("wide", ""),
            ("narrow", "ns/t"),
            ("narrow", "ns/t"),
            ("aging", "ns"),
        ] {
            attach(&client, name, object).expect(204);
        }
        attach(&client, "wide", "ns/t").refused(409, "ConflictPolicyAttachmentException");
        attach(&client, "wide", "ns/nope").refused(404, "NoSuchTargetException");
        attach(&client, "nope", "ns").refused(404, "NoSuchPolicyException");
        client.rename("tables", "ns.t", "ns.u").expect(204);
        assert_eq!(
            applicable(&client, "namespace=ns&target-name=u"),
            ["narrow", "aging*"]
        );
        assert_eq!(applicable(&client, "namespace=ns"), ["wide*", "aging"]);
        assert_eq!(
            applicable(&client, "namespace=ns&policyType=system.snapshot-expiry"),
            ["aging"]
        );

        client
            .post(&format!("{POLICIES}/narrow/mappings"), target("ns"))
            .refused(404, "NoSuchMappingException");
        client.delete("namespaces/ns/tables/u").expect(204);
        client.create_table("u", json!({}));
        assert_eq!(
            applicable(&client, "namespace=ns&target-name=u"),
            ["wide*", "aging*"]
        );
    }
    server.delete("m/catalogs/old").expect(204);
}

#[test]
fn attaching_needs_a_privilege_on_each_side_and_a_grant_dies_with_its_policy() {
    let server = Server::start();
    server.create_table("t", json!({}));
    create(&server, "p", "data-compaction", json!({"enable": false}));
    let user = server.user("user", &[("ns/t", "TABLE_ATTACH_POLICY")]);
    let on = |name| {
        json!({
            "grant": {
                "type": "policy",
                "namespace": ["ns"],
                "policyName": name,
                "privilege": "POLICY_ATTACH",
            },
        })
    };
    attach(&user, "p", "ns/t").refused(403, "POLICY_ATTACH on policy ns.p");
    server
        .put(&grants_of("user"), on("nope"))
        .refused(404, "policy does not exist");
    server.put(&grants_of("user"), on("p")).expect(201);
    assert_eq!(
        server.get(&grants_of("user")).ok()["grants"][0],
        on("p")["grant"]
    );
    attach(&user, "p", "ns").refused(403, "NAMESPACE_ATTACH_POLICY");
    attach(&user, "p", "ns/t").expect(204);
    server
        .delete(&format!("{POLICIES}/p?detach-all=true"))
        .expect(204);
    create(&server, "p", "data-compaction", json!({"enable": false}));
    attach(&user, "p", "ns/t").refused(403, "POLICY_ATTACH");
}

#[test]
fn replicas_start_one_job_for_each_change_and_none_without_a_policy() {
    let site = Site::new();
    let settings = [
        ("NUNATAK_MAINTENANCE_INTERVAL", "1s"),
        ("NUNATAK_MAINTENANCE_JOBS", "1"),
    ];
    let server = site.serve(&settings);
    let _replica = site.serve(&settings);
    server.create_jdbc_catalog();
    server.create_namespace(&["free"]);
    server
        .post("namespaces/free/tables", table("t", json!({})))
        .ok();
    server
        .put(
            "m/catalogs/old/catalog-roles/catalog_admin/grants",
            grant("", "TABLE_READ_DATA"),
        )
        .expect(201);
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    for client in [&server.at("default"), &old] {
        for name in ["t", "exempt", "clock"] {
            client.create_table(name, json!({}));
        }
        create(client, "on", "data-compaction", json!({"enable": true}));
        create(client, "off", "data-compaction", json!({"enable": false}));
        attach(client, "off", "ns/exempt").expect(204);
        attach(client, "on", "ns").expect(204);
    }
    let jobs = |path: &str| {
        server.get(&format!("m/catalogs/{path}/maintenance")).ok()["jobs"]
            .as_array()
            .unwrap()
            .clone()
    };
    let finished = |path: &str| {
        jobs(path)
            .iter()
            .filter(|job| job["state"] == "finished")
            .count()
    };
    // Each change to the table `clock` gets its job only after an interval, so waiting for that job
    // proves that the scheduler has looked at the tables again.
    for count in 1..4_usize {
        server
            .commit("clock", set_property("k", &count.to_string()))
            .ok();
        eventually("the clock has had its job", || {
            finished("default/namespaces/ns/tables/clock") >= count
        });
    }
    let counts = [
        "default/namespaces/ns/tables/t",
        "default/namespaces/ns/tables/exempt",
        "default/namespaces/free/tables/t",
        "old/namespaces/ns/tables/t",
    ];
    eventually("the table has had its job", || finished(counts[0]) > 0);
    assert_eq!(counts.map(|path| jobs(path).len()), [1, 0, 0, 0]);
    assert_eq!(
        (
            &jobs(counts[0])[0]["policy"],
            &jobs(counts[0])[0]["principal"]
        ),
        (&json!("ns.on"), &json!("root"))
    );

    server.commit("t", set_property("k", "v")).ok();
    server
        .put(
            "m/catalogs/old",
            json!({"properties": {"nunatak.allow-maintenance": "true"}}),
        )
        .ok();
    eventually("both have had a job", || {
        counts.map(finished) == [2, 0, 0, 1]
    });
}

#[test]
fn a_policy_is_explained_and_a_key_without_effect_gets_a_warning() {
    let server = Server::start();
    let config = json!({"min_snapshots_to_keep": 4, "max_snapshot_age_days": 1.5, "max_age": 9});
    let body = policy(
        "p",
        "snapshot-expiry",
        json!({"enable": true, "config": config}),
    );
    let created = server.post(POLICIES, body).ok();
    let explanation = text(&created["explanation"]);
    assert!(explanation.contains("36 hours") && explanation.contains("latest 4"));
    assert_eq!(
        created["warnings"],
        json!([
            "config.max_age has no effect: system.snapshot-expiry takes max_snapshot_age_days and \
             min_snapshots_to_keep"
        ])
    );
    assert_eq!(server.get(&format!("{POLICIES}/p")).ok(), created);

    server.create_table("t", json!({}));
    attach(&server, "p", "ns").expect(204);
    let found = server.get("applicable-policies?namespace=ns&target-name=t");
    let found = &found.ok()["applicable-policies"][0];
    assert_eq!(found["attached-to"], target("ns")["target"]);
    assert_eq!(found["warnings"], created["warnings"]);

    server.create_jdbc_catalog();
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    let body = policy("p", "metadata-compaction", json!({"enable": true}));
    let warnings = old.post(POLICIES, body).ok()["warnings"].take();
    assert!(text(&warnings[0]).contains("nunatak.allow-maintenance"));
}

#[test]
fn both_spellings_of_the_snapshots_to_keep_reach_the_job() {
    let server = Site::new().serve(&[("NUNATAK_MAINTENANCE_INTERVAL", "1s")]);
    for key in ["min_snapshots_to_keep", "min_snapshot_to_keep"] {
        server.create_table(key, json!({}));
        let content = json!({"enable": true, "config": {key: 3}});
        create(&server, key, "snapshot-expiry", content);
        attach(&server, key, &format!("ns/{key}")).expect(204);
        let jobs = format!("m/catalogs/default/namespaces/ns/tables/{key}/maintenance");
        let job = || server.get(&jobs).ok()["jobs"][0].clone();
        eventually("it has had a job", || !job().is_null());
        assert_eq!(job()["request"]["retainLast"], 3);
    }
}

#[test]
fn the_list_of_a_catalogs_policies_has_what_the_caller_may_read() {
    let server = Server::start();
    server.create_namespace(&["other"]);
    server.create_table("t", json!({}));
    let off = json!({"enable": false});
    create(&server, "p", "snapshot-expiry", off.clone());
    let body = policy("q", "snapshot-expiry", off);
    server.post("namespaces/other/policies", body).ok();
    for object in ["ns/t", "other", ""] {
        attach(&server, "p", object).expect(204);
    }
    let list =
        |client: &Client, query: &str| client.get(&format!("m/catalogs/default/policies?{query}"));
    let names = |page: &Value| each(&each(&page["policies"], "policy"), "name");

    let first = list(&server, "pageSize=1").ok();
    let targets = ["", "ns/t", "other"].map(|object| target(object)["target"].take());
    assert_eq!(first["policies"][0]["attachedTo"], json!(targets));
    let token = format!("pageToken={}", text(&first["nextPageToken"]));
    assert_eq!(names(&list(&server, &token).ok()), json!(["q"]));
    assert_eq!(names(&list(&server, "namespace=other").ok()), json!(["q"]));

    // A token would name the last policy of its page, so none is given for one that is hidden.
    let other = server.user("other", &[("other", "POLICY_READ")]);
    let page = list(&other, "pageSize=1").ok();
    assert_eq!(
        (names(&page), &page["nextPageToken"]),
        (json!(["q"]), &Value::Null)
    );

    let seen = list(&server.user("user", &[("ns", "POLICY_READ")]), "").ok();
    assert_eq!(names(&seen), json!(["p"]));
    assert_eq!(seen["policies"][0]["attachedTo"], json!(targets[..1]));
    assert_eq!(seen["policies"][0]["attachments"], 3);
    list(&server.user("lister", &[("", "POLICY_LIST")]), "").refused(403, "POLICY_READ");
}
