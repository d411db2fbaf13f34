//! Tests that no kind of job and no catalog holds up another.

use super::*;

#[test]
fn long_compactions_delay_no_purge_no_expiry_and_no_other_catalog() {
    let s3 = FakeS3::start();
    let server = serve(&Site::new(), &[]);
    let cloud = s3.create_catalog(&server, "cloud");
    let slow: Vec<_> = (0..6).map(|number| format!("slow{number}")).collect();
    for name in slow.iter().map(String::as_str).chain(["doomed"]) {
        cloud.create_table(name, json!({}));
    }
    create_used_table(&cloud, "aging");
    server.create_table("t", json!({}));
    s3.inject(Fault::Hold, "slow");
    for name in &slow {
        start(&server, "cloud", name, "compact");
    }
    eventually("the slots are full", || running(&server, "compaction") == 4);

    cloud
        .delete("namespaces/ns/tables/doomed?purgeRequested=true")
        .expect(204);
    eventually("the table is purged", || !has_files_of(&s3, "doomed"));
    let elsewhere = start(&server, "default", "t", "compact");
    assert_eq!(await_end(&server, &elsewhere)["state"], "finished");
    // This makes the compactions as old as long ones.
    server.site.execute("UPDATE jobs SET created_ms = 0");
    enable(&cloud, "snapshot-expiry");
    eventually("the policy has had its job", || {
        server.get(&jobs_path("cloud", "aging")).ok()["jobs"][0]["state"] == "finished"
    });
    assert_eq!(
        failed_attempts(&server),
        0,
        "the compactions are still in their first attempt"
    );
    assert_eq!(
        server.metric("nunatak_jobs_waiting{queue=\"compaction\"}"),
        2
    );
}

#[test]
fn a_dead_store_delays_only_its_own_catalog_and_collects_few_jobs() {
    race(2, |index| {
        let fault = [Fault::Hold, Fault::Drop][index];
        let s3 = FakeS3::start();
        let server = serve(&Site::new(), &[]);
        let cloud = s3.create_catalog(&server, "cloud");
        for number in 0..20 {
            create_used_table(&cloud, &format!("t{number}"));
        }
        create_used_table(&server, "t");
        s3.inject(fault, "");
        enable(&cloud, "snapshot-expiry");
        eventually("the dead catalog has its jobs", || match fault {
            Fault::Hold => count_jobs(&server.site, "TRUE") == 2,
            _ => count_jobs(&server.site, "failures > 0") >= 8,
        });

        enable(&server, "snapshot-expiry");
        eventually("the healthy catalog has had its job", || {
            finished_in(&server, "default") == 1
        });
        if fault == Fault::Hold {
            assert_eq!(
                (jobs_in(&server, "cloud").len(), failed_attempts(&server)),
                (2, 0)
            );
        }
        assert!(jobs_in(&server, "cloud").len() <= 10);

        s3.heal();
        server
            .site
            .execute("UPDATE jobs SET due_ms = 0 WHERE open_attempt = 0");
        eventually("the catalog has caught up", || {
            finished_in(&server, "cloud") == 20
        });
    });
}

#[test]
fn purges_and_the_schedulers_reads_in_a_hanging_store_delay_no_other_catalog() {
    let s3 = FakeS3::start();
    let site = Site::new();
    let server = serve(&site, &[("NUNATAK_JOBS", "none")]);
    server.hold_drops_for("0");
    let cloud = s3.create_catalog(&server, "cloud");
    for client in [&cloud, &server.root] {
        for number in 0..6 {
            let name = format!("doomed{number}");
            client.create_table(&name, json!({}));
            client
                .delete(&format!("namespaces/ns/tables/{name}?purgeRequested=true"))
                .expect(204);
        }
        create_used_table(client, "t");
        enable(client, "snapshot-expiry");
    }
    drop(server);
    s3.inject(Fault::Hold, "");

    let server = serve(&site, &[]);
    eventually("only the hanging store's purges are left", || {
        finished_in(&server, "default") == 1 && count_jobs(&site, "TRUE") == 6
    });
    assert_eq!(files_below(&site.warehouse()).len(), 2);
    assert_eq!(
        (jobs_in(&server, "cloud").len(), failed_attempts(&server)),
        (0, 0)
    );
}

#[test]
fn catalogs_take_turns_within_the_limit() {
    let site = Site::new();
    let server = serve(&site, &[("NUNATAK_JOBS", "none")]);
    for (catalog, tables) in [("large", 30), ("small", 3)] {
        server.create_catalog(catalog, &site.location(catalog), json!({}));
        let client = server.at(catalog);
        client.create_namespace(&["ns"]);
        for number in 0..tables {
            create_used_table(&client, &format!("t{number}"));
        }
        enable(&client, "snapshot-expiry");
    }

    let _scheduler = serve(&site, &[("NUNATAK_MAINTENANCE_JOBS", "1")]);
    eventually("every table has had its job", || {
        assert!(site.execute("UPDATE maintenance SET is_open = TRUE WHERE is_open") <= 1);
        finished_in(&server, "large") + finished_in(&server, "small") == 33
    });
    let last_of_small = jobs_in(&server, "small")[0]["id"].clone();
    let large = jobs_in(&server, "large");
    let later = large
        .iter()
        .filter(|job| text(&job["id"]) > text(&last_of_small));
    assert!(later.count() >= 15);
}

#[test]
fn a_pass_reads_empty_tables_together_and_gives_them_no_worker() {
    let s3 = FakeS3::start();
    let site = Site::new();
    let server = serve(&site, &[("NUNATAK_JOBS", "none")]);
    let cloud = s3.create_catalog(&server, "cloud");
    for number in 0..20 {
        let namespace = format!("n{number}");
        cloud.create_namespace(&[&namespace]);
        cloud
            .post(
                &format!("namespaces/{namespace}/tables"),
                table("t", json!({})),
            )
            .ok();
    }
    cloud.create_table(
        "littered",
        json!({"location": "s3://bucket/cloud/littered"}),
    );
    s3.state()
        .objects
        .insert("cloud/littered/data/orphan.parquet".into(), Vec::new());
    for kind in [
        "data-compaction",
        "metadata-compaction",
        "snapshot-expiry",
        "orphan-file-removal",
    ] {
        enable(&cloud, kind);
    }
    drop(server);
    s3.inject(Fault::Hold, ".metadata.json");

    let server = serve(&site, &[]);
    eventually("all tables are being read at once", || {
        s3.state().held >= 21
    });
    s3.heal();
    eventually("each table has had each job", || {
        finished_in(&server, "cloud") == 84 && server.metric("nunatak_jobs_total") > 0
    });
    assert_eq!(
        server.metric("nunatak_jobs_total"),
        1,
        "only the orphan needed a worker"
    );
    assert!(!has_files_of(&s3, "orphan.parquet"));
}

#[test]
fn an_import_and_a_recovery_overlap_their_calls() {
    let s3 = FakeS3::start();
    let server = serve(&Site::new(), &[]);
    let cloud = s3.create_catalog(&server, "cloud");
    for number in 0..8 {
        cloud.create_table(&format!("t{number}"), json!({}));
    }
    let mut target = catalog("target", "s3://bucket/target", json!({}));
    target["catalog"]["storageConfigInfo"] =
        merged(s3.settings(), json!({"allowedLocations": ["s3://bucket"]}));
    server.post("m/catalogs", target).expect(201);
    let grants = "m/catalogs/target/catalog-roles/catalog_admin/grants";
    server
        .put(grants, grant("", "CATALOG_MANAGE_CONTENT"))
        .expect(201);
    let run = |path: &str, request: Value| {
        s3.inject(Fault::Hold, ".metadata.json");
        let started = server.post(path, request).expect(202);
        eventually("all tables are being read at once", || s3.state().held == 8);
        s3.heal();
        let job = format!("{path}/{}", text(&started["id"]));
        eventually("it has finished", || {
            server.get(&job).ok()["state"] == "finished"
        });
    };

    run(
        "m/catalogs/target/imports",
        json!({"from": "cloud", "sourceEntries": "remove"}),
    );
    let target = server.at("target");
    assert_eq!(
        target
            .names("namespaces/ns/tables")
            .as_array()
            .unwrap()
            .len(),
        8
    );
    server
        .site
        .execute("DELETE FROM location_claims; DELETE FROM tabulars");
    run("m/catalogs/cloud/recoveries", json!({"register": true}));
    assert_eq!(
        cloud
            .names("namespaces/ns/tables")
            .as_array()
            .unwrap()
            .len(),
        8
    );
}
